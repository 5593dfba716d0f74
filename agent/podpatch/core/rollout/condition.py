"""A node's report as Kubernetes' own tools show it: the node condition, and Events."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from podpatch.core.digest import NO_PATCHES
from podpatch.core.report import FAILURES, IN_PROGRESS, LEFT_ALONE, NodeReport, PodReport, State
from podpatch.core.rollout.annotations import JsonView, clip
from podpatch.core.rollout.permits import describe_patches
from podpatch.core.terminal import one_line
from podpatch.names import CONDITION
from podpatch.patch.summary import Difference

# These states make no Event. A whole fleet enters them at once, and their cause has its own Event or was a command.
_NO_EVENT = IN_PROGRESS | {State.HELD, State.PAUSED}
_AFTER_A_FAILURE = (State.ROLLED_BACK, State.FAILED)
_HEALTH = {True: " The pod works now.", False: " The pod does not work now.", None: ""}
KEPT_ANNOUNCED = 8

Announced = tuple[tuple[str, State], ...]  # each a change, with the state that its failure led to


class NodeCondition(NamedTuple):
    status: str
    reason: str
    message: str

    def is_in(self, stored: JsonView) -> bool:
        return all(stored.get(field) == value for field, value in self._asdict().items())

    def replacing(self, stored: JsonView, stamp: str) -> dict[str, str]:
        since = stored.get("lastTransitionTime") if stored.get("status") == self.status else None
        return {"type": CONDITION, **self._asdict(), "lastHeartbeatTime": stamp, "lastTransitionTime": since or stamp}


class NodeEvent(NamedTuple):
    type: str
    reason: str
    message: str


def condition_of(report: NodeReport, node: str) -> NodeCondition:
    """Named after the worst pod. Unknown while in progress, so that False always means that somebody should look."""
    if report.problem:
        return NodeCondition("False", "AgentProblem", _problem(report, node))
    if pod := _first(report, FAILURES):
        return NodeCondition("False", _reason(pod.state), _failure(pod, node))
    if pod := next((pod for pod in report.pods if _is_unhealthy(pod)), None):
        return NodeCondition("False", "Unhealthy", _unhealthy(pod, node))
    if pod := _first(report, LEFT_ALONE):
        return NodeCondition("False", _reason(pod.state), _sentence(pod, node))
    if pod := _first(report, IN_PROGRESS):
        return NodeCondition("Unknown", _reason(pod.state), _sentence(pod, node))
    if not report.settled:
        return NodeCondition("Unknown", "Waiting", "the agent is starting")
    if patched := [pod for pod in report.pods if pod.state != State.UNPATCHED]:
        return NodeCondition("True", "Patched", clip("; ".join(_sentence(pod, node) for pod in patched), 1000))
    return NodeCondition("True", "NoPatches", "no patch selects this node")


def events_between(
    old: NodeReport, new: NodeReport, node: str, revisions: Mapping[str, int] | None = None, announced: Announced = ()
) -> Iterator[NodeEvent]:
    """`old` and `announced` are stored on the Node, so an agent that restarts does not send its Events again.

    `revisions` has the number of each digest.
    """
    if new.problem and not old.problem and all(pod.reason != new.problem for pod in new.pods):
        yield NodeEvent("Warning", "AgentProblem", _problem(new, node))
    before = {pod.pod: pod for pod in old.pods}
    for pod in new.pods:
        was = before.get(pod.pod) or PodReport(pod=pod.pod, state=State.UNPATCHED, revision=pod.revision)
        in_revisions = _in_revisions(new.digest_in(pod), new.target, revisions or {})
        for event in _pod_events(was, pod, node, new.rolled_back, announced):
            yield event._replace(message=in_revisions + event.message)


def with_announced(announced: Announced, report: NodeReport) -> Announced:
    """A failure outlasts a pause, a reboot and a new agent. It is news again only once the node has forgotten it."""
    forgotten = {pod.change for pod in report.pods if not pod.failure}
    kept = [(change, state) for change, state in announced if change not in forgotten]
    failed = [(pod.change, pod.state) for pod in report.pods if pod.failure and pod.state in _AFTER_A_FAILURE]
    return tuple(dict.fromkeys(kept + failed))[-KEPT_ANNOUNCED:]


def _pod_events(
    was: PodReport, pod: PodReport, node: str, rolled_back: bool, announced: Announced
) -> Iterator[NodeEvent]:
    has_moved = (was.state, was.revision) != (pod.state, pod.revision)
    if has_moved and pod.state not in _NO_EVENT and (pod.change, pod.state) not in announced:
        if pod.state in FAILURES:
            log_tail = f". Log tail: {one_line(pod.log_tail)}" if pod.log_tail else ""
            yield NodeEvent("Warning", _reason(pod.state), _failure(pod, node) + log_tail)
        else:
            kind = "Warning" if pod.state == State.SKIPPED else "Normal"
            yield NodeEvent(kind, _reason(pod.state), _sentence(pod, node) + _flags(_changes_since(was, pod)))
    if pod.repairs > was.repairs:
        yield NodeEvent("Normal", "Repaired", _repair(pod, node))
    elif rolled_back and pod.state == State.HELD and _has_restarted(was, pod):
        yield NodeEvent("Normal", "Restored", _restored(was, pod, node))
    if _is_unhealthy(pod) and not _is_unhealthy(was):
        yield NodeEvent("Warning", "Unhealthy", _unhealthy(pod, node))


def _in_revisions(running: str, target: str, revisions: Mapping[str, int]) -> str:
    """Such as "On revision 2 instead of revision 3: ", since a patch usually has the same name in both."""

    def name(digest: str) -> str:
        if number := revisions.get(digest):
            return f"revision {number}"
        return "the provider's file" if digest == NO_PATCHES else "an earlier revision"

    if not (running and (revisions.get(running) or revisions.get(target))):
        return ""
    return f"On {name(running)}: " if running == target else f"On {name(running)} instead of {name(target)}: "


def _has_restarted(was: PodReport, pod: PodReport) -> bool:
    """A quick restart is never reported as `applying`. After a slow one, `was` has the new revision already."""
    return was.state == State.APPLYING or was.revision != pod.revision


def _is_unhealthy(pod: PodReport) -> bool:
    return pod.healthy is False and pod.should_work


def _first(report: NodeReport, states: frozenset[State]) -> PodReport | None:
    return next((pod for pod in report.pods if pod.state in states), None)


def _reason(state: State) -> str:
    return state.title().replace("-", "")


def _sentence(pod: PodReport, node: str) -> str:
    """Such as 'kube-proxy on node-1 works with patch "metrics"'."""
    if pod.state == State.PATCHED and pod.patches:
        return one_line(f"{pod.pod} on {node} works with {describe_patches(pod.patches)}")
    unnamed = [name for name in pod.attempted_patches if f'"{name}"' not in pod.reason]
    desired = f" ({describe_patches(pod.attempted_patches)})" if unnamed else ""
    return one_line(f"{pod.pod} on {node} is {pod.state}{desired}" + (f": {pod.reason}" if pod.reason else ""), 600)


def _flags(changes: Sequence[str]) -> str:
    return f". Change: {one_line('; '.join(changes), 300)}" if changes else ""


def _changes_since(was: PodReport, pod: PodReport) -> Sequence[str]:
    """The flags that differ between two reports. After a pass, change_summary compares with the provider's file."""
    if was.state in IN_PROGRESS and was.change == pod.change and was.change_summary:
        return was.change_summary
    provider = {override.field: override.provider for override in (*was.overrides, *pod.overrides)}
    before, after = (
        provider | {override.field: override.running for override in report.overrides} for report in (was, pod)
    )
    return [str(Difference(field, before[field], after[field])) for field in provider if before[field] != after[field]]


def _failure(pod: PodReport, node: str) -> str:
    command = "podpatch status" if pod.state == State.HELD else _describe_command(node)
    health = "" if pod.reason.endswith("the pod works") else _HEALTH[pod.healthy]
    return f"{_with_full_stop(_sentence(pod, node) + _flags(pod.change_summary))}{health} See: {command}"


def _unhealthy(pod: PodReport, node: str) -> str:
    sentence = f"{pod.pod} on {node} runs {_running(pod)}, but {pod.reason or 'fails its check now'}"
    return f"{one_line(sentence, 600)}. See: {_describe_command(node)}"


def _restored(was: PodReport, pod: PodReport, node: str) -> str:
    sentence = one_line(f"the rollout was rolled back, so {pod.pod} on {node} runs {_running(pod)}")
    return f"{sentence}{_flags(_changes_since(was, pod))}.{_HEALTH[pod.healthy]} See: podpatch status"


def _running(pod: PodReport) -> str:
    return describe_patches(pod.patches) if pod.patches else "the provider's manifest"


def _repair(pod: PodReport, node: str) -> str:
    cause = f"{node} rebooted onto the provider's manifest of {pod.pod}"
    if pod.repair_cause != "reboot":
        cause = f"another writer changed the manifest of {pod.pod} on {node}"
    patches = describe_patches(pod.patches) if pod.patches else "its patch set"
    return one_line(f"{cause}; {patches} was applied again") + (", and the pod works" if pod.healthy else "")


def _problem(report: NodeReport, node: str) -> str:
    return f"{_with_full_stop(one_line(report.problem))} See: {_describe_command(node)}"


def _with_full_stop(sentence: str) -> str:
    return sentence if sentence.endswith("?") else f"{sentence}."


def _describe_command(node: str) -> str:
    return f"podpatch describe {node}"
