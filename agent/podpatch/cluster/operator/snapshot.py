"""Reads every node's bases: by exec into its agent, or from mirror pods where podpatch is not installed."""

from collections.abc import Iterable

from podpatch.cluster.operator.fleet import read_agents
from podpatch.cluster.operator.mirror_pods import mirror_manifests
from podpatch.cluster.operator.node_manifests import agent_manifests, patching_pod_spec
from podpatch.cluster.operator.switches import on_each
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.errors import NotFound
from podpatch.cluster.transport.objects import Node
from podpatch.core.fleet.daemonset import pod_spec_of
from podpatch.core.fleet.snapshot import SnapshotBuilder
from podpatch.core.network import NodeNetwork
from podpatch.core.placement import belongs_on
from podpatch.core.rollout.annotations import JsonView
from podpatch.errors import Refusal
from podpatch.install.objects import install_objects
from podpatch.install.settings import InstallSettings
from podpatch.names import NAME

NodeBases = Iterable[tuple[str, dict[str, bytes] | Refusal]]


def collect(api: Api) -> tuple[SnapshotBuilder, dict[str, list[str]]]:
    """With the nodes that could not be read, by the reason."""
    pod_spec = patching_pod_spec(api)
    placement = pod_spec or _default_pod_spec()
    nodes = {
        node.metadata.name: node
        for node in api.list(NODES, Node)
        if belongs_on(placement, node.metadata.name, node.metadata.labels, node.spec.taints)
    }
    networks = {network.name: network for network in map(NodeNetwork.of, api.list(NODES))}
    builder = SnapshotBuilder(from_mirror_pods=pod_spec is None)
    unread: dict[str, list[str]] = {}
    for name, bases in _from_agents(api, nodes) if pod_spec else _from_mirror_pods(api, nodes):
        if isinstance(bases, Refusal):
            unread.setdefault(str(bases), []).append(name)
        else:
            builder.add(name, nodes[name].metadata.labels, bases, networks.get(name))
    return builder, unread


def _default_pod_spec() -> JsonView:
    """That of the DaemonSet as it would be installed, which leaves out Windows and Autopilot nodes."""
    (daemonset,) = (item for item in install_objects((), InstallSettings(image=NAME)) if item["kind"] == "DaemonSet")
    return pod_spec_of(daemonset)


def _from_agents(api: Api, nodes: dict[str, Node]) -> NodeBases:
    agents = read_agents(api)

    def read_bases(name: str) -> dict[str, bytes]:
        if name not in agents or agents[name].problem or not nodes[name].reachable:
            raise Refusal("no agent is running")
        try:
            return {pod: files.base for pod, files in agent_manifests(api, agents[name].pod).items()}
        except NotFound:
            raise Refusal("the agent was replaced meanwhile") from None

    return on_each(nodes, read_bases)


def _from_mirror_pods(api: Api, nodes: dict[str, Node]) -> NodeBases:
    """A node with no static pod is saved too, since `check` must find that a patch matches nothing there."""
    bases: dict[str, dict[str, bytes]] = {name: {} for name in nodes}
    for node, pod, manifest in mirror_manifests(api):
        if node in bases:
            bases[node][pod] = manifest
    return bases.items()
