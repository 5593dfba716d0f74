"""A node's report as Kubernetes' own tools show it: the node condition, and Events."""

from collections.abc import Iterator
from typing import NamedTuple

from podpatch.core.report import FAILURES, IN_PROGRESS, LEFT_ALONE, UP_TO_DATE, NodeReport, PodReport, State
from podpatch.core.rollout.annotations import clip
from podpatch.core.rollout.views import Json
from podpatch.core.terminal import one_line
from podpatch.names import CONDITION

# The whole fleet enters these at once, and the cause is an Event or a command already.
_NO_EVENT = IN_PROGRESS | {State.HELD, State.PAUSED}


class NodeCondition(NamedTuple):
    status: str
    reason: str
    message: str

    def is_in(self, stored: Json) -> bool:
        return all(stored.get(field) == value for field, value in self._asdict().items())

    def replacing(self, stored: Json, stamp: str) -> dict[str, str]:
        since = stored.get("lastTransitionTime") if stored.get("status") == self.status else None
        return {"type": CONDITION, **self._asdict(), "lastHeartbeatTime": stamp, "lastTransitionTime": since or stamp}


class NodeEvent(NamedTuple):
    type: str
    reason: str
    message: str


def condition_of(report: NodeReport) -> NodeCondition:
    """Named after the worst pod. Unknown while in progress, so that False always means that somebody should look."""
    if report.problem:
        return NodeCondition("False", "AgentProblem", one_line(report.problem))
    if pod := _first(report, FAILURES):
        return NodeCondition("False", _reason(pod.state), _sentence(pod))
    if pod := next((it for it in report.pods if _is_unhealthy(it)), None):
        return NodeCondition("False", "Unhealthy", f"{pod.pod} is {pod.state}, but fails its check")
    if pod := _first(report, LEFT_ALONE):
        return NodeCondition("False", _reason(pod.state), _sentence(pod))
    if pod := _first(report, IN_PROGRESS):
        return NodeCondition("Unknown", _reason(pod.state), _sentence(pod))
    if not report.settled:
        return NodeCondition("Unknown", "Waiting", "the agent is starting")
    if patched := [it for it in report.pods if it.state != State.UNPATCHED]:
        return NodeCondition("True", "Patched", clip("; ".join(map(_sentence, patched)), 1000))
    return NodeCondition("True", "NoPatches", "no patch selects this node")


def events_between(old: NodeReport, new: NodeReport) -> Iterator[NodeEvent]:
    """`old` is what the Node says, so an agent that restarts repeats nothing."""
    if new.problem and not old.problem:
        yield NodeEvent("Warning", "AgentProblem", one_line(new.problem))
    before = {pod.pod: pod for pod in old.pods}
    for pod in new.pods:
        was = before.get(pod.pod) or PodReport(pod=pod.pod, state=State.UNPATCHED, revision=pod.revision)
        if pod.state not in _NO_EVENT and (was.state, was.revision) != (pod.state, pod.revision):
            words = f". Log tail: {one_line(pod.log_tail)}" if pod.log_tail and pod.state in FAILURES else ""
            kind = "Warning" if pod.state in FAILURES or pod.state == State.SKIPPED else "Normal"
            yield NodeEvent(kind, _reason(pod.state), _sentence(pod) + words)
        if pod.repairs > was.repairs:
            yield NodeEvent(
                "Normal", "Repaired", f"something overwrote the manifest of {pod.pod}; it was patched again"
            )
        if _is_unhealthy(pod) and not _is_unhealthy(was):
            yield NodeEvent("Warning", "Unhealthy", f"{pod.pod} is {pod.state}, but fails its check")


def _is_unhealthy(pod: PodReport) -> bool:
    return pod.state in UP_TO_DATE and pod.healthy is False


def _first(report: NodeReport, states: frozenset[State]) -> PodReport | None:
    return next((pod for pod in report.pods if pod.state in states), None)


def _reason(state: State) -> str:
    return state.title().replace("-", "")


def _sentence(pod: PodReport) -> str:
    detail = pod.reason or (", ".join(pod.patches) if pod.state == State.PATCHED else "")
    return one_line(f"{pod.pod} is {pod.state}: {detail}" if detail else f"{pod.pod} is {pod.state}")
