"""What one node writes to the Lease's verdicts: that it tries a change, how that went, or that the holder is gone.

Whoever has an open attempt holds the Lease, and there is one holder at a time, since every write names the version of
the Lease that it was decided on. The number of writes does not depend on the number of nodes.

The holder renews its attempt by changing `at`. Agents of every release count an attempt's `seconds` from when they
first saw it as it is now, so those that know nothing of renewals respect them too.
"""

from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.report import IN_PROGRESS, Outcome, State
from podpatch.core.rollout.annotations import clip, rfc3339
from podpatch.core.rollout.context import ReportedChange, RolloutContext
from podpatch.core.rollout.spread import volunteer_delay
from podpatch.core.rollout.state import LeaseEntry
from podpatch.core.rollout.verdicts import AttemptResult, CanaryAttempt, ChangeStatus, Verdict, Verdicts

VOLUNTEER_SECONDS = 3.0  # the longest that a node waits before a write that any one node could make
FAILURE_SECONDS = 1.0  # the same for a failure after a pass. It is short, since other nodes are restarting meanwhile
TERM_SECONDS = 45.0  # how long a canary holds the Lease without renewing it
RENEW_SECONDS = 15.0
GRACE_SECONDS = 10.0  # on top of an attempt's own time limit
ASK_AGAIN_SECONDS = 30.0  # for a canary to finish the rollback of an attempt that had no outcome
UNHEALTHY_SECONDS = 20.0  # in a bake: longer than a pod's check needs to recover from an outage of the API server
LONGEST_HOLD_SECONDS = 24 * 3600.0

# The states in which a pod runs the desired patches, or the last verified ones.
_RUNS_PATCHES = (State.PATCHED, State.HELD, State.ROLLED_BACK, State.REFUSED)

VerdictWrite = tuple[str, Verdict]  # the key of a change, and its new verdict


def hold_seconds(attempt: CanaryAttempt) -> float:
    return min(max(attempt.seconds, GRACE_SECONDS), LONGEST_HOLD_SECONDS)


class Canary:
    def __init__(self) -> None:
        # Only these changes may get a new failure on the Lease from this node. For any other, the node's failure is
        # old: it is on the Lease already, or `retry` has removed it and it must not come back.
        self._not_failed_yet: set[str] = set()
        self._retries: str | None = None
        self._inherited: list[CanaryAttempt] | None = None  # the attempt that was open when this agent started

    def next_write(self, context: RolloutContext, claimable: Sequence[ReportedChange]) -> Verdicts | None:
        """The verdicts as they should be next, or None. Call it in every round, even while nothing can be written."""
        verdicts = context.lease.verdicts or {}
        self._observe(context)
        written = self._update_own(context, claimable)
        if not context.reachable:
            return None  # the timers below start again afterwards, since the canary could not renew the Lease either
        written = written or self._add_failure(context) or _add_bake_failure(context)
        if not written and claimable:
            holder = context.state.canary
            written = _expire(holder, context) if holder else _claim(claimable[0], context)
        if not written:
            return None
        key, verdict = written
        others = {it: value for it, value in verdicts.items() if it != key}
        return others | {key: verdict} if verdict.attempts else others

    def _observe(self, context: RolloutContext) -> None:
        if self._inherited is None:
            self._inherited = [context.state.canary.attempt] if context.state.canary else []
        if context.lease.retries != self._retries:
            self._retries, self._not_failed_yet = context.lease.retries, set()
        self._not_failed_yet = {
            key
            for key, change in context.changes.items()
            if not change.failed or (key in self._not_failed_yet and not _has_failure(key, context))
        }

    def _update_own(self, context: RolloutContext, claimable: Sequence[ReportedChange]) -> VerdictWrite | None:
        """Records the result of this node's own attempt, renews it, or withdraws it."""
        for key, verdict in (context.lease.verdicts or {}).items():
            own = next((it for it in reversed(verdict.attempts) if it.node == context.config.node), None)
            if own is None:
                continue
            change = context.changes.get(key)
            result = _result(change, change in claimable) if change else None
            if change and result and result != own.result:
                # Once other nodes have marked the attempt as lost, a pass is not recorded: the change may be what cut
                # this node off. etcd and the API server are the exception, since even a good restart of them does that.
                passed_late = change.pod.one_node_at_a_time and result == AttemptResult.PASSED
                explains_loss = own.result == AttemptResult.LOST and (change.failed or passed_late)
                if own.open or (explains_loss and result != AttemptResult.ROLLING_BACK):
                    return key, _swap(_described(verdict, change), own, _attempt(change, result, context))
            elif own.open and change and result:
                if renewed := self._renewed(own, change, context):
                    return key, _swap(verdict, own, renewed)
            elif own.open and self._has_ended(LeaseEntry(key, verdict, own), context):
                failed = own.result == AttemptResult.ROLLING_BACK
                return key, _swap(verdict, own, _closed(own, AttemptResult.UNHEALTHY) if failed else None)
            elif change and self._will_try_again(own, change) and (renewed := self._renewed(own, change, context)):
                return key, _swap(verdict, own, renewed)
        return None

    def _renewed(self, own: CanaryAttempt, change: ReportedChange, context: RolloutContext) -> CanaryAttempt | None:
        """An attempt that outlasts its time limit, as in a loop that is stuck, is left to expire."""
        timer = ("attempt", change.key, own.result, context.failed_at)
        overdue = not change.asked and context.timers.lasted(timer, change.pod.trial_seconds + GRACE_SECONDS)
        due = context.timers.lasted(("renew", own), 0 if own in (self._inherited or ()) else RENEW_SECONDS)
        renewed = replace(own, at=rfc3339(context.wall_time), seconds=TERM_SECONDS)
        return renewed if due and not overdue and renewed != own else None

    def _will_try_again(self, own: CanaryAttempt, change: ReportedChange) -> bool:
        """After an API outage the canary rolls back, and keeps the Lease to try again rather than risk another node."""
        return own.result == AttemptResult.TRYING and own not in (self._inherited or ()) and change.may_start_soon

    def _has_ended(self, own: LeaseEntry, context: RolloutContext) -> bool:
        """Whether this node's open attempt is over with no result, and should be withdrawn from the Lease.

        One from before this agent started is left to expire as lost, since the change may have rebooted the node.
        """
        report, change = context.report, context.changes.get(own.key)
        is_not_trying = change and (change.asked or change.pod.state == State.HELD or context.freeze)
        if report.switch != Switch.RUN or is_not_trying:
            return True
        if change and self._will_try_again(own.attempt, change):
            return context.reachable and context.timers.lasted("not asking", ASK_AGAIN_SECONDS)
        if change:
            return own.attempt not in (self._inherited or ()) and context.timers.lasted("ended", GRACE_SECONDS / 2)
        return report.settled or any(pod.pod == own.verdict.pod and (pod.change or pod.asks) for pod in report.pods)

    def _add_failure(self, context: RolloutContext) -> VerdictWrite | None:
        """Records a failure on this node if it was not the canary, or if the record was deleted with the Lease."""
        name = context.config.node
        for key, change in context.changes.items():
            verdict = context.verdict(key)
            # `retry` removes failures too, but it leaves its counter on the Lease.
            deleted = not context.lease.retries and not _has_failure(key, context)
            if not change.failed or not (key in self._not_failed_yet or deleted):
                continue
            if any(it.node == name and it.open for it in verdict.attempts):
                continue
            if context.timers.lasted(("failure", key), volunteer_delay(FAILURE_SECONDS, name, key)):
                attempt = _attempt(change, AttemptResult(str(change.outcome)), context)
                return key, _described(_with_attempt(change, attempt, context), change)
        return None


def _add_bake_failure(context: RolloutContext) -> VerdictWrite | None:
    """Records that a pod which had passed with the change has stopped working, before the last stage has opened."""
    state, name = context.state, context.config.node
    if state.rolled_back or state.stage == context.config.strategy.last_stage or not context.stage_has_changed:
        return None
    if context.switch != Switch.RUN or context.failed_bake_here:
        return None
    for key, change in context.changes.items():
        if change.desired and change.pod.state == State.PATCHED and change.pod.healthy is False:
            delay = UNHEALTHY_SECONDS + volunteer_delay(VOLUNTEER_SECONDS, name, key)
            if context.timers.confirmed(("unhealthy", key), delay, context.lease.read_at):
                attempt = _attempt(change, AttemptResult.FAILED_BAKE, context)
                return key, _described(_with_attempt(change, attempt, context), change)
    return None


def _claim(change: ReportedChange, context: RolloutContext) -> VerdictWrite | None:
    """Makes this node the canary, after a delay in which another node may do so first."""
    name, verdict = context.config.node, context.verdict(change.key)
    delay = volunteer_delay(VOLUNTEER_SECONDS, name, change.key, len(verdict.attempts))
    if any(attempt.node == name for attempt in verdict.attempts):
        delay += 2 * VOLUNTEER_SECONDS  # a second opinion is worth more from another node
    if not context.lease.version:
        delay += VOLUNTEER_SECONDS / 2  # if the Lease was deleted, a node that has failed writes first
    if not context.timers.lasted(("claim", change.key, verdict), delay):
        return None
    return change.key, _with_attempt(change, _attempt(change, AttemptResult.TRYING, context), context)


def _expire(holder: LeaseEntry, context: RolloutContext) -> VerdictWrite | None:
    """Marks the attempt of a canary that has stopped renewing it as lost. Its term is timed by this node's clock.

    The Lease is read half way through and at the end, because a watch is just as silent when the API server hangs.
    """
    key, verdict, attempt = holder
    timers, half, read_at = context.timers, hold_seconds(attempt) / 2, context.lease.read_at
    delay = volunteer_delay(VOLUNTEER_SECONDS, context.config.node, key)
    is_late = timers.confirmed(("late", attempt), half + delay, read_at)
    if is_late and timers.confirmed(("lost", attempt), half, read_at):
        return key, _swap(verdict, attempt, _closed(attempt, AttemptResult.LOST))
    return None


def _result(change: ReportedChange, may_start: bool) -> AttemptResult | None:
    """What the Lease should say of this node's attempt, if anything is known."""
    if change.trying or (may_start and change.ready_to_start):
        return AttemptResult.TRYING
    if change.outcome is None or change.pending:
        return None
    if change.outcome == Outcome.PASSED:
        # A change that was reverted since does not pass: the revert may be why the node can reach the API server again.
        return AttemptResult.PASSED if _is_in_force(change) else None
    if change.outcome == Outcome.CRASHED:
        return AttemptResult.CRASHED
    if change.pod.state in IN_PROGRESS:
        return AttemptResult.ROLLING_BACK
    return AttemptResult.NOT_RECOVERED if change.pod.state == State.FAILED else AttemptResult(change.outcome)


def _is_in_force(change: ReportedChange) -> bool:
    pod = change.pod
    newer_patches_wait = pod.state == State.WAITING and change.key == pod.fallback != pod.change and pod.stable
    return pod.state in _RUNS_PATCHES or newer_patches_wait


def _attempt(change: ReportedChange, result: AttemptResult, context: RolloutContext) -> CanaryAttempt:
    pod, attempt = change.pod, CanaryAttempt(node=context.config.node, result=result, at=rfc3339(context.wall_time))
    if attempt.open:
        until = context.wall_time.replace(microsecond=0) + timedelta(seconds=round(pod.trial_seconds))
        attempt = replace(attempt, seconds=TERM_SECONDS, until=until)
    if result in (AttemptResult.TRYING, AttemptResult.PASSED) or change.key != pod.change:
        return attempt
    # While the node rolls back, its reason describes the rollback and not the failure.
    reason = "" if pod.state in IN_PROGRESS else clip(pod.reason, 400)
    return replace(attempt, log_tail=clip(pod.log_tail, 400), reason=reason)


def _with_attempt(change: ReportedChange, attempt: CanaryAttempt, context: RolloutContext) -> Verdict:
    verdict = context.verdict(change.key)
    return replace(
        verdict,
        pod=clip(change.pod.pod, 253),
        image=clip(change.pod.image, 400),
        patches=context.digest if change.desired else verdict.patches,
        names=tuple(clip(it, 60) for it in change.pod.attempted_patches[:5]) if change.desired else verdict.names,
        attempts=(*verdict.attempts, attempt),
    )


def _described(verdict: Verdict, change: ReportedChange) -> Verdict:
    """Adds which flags the change sets, but only to a failure, since room on the Lease is limited."""
    verdict = replace(verdict, one_node_at_a_time=change.pod.one_node_at_a_time)
    if not change.desired or (change.outcome == Outcome.PASSED and change.pod.healthy is not False):
        return verdict
    return replace(verdict, summary=tuple(clip(line, 120) for line in change.pod.change_summary[:5]))


def _has_failure(key: str, context: RolloutContext) -> bool:
    verdict = context.verdict(key)
    recorded = any(attempt.node == context.config.node and attempt.failed for attempt in verdict.attempts)
    return recorded or verdict.status == ChangeStatus.FAILED


def _closed(attempt: CanaryAttempt, result: AttemptResult) -> CanaryAttempt:
    return replace(attempt, result=result, seconds=0, until=None)


def _swap(verdict: Verdict, old: CanaryAttempt, new: CanaryAttempt | None) -> Verdict:
    attempts = (new if attempt is old else attempt for attempt in verdict.attempts)
    return replace(verdict, attempts=tuple(attempt for attempt in attempts if attempt))
