"""Whether this node may start a change now, and if not, what it waits for.

A reason has no countdown in it, since every new text is a write of the Node. `status` does the counting.
"""

from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core import wait_reasons
from podpatch.core.cluster_view import Approval, ApprovalStatus, Switch
from podpatch.core.report import REVERT, NodeReport, Outcome
from podpatch.core.rollout.annotations import clip
from podpatch.core.rollout.context import ReportedChange, RolloutContext
from podpatch.core.rollout.revisions import ParsedRevision, has_passed, parse_revision
from podpatch.core.rollout.spread import REVERT_WIDTH, UNINSTALL_WIDTH
from podpatch.core.rollout.state import describe_failures, failures_of
from podpatch.core.rollout.switch import read_switch
from podpatch.core.rollout.timers import Timers
from podpatch.core.rollout.verdicts import AttemptResult, ChangeStatus
from podpatch.core.rollout.views import AgentConfig, NodeView

BLOCKING = (ApprovalStatus.DEFERRED, ApprovalStatus.HALTED)

_APPROVED = Approval(ApprovalStatus.APPROVED)
_NOT_ITS_TURN = Approval(ApprovalStatus.WAIT, "waiting for this node's turn in the spread")
_NO_ANSWER = Approval(ApprovalStatus.WAIT, "waiting for the API server to answer")
_NOT_READY = Approval(ApprovalStatus.WAIT, "waiting until the node is ready for the change")
_NEWER = Approval(
    ApprovalStatus.WAIT, "a newer podpatch wrote the canary's verdicts; if it is gone, run: podpatch retry"
)


class Approvals(NamedTuple):
    by_change: dict[str, Approval]  # for every change in the node's report, and for REVERT
    claimable: list[ReportedChange]  # the changes for which this node is the canary, or may become it
    needs_canary: str  # the key of a change that this node may not try first, since --canary-nodes leaves it out


class _ChangeDecision(NamedTuple):
    approval: Approval
    claimable: bool = False
    needs_canary: bool = False


class Approver:
    def __init__(self, config: AgentConfig, timers: Timers) -> None:
        self._config, self._timers = config, timers
        self._was_blocked = False

    def decide(self, context: RolloutContext, no_other_canary: set[str]) -> Approvals:
        """`no_other_canary` has the keys of the changes that none of the --canary-nodes is able to try."""
        by_change, claimable, needs_canary = {REVERT: self._for_removal(context)}, [], ""
        for key, change in context.changes.items():
            blocked = self._blocked(change, context)
            decision = _ChangeDecision(blocked) if blocked else self._unblocked(change, context, key in no_other_canary)
            by_change[key] = self._enforce_wait(decision.approval, change)
            if decision.claimable:
                claimable.append(change)
            if decision.needs_canary:
                needs_canary = key
        self._was_blocked |= any(it.status in BLOCKING for it in by_change.values())
        return Approvals(by_change, claimable, needs_canary)

    def for_revert(self, report: NodeReport, node: NodeView | None, switch: Switch) -> Approval:
        """Needs no API server. The spread is wider, since the kubelet may take longer to start the provider's file."""
        if not any(pod.asks == REVERT for pod in report.pods):
            return _NOT_ITS_TURN
        only_this_node = node is not None and (node.tainted or read_switch(node.annotations) == Switch.REVERT)
        width = 0 if only_this_node else UNINSTALL_WIDTH if switch == Switch.UNINSTALL else REVERT_WIDTH
        due = self._timers.due(REVERT, width * self._config.turn)
        return _APPROVED if self._timers.reached(due) else replace(_NOT_ITS_TURN, until=due)

    def _for_removal(self, context: RolloutContext) -> Approval:
        """Removing a pod's last patch is a change like any other, unless a revert or a rollback has ordered it."""
        report = context.report
        is_ordered = report.rolled_back or {context.switch, report.switch} & {Switch.REVERT, Switch.UNINSTALL}
        if not is_ordered:
            blocked = _halted(context) or _frozen(context) or _stage_closed(context) or _stage_not_recorded(context)
            if blocked:
                return blocked
        return self.for_revert(report, context.node, context.switch)

    def _enforce_wait(self, approval: Approval, change: ReportedChange) -> Approval:
        """The restart gate lets a node ignore WAIT for a change that has passed on it before, so that an undo is quick.

        When a halt or a freeze ends or a stage opens, all such nodes would restart at once. So they get DEFERRED.
        """
        would_start = approval.status == ApprovalStatus.WAIT and change.outcome == Outcome.PASSED and change.pending
        if would_start and (self._was_blocked or self._config.strategy.stages):
            return replace(approval, status=ApprovalStatus.DEFERRED)
        return approval

    def _blocked(self, change: ReportedChange, context: RolloutContext) -> Approval | None:
        """A halt, a freeze or a closed stage that applies to this change."""
        if context.lease.verdicts is None:
            return _NEWER
        verdict = context.verdict(change.key)
        if verdict.status == ChangeStatus.FAILED:
            return _halted_by(describe_failures(failures_of({change.key: verdict})))
        if not change.desired:
            return None
        goes_back = context.state.rolled_back or context.failed_bake_here
        if change.key == change.pod.fallback and not goes_back:
            return None  # these are the last verified patches, which only have to be put on a new image or a new node
        if (goes_back or verdict.status != ChangeStatus.PASSED) and (halted := _halted(context)):
            return halted
        if change.trying:
            return None  # a freeze or a stage does not interrupt an attempt that is under way
        in_force_elsewhere = context.joined_while_frozen and self._has_passed_elsewhere(change, context)
        return (None if in_force_elsewhere else _frozen(context)) or _stage_closed(context)

    def _unblocked(self, change: ReportedChange, context: RolloutContext, no_other_canary: bool) -> _ChangeDecision:
        """First one canary tries the change, and then the other nodes take it over the spread."""
        if {context.switch, context.report.switch} != {Switch.RUN} or change.failed:
            return _ChangeDecision(_NOT_READY)
        if change.outcome == Outcome.PASSED and not (change.desired and change.pending):
            return _ChangeDecision(_APPROVED)  # it is in force, or a rollback (which has its own spread) returns to it
        if change.desired and change.pending and (unrecorded := _stage_not_recorded(context)):
            return _ChangeDecision(unrecorded)
        if context.verdict(change.key).status == ChangeStatus.PASSED:
            return _ChangeDecision(self._in_turn(change, context))
        return _before_the_verdict(change, context, no_other_canary)

    def _in_turn(self, change: ReportedChange, context: RolloutContext) -> Approval:
        """The verdict is read again at the node's turn, which also shows that the API server answers."""
        if change.trying:
            return _APPROVED
        if not change.may_start_soon:
            return _NOT_READY
        # An outage starts the spread again, or all nodes would restart when it ends.
        timer, turn = ("turn", change.key, context.failed_at), 0 if context.node.tainted else self._config.turn
        if not self._timers.confirmed(timer, turn, context.lease.read_at):
            return replace(_NOT_ITS_TURN, until=self._timers.due(timer, turn))
        return _APPROVED if context.reachable else _NO_ANSWER

    def _has_passed_elsewhere(self, change: ReportedChange, context: RolloutContext) -> bool:
        """On another node, with this node's image or with another."""
        if context.verdict(change.key).status == ChangeStatus.PASSED:
            return True
        return self._own is not None and has_passed(self._own, change.pod, context.node, context.lease)

    @cached_property
    def _own(self) -> ParsedRevision | None:
        return parse_revision(self._config.sources)


def _before_the_verdict(change: ReportedChange, context: RolloutContext, no_other_canary: bool) -> _ChangeDecision:
    """This node is the canary, may become it, or must leave that to the --canary-nodes."""
    holder = context.state.canary
    holds_the_lease = holder and (holder.key, holder.attempt.node) == (change.key, context.config.node)
    if holder and holds_the_lease and holder.attempt.result == AttemptResult.TRYING:
        approval = Approval(ApprovalStatus.CANARY) if context.reachable or change.trying else _NO_ANSWER
        return _ChangeDecision(approval, claimable=True)
    reason = f"{wait_reasons.THE_CANARY} ({clip(holder.attempt.node, 253)})" if holder else wait_reasons.ANY_CANARY
    canaries = context.config.strategy.canary_nodes if change.desired and not no_other_canary else None
    if canaries and not canaries.matches(context.node.labels):
        # DEFERRED leaves the agent Ready, or the rolling update might never reach a node that may be the canary.
        status = ApprovalStatus.WAIT if context.node.tainted else ApprovalStatus.DEFERRED
        approval = Approval(status, reason if holder else f"{reason} among the nodes {canaries.text}")
        return _ChangeDecision(approval, needs_canary=change.pending)
    return _ChangeDecision(Approval(ApprovalStatus.WAIT, reason), claimable=change.ready_to_start)


def _halted(context: RolloutContext) -> Approval | None:
    state = context.state
    if state.rollback:
        return Approval(ApprovalStatus.HALTED, "the patches were rolled back with `podpatch rollback`")
    if state.failures:
        return _halted_by(describe_failures(state.failures))
    if context.failed_bake_here:
        return Approval(ApprovalStatus.HALTED, describe_failures(state.bake_failures))
    return None


def _halted_by(cause: str) -> Approval:
    return Approval(ApprovalStatus.HALTED, f"the rollout is halted: {cause}")


def _frozen(context: RolloutContext) -> Approval | None:
    if not (freeze := context.freeze):
        return None
    end = f"{freeze.until:%Y-%m-%d %H:%M %Z} or " if freeze.until else ""
    return Approval(ApprovalStatus.DEFERRED, f"{wait_reasons.FROZEN} {end}`podpatch resume`")


def _stage_closed(context: RolloutContext) -> Approval | None:
    if context.stage <= context.state.stage:
        return None
    stage = context.config.strategy.stage_number(context.stage)
    return Approval(ApprovalStatus.DEFERRED, f"{wait_reasons.CLOSED_STAGE} {stage} to open")


def _stage_not_recorded(context: RolloutContext) -> Approval | None:
    """A stage bakes only if the Lease says that it has changed, so that is written before any node starts."""
    if context.stage == context.state.stage < context.config.strategy.last_stage and not context.stage_has_changed:
        stage = context.config.strategy.stage_number(context.stage)
        return Approval(ApprovalStatus.WAIT, f"{wait_reasons.STARTING_STAGE} {stage}")
    return None
