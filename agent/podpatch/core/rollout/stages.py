"""Decides when the open stage of the current rollout is over. No single node can hold it up for long."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from podpatch.core.rollout import phases
from podpatch.core.rollout.ledger import Blocked, Ledger, Move, Phase, Rollout
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.reports import Progress, Report, Reports
from podpatch.core.rollout.waves import waiting_requests

STRAGGLER_WAIT = timedelta(
    seconds=60
)  # for nodes that neither ask nor finish, once others of their stage have finished
SKIP_WAIT = timedelta(minutes=5)  # for a stage in which no node can take the patches
SETTLE_TIME = timedelta(minutes=10)


class Stage:
    """The nodes of one stage, sorted by how far they have come with a rollout."""

    def __init__(self, ledger: Ledger, rollout: Rollout, number: int, reports: Reports) -> None:
        self.nodes = sorted((report for report in reports.nodes if report.stage == number), key=lambda it: it.node)
        reachable = [report for report in self.nodes if report.reachable]
        informed = [report for report in reachable if report.desired == rollout.digest]
        self.done = [report for report in informed if report.progress is Progress.DONE]
        self.stopped = [report for report in informed if report.progress is Progress.STOPPED]
        unable = sum(report.progress is Progress.UNABLE for report in informed)
        self.has_stragglers = len(reachable) > len(self.done) + len(self.stopped) + unable

        # Nodes that the patches leave as they were prove nothing for those that they would change.
        wanted = {change for report in informed for change in report.changes}
        is_untried = any(not ledger.has_passed(Move(rollout.digest, change, number)) for change in wanted)
        self.has_changed = any(_has_moved(report, rollout) for report in self.done)
        self.has_taken_patches = self.has_changed or (bool(self.done) and not is_untried)

        # A change that came with earlier patches may not have finished its bake.
        baked = {it.change for earlier in ledger.rollouts if earlier.has_completed(number) for it in earlier.passes}
        is_unbaked = any(change not in baked for report in self.done for change in report.changes)
        self.needs_bake = not rollout.has_completed(number) and (self.has_changed or is_unbaked)


def _has_moved(report: Report, rollout: Rollout) -> bool:
    claim = report.claim
    return claim is not None and claim.move.digest == rollout.digest and claim.wave >= rollout.first_wave


def with_stage_progress(ledger: Ledger, orders: Orders, reports: Reports, now: datetime) -> Ledger:
    rollout = ledger.current
    if rollout is None or rollout.is_bad or rollout.digest != orders.desired:
        return ledger
    rollout = _with_late_stages(ledger, rollout, orders, reports)
    if rollout.phase is Phase.COMPLETE:
        return ledger.with_rollout(rollout)
    rollout = replace(rollout, stage=min(rollout.stage, orders.strategy.last_stage))  # --stage may have been edited
    stage = Stage(ledger, rollout, rollout.stage, reports)
    if rollout.phase is Phase.BAKING:
        return ledger.with_rollout(_while_baking(ledger, rollout, stage, orders, reports, now))
    if _is_moving(ledger, rollout, reports):
        return ledger.with_rollout(replace(rollout, blocked=None))
    return ledger.with_rollout(_when_no_node_moves(ledger, rollout, stage, orders, reports, now))


def with_settled(ledger: Ledger, now: datetime) -> Ledger:
    for rollout in ledger.rollouts:
        if rollout.phase is Phase.COMPLETE and rollout.since and now >= rollout.since + SETTLE_TIME:
            ledger = ledger.with_rollout(phases.transition(rollout, phases.Settled()))
    return ledger


def _is_moving(ledger: Ledger, rollout: Rollout, reports: Reports) -> bool:
    moves = [move for wave in ledger.open_waves for move in wave.moves]
    moves += [request.move for _, request in waiting_requests(ledger, reports)]
    return any(move.digest == rollout.digest and move.stage <= rollout.stage for move in moves)


def _when_no_node_moves(
    ledger: Ledger, rollout: Rollout, stage: Stage, orders: Orders, reports: Reports, now: datetime
) -> Rollout:
    is_last = rollout.stage == orders.strategy.last_stage
    waited = now - max(time for time in (rollout.since or now, ledger.last_wave_ended, reports.since) if time)
    if stage.has_stragglers and waited < STRAGGLER_WAIT:
        return rollout
    if stage.has_taken_patches:
        bake = orders.strategy.bake if stage.needs_bake else 0
        return phases.transition(rollout, phases.StageTaken(bake, is_last))
    return _without_the_stage(ledger, rollout, stage, orders, waited)


def _while_baking(
    ledger: Ledger, rollout: Rollout, stage: Stage, orders: Orders, reports: Reports, now: datetime
) -> Rollout:
    """The bake's clock runs only while a node of the stage runs the patches."""
    since = rollout.since or now
    if rollout.stage == orders.strategy.last_stage:  # --stage was edited, and the last stage does not bake
        return phases.transition(replace(rollout, phase=Phase.PROGRESSING), phases.StageTaken(0, is_last=True))
    left = rollout.bake_left - (0 if rollout.bake_stopped else (now - since).total_seconds())
    if stage.has_taken_patches and rollout.bake_stopped:
        return replace(rollout, bake_stopped=False, since=now, blocked=None)
    if stage.has_taken_patches:
        return phases.transition(rollout, phases.BakeServed()) if left <= 0 else rollout
    if not rollout.bake_stopped:
        return replace(rollout, bake_stopped=True, bake_left=max(left, 0), since=now)
    if _is_moving(ledger, rollout, reports):
        return rollout
    waited = now - max(time for time in (since, ledger.last_wave_ended, reports.since) if time)
    if stage.has_stragglers and waited < STRAGGLER_WAIT:
        return rollout
    return _without_the_stage(ledger, rollout, stage, orders, waited)


def _without_the_stage(ledger: Ledger, rollout: Rollout, stage: Stage, orders: Orders, waited: timedelta) -> Rollout:
    """No node of the stage runs the patches, and none is about to."""
    is_last = rollout.stage == orders.strategy.last_stage
    if stage.stopped:
        # The operator holds this stage back. Going on without it would send the change past its first testers.
        all_stops = orders.stops.and_also(ledger.inherited.after(orders.resume))
        is_meant = all_stops.switch != "run" or all_stops.freeze or ledger.window_opens
        return replace(rollout, blocked=None if is_meant else Blocked(stage.stopped[0].node, stopped=True))
    names = {report.node for report in stage.nodes}
    if any(failure.node in names for failure in rollout.counted_failures):
        return phases.transition(rollout, phases.Failed())
    has_run = bool(rollout.completed or rollout.completed_everywhere)
    if (has_run or not is_last) and (not stage.nodes or waited >= SKIP_WAIT):
        return phases.transition(rollout, phases.StageSkipped(is_last))
    unable = [report for report in stage.nodes if report not in stage.done]
    is_blocked = bool(unable) and waited >= STRAGGLER_WAIT
    return replace(rollout, blocked=Blocked(unable[0].node, stopped=False)) if is_blocked else rollout


def _with_late_stages(ledger: Ledger, rollout: Rollout, orders: Orders, reports: Reports) -> Rollout:
    """In a Complete rollout, a stage that was skipped or promoted counts as soon as its nodes run the patches."""
    if rollout.phase is not Phase.COMPLETE or rollout.completed_everywhere:
        return rollout
    missing = []
    for number in range(orders.strategy.last_stage + 1):
        stage = Stage(ledger, rollout, number, reports)
        if stage.has_taken_patches:
            rollout = phases.with_completed(rollout, number)
        elif stage.nodes and number not in rollout.completed:
            missing.append(number)
    return replace(rollout, completed_everywhere=bool(rollout.completed) and not missing)
