"""In a cluster, a change waits for the canary's verdict, and then for this node's turn in the spread."""

from podpatch.core import wait_reasons
from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind, must_replace_file
from podpatch.core.report import REVERT, State


def check(restart: Restart) -> Blocker | None:
    candidate, observed, config = restart.candidate, restart.observed, restart.config
    removes_bad_patches = candidate.restores_base and must_replace_file(observed, config)
    if not config.in_cluster or restart.resumes_attempt or removes_bad_patches:
        return None
    key, approval = candidate.change or REVERT, config.approval_of(candidate)
    if approval is None:
        return Blocker(State.WAITING, f"{wait_reasons.READING_THE_LEASE} from the API server", key)
    # Going back to what has worked on this node needs no canary, and what restarts nothing needs no spread.
    exempt = observed.has_passed(candidate) or (candidate.restores_base and restart.kind is RestartKind.IN_PLACE)
    if approval.status is ApprovalStatus.WAIT and not exempt:
        return Blocker(State.WAITING, approval.reason, key, until=approval.until)
    return None


RULE = BlockerRule(90, {RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REVERT}, check)
