"""The node is frozen, its stage of the rollout is not open yet, or the maintenance windows are closed."""

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    approval = restart.config.approval_of(restart.candidate)
    if approval and approval.status is ApprovalStatus.DEFERRED and not restart.resumes_attempt:
        return Blocker(State.WAITING, approval.reason, wait=approval.wait)
    return None


RULE = BlockerRule(60, {RestartKind.CHANGE, RestartKind.IN_PLACE}, check)
