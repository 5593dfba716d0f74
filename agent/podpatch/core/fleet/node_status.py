"""One state for each node, from its report and from what the cluster shows of the node and its agent.

A node's report counts as success only if it is from the node's current boot, is about the DaemonSet's current patches
and the current switch, and comes from an agent that is running and Ready.
"""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core import report
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.waits import Waits
from podpatch.core.report import NodeReport, PodReport, State
from podpatch.core.rollout.operator_annotations import OperatorState
from podpatch.core.rollout.report_annotation import ReportAnnotation
from podpatch.core.rollout.strategy import Strategy


class DerivedState(StrEnum):
    """The states of a node that no agent reports, because they show only from outside."""

    ERROR = "error"  # something stops the whole agent
    UNHEALTHY = "unhealthy"  # the pod once passed its checks, and fails them now
    UNKNOWN = "unknown"
    GATED = "gated"  # the node still has the startup taint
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
RANK = {state: rank for rank, state in enumerate(WORST_FIRST)}


class DaemonSetStatus(Struct, frozen=True, kw_only=True):
    patches: str  # as ReportAnnotation.patches
    patch_files: tuple[str, ...] = ()  # their names
    observed: bool = True  # by the controller; until then its counts are about an earlier DaemonSet
    agents: int = 0
    updated: int = 0
    max_unavailable: int = 0  # as a number of agents. 0: the update strategy has none
    relay_only: bool = False
    strategy: Strategy = Strategy()
    gitops_tool: str = ""
    helm_release: tuple[str, str] | None = None
    first: bool = False  # the DaemonSet has never been changed
    previous: int | None = 0  # the revision to go back to. 0: not known. None: there is none
    skips_revisions: bool = False  # `previous` is not the one just before the current one


class AgentPod(Struct, frozen=True, kw_only=True):
    pod: str
    problem: str = ""  # why it is not running, such as ImagePullBackOff
    ready: bool = False
    has_run: bool = True


class ObservedNode(Struct, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    boot_id: str = ""
    reachable: bool = True  # its kubelet reports to the API server, so the status of its pods is current
    selected: bool = True  # by the DaemonSet
    tainted: bool = False  # with the startup taint
    leaving: bool = False
    switch: Switch = Switch.RUN  # its own or the cluster's, whichever is stronger
    operator: OperatorState = OperatorState()  # its own
    stage: int = 0
    filtered_out: bool = False  # by `status -l`
    annotation: ReportAnnotation | None = None
    agent: AgentPod | None = None

    @property
    def current_report(self) -> NodeReport | None:
        """None unless the report was written since the node last booted."""
        return self.annotation.report if self.annotation and self.annotation.boot_id == self.boot_id else None

    @property
    def has_old_agent(self) -> bool:
        """Whether its agent is from before freezes, stages and rollbacks."""
        return self.annotation is not None and not self.annotation.agent_version


class _StateReason(NamedTuple):
    state: DisplayState
    reason: str = ""
    pod: str = ""
    log_tail: str = ""


class NodeStatus(Struct, frozen=True, kw_only=True):
    name: str
    state: DisplayState  # its worst
    reason: str
    pod: str  # the pod that the state is about, if it is about one
    log_tail: str
    pods: tuple[PodReport, ...]  # empty unless the report can be trusted
    observed: ObservedNode

    @property
    def pod_and_reason(self) -> str:
        return ": ".join(filter(None, [self.pod, self.reason]))


def node_status(node: ObservedNode, rollout: DaemonSetStatus, waits: Waits | None = None) -> NodeStatus:
    pods: tuple[PodReport, ...] = ()
    unready = [] if node.agent and node.agent.ready else [_StateReason(State.WAITING, "the agent is not Ready yet")]
    if not node.selected and not (node.agent and node.agent.has_run) and not _left_patched(node):
        states = [_StateReason(DerivedState.EXCLUDED, "not selected by the DaemonSet")]
    elif why := _why_unknown(node, rollout):
        states = [_StateReason(DerivedState.UNKNOWN, why)]
    elif rollout.relay_only or not node.annotation:
        states = [_StateReason(DerivedState.RELAYING, "nothing is patched"), *unready]
    else:
        pods = node.annotation.report.pods
        pods = tuple(map(_from_old_agent, pods)) if node.has_old_agent else pods
        is_updated = node.annotation.patches == rollout.patches
        if waits and is_updated:
            pods = tuple(waits.update(pod, node.name, node.stage, node.operator.freeze) for pod in pods)
        states = _reported_states(replace(node.annotation.report, pods=pods))
        if is_updated:
            states += _switch_states(node.switch, node.annotation.report) + unready
        else:
            states = [it._replace(reason=f"with earlier patches: {it.reason}") for it in states if it.state in FAILURES]
            states.append(_StateReason(DerivedState.OUTDATED, "the rollout has not reached it yet"))
    if node.tainted:
        states.append(_StateReason(DerivedState.GATED, "it still has the startup taint"))
    worst = min(states, key=lambda it: RANK[it.state])
    return NodeStatus(name=node.name, pods=pods, observed=node, **worst._asdict())


def _from_old_agent(pod: PodReport) -> PodReport:
    """Agents of 0.1 list the desired patches as `patches`, and keep the reason of a success after a failure."""
    on_disk = pod.state in (State.PATCHED, State.WRITTEN)
    reason = "" if on_disk and pod.healthy is False else pod.reason
    return replace(pod, patches=pod.patches if on_disk else (), desired_patches=pod.patches, reason=reason)


def _left_patched(node: ObservedNode) -> bool:
    return any(pod.state not in (State.UNPATCHED, State.REVERTED) for pod in (node.current_report or NodeReport()).pods)


def _why_unknown(node: ObservedNode, rollout: DaemonSetStatus) -> str:
    if not node.reachable:
        return "the node is unreachable"
    if not node.agent:
        return "no agent" if node.selected else "the DaemonSet no longer selects the node, which keeps its last patches"
    if node.agent.problem:
        return f"the agent is not running ({node.agent.problem})"
    if rollout.relay_only:
        return "the agent only relays now, and the node keeps its last patches" if _left_patched(node) else ""
    if not node.annotation:
        return "the agent has not reported"
    return "" if node.current_report else "the last report is from before a reboot"


def _reported_states(node: NodeReport) -> list[_StateReason]:
    states = [_StateReason(DerivedState.ERROR, node.problem)] if node.problem else []
    for pod in node.pods:
        reason = ", ".join(pod.patches) if pod.state == State.PATCHED else pod.reason
        states.append(_StateReason(pod.state, reason, pod.pod, pod.log_tail))
        if pod.healthy is False and pod.should_work:
            reason = pod.reason or "it fails its health check"
            states.append(_StateReason(DerivedState.UNHEALTHY, reason, pod.pod, pod.log_tail))
    if not (node.settled and node.ready):
        states.append(_StateReason(State.WAITING, "the agent has not finished"))
    return states or [_StateReason(State.UNPATCHED, "no patch selects the node")]


def _switch_states(desired: Switch, node: NodeReport) -> list[_StateReason]:
    """An agent's switch may be stronger than the cluster's, after a `revert` on the node, but never weaker."""
    if list(Switch).index(node.switch) < list(Switch).index(desired):
        return [_StateReason(State.WAITING, f"the agent has not yet seen the {desired}")]
    if node.switch == Switch.RUN or any(pod.state in report.IN_PROGRESS for pod in node.pods):
        return []
    return [_StateReason(State.PAUSED if node.switch == Switch.PAUSE else State.REVERTED)]


def group_similar(nodes: Iterable[NodeStatus]) -> list[list[NodeStatus]]:
    """Groups nodes whose reasons differ only in node names, numbers and time left. The worst and largest first."""
    groups: dict[tuple[DisplayState, str, str], list[NodeStatus]] = {}
    for node in nodes:
        reason = node.reason
        if node.state not in UP_TO_DATE:
            reason = re.sub(r", \w+ left$|\d+", "", reason.replace(node.name, ""))
        groups.setdefault((node.state, node.pod, reason), []).append(node)
    return sorted(groups.values(), key=lambda group: (RANK[group[0].state], -len(group)))
