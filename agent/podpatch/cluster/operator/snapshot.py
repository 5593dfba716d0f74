"""Reads every node's bases, by exec into its agent."""

from podpatch.cluster.operator.fleet import Node, read_agents, read_daemonset
from podpatch.cluster.operator.switches import on_each
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.errors import NotFound
from podpatch.cluster.transport.exec import agent_manifests
from podpatch.core.fleet.placement import belongs_on
from podpatch.core.fleet.snapshot import SnapshotBuilder
from podpatch.errors import Refusal


def collect(api: Api) -> tuple[SnapshotBuilder, dict[str, list[str]]]:
    """With the nodes that could not be read, by the reason."""
    pod_spec = read_daemonset(api)["spec"]["template"]["spec"]
    agents = read_agents(api)
    nodes = {
        it.metadata.name: it
        for it in api.list(NODES, Node)
        if belongs_on(pod_spec, it.metadata.name, it.metadata.labels, it.spec.taints)
    }

    def read_bases(name: str) -> dict[str, bytes]:
        if name not in agents or agents[name].trouble or not nodes[name].reachable:
            raise Refusal("no agent is running")
        try:
            return {pod: files.base for pod, files in agent_manifests(api, agents[name].pod).items()}
        except NotFound:
            raise Refusal("the agent was replaced meanwhile") from None

    builder = SnapshotBuilder()
    unread: dict[str, list[str]] = {}
    for name, bases in on_each(nodes, read_bases):
        if isinstance(bases, Refusal):
            unread.setdefault(str(bases), []).append(name)
        else:
            builder.add(name, nodes[name].metadata.labels, bases)
    return builder, unread
