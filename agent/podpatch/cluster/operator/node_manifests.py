"""Reads a node's manifests by exec into its agent, so the user's own rights decide and no port ever serves them."""

from typing import Literal, NamedTuple

import msgspec

from podpatch.cluster.operator.fleet import read_agents, read_daemonset, read_node
from podpatch.cluster.transport.api import Api
from podpatch.cluster.transport.exec import run_in_agent
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.names import NAME


class PodFiles(NamedTuple):
    file: str
    base: bytes
    current: bytes


class _Files(msgspec.Struct):
    file: str
    base: bytes
    current: bytes


class _Bases(msgspec.Struct):
    version: Literal[1]
    pods: dict[str, _Files]


def node_manifests(api: Api, node: str) -> tuple[dict[str, str], dict[str, PodFiles]]:
    """The node's labels, and its static pods by name."""
    labels = read_node(api, node).metadata.labels
    agent = read_agents(api, node).get(node)
    if agent is None or agent.trouble:
        read_daemonset(api)
        why = f" ({one_line(agent.trouble)})" if agent else ""
        raise Refusal(f"node {node} has no running agent{why}", "`podpatch status` says more.")
    return labels, agent_manifests(api, agent.pod)


def agent_manifests(api: Api, agent_pod: str) -> dict[str, PodFiles]:
    try:
        bases = msgspec.json.decode(run_in_agent(api, agent_pod, [NAME, "bases"]), type=_Bases)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal(
            f"can't read the answer of agent {agent_pod}", "Use the same release of podpatch as the DaemonSet does."
        ) from None
    return {pod: PodFiles(it.file, it.base, it.current) for pod, it in bases.pods.items()}
