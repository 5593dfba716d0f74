"""Copies passes and failures from the nodes' reports into the ledger, and halts or rolls back what has failed."""

from datetime import datetime

from msgspec.structs import replace

from podpatch.core.rollout import phases
from podpatch.core.rollout.ledger import Cause, Failure, Ledger, Move, Pass, Phase, Rollout, are_enough_to_halt
from podpatch.core.rollout.reports import Report, Reports

KEPT_PASSES = 48
KEPT_FAILURES = 12

# On a canary, these point at the change and not at the node, so no second node is risked.
_CONCLUSIVE = (Cause.CRASHED, Cause.BROKE_CHECK, Cause.NOT_RECOVERED)


def with_results(ledger: Ledger, reports: Reports, now: datetime) -> Ledger:
    # Failures come first, so that a pass that is seen in the same moment does not make a canary's crash count less.
    for report in reports.nodes:
        for digest, failure in report.failures:
            if is_news(ledger, report, digest, failure):
                ledger = with_failure(ledger, digest, report.stage, failure, now)
    passes = {(digest, Pass(change, report.stage)) for report in reports.nodes for digest, change in report.passes}
    for digest, passed in sorted(passes):
        rollout = ledger.rollout(digest)
        if passed not in rollout.passes and not rollout.is_bad and _has_room(rollout, passes):
            ledger = ledger.with_rollout(_with_pass(rollout, passed))
    return ledger


def is_news(ledger: Ledger, report: Report, digest: str, failure: Failure) -> bool:
    """Whether a failure counts against the patches, and is not in the ledger yet."""
    rollout = ledger.rollout(digest)
    if report.claim is None or report.claim.wave < rollout.first_wave:
        return False  # it is from before `retry`, or the node took completed patches by itself when it booted
    if recorded := _recorded(rollout, failure):
        return failure.cause != recorded.cause and (
            failure.cause is Cause.NOT_RECOVERED or recorded.cause is Cause.LOST
        )
    if rollout.is_bad or rollout.failures_that_halt(failure.change):
        return False
    if rollout.phase is Phase.COMPLETE and ledger.has_passed(Move(digest, failure.change, report.stage)):
        return failure.after_passing and not rollout.settled
    return True


def with_failure(ledger: Ledger, digest: str, stage: int, failure: Failure, now: datetime) -> Ledger:
    rollout = ledger.rollout(digest)
    recorded = _recorded(rollout, failure)
    on_canary = not ledger.has_passed(Move(digest, failure.change, stage))
    # A second control-plane node is never risked. One that went silent still holds the lock, and may yet pass.
    conclusive = (on_canary and failure.cause in _CONCLUSIVE) or (failure.control_plane and failure.cause != Cause.LOST)
    failure = replace(failure, at=now, conclusive=conclusive)
    if recorded:
        failure = replace(failure, at=recorded.at, excused=recorded.excused)
    others = (other for other in rollout.failures if other is not recorded)
    return ledger.with_rollout(_judged(replace(rollout, failures=(*others, failure)[-KEPT_FAILURES:])))


def with_known_failures(ledger: Ledger, reports: Reports) -> Ledger:
    """Halts the current rollout if, on some node, it does exactly what has halted an earlier one."""
    rollout = ledger.current
    if rollout is None or not rollout.is_under_way or rollout.retried:
        return ledger
    moves = {report.request.move for report in reports.nodes if report.request}
    for move in sorted(move for move in moves if move.digest == rollout.digest and not ledger.has_passed(move)):
        for earlier in ledger.rollouts[:-1]:
            if failures := earlier.failures_that_halt(move.change):
                return ledger.with_rollout(phases.transition(replace(rollout, failures=failures), phases.Failed()))
    return ledger


def _judged(rollout: Rollout) -> Rollout:
    failures = rollout.counted_failures
    if len({failure.node for failure in failures if failure.after_passing}) >= 2:
        return phases.transition(rollout, phases.FailedAfterPassing())
    # Pools with different patches have different changes. Together they get no more attempts than one change.
    return phases.transition(rollout, phases.Failed()) if are_enough_to_halt(failures) else rollout


def _recorded(rollout: Rollout, failure: Failure) -> Failure | None:
    return next(
        (other for other in rollout.failures if (other.node, other.change) == (failure.node, failure.change)), None
    )


def _has_room(rollout: Rollout, reported: set[tuple[str, Pass]]) -> bool:
    """The oldest pass gives way, unless a node still reports it: it would come back, and the writes never end."""
    return len(rollout.passes) < KEPT_PASSES or (rollout.digest, rollout.passes[0]) not in reported


def _with_pass(rollout: Rollout, passed: Pass) -> Rollout:
    def after_pass(failure: Failure) -> Failure:
        if failure.change != passed.change or failure.after_passing or failure.conclusive:
            return failure
        return replace(failure, excused=True, summary=(), log_tail="")

    passes = (*rollout.passes, passed)[-KEPT_PASSES:]
    return replace(rollout, passes=passes, failures=tuple(map(after_pass, rollout.failures)))
