"""A fleet in simulated time: real Planners, a model of the node's loop, and an API server that takes time to tell."""

import heapq
import itertools
import math
import random
from collections import Counter

from msgspec.structs import replace

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import write_verdicts
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import REPORT_ANNOTATION, VERDICTS_ANNOTATION

KEY = "change"
SOAK, HANDOVER, TRIAL = 20, 2, 100
CUT_OFF = "cut off"


class Fleet:
    """`effect(n)` is what the change does to the nth node that starts it: an Outcome, or CUT_OFF."""

    def __init__(self, size, effect, *, seed=0, spread=30, latency=0.1):
        self.random = random.Random(seed)
        self.now, self.effect, self.latency = 0.0, effect, latency
        self.lease = LeaseView()
        self.starts = []  # (when, node, approval_status)
        self.requests = Counter()
        self._queue, self._order = [], itertools.count()
        self.nodes = [Node(self, f"node-{seed}-{index}", spread) for index in range(size)]
        for node in self.nodes:
            self.after(0, node.step)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._queue, (self.now + seconds, next(self._order), action, arguments))

    def lag(self):
        return self.random.uniform(0.2, 1) * self.latency

    def run(self):
        """Until nothing is left to happen, so a fleet that never comes to rest fails."""
        while self._queue:
            self.now, _, action, arguments = heapq.heappop(self._queue)
            assert self.now < 3600
            action(*arguments)
        return self

    def annotate(self, annotations):
        version = str(int(self.lease.version or 0) + 1)
        metadata = {"resourceVersion": version, "annotations": {**self.lease.annotations, **annotations}}
        self.lease = LeaseView.of({"metadata": metadata}, -math.inf)
        for node in self.nodes:
            self.after(self.lag(), node.hear, self.lease)

    @property
    def status(self):
        return self.lease.verdicts[KEY].status

    @property
    def states(self):
        return Counter(node.pod.state for node in self.nodes)


class Node:
    def __init__(self, fleet, name, spread):
        self.fleet, self.name = fleet, name
        self.planner = Planner(AgentConfig(name, spread=spread))
        self.clock = fleet.random.uniform(0, 1e6)  # no two agree
        self.inputs = PlannerInput(node=NodeView(), lease=LeaseView(), reachable=True)
        self.pod = self.untried = PodReport(pod="p", state=State.WAITING, change=KEY, asks=KEY, trial_seconds=TRIAL)
        self.retries = ""
        self.busy = self.cut_off = False
        self.alarm = None

    def hear(self, lease, read_at=-math.inf):
        newest = max(self.inputs.lease, lease, key=lambda it: int(it.version or 0))
        self.inputs = replace(self.inputs, lease=replace(newest, read_at=max(read_at, self.inputs.lease.read_at)))
        self.step()

    def step(self):
        if self.cut_off:
            return None
        fleet, now = self.fleet, self.fleet.now + self.clock
        report = NodeReport(pods=(self.pod,), settled=self.pod.state not in (State.WAITING, State.APPLYING))
        self.inputs = replace(self.inputs, report=report)
        plan = self.planner.plan(self.inputs, now, f"{now}")
        if self.obey(plan.view):
            return self.step()
        if plan.next_due not in (math.inf, self.alarm):
            self.alarm = plan.next_due
            fleet.after(plan.next_due - now + 1e-6, self.ring, plan.next_due)
        if self.busy:
            return None
        if plan.read_lease or plan.verdicts is not None:
            self.busy = True
            fleet.after(fleet.lag(), self.arrive, plan, self.inputs.lease.version, now)
        elif plan.status_update:
            fleet.requests["node write"] += 1
            self.planner.wrote_status(now)
            node = NodeView(
                annotations={REPORT_ANNOTATION: plan.status_update.annotation}, condition=plan.status_update.condition
            )
            self.inputs = replace(self.inputs, node=node)
        return None

    def ring(self, alarm):
        if alarm == self.alarm:
            self.step()

    def arrive(self, plan, version, sent_at):
        fleet = self.fleet
        if plan.read_lease:
            fleet.requests["lease read"] += 1
        elif version != fleet.lease.version:
            fleet.requests["conflict"] += 1
        else:
            fleet.requests["lease write"] += 1
            fleet.annotate({VERDICTS_ANNOTATION: write_verdicts(plan.verdicts)})
        self.busy = False
        self.hear(fleet.lease, sent_at)

    def obey(self, view):
        before, approval = self.pod, view.approvals.get(KEY)
        if view.retries != self.retries:
            self.retries, self.pod = view.retries, self.untried
        elif self.pod.asks and approval and approval.status == ApprovalStatus.HALTED:
            self.pod = replace(self.pod, state=State.HELD, asks="", reason=approval.reason)
        elif self.pod.asks and approval and approval.status != ApprovalStatus.WAIT:
            self.pod = replace(self.pod, state=State.APPLYING, asks="", trying=KEY)
            effect = self.fleet.effect(len(self.fleet.starts))
            self.fleet.starts.append((self.fleet.now, self.name, approval.status))
            self.cut_off = effect == CUT_OFF
            self.fleet.after(SOAK if approval.status == ApprovalStatus.CANARY else HANDOVER, self.finish, effect)
        return self.pod != before

    def finish(self, outcome):
        state = State.PATCHED if outcome == Outcome.PASSED else State.ROLLED_BACK
        self.pod = replace(self.pod, state=state, trying="", outcome=outcome)
        self.step()
