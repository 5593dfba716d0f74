"""One agent's decisions about the cluster: the ClusterView for its loop, and the API requests that are due.

Nothing here does I/O or reads a clock, so a whole fleet can be simulated. cluster/agent/ sends the requests.
"""

import math

from msgspec import Struct

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, Switch
from podpatch.core.report import NodeReport, Outcome, State
from podpatch.core.rollout.annotations import Verdicts, read_switch, sources_digest, switch_for
from podpatch.core.rollout.approvals import Approver
from podpatch.core.rollout.canary import Canary
from podpatch.core.rollout.reporter import Reporter, StatusUpdate
from podpatch.core.rollout.revisions import Revision, newest_not_failed
from podpatch.core.rollout.spread import share
from podpatch.core.rollout.timers import RateLimit, Timers
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import RESUMED_ANNOTATION, RETRIES_ANNOTATION, SWITCH_ANNOTATION

TAINT_SECONDS = 300  # the longest that a node stays tainted, since many such nodes can stop the autoscaler
PROBE_SECONDS = 5.0  # during an attempt, a hung API server must not be taken for a bad patch
HISTORY_SECONDS = 30.0  # how long a new node waits to learn the earlier patches

_FETCHING = Approval(ApprovalStatus.WAIT, "the change has failed elsewhere; fetching the earlier patches")


class PlannerInput(Struct, frozen=True, kw_only=True):
    """None is "not known yet"."""

    report: NodeReport | None = None
    node: NodeView | None = None
    lease: LeaseView | None = None
    revisions: tuple[Revision, ...] | None = None
    reachable: bool | None = None


class RolloutPlan(Struct, frozen=True, kw_only=True):
    view: ClusterView
    read_lease: bool = False
    verdicts: Verdicts | None = None  # to write, if the Lease is still as known
    list_revisions: bool = False
    status_update: StatusUpdate | None = None
    remove_taint: bool = False
    next_due: float = math.inf


class Planner:
    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        node, spread, digest = config.node, config.spread, sources_digest(config.sources)
        self._timers = Timers()
        self._turn = share(node) * spread
        self._canary = Canary(node, digest, self._timers)
        self._approver = Approver(node, spread, self._timers)
        self._reporter = Reporter(node, digest, spread, self._timers)
        self._taint_removals = RateLimit()
        self._fleet_switch = Switch.RUN
        self._retries: str | None = None

    def wrote_status(self, now: float) -> None:
        self._reporter.rate_limit.spend(now)

    def removed_taint(self, now: float) -> None:
        self._taint_removals.spend(now)

    def plan(self, inputs: PlannerInput, now: float, stamp: str) -> RolloutPlan:
        """`now` is monotonic; `stamp` is the time of day, which is only ever written down."""
        self._timers.new_round(now)
        node, lease, report = inputs.node, inputs.lease, inputs.report or NodeReport()
        switch = self._switch(node, lease) if node and lease else None
        approvals = self._approver.decide(report, node, lease, switch)
        if node is None or lease is None:
            view = ClusterView(
                labels=node.labels if node else None, api_reachable=inputs.reachable, approvals=approvals
            )
            return RolloutPlan(view=view, remove_taint=self._taint_is_due(inputs), next_due=self._timers.next_due)

        retries = lease.annotations.get(RETRIES_ANNOTATION, "")
        resumed = [it.annotations.get(RESUMED_ANNOTATION, "") for it in (node, lease)]
        failed = frozenset(key for key, approval in approvals.items() if approval.status == ApprovalStatus.HALTED)
        if inputs.report:
            failed_here = {pod.change for pod in report.pods if pod.outcome}
            self._reporter.note_fleet_event((read_switch(lease.annotations), retries, resumed[1], failed - failed_here))
        if retries != self._retries:
            self._retries = retries
            self._canary.forget()

        held = [pod for pod in report.pods if pod.change in failed and pod.outcome != Outcome.PASSED]
        earlier, list_revisions = None, False
        if held and inputs.revisions is not None:
            earlier = newest_not_failed(inputs.revisions, held, node.labels, lease.verdicts or {})
        elif held:
            list_revisions = node.tainted or self._timers.lasted("history", self._turn)
            if node.tainted and not self._timers.lasted("history while tainted", HISTORY_SECONDS):
                # Without the earlier patches the node would settle on the provider's file, and lose its taint.
                approvals |= {pod.change: _FETCHING for pod in held if not pod.outcome}

        return RolloutPlan(
            view=ClusterView(
                labels=node.labels,
                switch=switch,
                api_reachable=inputs.reachable,
                approvals=approvals,
                previous_patches=earlier,
                retries=retries,
                resumed="/".join(resumed),
            ),
            read_lease=self._probe_is_due(report, lease) or self._approver.wants_fresh_lease,
            verdicts=self._verdicts_to_write(inputs, switch, stamp),
            list_revisions=list_revisions,
            status_update=self._reporter.next_write(report, node, switch, stamp) if inputs.report else None,
            remove_taint=self._taint_is_due(inputs),
            next_due=self._timers.next_due,
        )

    def _switch(self, node: NodeView, lease: LeaseView) -> Switch:
        wanted = read_switch(lease.annotations)
        if self._fleet_switch == Switch.UNINSTALL and not lease.version:
            wanted = Switch.UNINSTALL  # `uninstall` has deleted the Lease, and this agent is about to end
        resuming = wanted == Switch.RUN and self._fleet_switch in (Switch.REVERT, Switch.UNINSTALL)
        if resuming and not self._timers.lasted("resume", self._turn):
            wanted = self._fleet_switch  # all nodes have verified their patches, so nothing else spreads the restarts
        self._fleet_switch = wanted
        return switch_for(node.annotations, {SWITCH_ANNOTATION: wanted})

    def _verdicts_to_write(self, inputs: PlannerInput, switch: Switch | None, stamp: str) -> Verdicts | None:
        if inputs.report is None or inputs.lease is None or inputs.lease.verdicts is None:
            return None
        self._canary.observe(inputs.report, inputs.lease.verdicts)
        # An outage restarts the holder's time, since it could not have written either.
        if switch == Switch.UNINSTALL or not inputs.reachable:
            return None
        return self._canary.next_write(inputs.report, inputs.lease.verdicts, running=switch == Switch.RUN, stamp=stamp)

    def _probe_is_due(self, report: NodeReport, lease: LeaseView) -> bool:
        if not any(pod.trying or pod.state == State.APPLYING for pod in report.pods):
            return False
        return self._timers.reached(max(self._timers.due("probe", PROBE_SECONDS), lease.read_at + PROBE_SECONDS))

    def _taint_is_due(self, inputs: PlannerInput) -> bool:
        if inputs.node is None or not inputs.node.tainted:
            return False
        done = self._timers.lasted("taint", TAINT_SECONDS) or (inputs.report is not None and inputs.report.settled)
        return done and self._timers.reached(self._taint_removals.free_at)
