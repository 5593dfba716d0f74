"""What a waiting pod waits for right now. The ledger is current, while a node's report may be a minute old."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.report import REVERT, PodReport, State
from podpatch.core.rollout import permits
from podpatch.core.rollout.assignment import Assignment
from podpatch.core.rollout.ledger import Phase, Rollout
from podpatch.core.rollout.permits import Permit
from podpatch.core.terminal import duration, time_left


def with_current_reason(pod: PodReport, node: str, assigned: Assignment, rollout: RolloutView) -> PodReport:
    """For a report that is about the node's present target."""
    if pod.state is State.APPLYING:
        # Its `until` is a time limit, which most attempts come nowhere near.
        failures = rollout.ledger.rollout(assigned.target).failures
        if any((failure.node, failure.change) == (node, pod.trying) for failure in failures):
            return replace(pod, reason=f"{rollout.name_of(assigned.target)} failed here, so it is rolling back")
        return pod
    if pod.state is State.HELD and not pod.blocker and rollout.is_rolled_back and pod.healthy is not False:
        return replace(pod, reason=f"back on {rollout.name_of(assigned.target)}")
    waits_for_rollout = pod.wait is not None or (pod.state is State.HELD and pod.blocker == "halted")
    change = pod.asks or pod.change or REVERT
    permit = next((permit for move, permit in assigned.permits.items() if move.change == change), None)
    if waits_for_rollout and permit is not None and pod.healthy is not False:
        state = State.HELD if isinstance(permit, permits.Halted) else State.WAITING
        return replace(pod, state=state, reason=_reason(permit, node, rollout))
    if pod.until and pod.until > rollout.now:
        return replace(pod, reason=f"{pod.reason}, at most {duration((pod.until - rollout.now).total_seconds())} more")
    return pod


def bake_until(rollout: Rollout) -> datetime | None:
    is_running = rollout.phase is Phase.BAKING and not rollout.bake_stopped
    return rollout.since + timedelta(seconds=rollout.bake_left) if is_running and rollout.since else None


def _reason(permit: Permit, node: str, rollout: RolloutView) -> str:
    words, canary = permits.approval_for(permit, rollout.strategy).reason, rollout.ledger.canary
    match permit:
        case permits.Granted():
            return "its turn has come, so it is restarting the pod"
        case permits.Frozen(freeze):
            return f"frozen{time_left(freeze.until, rollout.now)}" if freeze.until else "frozen until it is resumed"
        case permits.StageClosed(stage) if stage == rollout.open_stage + 1:
            return words + time_left(bake_until(rollout.desired), rollout.now)
        case permits.WaitingForCanary() if canary:
            return "it is the canary" if canary.node == node else f"waiting for the canary ({canary.node})"
    return words
