"""The former name of ClusterClient."""

from podpatch.cluster.agent.client import ClusterClient

Link = ClusterClient
