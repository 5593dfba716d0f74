"""A fleet in simulated time: real Planners, a model of the node's loop, and an API server with latency."""

import heapq
import itertools
import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod.changes import change_key
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.revisions import list_revisions
from podpatch.core.rollout.stage_progress import write_rollouts
from podpatch.core.rollout.stages import AnsweredPoll, ListedNode
from podpatch.core.rollout.state import rollout_state
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import write_verdicts
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import REPORT_ANNOTATION, ROLLOUTS_ANNOTATION, VERDICTS_ANNOTATION
from podpatch.patch.document import load_patches
from podpatch.patch.source import Source

OLD, NEW = ((Source("p.yaml", f"apiVersion: podpatch/v1\npod: p\nflags: {{v: {v}}}\n"),) for v in (1, 2))
OLD_KEY, KEY = (change_key("p", "", load_patches(it)) for it in (OLD, NEW))
REVISIONS = list_revisions({1: OLD, 2: NEW}, NEW)
START = datetime(2026, 1, 1, tzinfo=UTC)
SOAK, HANDOVER = 20, 1.5
CUT_OFF = "cut off"
STARTS = (ApprovalStatus.APPROVED, ApprovalStatus.CANARY)


class Fleet:
    """Its nodes run OLD, and their agents have NEW.

    `effect(n)` is what the change does to the nth node that starts it: an Outcome, or CUT_OFF. `labels(index)` and
    `key(index)` are a node's, and `joins_at(index)` is when the DaemonSet replaces its agent.
    """

    def __init__(self, size, effect, *args, seed=0, latency=0.1, soak=SOAK, labels=None, key=None, joins_at=None):
        self.random = random.Random(seed)
        self.now, self.effect, self.latency, self.soak = 0.0, effect, latency, soak
        self.strategy = Strategy.from_args(args)
        self.lease = LeaseView()
        self.starts = []  # (when, node, approval status)
        self.requests = Counter()
        self.largest_lease = 0
        self._queue, self._order, self._versions = [], itertools.count(), itertools.count(1)
        self.nodes = [
            Node(self, f"node-{seed}-{index}", labels(index) if labels else {}, key(index) if key else KEY)
            for index in range(size)
        ]
        for index, node in enumerate(self.nodes):
            self.after(joins_at(index) if joins_at else 0, node.start_agent)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._queue, (self.now + seconds, next(self._order), action, arguments))

    def lag(self):
        return self.random.uniform(0.2, 1) * self.latency

    def run(self, until=None):
        """By default until nothing is left to happen, so a fleet that never comes to rest fails."""
        while self._queue and not (until and until()):
            self.now, _, action, arguments = heapq.heappop(self._queue)
            assert self.now < 3 * 3600
            action(*arguments)
        assert not until or until()
        return self

    def run_for(self, seconds):
        end = self.now + seconds
        self.after(seconds, lambda: None)
        return self.run(lambda: self.now >= end)

    def annotate(self, annotations):
        version = str(next(self._versions))
        kept = {key: value for key, value in {**self.lease.annotations, **annotations}.items() if value is not None}
        metadata = {"resourceVersion": version, "uid": self.lease.uid or version, "annotations": kept}
        self.largest_lease = max(self.largest_lease, sum(map(len, kept.values())))
        self._announce(LeaseView.of({"metadata": metadata}, -math.inf))

    def delete_lease(self):
        self._announce(LeaseView())

    def _announce(self, lease):
        self.lease, self.edition = lease, next(self._versions)
        for node in self.nodes:
            self.after(self.lag(), node.hear, lease, self.edition)

    edition = 0

    @property
    def wall_time(self):
        return START + timedelta(seconds=self.now)

    @property
    def status(self):
        return self.lease.verdicts[KEY].status

    @property
    def state(self):
        return rollout_state(self.lease, sources_digest(NEW), self.strategy)

    @property
    def states(self):
        return Counter(node.pod.state for node in self.nodes)

    def listed(self):
        for node in self.nodes:
            self.requests["node listed"] += 1
            yield ListedNode(node.name, node.inputs.node, reachable=not node.cut_off)


class Node:
    def __init__(self, fleet, name, labels, key):
        self.fleet, self.name, self.key = fleet, name, key
        self.clock = fleet.random.uniform(0, 1e6)  # no two agree
        self.inputs = PlannerInput(node=NodeView(labels=labels), lease=LeaseView(), reachable=True)
        self.planner, self.edition = None, 0
        self.running, self.outcomes, self.trying = OLD_KEY, {OLD_KEY: Outcome.PASSED}, ""
        self.pod = PodReport(pod="p", state=State.WAITING)
        self.report = NodeReport()
        self.retries = ""
        self.busy = self.cut_off = self.unhealthy = False
        self.alarm = None

    def start_agent(self):
        self.planner = Planner(AgentConfig(self.name, NEW, strategy=self.fleet.strategy))
        self.step()

    def hear(self, lease, edition, read_at=-math.inf):
        newest = lease if edition >= self.edition else self.inputs.lease
        self.edition = max(edition, self.edition)
        self.inputs = replace(self.inputs, lease=replace(newest, read_at=max(read_at, self.inputs.lease.read_at)))
        self.step()

    def annotate(self, annotations):
        node = self.inputs.node
        self.inputs = replace(self.inputs, node=replace(node, annotations={**node.annotations, **annotations}))

    def step(self):
        if self.cut_off or not self.planner:
            return None
        fleet, now = self.fleet, self.fleet.now + self.clock
        self.inputs = replace(self.inputs, report=self.report)
        plan = self.planner.plan(self.inputs, now, fleet.wall_time)
        if self.obey(plan.view):
            return self.step()
        if plan.next_due not in (math.inf, self.alarm):
            self.alarm = plan.next_due
            fleet.after(plan.next_due - now + 1e-6, self.ring, plan.next_due)
        writes = plan.verdicts is not None or plan.rollouts is not None
        if not self.busy and (writes or plan.status_update or plan.list_revisions or plan.read_lease or plan.poll):
            self.busy = True
            fleet.after(fleet.lag(), self.arrive, plan, self.inputs.lease.version, now)
        return None

    def ring(self, alarm):
        if alarm == self.alarm:
            self.step()

    def arrive(self, plan, version, sent_at):
        """One request, in the order of cluster/agent/connection.py."""
        fleet, read_at = self.fleet, -math.inf
        if (plan.verdicts is not None or plan.rollouts is not None) and version != fleet.lease.version:
            request, read_at = "conflict", sent_at
        elif plan.verdicts is not None or plan.rollouts is not None:
            request = "lease write"
            written = {} if plan.rollouts is None else {ROLLOUTS_ANNOTATION: write_rollouts(plan.rollouts)}
            verdicts = fleet.lease.verdicts if plan.verdicts is None else plan.verdicts
            fleet.annotate(written | {VERDICTS_ANNOTATION: write_verdicts(verdicts)})
        elif update := plan.status_update:
            request = "node write"
            self.planner.wrote_status(sent_at)
            self.annotate({REPORT_ANNOTATION: update.annotation})
            self.inputs = replace(self.inputs, node=replace(self.inputs.node, condition=update.condition))
        elif plan.list_revisions:
            request, self.inputs = "revisions", replace(self.inputs, revisions=REVISIONS._replace(read_at=sent_at))
        elif plan.read_lease:
            request, read_at = "lease read", sent_at
        else:
            answer = plan.poll.answer(fleet.listed(), fleet.wall_time)
            request, self.inputs = "poll", replace(self.inputs, poll=AnsweredPoll(plan.poll, answer))
        fleet.requests[request] += 1
        self.busy = False
        self.hear(fleet.lease, fleet.edition, read_at)

    def obey(self, view):
        """Whether the report has changed."""
        if view.retries and view.retries != self.retries:
            self.outcomes = {key: it for key, it in self.outcomes.items() if it == Outcome.PASSED}
        self.retries = view.retries
        desired = self.key if view.rollback_patches is None else {OLD: OLD_KEY}[view.rollback_patches]
        approval, outcome = view.approvals.get(desired), self.outcomes.get(desired)
        status = approval and approval.status
        state, asks, reason = State.WAITING, "", approval.reason if approval else ""
        if self.trying:
            state, reason = State.APPLYING, ""
        elif self.running == desired:
            state, reason = State.PATCHED if desired == self.key else State.HELD, ""
        elif outcome not in (None, Outcome.PASSED):
            state, reason = State.ROLLED_BACK, ""
        elif status == ApprovalStatus.HALTED:
            state = State.HELD
        elif status in STARTS or (status == ApprovalStatus.WAIT and outcome):
            state, reason = State.APPLYING, ""
            self.begin(desired, status)
        elif status != ApprovalStatus.DEFERRED:
            asks = desired
        fallback = {} if self.running == desired else {"fallback": self.running, "fallback_outcome": Outcome.PASSED}
        self.pod = PodReport(
            pod="p",
            state=state,
            reason=reason,
            change=desired,
            outcome=outcome,
            asks=asks,
            trying=self.trying,
            healthy=not (self.unhealthy and self.running != OLD_KEY),
            trial_seconds=self.fleet.soak + 80,
            **fallback,
        )
        before, settled = self.report, not (asks or self.trying)
        self.report = NodeReport(pods=(self.pod,), settled=settled, rolled_back=view.rollback_patches is not None)
        return self.report != before

    def begin(self, key, status):
        fleet, self.trying = self.fleet, key
        effect = Outcome.PASSED if key == OLD_KEY else fleet.effect(len(fleet.starts))
        if key != OLD_KEY:
            fleet.starts.append((fleet.now, self.name, status))
        self.cut_off = effect == CUT_OFF
        fleet.after(fleet.soak if status == ApprovalStatus.CANARY else HANDOVER, self.finish, effect)

    def finish(self, outcome):
        self.outcomes[self.trying] = outcome
        self.running = self.trying if outcome == Outcome.PASSED else self.running
        self.trying, self.changed_at = "", self.fleet.now
        self.step()
