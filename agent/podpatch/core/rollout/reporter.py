"""When to write a node's report. Much of the control plane watches every Node, so writes are kept few."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch, WaitKind
from podpatch.core.report import FAILURES, IN_PROGRESS, NodeReport, PodReport, State
from podpatch.core.rollout.condition import NodeEvent, condition_of, events_between, with_announced
from podpatch.core.rollout.pacing import RateLimit, Timers, share
from podpatch.core.rollout.report_annotation import ReportAnnotation, read_report, write_report
from podpatch.core.rollout.views import NodeView
from podpatch.names import CONDITION, REPORT_ANNOTATION

BRIEF_SECONDS = 3.0  # a state in progress that ends sooner than this is never written
PROGRESS_SECONDS = 60.0  # the least time before a report is replaced with one that only words the same state anew
SECONDS_PER_NODE = 0.001  # after an event that all nodes see, their reports are spread over this much time for each


class StatusUpdate(NamedTuple):
    annotation: str | None  # None removes it
    condition: dict[str, str]
    events: tuple[NodeEvent, ...]
    node_version: int = 0  # set for a new claim, which holds only if the Node is still as the agent knows it
    is_awaited: bool = False  # by the coordinator


class _Delay(NamedTuple):
    """How long a report of progress is held back, and when that ends."""

    seconds: float = 0.0
    ends_at: float = -math.inf


class Reporter:
    def __init__(self, node: str, timers: Timers) -> None:
        self._node, self._timers = node, timers
        # A flapping pod must not use up the writes that a wave waits for.
        self._limits = {False: RateLimit(), True: RateLimit(burst=30, every=3)}
        self._fleet_event: Hashable = None
        self._quiet_until = -math.inf
        self._delay = _Delay()
        self._reported_while_uninstalling = False

    def wrote(self, update: StatusUpdate, now: float) -> None:
        self._limits[update.is_awaited].spend(now)
        self._delay = _Delay()

    def note_fleet_event(self, event: Hashable, fleet_size: int) -> None:
        if self._fleet_event not in (None, event):
            self._quiet_until = self._timers.now + share(self._node) * fleet_size * SECONDS_PER_NODE
        self._fleet_event = event

    def next_write(
        self, new: ReportAnnotation, node: NodeView, stamp: str, revisions: Mapping[str, int] | None = None
    ) -> StatusUpdate | None:
        """`revisions` has the number of each digest, for Events."""
        stored, report = read_report(node.annotations) or ReportAnnotation(), new.report
        text = write_report(replace(new, announced=with_announced(stored.announced, report)))
        stored_text = node.annotations.get(REPORT_ANNOTATION)
        condition = condition_of(report, self._node)
        uninstalling = report.switch is Switch.UNINSTALL
        self._reported_while_uninstalling = uninstalling and (self._reported_while_uninstalling or bool(stored_text))
        if text == stored_text and (uninstalling or condition.is_in(node.condition)):
            self._delay = _Delay()
            return None
        if self._reported_while_uninstalling and not stored_text:
            return None  # `uninstall` has removed it

        is_awaited = _for_coordinator(new) != _for_coordinator(stored)
        due_at = self._due_at(new, stored, node, is_awaited)
        if not self._timers.reached(max(due_at, self._limits[is_awaited].free_at)):
            return None
        before = stored.report if stored.boot_id == node.boot_id else NodeReport()
        events = () if uninstalling else tuple(events_between(before, report, self._node, revisions, stored.announced))
        is_new_claim = new.claim is not None and new.claim.changing and new.claim != stored.claim
        version = node.version if is_new_claim else 0
        return StatusUpdate(text, condition.replacing(node.condition, stamp), events, version, is_awaited)

    def erasure(self, node: NodeView) -> StatusUpdate | None:
        """The write that takes the report and the condition off the Node."""
        self._reported_while_uninstalling = False  # if the hook is run again, it needs a report again
        is_erased = REPORT_ANNOTATION not in node.annotations and not node.condition
        if is_erased or not self._timers.reached(self._limits[True].free_at):
            return None
        return StatusUpdate(None, {"type": CONDITION, "$patch": "delete"}, events=(), is_awaited=True)

    def _due_at(self, new: ReportAnnotation, stored: ReportAnnotation, node: NodeView, is_awaited: bool) -> float:
        if stored.boot_id != new.boot_id and node.condition.get("status") == "True":
            return self._timers.now  # the condition claims a success that the reboot has undone
        if new.claim != stored.claim or _failures(new) - _failures(stored):
            return self._timers.now
        seconds = _seconds_to_hold_back(new, stored, is_awaited)
        if seconds != self._delay.seconds:
            self._delay = _Delay(seconds, self._timers.now + seconds)
        return self._delay.ends_at if node.tainted else max(self._delay.ends_at, self._quiet_until)


def _seconds_to_hold_back(new: ReportAnnotation, stored: ReportAnnotation, is_awaited: bool) -> float:
    if not _is_in_progress(new.report) or new.request != stored.request:
        return 0.0
    is_shown = _is_in_progress(stored.report) and _subject(stored) == _subject(new) and not is_awaited
    return PROGRESS_SECONDS if is_shown else BRIEF_SECONDS


def _failures(annotation: ReportAnnotation) -> set[Hashable]:
    return {(pod.change, pod.outcome) for pod in annotation.report.pods if pod.failure}


def _for_coordinator(annotation: ReportAnnotation) -> Hashable:
    report = annotation.report
    held_back = any(pod.wait in (WaitKind.FREEZE, WaitKind.WINDOW) for pod in report.pods)
    outcomes = tuple(pod.outcome for pod in report.pods)
    return annotation.desired, annotation.request, annotation.claim, report.switch, held_back, outcomes


def _subject(annotation: ReportAnnotation) -> Hashable:
    """What a report is about. If this differs, the stored report is misleading, and not merely behind."""
    report = annotation.report
    pods = tuple((pod.state, pod.running_change, pod.healthy, pod.wait is None, _step(pod)) for pod in report.pods)
    return annotation.boot_id, annotation.patches, report.target, report.settled, report.rolled_back, pods


def _step(pod: PodReport) -> str:
    """Whether a restart waits for the kubelet, for the pod to work, or for the end of its soak."""
    return pod.reason if pod.state is State.APPLYING else ""


def _is_in_progress(report: NodeReport) -> bool:
    """Nothing has gone wrong, and the node has not finished."""
    states = {pod.state for pod in report.pods}
    return not report.problem and not states & FAILURES and (bool(states & IN_PROGRESS) or not report.settled)
