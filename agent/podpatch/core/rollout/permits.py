"""Whether a node may restart a pod, or why it waits; and the words for each, and for a failure."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from podpatch.core.cluster_view import Approval, ApprovalStatus, WaitKind
from podpatch.core.rollout.annotations import clip
from podpatch.core.rollout.ledger import Cause, Failure
from podpatch.core.rollout.stops import Freeze
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.terminal import one_line, timestamp


class Granted(Struct, frozen=True):
    as_canary: bool = False


class Paused(Struct, frozen=True):
    pass


class Halted(Struct, frozen=True):
    failures: tuple[Failure, ...]  # none if the patches were rolled back by hand


class Frozen(Struct, frozen=True):
    freeze: Freeze


class NotRecorded(Struct, frozen=True):
    """The coordinator has not yet written the DaemonSet's patches into the ledger."""


class StageClosed(Struct, frozen=True):
    stage: int


class WindowClosed(Struct, frozen=True):
    opens: datetime


class WaitingForCanary(Struct, frozen=True):
    pass


class WaitingForWave(Struct, frozen=True):
    pass


Permit = (
    Granted | Paused | Halted | Frozen | NotRecorded | StageClosed | WindowClosed | WaitingForCanary | WaitingForWave
)

_HOW_IT_FAILED = {
    Cause.CRASHED: "crashed {pod} on {node}",
    Cause.UNHEALTHY: "made {pod} fail its check on {node}",
    Cause.BROKE_CHECK: "made {pod} fail a check that had passed on {node}",
    Cause.NOT_STARTED: "kept {pod} from starting on {node}",
    Cause.NOT_RECOVERED: "broke {pod} on {node}, which has not recovered",
    Cause.LOST: "was tried on {node}, which then stopped answering",
}


def approval_for(permit: Permit, strategy: Strategy) -> Approval:
    """The permit as the node's loop takes it, with the sentence that goes into its report."""
    match permit:
        case Granted(as_canary):
            return Approval(ApprovalStatus.CANARY if as_canary else ApprovalStatus.APPROVED)
        case Halted(failures):
            cause = describe_failures(failures) if failures else "these patches were halted or rolled back"
            return Approval(ApprovalStatus.HALTED, f"the rollout is halted: {cause}")
        case Paused():
            return Approval(ApprovalStatus.DEFERRED, "paused until it is resumed", WaitKind.FREEZE)
        case Frozen(freeze):
            end = timestamp(freeze.until) if freeze.until else "it is resumed"
            reason = f": {one_line(freeze.reason)}" if freeze.reason else ""
            return Approval(ApprovalStatus.DEFERRED, f"frozen until {end}{reason}", WaitKind.FREEZE)
        case StageClosed(stage):
            return Approval(
                ApprovalStatus.DEFERRED, f"waiting for {strategy.stage_name(stage)} to open", WaitKind.STAGE
            )
        case WindowClosed(opens):
            reason = f"waiting for the maintenance window that opens at {timestamp(opens)}"
            return Approval(ApprovalStatus.DEFERRED, reason, WaitKind.WINDOW)
        case NotRecorded():
            return Approval(ApprovalStatus.WAIT, "waiting for the rollout to begin", WaitKind.LEDGER)
        case WaitingForCanary():
            return Approval(ApprovalStatus.WAIT, "waiting for a canary to try the change", WaitKind.CANARY)
        case WaitingForWave():
            return Approval(ApprovalStatus.WAIT, "waiting for its turn to restart the pod", WaitKind.WAVE)


def describe_failures(failures: Sequence[Failure]) -> str:
    """Such as 'patch "metrics" crashed kube-proxy on node-1'. It quotes no manifest and no log."""
    names = next((failure.patches for failure in failures if failure.patches), ())
    ways = " and ".join(_how_it_failed(failure) for failure in failures[:2])
    return one_line(f"{describe_patches(names)} {ways}", 1000)


def _how_it_failed(failure: Failure) -> str:
    pod, node = clip(failure.pod, 253) or "the pod", clip(failure.node, 253)
    if failure.in_preflight:
        return f"failed the preflight of {pod} on {node}"
    how = _HOW_IT_FAILED[failure.cause].format(pod=pod, node=node)
    return f"{how} after it had passed there" if failure.after_passing else how


def describe_patches(names: Sequence[str]) -> str:
    """Such as 'patch "a"' or 'patch set "a", "b"': always singular, so that any verb can follow."""
    quoted = ", ".join(f'"{name}"' for name in names)
    return "the change" if not names else f"patch {quoted}" if len(names) == 1 else f"patch set {quoted}"
