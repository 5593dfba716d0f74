"""In a cluster, a node changes a pod only as the canary, or in a wave. It asks for that by reporting this blocker.

This comes late, so that a node takes a place in a wave only when nothing else would hold it back.
"""

from podpatch.core.cluster_view import ApprovalStatus, WaitKind
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind, must_replace_file
from podpatch.core.report import REVERT, State


def check(restart: Restart) -> Blocker | None:
    candidate, config = restart.candidate, restart.config
    undoes_failed_attempt = candidate.restores_base and must_replace_file(restart.observed, config)
    if not config.in_cluster or restart.resumes_attempt or undoes_failed_attempt:
        return None
    key, approval = candidate.change or REVERT, config.approval_of(candidate)
    if approval is None:
        return Blocker(State.WAITING, "reading the rollout's ledger from the API server", key, wait=WaitKind.LEDGER)
    if approval.status in (ApprovalStatus.CANARY, ApprovalStatus.APPROVED):
        return None
    return Blocker(State.WAITING, approval.reason, key, wait=approval.wait)


RULE = BlockerRule(310, {RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REVERT}, check)
