"""One state for each node, from its report and from what the cluster shows of the node and its agent.

A node's report counts as success only if it is from the node's current boot, is about the patches that the ledger
assigns to the node and the current switch, and comes from an agent that is running and Ready.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core import report
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.waits import with_current_reason
from podpatch.core.report import NodeReport, PodReport, State
from podpatch.core.rollout.assignment import NodeFacts
from podpatch.core.rollout.report_annotation import ReportAnnotation
from podpatch.core.rollout.stops import Resume, Stops

Tone = Literal["bad", "busy", "idle", "good"]


class DerivedState(StrEnum):
    """The states of a node that no agent reports, because they show only from outside."""

    ERROR = "error"  # something stops the whole agent
    UNHEALTHY = "unhealthy"  # the pod once passed its checks, and fails them now
    UNKNOWN = "unknown"
    GATED = "gated"  # the node still has the startup taint
    OUTDATED = "outdated"  # its report is not yet about the patches that it should run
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
    patch_files: tuple[str, ...] = ()  # their names
    observed: bool = True  # by the controller; until then its counts are about an earlier DaemonSet
    agents: int = 0
    updated: int = 0
    relay_only: bool = False
    option_error: str = ""
    gitops_tool: str = ""
    helm_release: tuple[str, str] | None = None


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
    stops: Stops = Stops()  # its own, without a freeze that has expired
    resume: Resume | None = None
    stage: int = 0
    filtered_out: bool = False  # by `status -l`
    annotation: ReportAnnotation | None = None
    reported_at: datetime | None = None
    agent: AgentPod | None = None

    @property
    def current_report(self) -> NodeReport | None:
        """None unless the report was written since the node last booted."""
        return self.annotation.report if self.annotation and self.annotation.boot_id == self.boot_id else None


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
    stops: Stops  # its own and those of all nodes
    target: str  # the digest of the patches that it should run now
    runs: tuple[str, ...]  # the digests of those in its manifests. Empty if that is not known
    runs_rolled_back: bool
    is_informed: bool  # its report is about `target`
    is_moving: bool  # its state may still change with nobody's help
    is_back: bool  # the DaemonSet's patches were rolled back, and it works on those that stand in for them

    @property
    def pod_and_reason(self) -> str:
        return ": ".join(filter(None, [self.pod, self.reason]))

    @property
    def tone(self) -> Tone:
        """In a rollback, it is good to be back and bad to be left on the patches."""
        return "good" if self.is_back else "bad" if self.runs_rolled_back else tone_of(self.state)


def tone_of(state: DisplayState) -> Tone:
    if state in FAILURES:
        return "bad"
    if state in (State.PAUSED, State.REVERTED, DerivedState.EXCLUDED):
        return "idle"
    return "good" if state in UP_TO_DATE else "busy"


def node_status(node: ObservedNode, daemonset: DaemonSetStatus, rollout: RolloutView) -> NodeStatus:
    assigned = rollout.assignment_of(_facts(node, rollout.now))
    pods: tuple[PodReport, ...] = ()
    runs: tuple[str, ...] = ()
    is_informed = False
    unready = [] if node.agent and node.agent.ready else [_StateReason(State.WAITING, "the agent is not Ready yet")]
    if not node.selected and not (node.agent and node.agent.has_run) and not _left_patched(node):
        states = [_StateReason(DerivedState.EXCLUDED, "not selected by the DaemonSet")]
    elif why := _why_unknown(node, daemonset):
        states = [_StateReason(DerivedState.UNKNOWN, why)]
    elif daemonset.relay_only or not node.annotation:
        states = [_StateReason(DerivedState.RELAYING, "nothing is patched"), *unready]
    else:
        reported = node.annotation.report
        pods, runs = reported.pods, _running_digests(reported)
        is_informed = (node.annotation.desired, reported.target) == (rollout.orders.desired, assigned.target)
        if is_informed:
            pods = tuple(with_current_reason(pod, node.name, assigned, rollout) for pod in pods)
            states = _reported_states(replace(reported, pods=pods), needs_ready=not rollout.is_rolled_back)
            states += unready if _are_all(states, UP_TO_DATE) and not rollout.is_rolled_back else []
        else:
            states = _earlier_failures(reported, rollout)
        states += _switch_states(assigned.stops.switch, reported)
        if not is_informed or (assigned.target != rollout.orders.desired and _are_all(states, UP_TO_DATE) and pods):
            states.append(_StateReason(DerivedState.OUTDATED, _why_outdated(runs, assigned.target, rollout)))
    if node.tainted:
        states.append(_StateReason(DerivedState.GATED, "it still has the startup taint"))
    is_at_rest = _are_all(states, UP_TO_DATE | {State.HELD, State.SKIPPED, State.PAUSED})
    is_back = is_informed and is_at_rest and runs == (assigned.target,) and rollout.is_rolled_back
    return NodeStatus(
        name=node.name,
        pods=pods,
        observed=node,
        stops=assigned.stops,
        target=assigned.target,
        runs=runs,
        runs_rolled_back=any(digest in rollout.ledger.rolled_back and digest != assigned.target for digest in runs),
        is_informed=is_informed,
        is_moving=any(state.state in IN_PROGRESS | {DerivedState.UNKNOWN} for state in states),
        is_back=is_back,
        **min(states, key=lambda state: RANK[state.state])._asdict(),
    )


def _facts(node: ObservedNode, now: datetime) -> NodeFacts:
    """What the node's agent knew when it last reported."""
    reported = node.current_report or NodeReport()
    claim = node.annotation.claim if node.annotation else None
    own = [pod for pod in reported.pods if pod.fallback_is_own]
    wants = [(reported.target, pod.change) for pod in reported.pods]
    wants += [(pod.fallback_digest, pod.fallback) for pod in reported.pods if pod.fallback]
    running = frozenset(pod.running_digest for pod in reported.pods if pod.running_digest)
    return NodeFacts(
        name=node.name,
        now=now,
        stage=node.stage,
        stops=node.stops,
        running=running,
        verified=running | {pod.fallback_digest for pod in own},
        own_changes=frozenset(pod.fallback for pod in own),
        wants=tuple(wants),
        joined=(claim.wave, claim.move) if claim and claim.changing else None,
    )


def _running_digests(node: NodeReport) -> tuple[str, ...]:
    digests = {node.digest_in(pod) for pod in node.pods} or {"" if node.problem else node.target}
    return tuple(sorted(digests - {""}))


def _are_all(states: Iterable[_StateReason], among: frozenset[DisplayState]) -> bool:
    return all(state.state in among for state in states)


def _earlier_failures(node: NodeReport, rollout: RolloutView) -> list[_StateReason]:
    """Those in a report about other patches. A pod may still be down."""
    failures = (state for state in _reported_states(node) if state.state in FAILURES - {State.HELD})
    prefix = f"with {rollout.name_of(node.target)}: " if node.target else ""
    return [failure._replace(reason=prefix + failure.reason) for failure in failures]


def _why_outdated(runs: tuple[str, ...], target: str, rollout: RolloutView) -> str:
    if rolled_back := [digest for digest in runs if digest in rollout.ledger.rolled_back]:
        return f"it still runs {rollout.name_of(rolled_back[0])}, which was rolled back"
    if rollout.ledger.rollout(target).is_bad:
        return f"the rollout of {rollout.name_of(target)} is halted, so it keeps what it has"
    return f"its agent has not yet reported on {rollout.name_of(target)}"


def _left_patched(node: ObservedNode) -> bool:
    return any(pod.state not in (State.UNPATCHED, State.REVERTED) for pod in (node.current_report or NodeReport()).pods)


def _why_unknown(node: ObservedNode, daemonset: DaemonSetStatus) -> str:
    if not node.reachable:
        return "the node is unreachable"
    if not node.agent:
        return "no agent" if node.selected else "the DaemonSet no longer selects the node, which keeps its last patches"
    if node.agent.problem:
        return f"the agent is not running ({node.agent.problem})"
    if daemonset.relay_only:
        return "the agent only relays now, and the node keeps its last patches" if _left_patched(node) else ""
    if not node.annotation:
        return "the agent has not reported"
    return "" if node.current_report else "the last report is from before a reboot"


def _reported_states(node: NodeReport, needs_ready: bool = True) -> list[_StateReason]:
    """An agent is not Ready while it holds back the DaemonSet's patches, so that can't be awaited in a rollback."""
    states = [_StateReason(DerivedState.ERROR, node.problem)] if node.problem else []
    for pod in node.pods:
        reason = ", ".join(pod.patches) if pod.state == State.PATCHED else pod.reason
        states.append(_StateReason(pod.state, reason, pod.pod, pod.log_tail))
        if pod.healthy is False and pod.should_work:
            reason = pod.reason or "it fails its health check"
            states.append(_StateReason(DerivedState.UNHEALTHY, reason, pod.pod, pod.log_tail))
        elif pod.healthy is False and pod.wait:
            states.append(
                _StateReason(DerivedState.UNHEALTHY, "it fails its health check, with no change made", pod.pod)
            )
    if not node.settled or (needs_ready and not node.ready and _are_all(states, UP_TO_DATE)):
        states.append(_StateReason(State.WAITING, "the agent has not finished"))
    why_unpatched = "it is back on the provider's files" if node.rolled_back else "no patch selects the node"
    return states or [_StateReason(State.UNPATCHED, why_unpatched)]


def _switch_states(desired: Switch, node: NodeReport) -> list[_StateReason]:
    """An agent's switch may be stronger than the cluster's, after a `revert` on the node, but never weaker."""
    if list(Switch).index(node.switch) < list(Switch).index(desired):
        return [_StateReason(State.WAITING, f"the agent has not yet seen the {desired}")]
    if node.switch == Switch.RUN or any(pod.state in report.IN_PROGRESS for pod in node.pods):
        return []
    return [_StateReason(State.PAUSED if node.switch == Switch.PAUSE else State.REVERTED)]


def group_similar(nodes: Iterable[NodeStatus]) -> list[list[NodeStatus]]:
    """Groups nodes whose reasons differ only in node names, numbers and time left. The worst and largest first."""
    groups: dict[object, list[NodeStatus]] = {}
    for node in nodes:
        reason = node.reason
        if node.state not in UP_TO_DATE:
            reason = re.sub(r", \w+ left$|, at most \w+ more$|\d+", "", _without_word(reason, node.name))
        groups.setdefault((node.state, node.pod, reason, node.runs, node.target, node.tone), []).append(node)
    return sorted(groups.values(), key=lambda group: (RANK[group[0].state], -len(group)))


def _without_word(text: str, word: str) -> str:
    return " ".join(part for part in text.split() if part.strip("(),.:;") != word)
