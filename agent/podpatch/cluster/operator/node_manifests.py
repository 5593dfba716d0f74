"""Reads a node's manifests by exec into its agent, so the user's own rights decide and no port ever serves them."""

from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from podpatch.cluster.operator.fleet import read_agents, read_node
from podpatch.cluster.operator.mirror_pods import mirror_manifests
from podpatch.cluster.transport.api import DAEMONSET, Api
from podpatch.cluster.transport.errors import NoRights
from podpatch.cluster.transport.exec import run_in_agent
from podpatch.core.fleet.daemonset import is_relay_only, pod_spec_of
from podpatch.core.rollout.annotations import JsonView
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.names import NAME


class PodFiles(msgspec.Struct, frozen=True):
    file: str
    base: bytes
    current: bytes


class NodeManifests(NamedTuple):
    labels: dict[str, str]
    pods: dict[str, PodFiles]
    from_mirror_pods: bool = False


class _BasesOutput(msgspec.Struct):
    """What the hidden `podpatch bases` command prints."""

    version: Literal[1]
    pods: dict[str, PodFiles]


def node_manifests(api: Api, node: str) -> NodeManifests:
    """From the node's agent, or from its mirror pods where podpatch is not installed."""
    labels = read_node(api, node).metadata.labels
    if _has_no_agents(api):
        pods = {name: PodFiles(name, data, data) for _, name, data in mirror_manifests(api, node)}
        return NodeManifests(labels, pods, from_mirror_pods=True)
    agent = read_agents(api, node).get(node)
    if agent is None or agent.problem:
        why = f" ({one_line(agent.problem)})" if agent else ""
        raise Refusal(f"node {node} has no running agent{why}", "`podpatch status` says more.")
    return NodeManifests(labels, agent_manifests(api, agent.pod))


def _has_no_agents(api: Api) -> bool:
    with suppress(NoRights):  # a user who may exec into agents needs no right to read the DaemonSet
        return patching_pod_spec(api) is None
    return False


def patching_pod_spec(api: Api) -> JsonView | None:
    """The agents' pod spec. None if there is no DaemonSet, or one that only relays metrics and sees no manifest."""
    daemonset = api.find(DAEMONSET)
    return pod_spec_of(daemonset) if daemonset and not is_relay_only(pod_spec_of(daemonset)) else None


def agent_manifests(api: Api, agent_pod: str) -> dict[str, PodFiles]:
    try:
        bases = msgspec.json.decode(run_in_agent(api, agent_pod, [NAME, "bases"]), type=_BasesOutput)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal(
            f"can't read the answer of agent {agent_pod}", "Use the same release of podpatch as the DaemonSet does."
        ) from None
    return bases.pods
