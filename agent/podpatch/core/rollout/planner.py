"""One agent's decisions about the cluster: the ClusterView for its loop, and the API requests that are due.

Nothing here does I/O or reads a clock, so a whole fleet can be simulated. cluster/agent/ sends the requests.
"""

import math
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, Switch
from podpatch.core.report import IN_PROGRESS, REVERT, NodeReport, PodReport, State
from podpatch.core.rollout import canary
from podpatch.core.rollout.annotations import rfc3339, sources_digest
from podpatch.core.rollout.approvals import Approvals, Approver
from podpatch.core.rollout.context import RolloutContext, changes_in
from podpatch.core.rollout.operator_annotations import freeze_for, is_forced
from podpatch.core.rollout.previous import Fallback, RollbackTracker, find_fallback
from podpatch.core.rollout.reporter import Reporter, StatusUpdate
from podpatch.core.rollout.restore import LeaseRestorer
from podpatch.core.rollout.revisions import RevisionList
from podpatch.core.rollout.spread import volunteer_delay
from podpatch.core.rollout.stage_progress import Rollouts, StageProgress
from podpatch.core.rollout.stages import AnsweredPoll, NodePoll, next_stage_step
from podpatch.core.rollout.state import rollout_state
from podpatch.core.rollout.switch import read_switch, switch_for
from podpatch.core.rollout.timers import RateLimit, Timers
from podpatch.core.rollout.verdicts import Verdicts
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import RESUMED_ANNOTATION, SWITCH_ANNOTATION

TAINT_SECONDS = 300  # the longest that a node stays tainted, since many such nodes can stop the autoscaler
PROBE_SECONDS = 2.0  # between reads while a pod restarts: the kubelet starts none while the API server hangs


class PlannerInput(Struct, frozen=True, kw_only=True):
    """None is "not known yet"."""

    report: NodeReport | None = None
    node: NodeView | None = None
    lease: LeaseView | None = None
    revisions: RevisionList | None = None
    poll: AnsweredPoll | None = None  # the last one
    reachable: bool | None = None  # also False while a request is overdue
    failed_at: float = -math.inf  # when a request last failed for lack of an answer


class RolloutPlan(Struct, frozen=True, kw_only=True):
    view: ClusterView
    read_lease: bool = False
    probing: bool = False  # a pod restarts or is about to, so the API server is asked every PROBE_SECONDS
    verdicts: Verdicts | None = None  # to write, if the Lease is still as known
    rollouts: Rollouts | None = None  # likewise
    list_revisions: bool = False
    poll: NodePoll | None = None
    status_update: StatusUpdate | None = None
    remove_taint: bool = False
    taint_timed_out: bool = False
    next_due: float = math.inf


class Planner:
    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        self._digest = sources_digest(config.sources)
        self._timers = Timers()
        self._restorer, self._approver = LeaseRestorer(), Approver(config, self._timers)
        self._canary, self._rollback = canary.Canary(), RollbackTracker()
        self._no_other_canary: set[str] = set()  # the keys of changes for which this node may ignore --canary-nodes
        self._reporter = Reporter(config, self._digest, self._timers)
        self._taint_removals = RateLimit()
        self._fleet_switch = Switch.RUN

    def wrote_status(self, now: float) -> None:
        self._reporter.rate_limit.spend(now)

    def removed_taint(self, now: float) -> None:
        self._taint_removals.spend(now)

    def plan(self, inputs: PlannerInput, now: float, wall_time: datetime) -> RolloutPlan:
        """`now` is monotonic."""
        self._timers.new_round(now)
        node, report = inputs.node, inputs.report or NodeReport()
        if node is None or inputs.lease is None:
            ordered = report.switch in (Switch.REVERT, Switch.UNINSTALL)
            approvals = {REVERT: self._approver.for_revert(report, node, report.switch)} if ordered else {}
            view = ClusterView(
                labels=node.labels if node else None, api_reachable=inputs.reachable, approvals=approvals
            )
            return self._with_timed_requests(RolloutPlan(view=view), inputs, ready_for_work=report.settled)

        context = self._context(inputs, node, self._restorer.restored(inputs.lease), wall_time)
        lease, state = context.lease, context.state
        if inputs.poll and inputs.poll.question.canary_for and inputs.poll.answer:
            self._no_other_canary.add(inputs.poll.question.canary_for)
        decided = self._approver.decide(context, self._no_other_canary)
        rollback_needs_list = self._rollback.update(context, inputs.revisions)
        if self._rollback.sources is None:
            fallback = find_fallback(context, inputs.revisions, decided.by_change)
        else:
            fallback = Fallback(none_exists=True)
        approvals = {**decided.by_change, **fallback.approvals}
        resumed = [it.annotations.get(RESUMED_ANNOTATION, "") for it in (node, lease)]
        view = ClusterView(
            labels=node.labels,
            allocatable=node.allocatable,
            switch=context.switch,
            force=is_forced(node.annotations, lease.annotations) or self._rollback_is_forced(context),
            api_reachable=inputs.reachable,
            approvals=approvals,
            previous_patches=fallback.sources,
            rollback_patches=self._rollback.sources,
            retries=lease.retries,
            resumed="/".join(resumed),
        )
        if inputs.report is None:
            return self._with_timed_requests(RolloutPlan(view=view), inputs, ready_for_work=False)

        failed_here = any(change.failed for change in context.changes.values())
        operator_state = (read_switch(lease.annotations), lease.retries, resumed[1], state.rollback, context.freeze)
        self._reporter.note_fleet_event((operator_state, state.halted and not failed_here))
        verdicts, rollouts, poll = self._lease_requests(context, decided, inputs)
        plan = RolloutPlan(
            view=view,
            probing=_is_about_to_start(context, approvals),
            verdicts=verdicts,
            rollouts=rollouts,
            list_revisions=rollback_needs_list or fallback.needs_list,
            poll=poll,
            status_update=self._reporter.next_write(report, node, context.switch, rfc3339(wall_time)),
        )
        pods_are_ready = bool(report.pods) and all(_can_take_work(pod, context, fallback) for pod in report.pods)
        return self._with_timed_requests(plan, inputs, ready_for_work=report.settled or pods_are_ready)

    def _context(self, inputs: PlannerInput, node: NodeView, lease: LeaseView, wall_time: datetime) -> RolloutContext:
        report = inputs.report or NodeReport()
        changes = changes_in(report)
        freeze = freeze_for(node.annotations, lease.annotations, wall_time)
        if freeze and freeze.until:
            self._timers.reached(self._timers.now + (freeze.until - wall_time).total_seconds())
        return RolloutContext(
            config=self.config,
            digest=self._digest,
            timers=self._timers,
            wall_time=wall_time,
            report=report,
            changes=changes,
            node=node,
            lease=lease,
            state=rollout_state(
                lease, self._digest, self.config.strategy, [k for k, v in changes.items() if v.desired]
            ),
            switch=self._switch(node, lease),
            freeze=freeze,
            reachable=bool(inputs.reachable),
            failed_at=inputs.failed_at,
        )

    def _switch(self, node: NodeView, lease: LeaseView) -> Switch:
        """The pause or revert that applies to this node now, whether it is set on its Node or on the Lease."""
        wanted = read_switch(lease.annotations)
        if self._fleet_switch == Switch.UNINSTALL and not lease.version:
            wanted = Switch.UNINSTALL  # `uninstall` has deleted the Lease, and this agent is about to end
        resuming = wanted == Switch.RUN and self._fleet_switch in (Switch.REVERT, Switch.UNINSTALL)
        if resuming and not self._timers.lasted("resume", self.config.turn):
            # Patches that have passed on a node need no approval, so without this all nodes would restart at once.
            wanted = self._fleet_switch
        self._fleet_switch = wanted
        return switch_for(node.annotations, {SWITCH_ANNOTATION: wanted})

    def _rollback_is_forced(self, context: RolloutContext) -> bool:
        rollback = context.state.rollback
        return self._rollback.sources is not None and rollback is not None and rollback.force

    def _lease_requests(
        self, context: RolloutContext, decided: Approvals, inputs: PlannerInput
    ) -> tuple[Verdicts | None, Rollouts | None, NodePoll | None]:
        """What to write to the Lease, and the poll of the Nodes that the Lease has assigned to this agent."""
        lease = context.lease
        if lease.verdicts is None or context.switch == Switch.UNINSTALL:
            return None, None, None
        verdicts = self._canary.next_write(context, decided.claimable)
        step = next_stage_step(context, decided.needs_canary, inputs.poll)
        poll = step if isinstance(step, NodePoll) else None
        rollouts = {**lease.rollouts, context.digest: step} if isinstance(step, StageProgress) else None
        if self._restorer.pending and context.reachable:
            is_turn = self._timers.lasted("restore", volunteer_delay(canary.FAILURE_SECONDS, self.config.node))
            if is_turn or verdicts is not None or rollouts is not None:
                return lease.verdicts if verdicts is None else verdicts, rollouts or lease.rollouts or None, poll
        return verdicts, rollouts, poll

    def _with_timed_requests(self, plan: RolloutPlan, inputs: PlannerInput, *, ready_for_work: bool) -> RolloutPlan:
        """The probe of the API server and the removal of the taint, which are due even before the Lease is known."""
        timers, pods = self._timers, inputs.report.pods if inputs.report else ()
        probing = plan.probing or any(pod.trying or pod.state == State.APPLYING for pod in pods)
        read_at = inputs.lease.read_at if inputs.lease else -math.inf
        probe = probing and timers.reached(max(timers.due("probe", PROBE_SECONDS), read_at + PROBE_SECONDS))
        tainted = inputs.node is not None and inputs.node.tainted
        timed_out = tainted and timers.lasted("taint", TAINT_SECONDS) and not ready_for_work
        remove_taint = tainted and (ready_for_work or timed_out) and timers.reached(self._taint_removals.free_at)
        return replace(
            plan,
            read_lease=probe or timers.needs_read,
            probing=probing,
            remove_taint=remove_taint,
            taint_timed_out=timed_out,
            next_due=timers.next_due,
        )


def _can_take_work(pod: PodReport, context: RolloutContext, fallback: Fallback) -> bool:
    """Whether this pod lets a new node lose its startup taint before the desired patches are in force.

    While another node is the canary, a pod that runs earlier patches does. If there are none, the node waits for the
    verdict, unless that could take longer than a node may stay tainted.
    """
    if not pod.stable or pod.state not in IN_PROGRESS:
        return pod.stable
    if not context.another_node_is_canary:
        return False
    return pod.fallback_outcome is not None or (fallback.none_exists and pod.trial_seconds > TAINT_SECONDS)


def _is_about_to_start(context: RolloutContext, approvals: dict[str, Approval]) -> bool:
    """A node that the cluster keeps waiting does not probe: it can't start anyway, and there may be thousands."""
    allowed = (ApprovalStatus.APPROVED, ApprovalStatus.CANARY)
    return any(change.may_start_soon and approvals[key].status in allowed for key, change in context.changes.items())
