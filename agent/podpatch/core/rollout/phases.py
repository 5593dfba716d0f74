"""How a rollout moves from one phase to the next. `transition` is the table in the manual, one arm for each row."""

from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.rollout.ledger import Ledger, Phase, Rollout
from podpatch.core.rollout.orders import Order, Orders, Promote, Retry, Rollback
from podpatch.core.rollout.stops import OperatorAction


class Desired(NamedTuple):
    """The DaemonSet has these patches now, after it had others."""

    last_stage: int
    next_wave: int


class WaveOpened(NamedTuple):
    size: int


class StageTaken(NamedTuple):
    """Every node of the stage that can take the patches runs them."""

    bake: float  # seconds, or 0 if the stage needs no bake
    is_last: bool


class BakeServed(NamedTuple):
    pass


class StageSkipped(NamedTuple):
    """The stage has no node, or none that can take the patches."""

    is_last: bool


class Failed(NamedTuple):
    """A conclusive failure, a second one, or one that leaves no node of the stage to try."""


class FailedAfterPassing(NamedTuple):
    """On two nodes."""


class Settled(NamedTuple):
    """The rollout has been Complete for ten minutes."""


class Retried(NamedTuple):
    next_wave: int


Event = (
    Desired
    | WaveOpened
    | StageTaken
    | BakeServed
    | StageSkipped
    | Failed
    | FailedAfterPassing
    | Settled
    | Retried
    | Promote
    | Rollback
)


def transition(rollout: Rollout, event: Event) -> Rollout:
    """An event that has no row for the rollout's phase changes nothing."""
    match rollout.phase, event:
        case Phase.PENDING, WaveOpened(size):
            return replace(_enter(rollout, Phase.PROGRESSING), started=size)
        case Phase.PROGRESSING, WaveOpened(size):
            return replace(rollout, started=rollout.started + size)
        case Phase.PENDING | Phase.PROGRESSING, StageTaken(bake, is_last=False) if bake:
            return replace(_enter(rollout, Phase.BAKING), bake_left=bake)
        case Phase.PENDING | Phase.PROGRESSING, StageTaken(_, is_last):
            return _leave_stage(with_completed(rollout, rollout.stage), is_last)
        case Phase.BAKING, BakeServed():
            return _leave_stage(with_completed(rollout, rollout.stage))
        case Phase.BAKING, Promote(stage=stage) if stage > rollout.stage:
            return _leave_stage(with_completed(rollout, rollout.stage))
        case Phase.PENDING | Phase.PROGRESSING, Promote(stage=stage) if stage > rollout.stage:
            return _leave_stage(rollout)
        case Phase.PENDING | Phase.PROGRESSING | Phase.BAKING, StageSkipped(is_last):
            return _leave_stage(rollout, is_last)
        case Phase.PENDING | Phase.PROGRESSING | Phase.BAKING, Failed():
            return _enter(rollout, Phase.HALTED)
        case Phase.PROGRESSING | Phase.BAKING | Phase.COMPLETE, FailedAfterPassing() if not rollout.settled:
            return _enter(rollout, Phase.ROLLED_BACK)
        case Phase.COMPLETE, Settled():
            return replace(rollout, settled=True)
        case Phase.ROLLED_BACK, Rollback(to=to, force=force):
            # Repeating it changes nothing, unless it names a revision or adds --force.
            return replace(
                rollout, rollback_to=to or rollout.rollback_to, rollback_forced=rollout.rollback_forced or force
            )
        case _, Rollback(to=to, force=force, by=by, at=at, reason=reason):
            action = OperatorAction(by=by, at=at, reason=reason)
            return replace(_enter(rollout, Phase.ROLLED_BACK), rollback=action, rollback_to=to, rollback_forced=force)
        case Phase.HALTED | Phase.ROLLED_BACK, Retried(next_wave):
            return Rollout(digest=rollout.digest, first_wave=next_wave, retried=True)
        case _, Retried(next_wave):
            return replace(rollout, failures=(), first_wave=next_wave, retried=True)
        case Phase.COMPLETE, Desired(last_stage, next_wave):
            # As after `kubectl rollout undo`. Every stage is open, and only new failures count.
            return replace(_enter(rollout, Phase.PENDING), stage=last_stage, failures=(), first_wave=next_wave)
        case Phase.PENDING | Phase.PROGRESSING | Phase.BAKING, Desired():
            return replace(_enter(rollout, Phase.PENDING), stage=0)
    return rollout


def with_completed(rollout: Rollout, stage: int) -> Rollout:
    return replace(rollout, completed=tuple(sorted({*rollout.completed, stage})))


def _leave_stage(rollout: Rollout, is_last: bool = False) -> Rollout:
    if is_last:
        return _enter(rollout, Phase.COMPLETE)
    return replace(_enter(rollout, Phase.PROGRESSING), stage=rollout.stage + 1)


def _enter(rollout: Rollout, phase: Phase) -> Rollout:
    rollout = replace(rollout, started=0, bake_left=0, bake_stopped=False, held=False, settled=False, blocked=None)
    return replace(rollout, phase=phase, since=None)


def with_orders(ledger: Ledger, orders: Orders) -> Ledger:
    """The ledger with the commands that the coordinator has not recorded yet, so that no reader has to wait for it."""
    ids = [order.id for order in orders.commands]
    first_new = ids.index(ledger.last_order) + 1 if ledger.last_order in ids else 0
    for index, order in enumerate(orders.commands):
        # A rollback is applied every time, so that it holds whatever an agent writes in the ledger.
        if index >= first_new or _is_standing_rollback(order, orders.commands[index + 1 :]):
            ledger = _with_order(ledger, order)
    return replace(ledger, last_order=ids[-1]) if ids else ledger


def _is_standing_rollback(order: Order, later: tuple[Order, ...]) -> bool:
    is_retried = any(isinstance(other, Retry) and other.digest == order.digest for other in later)
    return isinstance(order, Rollback) and not is_retried


def _with_order(ledger: Ledger, order: Order) -> Ledger:
    named = ledger.rollout(order.digest)
    if not isinstance(order, Retry):
        return ledger.with_rollout(transition(named, order))
    if named.is_bad:
        ledger = ledger.with_rollout(transition(named, Retried(ledger.waves + 1)))
    # Every node forgets its failures, those of earlier patches on a new image too. An attempt under way still counts.
    next_wave = min((wave.number for wave in ledger.open_waves), default=ledger.waves + 1)
    for rollout in ledger.rollouts:
        if rollout.failures and not rollout.is_bad and (rollout is named or rollout.phase is Phase.COMPLETE):
            ledger = ledger.with_rollout(transition(rollout, Retried(next_wave)))
    return ledger
