"""One agent's decisions about the cluster: the ClusterView for its loop, and the API requests that are due.

Nothing here does I/O or reads a clock, so a whole fleet can be simulated. cluster/agent/ sends the requests.
"""

import math
from collections.abc import Hashable, Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from podpatch import __version__
from podpatch.core.cluster_view import ClusterView, RolloutSummary
from podpatch.core.report import NodeReport, State
from podpatch.core.rollout.advance import has_work
from podpatch.core.rollout.annotations import rfc3339, sources_digest
from podpatch.core.rollout.election import Candidate, Need
from podpatch.core.rollout.follower import Follower, Following
from podpatch.core.rollout.pacing import RateLimit, Timers
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.report_annotation import ReportAnnotation, read_report
from podpatch.core.rollout.reporter import Reporter, StatusUpdate
from podpatch.core.rollout.reports import Report, report_of
from podpatch.core.rollout.restore import read_remembered, write_remembered
from podpatch.core.rollout.results import is_news
from podpatch.core.rollout.revisions import Revision, revision_of
from podpatch.core.rollout.situation import Situation, situation_of
from podpatch.core.rollout.startup_taint import TAINT_SECONDS, can_take_work
from podpatch.core.rollout.stops import read_resume, read_stops
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.errors import Refusal

PROBE_SECONDS = 2.0  # between reads while a pod restarts: the kubelet starts none while the API server hangs


class PlannerInput(Struct, frozen=True, kw_only=True):
    """None is "not known yet"."""

    # From the node's loop.
    report: NodeReport | None = None
    verified: Mapping[str, str] = {}  # by pod, the digest of its last verified patches
    remembered: str = ""  # as stored by an earlier agent
    # From the API server.
    node: NodeView | None = None
    lease: LeaseView | None = None
    revisions: tuple[Revision, ...] | None = None
    reachable: bool | None = None  # also False while a request is overdue


class RolloutPlan(Struct, frozen=True, kw_only=True):
    view: ClusterView
    situation: Situation | None = None  # for the coordinator, if this agent is it
    read_lease: bool = False
    probing: bool = False  # a pod restarts, so the API server is asked every PROBE_SECONDS
    status_update: StatusUpdate | None = None
    look_for_coordinator: bool = False
    remove_taint: bool = False
    taint_timed_out: bool = False
    next_due: float = math.inf


class Planner:
    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        self.candidate = Candidate(config.node)
        self._files = sources_digest(config.sources)
        self._timers = Timers()
        self._follower = Follower(config, self._timers)
        self._reporter = Reporter(config.node, self._timers)
        self._first_probe_at = math.inf  # while a pod restarts
        self._taint_deadline = math.inf  # while the Node has the startup taint
        self._taint_removals = RateLimit()
        self._revisions: tuple[Revision, ...] = ()
        self._situation: Situation | None = None
        self._lease_read: Hashable = None  # the uid and version of the Lease that the situation was made from

    def wrote_status(self, update: StatusUpdate, now: float) -> None:
        self._reporter.wrote(update, now)

    def removed_taint(self, now: float) -> None:
        self._taint_removals.spend(now)

    def plan(self, inputs: PlannerInput, now: float, wall_time: datetime) -> RolloutPlan:
        """`now` is monotonic."""
        self._timers.new_round(now)
        node, lease, report = inputs.node, inputs.lease, inputs.report
        view = ClusterView(api_reachable=inputs.reachable, approvals={})
        if node:
            view = replace(view, labels=node.labels, allocatable=node.allocatable, network=node.network)
        if node is None or lease is None or inputs.revisions is None or report is None:
            return self._with_timed_requests(RolloutPlan(view=view), inputs, is_informed=False)

        stored = read_report(node.annotations) or ReportAnnotation()
        try:
            situation = self._read(inputs, lease, wall_time)
        except Refusal as refusal:
            return self._without_ledger(view, inputs, node, lease, report, refusal, wall_time)
        following = self._follower.follow(situation, node, lease, stored, report, inputs.verified, wall_time)
        annotation = ReportAnnotation(
            boot_id=node.boot_id,
            patches=self._files,
            report=report,
            agent_version=__version__,
            desired=situation.orders.desired,
            request=following.request,
            claim=following.claim,
            has_seen_ledger=situation.remembered is not None and situation.remembered.ledger.serial > 0,
        )
        self.candidate.update(self._need(situation, stored, following), situation.ledger.nodes, now)
        self._reporter.note_fleet_event(_fleet_event(situation), situation.ledger.nodes)
        removal = situation.orders.removal
        if not following.is_current:
            update = None  # until the loop has taken up a new target, its report is about the old one
        elif removal and removal.all_reverted and report.state_deleted:
            update = self._reporter.erasure(node)
        else:
            numbers = {revision.digest: revision.number for revision in situation.revisions}
            update = self._reporter.next_write(annotation, node, rfc3339(wall_time), numbers)
        plan = RolloutPlan(
            view=self._view(view, situation, following, node),
            situation=situation,
            read_lease=following.needs_read,
            status_update=update,
            look_for_coordinator=self._timers.reached(self.candidate.check_at),
        )
        return self._with_timed_requests(plan, inputs, is_informed=following.is_current)

    def _read(self, inputs: PlannerInput, lease: LeaseView, wall_time: datetime) -> Situation:
        # The revisions vanish when the DaemonSet is deleted, a moment before its pods do.
        own = self.config
        self._revisions = inputs.revisions or self._revisions or (revision_of(0, own.sources, own.strategy),)
        last = self._situation
        if last and last.orders.is_uninstalling and not lease.version:
            return last  # an uninstall has deleted the Lease, and this agent is about to end
        if last is None or (lease.uid, lease.version) != self._lease_read or last.revisions != self._revisions:
            remembered = last.remembered if last else read_remembered(inputs.remembered)
            last = self._situation = situation_of(lease, self._revisions, remembered, wall_time)
            self._lease_read = (lease.uid, lease.version)
        return last

    def _view(self, view: ClusterView, situation: Situation, following: Following, node: NodeView) -> ClusterView:
        orders, stops = situation.orders, following.stops
        ledger = with_orders(situation.ledger, orders)
        rollout = ledger.rollout(orders.desired)
        # A `revert` that was run on this node ends with a `resume` of this node, or with `resume --all --force`.
        resumes = read_resume(node.annotations), orders.resume if orders.resume and orders.resume.force else None
        return replace(
            view,
            switch=stops.switch,
            force=stops.is_forced or following.rollback_is_forced,
            approvals=following.approvals,
            target=following.target,
            previous_patches=following.fallback,
            rolled_back=ledger.rolled_back,
            remembered=write_remembered(situation.remembered),
            agent_is_current=situation.revisions[-1].sources == self.config.sources,
            baking=ledger.rollout(following.target.digest).is_under_way,
            retries=orders.last_retry,
            resumed="/".join(resume.at.isoformat() if resume and resume.at else "" for resume in resumes),
            rollout=RolloutSummary(
                revisions={revision.digest: revision.number for revision in situation.revisions},
                desired=orders.desired,
                phase=rollout.phase.value,
                stage=rollout.stage + 1,
                blocked_by=rollout.blocked.node if rollout.blocked else "",
            ),
        )

    def _need(self, situation: Situation, stored: ReportAnnotation, following: Following) -> Need:
        ledger = situation.ledger
        if situation.must_restore:
            return Need.RESTORE
        if situation.orders.is_uninstalling and not stored.request:
            return Need.NONE
        # A migrated ledger is written at once: it is made from ControllerRevisions, which don't last.
        is_migrated = situation.stored is None and bool(ledger.rollouts)
        if is_migrated or has_work(ledger, situation.orders):
            return Need.FLEET
        own = report_of(stored, Report(node=self.config.node, stage=following.stage))
        has_news = any(is_news(ledger, own, digest, failure) for digest, failure in own.failures)
        return Need.OWN if stored.request or has_news else Need.NONE

    def _without_ledger(
        self,
        view: ClusterView,
        inputs: PlannerInput,
        node: NodeView,
        lease: LeaseView,
        report: NodeReport,
        refusal: Refusal,
        wall_time: datetime,
    ) -> RolloutPlan:
        """The ledger can't be read, so no change starts. A pause still holds, and the report says what is wrong."""
        switch = read_stops(node.annotations).and_also(read_stops(lease.annotations)).switch
        report = replace(report, problem=str(refusal))
        annotation = ReportAnnotation(
            boot_id=node.boot_id, patches=self._files, report=report, agent_version=__version__
        )
        update = self._reporter.next_write(annotation, node, rfc3339(wall_time))
        plan = RolloutPlan(view=replace(view, switch=switch), status_update=update)
        return self._with_timed_requests(plan, inputs, is_informed=True)

    def _with_timed_requests(self, plan: RolloutPlan, inputs: PlannerInput, *, is_informed: bool) -> RolloutPlan:
        """The probe of the API server and the removal of the taint, which are due even before the Lease is known."""
        timers, report = self._timers, inputs.report or NodeReport()
        probing = any(pod.trying or pod.state == State.APPLYING for pod in report.pods)
        self._first_probe_at = min(self._first_probe_at, timers.now + PROBE_SECONDS) if probing else math.inf
        read_at = inputs.lease.read_at if inputs.lease else -math.inf
        probe = timers.reached(max(self._first_probe_at, read_at + PROBE_SECONDS))

        tainted = inputs.node is not None and inputs.node.tainted
        self._taint_deadline = min(self._taint_deadline, timers.now + TAINT_SECONDS) if tainted else math.inf
        ready_for_work = is_informed and can_take_work(report)
        timed_out = timers.reached(self._taint_deadline) and not ready_for_work
        remove_taint = tainted and (ready_for_work or timed_out) and timers.reached(self._taint_removals.free_at)
        return replace(
            plan,
            read_lease=plan.read_lease or probe,
            probing=probing or plan.read_lease,
            remove_taint=remove_taint,
            taint_timed_out=timed_out,
            next_due=timers.next_due,
        )


def _fleet_event(situation: Situation) -> Hashable:
    """What every node sees change at the same moment, and then reports on."""
    orders, rollout = situation.orders, situation.ledger.rollout(situation.orders.desired)
    is_recorded = situation.ledger.current == rollout
    return orders.desired, orders.commands, orders.stops_with_removal, is_recorded, rollout.is_bad, rollout.stage
