"""When a node runs earlier patches instead of its agent's own: as a new node's fallback, or in a rollback."""

from collections.abc import Mapping, Sequence

from podpatch.core.cluster_view import Approval, ApprovalStatus, Switch
from podpatch.core.report import UP_TO_DATE, Outcome, PodReport, State
from podpatch.core.rollout.annotations import ChangeStatus
from podpatch.core.rollout.approvals import BLOCKING
from podpatch.core.rollout.context import RolloutContext
from podpatch.core.rollout.revisions import (
    Revision,
    RevisionList,
    Sources,
    has_passed,
    key_of,
    parse_revision,
    reached,
    status_of,
)

LISTING_SECONDS = 30.0  # how long a tainted node waits for the list of revisions

_FETCHING = Approval(ApprovalStatus.WAIT, "waiting for the API server to list the earlier patches")


class PreviousPatches:
    """update() sets the attributes."""

    def __init__(self) -> None:
        self.fallback: Sources | None = None
        self.rollback: Sources | None = None
        self.needs_list = False
        self._rollback_to = ""

    def update(self, context: RolloutContext, revisions: RevisionList | None, approvals: dict[str, Approval]) -> None:
        self.fallback, self.needs_list = None, False
        self._update_rollback(context, revisions)
        blocked = _blocked_pods(context, approvals)
        if not blocked or self.rollback is not None or (context.freeze and not context.joined_while_frozen):
            return
        statuses = {approvals[pod.change].status for pod in blocked}
        if revisions:
            self.fallback = _fallback(context, revisions, blocked, statuses)
        elif not all(pod.fallback for pod in blocked) and (statuses & {*BLOCKING} or _waits_for_another(context)):
            self.needs_list |= context.node.tainted or context.timers.lasted("list", context.config.turn)
            if context.node.tainted and not context.timers.lasted("list while tainted", LISTING_SECONDS):
                # Without the earlier patches the node would settle on the provider's file, and lose its taint.
                final = (pod for pod in blocked if not pod.outcome and approvals[pod.change].status in BLOCKING)
                approvals |= {pod.change: _FETCHING for pod in final}

    def _update_rollback(self, context: RolloutContext, revisions: RevisionList | None) -> None:
        state, timers = context.state, context.timers
        failed_here = any(it.attempt.node == context.config.node for it in state.bake_failures)
        to = state.rollback.to if state.rollback else "previous" if state.rolled_back or failed_here else ""
        if not to:
            self.rollback, self._rollback_to = None, ""
        if not to or to == self._rollback_to or context.switch != Switch.RUN:
            return
        ordered_at = timers.due(("rollback", to), 0)
        if not timers.reached(ordered_at + (0 if failed_here or context.node.tainted else context.config.turn)):
            return
        if revisions is None or revisions.read_at < ordered_at:
            self.needs_list = True
            return
        target = revisions.by_digest.get(to) if state.rollback else _before_the_bake(context, revisions)
        if target is not None and _may_go_back(context, target):
            self.rollback, self._rollback_to = target, to


def _blocked_pods(context: RolloutContext, approvals: Mapping[str, Approval]) -> list[PodReport]:
    """Those that can't have their desired patches for now. One that only waits for its turn soon will."""
    return [
        change.pod
        for key, change in context.changes.items()
        if change.desired and change.outcome != Outcome.PASSED
        if approvals[key].status in BLOCKING
        or (approvals[key].status == ApprovalStatus.WAIT and context.verdict(key).status != ChangeStatus.PASSED)
    ]


def _waits_for_another(context: RolloutContext) -> bool:
    holder = context.state.canary
    return holder is not None and holder.attempt.node != context.config.node


def _candidates(context: RolloutContext, revisions: RevisionList) -> list[Revision]:
    return list(reached(revisions.earlier, context.lease, context.config.strategy, context.stage))


def _fallback(
    context: RolloutContext, revisions: RevisionList, pods: Sequence[PodReport], statuses: set[ApprovalStatus]
) -> Sources | None:
    """The newest that has passed. Patches that need a canary of their own are worth it only in a long wait."""
    node, lease, candidates = context.node, context.lease, _candidates(context, revisions)
    halted = ApprovalStatus.HALTED in statuses
    if halted or context.freeze or context.stage > context.state.stage:
        usable = [it for it in candidates if all(has_passed(it, pod, node, lease) for pod in pods)]
    else:
        usable = [it for it in candidates if _statuses(it, pods, context) == {ChangeStatus.PASSED}]
    if halted and not context.config.strategy.stages:  # the Lease may have lost the pass
        usable += [it for it in candidates if ChangeStatus.FAILED not in _statuses(it, pods, context)]
    return usable[0].sources if usable and any(key_of(usable[0], it.pod, it.image, node) for it in pods) else None


def _before_the_bake(context: RolloutContext, revisions: RevisionList) -> Sources:
    """No patches at all, if the rollout that failed was the first."""
    node, pods, failed = context.node, context.report.pods, {it.key for it in context.state.bake_failures}
    usable = [
        it
        for it in _candidates(context, revisions)
        if ChangeStatus.FAILED not in _statuses(it, pods, context)
        if not any(key_of(it, pod.pod, pod.image, node) in failed for pod in pods)
    ]
    passed = [it for it in usable if all(has_passed(it, pod, node, context.lease) for pod in pods)]
    return next((it.sources for it in passed + usable), ())


def _statuses(revision: Revision, pods: Sequence[PodReport], context: RolloutContext) -> set[ChangeStatus]:
    return {status_of(revision, pod, context.node, context.lease) for pod in pods}


def _may_go_back(context: RolloutContext, target: Sources) -> bool:
    """A rollback passes a freeze only to undo: it brings no patches to a node that was frozen before it had them."""
    pods = context.report.pods
    if not context.freeze or context.joined_while_frozen:
        return True
    if any(pod.state in UP_TO_DATE or pod.state == State.APPLYING for pod in pods):
        return True
    revision = parse_revision(target)
    return revision is not None and all(key_of(revision, it.pod, it.image, context.node) == it.fallback for it in pods)
