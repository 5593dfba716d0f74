"""When a node runs the patches of an earlier DaemonSet revision instead of its agent's own.

That happens in two cases. A node with no verified patches, such as a new one, needs a fallback while the desired
patches are blocked. And in a rollback, every node goes back to the previous patches.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podpatch.core.cluster_view import Approval, ApprovalStatus, Switch
from podpatch.core.report import UP_TO_DATE, Outcome, PodReport, State
from podpatch.core.rollout.approvals import BLOCKING
from podpatch.core.rollout.context import RolloutContext
from podpatch.core.rollout.revisions import (
    ParsedRevision,
    RevisionList,
    Sources,
    has_passed,
    key_of,
    parse_revision,
    reached,
    status_of,
)
from podpatch.core.rollout.verdicts import ChangeStatus

LISTING_SECONDS = 30.0  # how long a tainted node waits for the list of revisions

_FETCHING = Approval(ApprovalStatus.WAIT, "waiting for the API server to list the earlier patches")


class Fallback(NamedTuple):
    """What a node runs while its desired patches are blocked, if it has no verified patches of its own."""

    sources: Sources | None = None
    none_exists: bool = False  # as opposed to not being known yet
    needs_list: bool = False  # of the DaemonSet's revisions
    approvals: Mapping[str, Approval] = {}  # these replace the Approver's until that list has arrived


def find_fallback(
    context: RolloutContext, revisions: RevisionList | None, approvals: Mapping[str, Approval]
) -> Fallback:
    blocked = _blocked_pods(context, approvals)
    if not blocked or (context.freeze and not context.joined_while_frozen):
        return Fallback(none_exists=revisions is not None)
    statuses = {approvals[pod.change].status for pod in blocked}
    if revisions:
        sources = _newest_usable(context, revisions, blocked, statuses)
        return Fallback(sources, none_exists=sources is None)
    if not (_has_any_pass(context) or _accepts_untried(context, statuses)):
        return Fallback(none_exists=True)  # as on a first install, where every node would list the revisions in vain
    if all(pod.fallback for pod in blocked) or not (statuses & {*BLOCKING} or context.another_node_is_canary):
        return Fallback()
    if not context.node.tainted:
        return Fallback(needs_list=context.timers.lasted("list", context.config.turn))
    if context.timers.lasted("list while tainted", LISTING_SECONDS):
        return Fallback(needs_list=True)
    # If the node were told now that it is blocked, it would settle on the provider's file and lose its startup taint.
    would_settle = (pod for pod in blocked if not pod.outcome and approvals[pod.change].status in BLOCKING)
    return Fallback(needs_list=True, approvals={pod.change: _FETCHING for pod in would_settle})


class RollbackTracker:
    """Finds the patches that a rollback returns to, once it is this node's turn, and keeps them until it ends."""

    def __init__(self) -> None:
        self.sources: Sources | None = None
        self._found_for = ""  # the digest that `rollback` named, or "previous" after a failed bake

    def update(self, context: RolloutContext, revisions: RevisionList | None) -> bool:
        """Returns whether it needs a new list of the DaemonSet's revisions."""
        state, timers, failed_here = context.state, context.timers, context.failed_bake_here
        to = state.rollback.to if state.rollback else "previous" if state.rolled_back or failed_here else ""
        if not to:
            self.sources, self._found_for = None, ""
        if not to or to == self._found_for or context.switch != Switch.RUN:
            return False
        ordered_at = timers.due(("rollback", to), 0)
        if not timers.reached(ordered_at + (0 if failed_here or context.node.tainted else context.config.turn)):
            return False
        if revisions is None or revisions.read_at < ordered_at:
            return True
        target = revisions.by_digest.get(to) if state.rollback else _before_the_bake(context, revisions)
        if target is not None and _may_go_back(context, target):
            self.sources, self._found_for = target, to
        return False


def _blocked_pods(context: RolloutContext, approvals: Mapping[str, Approval]) -> list[PodReport]:
    """The pods that can't have their desired patches for now. A wait for its turn is too short to count."""
    return [
        change.pod
        for key, change in context.changes.items()
        if change.desired and change.outcome != Outcome.PASSED
        if approvals[key].status in BLOCKING
        or (approvals[key].status == ApprovalStatus.WAIT and context.verdict(key).status != ChangeStatus.PASSED)
    ]


def _has_any_pass(context: RolloutContext) -> bool:
    return any(verdict.status == ChangeStatus.PASSED for verdict in (context.lease.verdicts or {}).values())


def _accepts_untried(context: RolloutContext, statuses: set[ApprovalStatus]) -> bool:
    """A halt can last for days, and the Lease may have lost an old pass. So then a revision is worth a new canary."""
    return ApprovalStatus.HALTED in statuses and not context.config.strategy.stages


def _candidates(context: RolloutContext, revisions: RevisionList) -> list[ParsedRevision]:
    return list(reached(revisions.earlier, context.lease, context.config.strategy, context.stage))


def _newest_usable(
    context: RolloutContext, revisions: RevisionList, pods: Sequence[PodReport], statuses: set[ApprovalStatus]
) -> Sources | None:
    """The newest revision that has passed. A pass on another image needs a new canary, so only a long wait uses one."""
    node, lease, candidates = context.node, context.lease, _candidates(context, revisions)
    is_long_wait = ApprovalStatus.HALTED in statuses or context.freeze or context.stage > context.state.stage
    if is_long_wait:
        usable = [it for it in candidates if all(has_passed(it, pod, node, lease) for pod in pods)]
    else:
        usable = [it for it in candidates if _statuses(it, pods, context) == {ChangeStatus.PASSED}]
    if _accepts_untried(context, statuses):
        usable += [it for it in candidates if ChangeStatus.FAILED not in _statuses(it, pods, context)]
    return usable[0].sources if usable and any(key_of(usable[0], it.pod, it.image, node) for it in pods) else None


def _before_the_bake(context: RolloutContext, revisions: RevisionList) -> Sources:
    """The patches to go back to after a failed bake: none at all, if the rollout that failed was the first."""
    node, pods, failed = context.node, context.report.pods, {it.key for it in context.state.bake_failures}
    usable = [
        it
        for it in _candidates(context, revisions)
        if ChangeStatus.FAILED not in _statuses(it, pods, context)
        if not any(key_of(it, pod.pod, pod.image, node) in failed for pod in pods)
    ]
    passed = [it for it in usable if all(has_passed(it, pod, node, context.lease) for pod in pods)]
    return next((it.sources for it in passed + usable), ())


def _statuses(revision: ParsedRevision, pods: Sequence[PodReport], context: RolloutContext) -> set[ChangeStatus]:
    return {status_of(revision, pod, context.node, context.lease) for pod in pods}


def _may_go_back(context: RolloutContext, target: Sources) -> bool:
    """A frozen node undoes the rolled-back patches if it has them. It takes no earlier patches that it never ran."""
    pods = context.report.pods
    if not context.freeze or context.joined_while_frozen:
        return True
    if any(pod.state in UP_TO_DATE or pod.state == State.APPLYING for pod in pods):
        return True
    revision = parse_revision(target)
    return revision is not None and all(key_of(revision, it.pod, it.image, context.node) == it.fallback for it in pods)
