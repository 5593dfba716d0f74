"""Decides when the open stage of the current rollout is over. No single node can hold it up for long."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from podpatch.core.rollout import phases
from podpatch.core.rollout.assignment import fleet_stops
from podpatch.core.rollout.ledger import Blocked, Ledger, Move, Phase, Rollout
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.reports import Progress, Report, Reports
from podpatch.core.rollout.stops import Stops
from podpatch.core.rollout.waves import waiting_requests

STRAGGLER_WAIT = timedelta(seconds=60)  # for nodes that neither ask nor finish
SKIP_WAIT = timedelta(minutes=5)  # for a stage in which no node can take the patches
SETTLE_TIME = timedelta(minutes=10)


class Stage:
    """The nodes of one stage, sorted by how far they have come with a rollout."""

    def __init__(self, ledger: Ledger, rollout: Rollout, number: int, reports: Reports) -> None:
        self.nodes = [report for report in reports.nodes if report.stage == number]
        self.done: list[Report] = []
        self.unfinished: list[Report] = []
        wanted: set[str] = set()
        for report in self.nodes:
            is_informed = report.reachable and report.desired == rollout.digest
            if is_informed:
                wanted.update(report.changes)
            if is_informed and report.progress is Progress.DONE:
                self.done.append(report)
            elif report.reachable and not (is_informed and report.progress is Progress.UNABLE):
                self.unfinished.append(report)

        # Nodes that the patches leave as they were prove nothing for those that they would change.
        is_untried = any(not ledger.has_passed(Move(rollout.digest, change, number)) for change in wanted)
        has_changed = any(_has_moved(report, rollout) for report in self.done)
        self.has_taken_patches = has_changed or (bool(self.done) and not is_untried)

        # A change that came with earlier patches may not have finished its bake.
        baked = {
            passed.change for earlier in ledger.rollouts if earlier.has_completed(number) for passed in earlier.passes
        }
        is_unbaked = any(change not in baked for report in self.done for change in report.changes)
        self.needs_bake = not rollout.has_completed(number) and (has_changed or is_unbaked)

    def stopped(self, now: datetime) -> list[str]:
        """The unfinished nodes that have a pause or a freeze of their own."""
        return [report.node for report in self.unfinished if report.stops.at(now) != Stops()]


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

    # Going on past a stop would send the change past its first testers, or record it as complete after one node.
    stops_all = fleet_stops(ledger, orders).at(now) != Stops() or ledger.window_opens is not None
    is_held = bool(stage.unfinished if stops_all else not stage.has_taken_patches and stage.stopped(now))
    if rollout.held and not is_held:
        ledger = replace(ledger, last_wave_ended=now)  # the nodes need a moment to hear of it, and to ask
    rollout = replace(rollout, held=is_held)

    if rollout.phase is Phase.BAKING:
        rollout = _with_bake(rollout, stage, orders, now)
        if not rollout.bake_stopped:
            return ledger.with_rollout(rollout)
    if _is_moving(ledger, rollout, reports) or (is_held and stops_all):
        return ledger.with_rollout(replace(rollout, blocked=None))
    if is_held:
        return ledger.with_rollout(replace(rollout, blocked=Blocked(min(stage.stopped(now)), stopped=True)))
    waited = now - max(time for time in (rollout.since or now, ledger.last_wave_ended, reports.since) if time)
    if waited < STRAGGLER_WAIT and len(stage.unfinished) > len(stage.stopped(now)):
        return ledger.with_rollout(rollout)
    return ledger.with_rollout(_when_no_node_moves(rollout, stage, orders, waited))


def with_settled(ledger: Ledger, now: datetime) -> Ledger:
    for rollout in ledger.rollouts:
        if rollout.phase is Phase.COMPLETE and rollout.since and now >= rollout.since + SETTLE_TIME:
            ledger = ledger.with_rollout(phases.transition(rollout, phases.Settled()))
    return ledger


def _is_moving(ledger: Ledger, rollout: Rollout, reports: Reports) -> bool:
    moves = [move for wave in ledger.open_waves for move in wave.moves]
    moves += [request.move for _, request in waiting_requests(ledger, reports)]
    return any(move.digest == rollout.digest and move.stage <= rollout.stage for move in moves)


def _with_bake(rollout: Rollout, stage: Stage, orders: Orders, now: datetime) -> Rollout:
    """The bake's clock runs only while a node of the stage runs the patches."""
    if rollout.stage == orders.strategy.last_stage:  # --stage was edited, and the last stage does not bake
        return replace(rollout, phase=Phase.PROGRESSING, bake_left=0, bake_stopped=False)
    if rollout.bake_stopped:
        return replace(rollout, bake_stopped=False, since=now, blocked=None) if stage.has_taken_patches else rollout
    left = rollout.bake_left - (now - (rollout.since or now)).total_seconds()
    if not stage.has_taken_patches:
        return replace(rollout, bake_stopped=True, bake_left=max(left, 0), since=now)
    return phases.transition(rollout, phases.BakeServed()) if left <= 0 else rollout


def _when_no_node_moves(rollout: Rollout, stage: Stage, orders: Orders, waited: timedelta) -> Rollout:
    is_last = rollout.stage == orders.strategy.last_stage
    if stage.has_taken_patches:
        return phases.transition(rollout, phases.StageTaken(orders.strategy.bake if stage.needs_bake else 0, is_last))
    names = {report.node for report in stage.nodes}
    if any(failure.node in names for failure in rollout.counted_failures):
        return phases.transition(rollout, phases.Failed())
    has_run = bool(rollout.completed or rollout.completed_everywhere)
    if (has_run or not is_last) and (not stage.nodes or waited >= SKIP_WAIT):
        return phases.transition(rollout, phases.StageSkipped(is_last))
    unable = names - {report.node for report in stage.done}
    is_blocked = bool(unable) and waited >= STRAGGLER_WAIT
    return replace(rollout, blocked=Blocked(min(unable), stopped=False)) if is_blocked else rollout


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
