"""The rollout has failed on another node."""

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    approval = restart.config.approval_of(restart.candidate)
    return Blocker(State.HELD, approval.reason) if approval and approval.status is ApprovalStatus.HALTED else None


RULE = BlockerRule(30, {RestartKind.CHANGE, RestartKind.IN_PLACE}, check)
