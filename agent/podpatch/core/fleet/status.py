"""The fleet as an operator should see it: one state for each node, and whether all is as wanted.

A report is only a claim. It counts as success when it is from this boot, about the DaemonSet's patches and the present
switch, and an agent that is running and Ready stands behind it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core import report
from podpatch.core.cluster_view import Switch
from podpatch.core.report import NodeReport, PodReport, State
from podpatch.core.rollout.annotations import ChangeStatus, ReportAnnotation, Verdict
from podpatch.core.terminal import natural_key


class DerivedState(StrEnum):
    """The states of a node that no pod reports, since they show only from outside."""

    ERROR = "error"  # something stops the whole agent
    UNHEALTHY = "unhealthy"  # the pod once passed its check, and fails it now
    UNKNOWN = "unknown"
    GATED = "gated"
    OUTDATED = "outdated"  # the rollout has not reached the node
    RELAYING = "relaying"
    EXCLUDED = "excluded"


DisplayState = State | DerivedState

FAILURES = frozenset[DisplayState]({*report.FAILURES, DerivedState.ERROR, DerivedState.UNHEALTHY})
IN_PROGRESS = frozenset[DisplayState]({*report.IN_PROGRESS, DerivedState.GATED, DerivedState.OUTDATED})
UP_TO_DATE = frozenset[DisplayState]({*report.UP_TO_DATE, DerivedState.RELAYING, DerivedState.EXCLUDED})

# A pod that is down comes first, and a cause before its effects.
WORST_FIRST: tuple[DisplayState, ...] = (
    *(State.FAILED, DerivedState.UNHEALTHY, State.SICK, State.ROLLED_BACK, State.REFUSED, DerivedState.ERROR),
    *sorted(report.FAILURES - {State.FAILED, State.SICK, State.ROLLED_BACK, State.REFUSED, State.HELD}),
    *(State.HELD, DerivedState.UNKNOWN, State.SKIPPED, State.REVERTED, State.PAUSED),
    *(State.APPLYING, State.UNVERIFIED, State.WAITING, DerivedState.GATED, DerivedState.OUTDATED),
    *(State.WRITTEN, State.PATCHED, State.UNPATCHED, DerivedState.RELAYING, DerivedState.EXCLUDED),
)
_RANK = {state: rank for rank, state in enumerate(WORST_FIRST)}


class DaemonSetStatus(Struct, frozen=True, kw_only=True):
    patches: str  # as ReportAnnotation.patches
    observed: bool = True  # by the controller; until then its counts are about an earlier DaemonSet
    agents: int = 0
    updated: int = 0
    relay_only: bool = False
    first: bool = False  # there is no earlier revision to go back to


class AgentPod(Struct, frozen=True, kw_only=True):
    pod: str
    trouble: str = ""  # why it is not running, in the kubelet's word
    ready: bool = False
    has_run: bool = True


class ObservedNode(Struct, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    boot_id: str = ""
    reachable: bool = True  # its kubelet is in touch, so what is said of its pods is fresh
    selected: bool = True  # by the DaemonSet
    tainted: bool = False
    leaving: bool = False
    switch: Switch = Switch.RUN  # its own or the fleet's
    annotation: ReportAnnotation | None = None
    agent: AgentPod | None = None


class _Candidate(NamedTuple):
    state: DisplayState
    reason: str = ""
    pod: str = ""
    log_tail: str = ""


class NodeStatus(Struct, frozen=True, kw_only=True):
    name: str
    state: DisplayState  # its worst
    reason: str
    pod: str  # that the state is about, if it is about one
    log_tail: str
    pods: tuple[PodReport, ...]  # none unless the report can be believed
    observed: ObservedNode

    @property
    def facts(self) -> ObservedNode:  # temporary alias
        return self.observed


class Fleet(Struct, frozen=True, kw_only=True):
    rollout: DaemonSetStatus
    nodes: tuple[NodeStatus, ...]  # the worst first, then by name
    switch: Switch = Switch.RUN
    failed_changes: tuple[Verdict, ...] = ()  # of the changes that the DaemonSet asks for
    canary_changes: tuple[Verdict, ...] = ()

    @property
    def condemned(self) -> tuple[Verdict, ...]:  # temporary alias
        return self.failed_changes

    @property
    def counts(self) -> dict[DisplayState, int]:
        return dict(Counter(node.state for node in self.nodes))

    @property
    def ok(self) -> bool:
        states = self.counts.keys()
        rolled_out = self.rollout.observed and self.rollout.updated >= self.rollout.agents
        nodes_agree = states <= UP_TO_DATE and bool(states - {DerivedState.EXCLUDED})
        return rolled_out and nodes_agree and self.switch == Switch.RUN and not self.failed_changes

    def staying_since(self, start: "Fleet") -> "Fleet":
        """Without the nodes that have joined since or are leaving, unless that leaves no agent to judge by."""
        uids = {node.observed.uid for node in start.nodes}
        staying = [node for node in self.nodes if not node.observed.leaving]
        original = [node for node in staying if node.observed.uid in uids]
        choices = (it for it in (original, staying) if any(node.state != DerivedState.EXCLUDED for node in it))
        return replace(self, nodes=tuple(next(choices, self.nodes)))


def fleet_status(
    rollout: DaemonSetStatus, nodes: Iterable[ObservedNode], switch: Switch, verdicts: Mapping[str, Verdict]
) -> Fleet:
    judged = sorted(
        (node_status(it, rollout) for it in nodes), key=lambda node: (_RANK[node.state], natural_key(node.name))
    )
    marks = [node.observed.annotation for node in judged if node.observed.annotation]
    changes = {pod.change for mark in marks if mark.patches == rollout.patches for pod in mark.report.pods}
    images = {pod.image for mark in marks for pod in mark.report.pods}
    # The second clause is for a canary that did not live to report. A verdict on an image of the past is history.
    wanted = [
        it for key, it in verdicts.items() if key in changes or (it.patches == rollout.patches and it.image in images)
    ]
    return Fleet(
        rollout=rollout,
        nodes=tuple(judged),
        switch=switch,
        failed_changes=tuple(it for it in wanted if it.status == ChangeStatus.FAILED),
        canary_changes=tuple(it for it in wanted if it.status == ChangeStatus.IN_PROGRESS),
    )


def node_status(node: ObservedNode, rollout: DaemonSetStatus) -> NodeStatus:
    pods: tuple[PodReport, ...] = ()
    if not node.selected and not (node.agent and node.agent.has_run) and not _left_patched(node):
        findings = [_Candidate(DerivedState.EXCLUDED, "not selected by the DaemonSet")]
    elif doubt := _doubt(node, rollout):
        findings = [_Candidate(DerivedState.UNKNOWN, doubt)]
    elif rollout.relay_only or not node.annotation:
        findings = [_Candidate(DerivedState.RELAYING, "nothing is patched"), *_unready(node)]
    elif node.annotation.patches != rollout.patches:
        pods = tuple(map(_with_running_patches, node.annotation.report.pods))
        failures = [it for it in _reported(node.annotation.report) if it.state in FAILURES]
        findings = [it._replace(reason=f"with earlier patches: {it.reason}") for it in failures]
        findings.append(_Candidate(DerivedState.OUTDATED, "the rollout has not got here yet"))
    else:
        pods = tuple(map(_with_running_patches, node.annotation.report.pods))
        findings = _reported(node.annotation.report) + _switched(node.switch, node.annotation.report) + _unready(node)
    if node.tainted:
        findings.append(_Candidate(DerivedState.GATED, "still under the start-up taint"))
    worst = min(findings, key=lambda it: _RANK[it.state])
    return NodeStatus(name=node.name, pods=pods, observed=node, **worst._asdict())


def _with_running_patches(pod: PodReport) -> PodReport:
    """Agents of podpatch 0.1 list the desired patches as `patches`, whether or not they are on disk."""
    if pod.desired_patches or pod.overrides:
        return pod
    on_disk = pod.state in (State.PATCHED, State.WRITTEN)
    return replace(pod, patches=pod.patches if on_disk else (), desired_patches=pod.patches)


def _left_patched(node: ObservedNode) -> bool:
    if not node.annotation or node.annotation.boot_id != node.boot_id:
        return False
    return any(pod.state not in (State.UNPATCHED, State.REVERTED) for pod in node.annotation.report.pods)


def _doubt(node: ObservedNode, rollout: DaemonSetStatus) -> str:
    """Why nothing that is said of this node can be believed."""
    if not node.reachable:
        return "the node's kubelet is not in touch with the cluster"
    if not node.agent:
        return "no agent" if node.selected else "the DaemonSet no longer selects the node, which keeps its last patches"
    if node.agent.trouble:
        return f"the agent is not running ({node.agent.trouble})"
    if rollout.relay_only:
        return "the agent only relays now, and the node keeps its last patches" if _left_patched(node) else ""
    if not node.annotation:
        return "the agent has not reported"
    return "the last report is from before a reboot" if node.annotation.boot_id != node.boot_id else ""


def _reported(said: NodeReport) -> list[_Candidate]:
    findings = [_Candidate(DerivedState.ERROR, said.problem)] if said.problem else []
    for pod in said.pods:
        reason = ", ".join(pod.patches) if pod.state == State.PATCHED else pod.reason
        findings.append(_Candidate(pod.state, reason, pod.pod, pod.log_tail))
        if pod.healthy is False and pod.state not in report.FAILURES | report.IN_PROGRESS:
            findings.append(
                _Candidate(DerivedState.UNHEALTHY, pod.reason or "it fails its health check", pod.pod, pod.log_tail)
            )
    if not (said.settled and said.ready):
        findings.append(_Candidate(State.WAITING, "the agent has not finished"))
    return findings or [_Candidate(State.UNPATCHED, "no patch selects the node")]


def _switched(wanted: Switch, said: NodeReport) -> list[_Candidate]:
    """An agent may be further off than the cluster says, by a `revert` on the node, but never further on."""
    if list(Switch).index(said.switch) < list(Switch).index(wanted):
        return [_Candidate(State.WAITING, f"the agent has yet to see the switch '{wanted}'")]
    if said.switch == Switch.RUN or any(pod.state in report.IN_PROGRESS for pod in said.pods):
        return []
    return [_Candidate(State.PAUSED if said.switch == Switch.PAUSE else State.REVERTED)]


def _unready(node: ObservedNode) -> list[_Candidate]:
    return [] if node.agent and node.agent.ready else [_Candidate(State.WAITING, "the agent is not Ready yet")]


def group_similar(nodes: Iterable[NodeStatus]) -> list[list[NodeStatus]]:
    """Nodes with one story, but for their own names and any numbers in it. The worst and largest groups come first."""
    groups: dict[tuple[DisplayState, str, str], list[NodeStatus]] = {}
    for node in nodes:
        story = node.reason if node.state in UP_TO_DATE else re.sub(r"\d+", "0", node.reason.replace(node.name, ""))
        groups.setdefault((node.state, node.pod, story), []).append(node)
    return sorted(groups.values(), key=lambda group: (_RANK[group[0].state], -len(group)))


alike = group_similar  # temporary alias
