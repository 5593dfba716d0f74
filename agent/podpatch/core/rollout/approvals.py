"""Whether this node may start a change now, and if not, why not. A reason stays the same for as long as it holds."""

from podpatch.core.cluster_view import Approval, ApprovalStatus, Switch
from podpatch.core.report import REVERT, NodeReport, Outcome
from podpatch.core.rollout.annotations import AttemptResult, ChangeStatus, Verdict, clip, read_switch
from podpatch.core.rollout.canary import ReportedChange, changes_in, open_attempts
from podpatch.core.rollout.spread import REVERT_WIDTH, UNINSTALL_WIDTH, share
from podpatch.core.rollout.timers import Timers
from podpatch.core.rollout.views import LeaseView, NodeView

_APPROVED = Approval(ApprovalStatus.APPROVED)
_NOT_ITS_TURN = Approval(ApprovalStatus.WAIT, "waiting for this node's turn in the spread")
_NO_VERDICT = Approval(ApprovalStatus.WAIT, "waiting for a canary to try the change")
_NEWER = Approval(
    ApprovalStatus.WAIT, "a newer podpatch wrote the canary's verdicts; if it is gone, run: podpatch retry"
)
_HOW_IT_FAILED: dict[str, str] = {
    AttemptResult.CRASHED: "crashed the pod on {}",
    AttemptResult.UNHEALTHY: "failed its check on {}",
    AttemptResult.NOT_STARTED: "did not start on {}",
    AttemptResult.NOT_RECOVERED: "failed on {}, which has not recovered",
    AttemptResult.LOST: "was tried on {}, which then stopped answering",
}


def halt_reason(verdict: Verdict) -> str:
    ways = (_HOW_IT_FAILED.get(it.result, "failed on {}").format(clip(it.node, 253)) for it in verdict.failures[:2])
    return f"the change {' and '.join(ways)}"


class Approver:
    def __init__(self, node: str, spread: float, timers: Timers) -> None:
        self._node = node
        self._turn = share(node) * spread
        self._timers = timers
        self.wants_fresh_lease = False

    def decide(
        self, report: NodeReport, node: NodeView | None, lease: LeaseView | None, switch: Switch | None
    ) -> dict[str, Approval]:
        self.wants_fresh_lease = False
        approvals = {}
        if any(pod.asks == REVERT for pod in report.pods):
            approvals[REVERT] = self._for_revert(node, switch)
        if node and lease:
            for key, change in changes_in(report).items():
                if approval := self._for_change(change, node, lease, running=switch == Switch.RUN):
                    approvals[key] = approval
        return approvals

    def _for_revert(self, node: NodeView | None, switch: Switch | None) -> Approval:
        """Needs no API server: going back to what has worked is always allowed."""
        alone = node is not None and (node.tainted or read_switch(node.annotations) == Switch.REVERT)
        width = 0 if alone else UNINSTALL_WIDTH if switch == Switch.UNINSTALL else REVERT_WIDTH
        return _APPROVED if self._timers.lasted(REVERT, width * self._turn) else _NOT_ITS_TURN

    def _for_change(
        self, change: ReportedChange, node: NodeView, lease: LeaseView, *, running: bool
    ) -> Approval | None:
        if lease.verdicts is None:
            return _NEWER
        verdict = lease.verdicts.get(change.key, Verdict())
        if verdict.status == ChangeStatus.FAILED:
            return Approval(ApprovalStatus.HALTED, halt_reason(verdict))
        if not running or (change.failed and not change.asked):
            return None
        if verdict.status == ChangeStatus.PASSED:
            if change.outcome == Outcome.PASSED and not change.asked:
                return _APPROVED
            turn = self._timers.due(("turn", change.key), 0 if node.tainted else self._turn)
            if self._timers.reached(turn) and lease.read_at < turn:
                self.wants_fresh_lease = True
            return _APPROVED if lease.read_at >= turn else _NOT_ITS_TURN
        for key, attempt in open_attempts(lease.verdicts):
            if (key, attempt.node, attempt.result) == (change.key, self._node, AttemptResult.TRYING):
                return Approval(ApprovalStatus.CANARY)
        return _NO_VERDICT
