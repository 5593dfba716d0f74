"""The coordinator's one decision: the next ledger.

It keeps nothing in memory, so any agent can take over at any moment, and a write that names the Lease's
resourceVersion is safe even from two coordinators. The invariants that it keeps are in docs/design.md.
"""

from datetime import datetime

from msgspec.structs import replace

from podpatch.core.digest import is_valid
from podpatch.core.rollout import phases, restore, results, stages, waves
from podpatch.core.rollout.ledger import Ledger, Phase
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.reports import Reports
from podpatch.core.rollout.windows import next_opening


def advance(ledger: Ledger, orders: Orders, reports: Reports, now: datetime) -> Ledger:
    """Returns an equal ledger if there is nothing to write."""
    orders = replace(orders, stops=orders.stops.at(now))
    new = _with_desired(phases.with_orders(ledger, orders), orders)
    new = _with_times(_with_window(new, orders, reports, now), now)
    new = stages.with_settled(new, now)
    new = results.with_results(new, reports, now)
    new = results.with_known_failures(new, reports)
    new = waves.with_waves_ended(new, reports, now)
    new = _with_stages(new, orders, reports, now)
    if not restore.is_recovering(new, reports, now):
        new = waves.with_waves_opened(new, orders, reports, now)
    new = _with_times(new, now).trimmed(_digests_in(reports))
    if new == ledger:
        return ledger
    return replace(new, serial=ledger.serial + 1, nodes=len(reports.nodes))


def has_work(ledger: Ledger, orders: Orders) -> bool:
    """Whether the ledger needs a coordinator even if no node asks for anything."""
    if ledger.open_waves or ledger.window_opens or phases.with_orders(ledger, orders) != ledger:
        return True
    if not is_valid(orders.desired):
        return False  # to this agent. A newer one may be able to read the patches, and then it coordinates
    rollout = ledger.current
    if rollout is None or rollout.digest != orders.desired:
        return True
    return rollout.is_under_way or (rollout.phase is Phase.COMPLETE and not rollout.settled)


def _with_desired(ledger: Ledger, orders: Orders) -> Ledger:
    """Makes the DaemonSet's patches the current rollout. Bad ones stay bad."""
    if not is_valid(orders.desired) or (ledger.current and ledger.current.digest == orders.desired):
        return ledger
    event = phases.Desired(orders.strategy.last_stage, ledger.waves + 1)
    others = (rollout for rollout in ledger.rollouts if rollout.digest != orders.desired)
    return replace(ledger, rollouts=(*others, phases.transition(ledger.rollout(orders.desired), event)))


def _with_window(ledger: Ledger, orders: Orders, reports: Reports, now: datetime) -> Ledger:
    """Closes the maintenance window while a node may want to change, as a latecomer does in a Complete rollout."""
    rollout, opens = ledger.current, next_opening(orders.strategy.windows, now)
    if rollout is None or rollout.is_bad or opens is None:
        return replace(ledger, window_opens=None)
    # A node that sees the closed window stops asking, so it stays closed until it opens.
    if rollout.is_under_way or ledger.window_opens:
        return replace(ledger, window_opens=opens)
    moves = (request.move for _, request in waves.waiting_requests(ledger, reports))
    has_latecomer = any(move.digest == rollout.digest and not move.back for move in moves)
    return replace(ledger, window_opens=opens if has_latecomer else None)


def _digests_in(reports: Reports) -> set[str]:
    digests = {digest for report in reports.nodes for digest, _ in (*report.passes, *report.failures)}
    return digests | {report.request.move.digest for report in reports.nodes if report.request}


def _with_stages(ledger: Ledger, orders: Orders, reports: Reports, now: datetime) -> Ledger:
    """Repeats, so that stages with nothing to do cost one write between them."""
    while (new := _with_times(stages.with_stage_progress(ledger, orders, reports, now), now)) != ledger:
        ledger = new
    return ledger


def _with_times(ledger: Ledger, now: datetime) -> Ledger:
    """Notes when each phase began. A time in the future is from a coordinator whose clock was ahead."""
    for rollout in ledger.rollouts:
        if rollout.since is None or rollout.since > now:
            ledger = ledger.with_rollout(replace(rollout, since=now))
    canary = ledger.canary and replace(ledger.canary, opened=min(ledger.canary.opened, now))
    wave = ledger.wave and replace(ledger.wave, opened=min(ledger.wave.opened, now))
    ended = ledger.last_wave_ended and min(ledger.last_wave_ended, now)
    restored = ledger.restored_at and min(ledger.restored_at, now)
    return replace(ledger, canary=canary, wave=wave, last_wave_ended=ended, restored_at=restored)
