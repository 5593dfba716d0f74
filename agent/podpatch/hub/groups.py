"""Group nodes for the front page: by state for podpatch, by pod readiness for other DaemonSets."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from podpatch.cluster.transport.objects import Pod
from podpatch.core.fleet.advice import next_commands
from podpatch.core.fleet.node_status import (
    FAILURES,
    IN_PROGRESS,
    UP_TO_DATE,
    DerivedState,
    NodeStatus,
    Tone,
    group_similar,
)
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.summary import report_age, runs_and_target
from podpatch.core.report import State
from podpatch.core.terminal import natural_key
from podpatch.hub.page import Viewer

PatchesByPod = tuple[tuple[str, tuple[str, ...]], ...]


class NodeLink(NamedTuple):
    name: str
    has_pod: bool = True
    note: str = ""


class NodeGroup(NamedTuple):
    """Nodes with the same state and patches, and a similar reason."""

    state: str
    tone: Tone
    nodes: tuple[NodeLink, ...]
    meaning: str = ""
    keywords: str = ""  # other words by which the filter finds the group
    reason: str = ""
    revision: str = ""  # which one its nodes run, and which they should
    patches: PatchesByPod = ()
    desired_patches: tuple[str, ...] = ()  # their names, for the filter
    log_tail: str = ""
    commands: Sequence[str] = ()
    closed: bool = False  # whether its list of nodes starts collapsed


_MEANINGS = {
    State.PATCHED: "up to date",
    State.UNPATCHED: "up to date, with no patches",
    State.ROLLED_BACK: "the change failed here and was undone",
    State.FAILED: "the change failed here, and the pod has not been seen to work since",
    State.HELD: "the rollout is halted, so it keeps what it has",
    State.SICK: "already unhealthy before any change",
    State.CONTESTED: "another writer keeps overwriting the manifest",
    DerivedState.GATED: "still has the startup taint",
    DerivedState.EXCLUDED: "not selected",
}


def groups_by_state(fleet: Fleet, viewer: Viewer) -> list[NodeGroup]:
    members: dict[object, list[NodeStatus]] = {}
    for similar in group_similar(fleet.nodes):
        first = similar[0]
        shared = (
            first.state,
            first.tone,
            first.runs,
            first.target,
            first.pod,
            re.sub(r"\d+", "0", _reason(first, viewer)),
        )
        for node in similar:
            members.setdefault((shared, _patches(node)), []).append(node)
    return [_group(sorted(nodes, key=lambda node: natural_key(node.name)), fleet, viewer) for nodes in members.values()]


def groups_by_readiness(pods: Mapping[str, Pod], all_nodes: Iterable[str], ready_tone: Tone) -> list[NodeGroup]:
    names = sorted({*pods, *all_nodes}, key=natural_key)
    unready = (NodeLink(name, note=pods[name].status.phase) for name in names if name in pods and not pods[name].ready)
    groups = (
        NodeGroup("unready", "bad", tuple(unready), keywords="failed failing not ready"),
        NodeGroup("ready", ready_tone, tuple(NodeLink(name) for name in names if name in pods and pods[name].ready)),
        NodeGroup("no pod", "idle", tuple(NodeLink(name, False) for name in names if name not in pods), closed=True),
    )
    return [group for group in groups if group.nodes]


def _group(nodes: Sequence[NodeStatus], fleet: Fleet, viewer: Viewer) -> NodeGroup:
    first = nodes[0]
    reason = _reason(first, viewer)
    if reason and any(node.reason != first.reason for node in nodes):
        reason += f" (on {first.name}, and similar on the others)"
    if reason and (age := report_age(first, fleet.now)):
        reason += f" (reported {age})"
    return NodeGroup(
        state=first.state,
        tone=first.tone,
        nodes=tuple(NodeLink(node.name, has_pod=bool(node.observed.agent)) for node in nodes),
        meaning=_meaning(first),
        keywords=_keywords(first)
        + (" rolled back rolled-back rollback" if fleet.rollout.is_rolled_back and first.runs else ""),
        reason=reason,
        revision=runs_and_target(first, fleet.rollout),
        patches=_patches(first),
        desired_patches=_desired_patches(first, fleet),
        log_tail=viewer.if_loopback(next((node.log_tail for node in nodes if node.log_tail), "")),
        commands=next_commands(nodes, fleet, viewer.suggest),
        closed=first.state == DerivedState.EXCLUDED,
    )


def _reason(node: NodeStatus, viewer: Viewer) -> str:
    if node.state == State.PATCHED:
        return ""  # it only lists the patches, which are shown anyway
    return ": ".join(filter(None, [node.pod, viewer.reason_of(node)]))


def _patches(node: NodeStatus) -> PatchesByPod:
    """Nodes are grouped by patch names. The revision would not do: it hashes the whole manifest, which varies."""
    return tuple((pod.pod, pod.patches) for pod in node.pods)


def _desired_patches(node: NodeStatus, fleet: Fleet) -> tuple[str, ...]:
    """With those that have failed, which after a rollback no report names."""
    failed = (name for failure in fleet.failures for name in failure.patches) if node.runs else ()
    return tuple(dict.fromkeys([*(name for pod in node.pods for name in pod.desired_patches), *failed]))


def _meaning(node: NodeStatus) -> str:
    if node.is_back:
        return "safely back, after the rollback"
    return "still on patches that were rolled back" if node.runs_rolled_back else _MEANINGS.get(node.state, "")


def _keywords(node: NodeStatus) -> str:
    if node.is_back:
        return ""
    if node.state == DerivedState.EXCLUDED:
        return "not selected unselected"
    if node.state in FAILURES:
        return "failed failing failures" + (" rollback" if node.state == State.ROLLED_BACK else "")
    return "up to date" if node.state in UP_TO_DATE else "in progress" if node.state in IN_PROGRESS else ""
