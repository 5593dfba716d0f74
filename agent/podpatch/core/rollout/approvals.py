"""Whether this node may start a change now, and if not, what it waits for.

A reason has no countdown in it, since every new text is a write of the Node. `status` does the counting.
"""

from functools import cached_property

from msgspec.structs import replace

from podpatch.core.cluster_view import Approval, ApprovalStatus, Switch
from podpatch.core.report import REVERT, NodeReport, Outcome
from podpatch.core.rollout.annotations import AttemptResult, ChangeStatus, clip, read_switch
from podpatch.core.rollout.context import ReportedChange, RolloutContext
from podpatch.core.rollout.revisions import ParsedRevision, has_passed, parse_revision
from podpatch.core.rollout.spread import REVERT_WIDTH, UNINSTALL_WIDTH
from podpatch.core.rollout.state import describe_failures, failures_of
from podpatch.core.rollout.timers import Timers
from podpatch.core.rollout.views import AgentConfig, NodeView

BLOCKING = (ApprovalStatus.DEFERRED, ApprovalStatus.HALTED)

_APPROVED = Approval(ApprovalStatus.APPROVED)
_NOT_ITS_TURN = Approval(ApprovalStatus.WAIT, "waiting for this node's turn in the spread")
_NO_ANSWER = Approval(ApprovalStatus.WAIT, "waiting for the API server to answer")
_NOT_READY = Approval(ApprovalStatus.WAIT, "waiting until the node is ready for the change")
_NEWER = Approval(
    ApprovalStatus.WAIT, "a newer podpatch wrote the canary's verdicts; if it is gone, run: podpatch retry"
)


class Approver:
    def __init__(self, config: AgentConfig, timers: Timers) -> None:
        self._config, self._timers = config, timers
        self._was_blocked = False
        self.claimable: list[ReportedChange] = []  # after decide(): those for which this node may be the canary
        self.needs_canary = ""  # after decide(): the key of a change that it leaves to --canary-nodes

    def decide(self, context: RolloutContext, no_other_canary: set[str]) -> dict[str, Approval]:
        """An answer for every change in the report, and for REVERT."""
        self.claimable, self.needs_canary = [], ""
        approvals = {REVERT: self._for_removal(context)}
        for key, change in context.changes.items():
            approval = self._blocked(change, context) or self._in_order(change, context, key in no_other_canary)
            # Under WAIT a node goes straight back to what has passed on it. When a block ends, all would do so at once.
            would_start = approval.status == ApprovalStatus.WAIT and change.outcome == Outcome.PASSED and change.pending
            if would_start and (self._was_blocked or self._config.strategy.stages):
                approval = replace(approval, status=ApprovalStatus.DEFERRED)
            approvals[key] = approval
        self._was_blocked |= any(it.status in BLOCKING for it in approvals.values())
        return approvals

    def for_revert(self, report: NodeReport, node: NodeView | None, switch: Switch) -> Approval:
        """Needs no API server. The spread is wider, since the kubelet may take longer to start the provider's file."""
        if not any(pod.asks == REVERT for pod in report.pods):
            return _NOT_ITS_TURN
        alone = node is not None and (node.tainted or read_switch(node.annotations) == Switch.REVERT)
        width = 0 if alone else UNINSTALL_WIDTH if switch == Switch.UNINSTALL else REVERT_WIDTH
        due = self._timers.due(REVERT, width * self._config.turn)
        return _APPROVED if self._timers.reached(due) else replace(_NOT_ITS_TURN, until=due)

    def _for_removal(self, context: RolloutContext) -> Approval:
        report = context.report
        if not (report.rolled_back or {context.switch, report.switch} & {Switch.REVERT, Switch.UNINSTALL}):
            if blocked := _halted(context) or _frozen(context) or _stage_closed(context):
                return blocked
            if unrecorded := _stage_not_recorded(context):
                return unrecorded
        return self.for_revert(report, context.node, context.switch)

    def _blocked(self, change: ReportedChange, context: RolloutContext) -> Approval | None:
        if context.lease.verdicts is None:
            return _NEWER
        verdict = context.verdict(change.key)
        if verdict.status == ChangeStatus.FAILED:
            return _halted_by(describe_failures(failures_of({change.key: verdict})))
        if not change.desired:
            return None
        goes_back = context.state.rolled_back or context.failed_bake_here
        if change.key == change.pod.fallback and not goes_back:
            return None  # the last verified patches, on a new image or a new node
        if (goes_back or verdict.status != ChangeStatus.PASSED) and (halted := _halted(context)):
            return halted
        if change.trying:
            return None
        in_force_elsewhere = context.joined_while_frozen and self._has_passed_elsewhere(change, context)
        return (None if in_force_elsewhere else _frozen(context)) or _stage_closed(context)

    def _in_order(self, change: ReportedChange, context: RolloutContext, no_other_canary: bool) -> Approval:
        """First one canary, then the others over the spread."""
        holder, name = context.state.canary, self._config.node
        if {context.switch, context.report.switch} != {Switch.RUN} or change.failed:
            return _NOT_READY
        if change.outcome == Outcome.PASSED and not (change.desired and change.pending):
            return _APPROVED  # in force, or the target of a rollback, which has had its spread
        if change.desired and change.pending and (unrecorded := _stage_not_recorded(context)):
            return unrecorded
        if context.verdict(change.key).status == ChangeStatus.PASSED:
            return self._in_turn(change, context)
        if holder and (holder.key, holder.attempt.node, holder.attempt.result) == (
            change.key,
            name,
            AttemptResult.TRYING,
        ):
            self.claimable.append(change)
            return Approval(ApprovalStatus.CANARY) if context.reachable or change.trying else _NO_ANSWER

        reason = f"waiting for the canary ({clip(holder.attempt.node, 253)})" if holder else "waiting for a canary"
        canaries = self._config.strategy.canary_nodes if change.desired and not no_other_canary else None
        if canaries and not canaries.matches(context.node.labels):
            self.needs_canary = change.key if change.pending else self.needs_canary
            # It is Ready meanwhile, or the rolling update might never reach a node that may be the canary.
            status = ApprovalStatus.WAIT if context.node.tainted else ApprovalStatus.DEFERRED
            return Approval(status, reason if holder else f"{reason} among the nodes {canaries.text}")
        if change.asked or (change.pending and change.outcome == Outcome.PASSED):
            self.claimable.append(change)
        return Approval(ApprovalStatus.WAIT, reason)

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
        passed_here = context.verdict(change.key).status == ChangeStatus.PASSED
        return passed_here or bool(self._own and has_passed(self._own, change.pod, context.node, context.lease))

    @cached_property
    def _own(self) -> ParsedRevision | None:
        return parse_revision(self._config.sources)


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
    return Approval(ApprovalStatus.DEFERRED, f"frozen until {end}`podpatch resume`")


def _stage_closed(context: RolloutContext) -> Approval | None:
    if context.stage <= context.state.stage:
        return None
    return Approval(ApprovalStatus.DEFERRED, f"waiting for {context.config.strategy.stage_name(context.stage)} to open")


def _stage_not_recorded(context: RolloutContext) -> Approval | None:
    """A stage bakes only if the Lease says that it has changed, so that is written before any node starts."""
    if context.stage == context.state.stage < context.config.strategy.last_stage and not context.stage_has_changed:
        return Approval(ApprovalStatus.WAIT, f"starting {context.config.strategy.stage_name(context.stage)}")
    return None
