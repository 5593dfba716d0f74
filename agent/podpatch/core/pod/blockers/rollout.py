"""What the operator and the rollout hold back."""

from podpatch.core.cluster_view import ApprovalStatus, Switch, WaitKind
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.restart import Restart, must_replace_file
from podpatch.core.report import REVERT, State

PAUSED = Blocker(State.PAUSED, "podpatch changes nothing here until it is resumed")
LEDGER_SECONDS = 5

_READING_THE_LEDGER = "reading the rollout's ledger from the API server"


def paused(restart: Restart) -> Blocker | None:
    """The operator has paused the node. Unlike a freeze or a halted rollout, that also stops the repair of drift."""
    return PAUSED if restart.config.switch is Switch.PAUSE else None


def stopping(restart: Restart) -> Blocker | None:
    """An agent that was told to stop starts nothing new, since no other may come to verify it."""
    return None if restart.config.cluster.stop_by is None else Blocker(State.WAITING, "podpatch is stopping")


def just_rebooted(restart: Restart) -> Blocker | None:
    """After a reboot the node first reads the ledger, since it may have missed a rollback or a pause.

    It does not wait long, nor for a pod that is down, which may be what the API server needs.
    """
    observed, cluster = restart.observed, restart.config.cluster
    if not (observed.state.rebooted and restart.config.in_cluster) or cluster.target or observed.is_down:
        return None
    until = observed.watched_since + LEDGER_SECONDS
    if cluster.api_reachable is False or observed.now >= until:
        return None
    return Blocker(State.WAITING, _READING_THE_LEDGER, until=until, wait=WaitKind.LEDGER)


def halted(restart: Restart) -> Blocker | None:
    """The patches were halted or rolled back."""
    approval = restart.config.approval_of(restart.candidate)
    return Blocker(State.HELD, approval.reason) if approval and approval.status is ApprovalStatus.HALTED else None


def deferred(restart: Restart) -> Blocker | None:
    """The node is frozen, its stage of the rollout is not open yet, or the maintenance windows are closed."""
    approval = restart.config.approval_of(restart.candidate)
    if approval and approval.status is ApprovalStatus.DEFERRED and not restart.resumes_attempt:
        return Blocker(State.WAITING, approval.reason, wait=approval.wait)
    return None


def api_unreachable(restart: Restart) -> Blocker | None:
    """While the API server hangs, the kubelet stops the old pod and does not start the new one."""
    if restart.config.cluster.api_reachable is False and not restart.resumes_attempt:
        return Blocker(State.WAITING, "waiting for the API server: no change starts while it is unreachable")
    return None


def not_approved(restart: Restart) -> Blocker | None:
    """In a cluster, a node changes a pod only as the canary, or in a wave. It asks for that by reporting this blocker.

    This comes late, so that a node takes a place in a wave only when nothing else would hold it back.
    """
    candidate, config = restart.candidate, restart.config
    undoes_failed_attempt = candidate.restores_base and must_replace_file(restart.observed, config)
    if not config.in_cluster or restart.resumes_attempt or undoes_failed_attempt:
        return None
    key, approval = candidate.change or REVERT, config.approval_of(candidate)
    if approval is None:
        return Blocker(State.WAITING, _READING_THE_LEDGER, key, wait=WaitKind.LEDGER)
    if approval.status in (ApprovalStatus.CANARY, ApprovalStatus.APPROVED):
        return None
    return Blocker(State.WAITING, approval.reason, key, wait=approval.wait)
