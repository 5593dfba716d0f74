"""What one node writes to the Lease: that it is about to try a change, how that went, or that the holder has vanished.

Whoever has an open attempt holds the Lease, and there is one holder at a time, since every write names the version of
the Lease that it was decided on. A change that passes costs two writes, however many nodes there are.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.report import IN_PROGRESS, REVERT, NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import AttemptResult, CanaryAttempt, ChangeStatus, Verdict, Verdicts, clip
from podpatch.core.rollout.spread import volunteer_delay
from podpatch.core.rollout.timers import Timers

VOLUNTEER_SECONDS = 3.0
LATER_FAILURE_SECONDS = 1.0  # to report a failure after a pass: short, since other nodes are restarting meanwhile
GRACE_SECONDS = 10.0  # on top of an attempt, for the verdict to arrive
LONGEST_HOLD_SECONDS = 24 * 3600.0

# The desired patches, or the last verified ones.
_RUNS_PATCHES = (State.PATCHED, State.HELD, State.ROLLED_BACK, State.REFUSED)


class ReportedChange(NamedTuple):
    """One change, as one node reports it."""

    key: str
    pod: PodReport
    outcome: Outcome | None

    @property
    def asked(self) -> bool:
        return self.pod.asks == self.key

    @property
    def failed(self) -> bool:
        return self.outcome not in (None, Outcome.PASSED)

    @property
    def result(self) -> AttemptResult | None:
        """What the Lease should say of this node's attempt, if anything is known."""
        if self.asked or self.pod.trying == self.key:
            return AttemptResult.TRYING
        if self.outcome is None:
            return None
        if self.outcome == Outcome.PASSED:
            # Not once it was reverted: that may be the only reason why the node can reach the API server again.
            return AttemptResult.PASSED if self.pod.state in _RUNS_PATCHES else None
        if self.outcome == Outcome.CRASHED:
            return AttemptResult.CRASHED
        if self.pod.state in IN_PROGRESS:
            return AttemptResult.ROLLING_BACK
        return AttemptResult.NOT_RECOVERED if self.pod.state == State.FAILED else AttemptResult(self.outcome)


def changes_in(report: NodeReport) -> dict[str, ReportedChange]:
    changes: dict[str, ReportedChange] = {}
    for pod in report.pods:
        outcomes = {pod.asks: None, pod.trying: None, pod.fallback: pod.fallback_outcome, pod.change: pod.outcome}
        changes |= {
            key: ReportedChange(key, pod, outcome) for key, outcome in outcomes.items() if key not in ("", REVERT)
        }
    return changes


def open_attempts(verdicts: Verdicts) -> Iterator[tuple[str, CanaryAttempt]]:
    return ((key, attempt) for key, verdict in verdicts.items() for attempt in verdict.attempts if attempt.open)


def hold_seconds(attempt: CanaryAttempt) -> float:
    return min(max(attempt.seconds, GRACE_SECONDS), LONGEST_HOLD_SECONDS)


class Canary:
    def __init__(self, node: str, patches_digest: str, timers: Timers) -> None:
        self._node = node
        self._digest = patches_digest
        self._timers = timers
        # Changes that had not failed here when last seen. Only their failures are written: an older failure is
        # on the Lease already, or was removed by `retry`.
        self._not_failed_yet: set[str] = set()

    def forget(self) -> None:
        self._not_failed_yet.clear()

    def observe(self, report: NodeReport, verdicts: Verdicts) -> None:
        """Call this for every report, even while nothing can be written."""
        self._not_failed_yet = {
            key
            for key, change in changes_in(report).items()
            if not change.failed
            or (key in self._not_failed_yet and not self._failure_is_known(verdicts.get(key, Verdict())))
        }

    def next_write(self, report: NodeReport, verdicts: Verdicts, *, running: bool, stamp: str) -> Verdicts | None:
        """The verdicts as they should be next, or None. `running` is false under a switch; `stamp` is for people."""
        changes = changes_in(report)
        written = self._update_own(report, changes, verdicts, stamp) or self._add_later_failure(
            changes, verdicts, stamp
        )
        if written is None and running:
            untried = (ChangeStatus.UNTRIED, ChangeStatus.IN_PROGRESS)
            wanted = [it for it in changes.values() if it.asked and verdicts.get(it.key, Verdict()).status in untried]
            if wanted:
                written = self._claim(wanted[0], verdicts, stamp)
        if written is None:
            return None
        key, verdict = written
        others = {it: value for it, value in verdicts.items() if it != key}
        return others | {key: verdict} if verdict.attempts else others

    def _update_own(
        self, report: NodeReport, changes: dict[str, ReportedChange], verdicts: Verdicts, stamp: str
    ) -> tuple[str, Verdict] | None:
        for key, verdict in verdicts.items():
            own = next((it for it in reversed(verdict.attempts) if it.node == self._node), None)
            if own is None:
                continue
            change = changes.get(key)
            result = change.result if change else None
            if change and result and result != own.result:
                # A pass that comes after the node was given up on stays off the record: the change may have cut it off.
                explains_loss = own.result == AttemptResult.LOST and CanaryAttempt(node="", result=result).failed
                if own.open or explains_loss:
                    return key, _swap(verdict, own, self._attempt(change, result, stamp))
            elif own.open and not result and _has_moved_on(report, key, verdict.pod):
                failed = own.result == AttemptResult.ROLLING_BACK
                return key, _swap(
                    verdict, own, replace(own, result=AttemptResult.UNHEALTHY, seconds=0) if failed else None
                )
        return None

    def _add_later_failure(
        self, changes: dict[str, ReportedChange], verdicts: Verdicts, stamp: str
    ) -> tuple[str, Verdict] | None:
        """A failure on a node that was not the canary."""
        for key, change in changes.items():
            verdict = verdicts.get(key) or self._new_verdict(change)
            if (
                not change.failed
                or key not in self._not_failed_yet
                or any(self._is_open(it) for it in verdict.attempts)
            ):
                continue
            if self._timers.lasted(("later failure", key), volunteer_delay(LATER_FAILURE_SECONDS, self._node, key)):
                attempt = self._attempt(change, AttemptResult(str(change.outcome)), stamp)
                return key, replace(verdict, attempts=(*verdict.attempts, attempt))
        return None

    def _claim(self, change: ReportedChange, verdicts: Verdicts, stamp: str) -> tuple[str, Verdict] | None:
        verdict = verdicts.get(change.key, Verdict())
        delay = volunteer_delay(VOLUNTEER_SECONDS, self._node, change.key, len(verdict.attempts))
        if holder := next(open_attempts(verdicts), None):
            # Clocks differ between nodes, so the holder's time runs from when this node first saw the attempt.
            key, attempt = holder
            if not self._timers.lasted(holder, hold_seconds(attempt) + delay):
                return None
            return key, _swap(verdicts[key], attempt, replace(attempt, result=AttemptResult.LOST, seconds=0))
        if any(attempt.node == self._node for attempt in verdict.attempts):
            delay += 2 * VOLUNTEER_SECONDS  # a second opinion is worth more from another node
        if not self._timers.lasted(("claim", change.key, verdict), delay):
            return None
        attempts = (*verdict.attempts, self._attempt(change, AttemptResult.TRYING, stamp))
        return change.key, replace(self._new_verdict(change), attempts=attempts)

    def _new_verdict(self, change: ReportedChange) -> Verdict:
        digest = self._digest if change.key == change.pod.change else ""
        return Verdict(pod=clip(change.pod.pod, 253), image=clip(change.pod.image, 400), patches=digest)

    def _attempt(self, change: ReportedChange, result: AttemptResult, stamp: str) -> CanaryAttempt:
        log_tail = clip(change.pod.log_tail or change.pod.reason, 400) if change.failed and not change.asked else ""
        attempt = CanaryAttempt(node=self._node, result=result, at=stamp, log_tail=log_tail)
        return replace(attempt, seconds=change.pod.trial_seconds + GRACE_SECONDS) if attempt.open else attempt

    def _is_open(self, attempt: CanaryAttempt) -> bool:
        return attempt.node == self._node and attempt.open

    def _failure_is_known(self, verdict: Verdict) -> bool:
        recorded = any(attempt.node == self._node and attempt.failed for attempt in verdict.attempts)
        return recorded or verdict.status == ChangeStatus.FAILED


def _has_moved_on(report: NodeReport, key: str, pod_name: str) -> bool:
    """A report that merely lacks the change is no proof: the change may have rebooted the node."""
    if report.switch != Switch.RUN:
        return True
    if key in changes_in(report):
        return False
    return report.settled or any(pod.pod == pod_name and (pod.change or pod.asks) for pod in report.pods)


def _swap(verdict: Verdict, old: CanaryAttempt, new: CanaryAttempt | None) -> Verdict:
    attempts = (new if attempt is old else attempt for attempt in verdict.attempts)
    return replace(verdict, attempts=tuple(attempt for attempt in attempts if attempt))
