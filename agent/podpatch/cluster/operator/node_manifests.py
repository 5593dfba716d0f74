"""Reads a node's manifests by exec into its agent, so the user's own rights decide and no port ever serves them."""

from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from podpatch.cluster.operator.fleet import read_agents, read_node
from podpatch.cluster.operator.mirror_pods import mirror_manifests
from podpatch.cluster.transport.api import DAEMONSET, Api, node_path
from podpatch.cluster.transport.errors import NoRights
from podpatch.cluster.transport.exec import run_in_agent
from podpatch.cluster.transport.objects import ObjectMeta
from podpatch.core.fleet.daemonset import is_relay_only, pod_spec_of
from podpatch.core.fleet.mirror_base import base_of_mirror
from podpatch.core.network import NodeNetwork
from podpatch.core.rollout.annotations import JsonView
from podpatch.core.rollout.report_annotation import read_report
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.splice import rewrite
from podpatch.names import NAME


class PodFiles(msgspec.Struct, frozen=True):
    file: str
    base: bytes
    current: bytes


class NodeManifests(NamedTuple):
    labels: dict[str, str]
    pods: dict[str, PodFiles]
    why_mirror_pods: str = ""  # empty if they are the node's own files
    network: NodeNetwork = NodeNetwork()


class _BasesOutput(msgspec.Struct):
    """What the hidden `podpatch bases` command prints."""

    version: Literal[1]
    pods: dict[str, PodFiles]


def node_manifests(api: Api, node: str) -> NodeManifests:
    """From the node's agent. From its mirror pods where podpatch is not installed, or the user may not exec."""
    metadata = read_node(api, node).metadata
    labels, network = metadata.labels, NodeNetwork.of(api.get(node_path(metadata.name)))
    if _has_no_agents(api):
        pods = {name: PodFiles(name, data, data) for _, name, data in mirror_manifests(api, metadata.name)}
        return NodeManifests(labels, pods, "no agent manages manifests in this cluster", network)
    try:
        return NodeManifests(labels, _from_agent(api, metadata.name), network=network)
    except NoRights:
        return NodeManifests(labels, _from_report(api, metadata), "you may not exec into the node's agent", network)


def _from_agent(api: Api, node: str) -> dict[str, PodFiles]:
    agent = read_agents(api, node).get(node)
    if agent is None or agent.problem:
        why = f" ({one_line(agent.problem)})" if agent else ""
        raise Refusal(f"node {node} has no running agent{why}", "`podpatch status` says more.")
    return agent_manifests(api, agent.pod)


def _from_report(api: Api, node: ObjectMeta) -> dict[str, PodFiles]:
    annotation = read_report(node.annotations)
    reports = {pod.pod: pod for pod in annotation.report.pods} if annotation else {}
    mirrors = {name: read_manifest(data, name) for _, name, data in mirror_manifests(api, node.name)}
    pods = {}
    for name in mirrors | {name: None for name, report in reports.items() if report.revision}:
        try:
            if name not in mirrors:
                raise Refusal("it has no mirror pod in kube-system")
            base, running = base_of_mirror(mirrors[name].pod, reports.get(name))
            pods[name] = PodFiles(name, rewrite(mirrors[name], base).data, rewrite(mirrors[name], running).data)
        except Refusal as refusal:
            raise Refusal(
                f"can't work out the provider's {one_line(name)} on {node.name}: {one_line(refusal.cause)}",
                f"With the right to pods/exec in the namespace {NAME}, podpatch reads the node's own files.",
            ) from None
    return pods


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
