"""The front page's content: node states for podpatch, and pod readiness for any other DaemonSet."""

from collections.abc import Sequence

from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.transport.api import Api
from podpatch.cluster.transport.errors import NoRights
from podpatch.cluster.transport.objects import DaemonSet
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.status import FAILURES, UP_TO_DATE, DerivedState, Fleet, NodeStatus, group_similar
from podpatch.core.report import State
from podpatch.core.terminal import counted
from podpatch.hub.page import NodeGroup, NodeLink, Overview, Tone
from podpatch.hub.pods import ProxyTarget, pods_by_node, read_daemonset


def read_overview(api: Api, target: ProxyTarget, *, with_reasons: bool) -> Overview:
    """A reason may quote a manifest or a patch, so the caller asks for reasons only on loopback."""
    title, about = f"{target.namespace}/{target.name}", [api.name] if with_reasons else []
    if target.is_podpatch:
        try:
            fleet = read_fleet(api)
        except NoRights as refusal:
            about.append(f"no states, since you are {refusal}")
        else:
            return Overview(title, " · ".join([*about, *_headline(fleet)]), _by_state(fleet, with_reasons))
    daemonset = read_daemonset(api, target)
    groups = _by_readiness(api, target, daemonset)
    return Overview(title, " · ".join([counted(sum(len(it.nodes) for it in groups), "node"), *about]), groups)


def _by_readiness(api: Api, target: ProxyTarget, daemonset: DaemonSet) -> tuple[NodeGroup, ...]:
    link = _agent_page(daemonset.only_relays) if target.is_podpatch else ""
    pods = sorted(pods_by_node(api, target, daemonset).items())
    groups = (
        NodeGroup(
            "unready", "bad", tuple(NodeLink(node, link, pod.status.phase) for node, pod in pods if not pod.ready)
        ),
        NodeGroup("ready", "good", tuple(NodeLink(node, link) for node, pod in pods if pod.ready)),
    )
    return tuple(group for group in groups if group.nodes)


def _agent_page(only_relays: bool) -> str:
    return "kube-proxy/metrics" if only_relays else "status"


def _headline(fleet: Fleet) -> list[str]:
    parts = [counted(sum(node.state != DerivedState.EXCLUDED for node in fleet.nodes), "node")]
    parts += [f"the switch for all is at '{fleet.switch}'"] if fleet.switch != Switch.RUN else []
    parts += [f"a change to {pod} failed" for pod in sorted({it.pod for it in fleet.failed_changes})]
    return [*parts, "up to date" if fleet.ok else "for what to do next, run: podpatch status"]


def _by_state(fleet: Fleet, with_reasons: bool) -> tuple[NodeGroup, ...]:
    """As `status` groups them, and then by revision. Nodes that the DaemonSet does not select are left out."""
    link, groups = _agent_page(fleet.rollout.relay_only), []
    for group in group_similar(node for node in fleet.nodes if node.state != DerivedState.EXCLUDED):
        by_revision: dict[str, list[NodeStatus]] = {}
        for node in group:
            by_revision.setdefault(_revisions(node), []).append(node)
        if len(by_revision) > 10:  # a manifest that holds its node's name has a revision of its own on each
            groups.append(_group(group, link, "", with_reasons))
        else:
            groups += [_group(nodes, link, revisions, with_reasons) for revisions, nodes in by_revision.items()]
    return tuple(groups)


def _revisions(node: NodeStatus) -> str:
    return ", ".join(f"{pod.pod} at revision {pod.revision}" for pod in node.pods if pod.revision)


def _group(nodes: Sequence[NodeStatus], link: str, revisions: str, with_reasons: bool) -> NodeGroup:
    first = nodes[0]
    # These come from no pod's report, or name only the patches.
    harmless = first.state in (*UP_TO_DATE, DerivedState.UNKNOWN, DerivedState.GATED, DerivedState.OUTDATED)
    reason = ": ".join(filter(None, [first.pod, first.reason if with_reasons or harmless else ""]))
    if reason and any(node.reason != first.reason for node in nodes):
        reason += f" (on {first.name}, and similar on the others)"
    items = [
        NodeLink(it.name, link if it.observed.agent else None, "" if revisions else _revisions(it)) for it in nodes
    ]
    return NodeGroup(str(first.state), _tone(first), tuple(items), tuple(filter(None, [reason, revisions])))


def _tone(node: NodeStatus) -> Tone:
    if node.state in FAILURES:
        return "bad"
    if node.state in UP_TO_DATE:
        return "good"
    return "idle" if node.state in (State.PAUSED, State.REVERTED) else "busy"
