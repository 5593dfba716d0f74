"""Thousands of nodes on a simulated clock, each with the real Planner, and the real decisions of a coordinator.

fleet.py is too slow for so many, so here the API server is a few variables, and a node's loop is `Node.report`.
"""

import heapq
import itertools
import math
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec.structs import replace

from podpatch.cluster.agent.coordinator import REST_SECONDS, TICK_SECONDS
from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.coordinator import ListedNode, next_step, node_report
from podpatch.core.rollout.election import Holder
from podpatch.core.rollout.ledger import Ledger, Pass, Phase, Rollout, read_ledger, write_ledger
from podpatch.core.rollout.orders import Rollback, order_patch
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.reports import Reports
from podpatch.core.rollout.revisions import revision_of
from podpatch.core.rollout.situation import situation_of
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.core.rollout.waves import includes
from podpatch.names import LEDGER_ANNOTATION, REPORT_ANNOTATION
from podpatch.patch.health import Health
from tests.simulation.patches import A, B

# What is assumed of the cluster, in seconds.
REQUEST = 0.1  # and as long for a watch to bring a change
RESTART = 3.0  # from the manifest's write until the new pod works
LIST_PER_NODE = 0.001
STEP_PER_NODE = 0.00002  # of the coordinator's CPU

START = datetime(2030, 1, 1, tzinfo=UTC)
OLD, NEW = (revision_of(number, sources, Strategy()) for number, sources in ((1, A), (2, B)))


class Node:
    """Its pod has one change for each revision, whose key is the revision's digest."""

    def __init__(self, name):
        self.planner = Planner(AgentConfig(name, OLD.sources))
        self.name, self.view = name, NodeView(version=1, boot_id="boot")
        self.running, self.trying, self.passed = OLD.digest, "", {OLD.digest}
        self.lease_read_at, self.wake_at, self.is_waiting = -math.inf, math.inf, False
        self.last_report = NodeReport()
        self.request = None

    def report(self, view):
        target = view.target.digest if view.target else ""
        pod = PodReport(pod="kube-proxy", state=State.PATCHED, change=target, trial_seconds=120, patches=("proxy",))
        running = self.trying or self.running
        pod = replace(pod, running_change=running, running_digest=running)
        if self.trying:
            pod = replace(pod, state=State.APPLYING, trying=self.trying)
        elif self.running != target:
            approval = view.approvals.get(target)
            pod = replace(pod, state=State.WAITING, asks=target, wait=approval and approval.wait, stable=True)
        else:
            state = State.HELD if view.target.rolled_back else State.PATCHED
            pod = replace(pod, state=state, outcome=Outcome.PASSED, stable=True, healthy=True)
        return NodeReport(pods=(pod,), ready=True, settled=self.running == target, target=target)


class LargeFleet:
    """It begins with OLD on every node, and takes no account of the DaemonSet's replacing the agents."""

    def __init__(self, size):
        self.now, self.counts = 0.0, Counter()
        self.most_changing = self.largest_ledger = self._changing = 0
        self._due, self._order, self._versions = [], itertools.count(), itertools.count(2)
        self._revisions, self._coordinator, self._reports, self._version = (OLD,), None, {}, 1
        passes = (Pass(OLD.digest, 0),)
        old = Rollout(digest=OLD.digest, phase=Phase.COMPLETE, since=START, passes=passes, settled=True)
        ledger = Ledger(serial=1, nodes=size, rollouts=(replace(old, completed_everywhere=True),))
        self._lease = LeaseView(version=1, uid="lease", annotations={LEDGER_ANNOTATION: write_ledger(ledger)})
        self.ledger = ledger
        self.nodes = [Node(f"node-{number:05}") for number in range(size)]
        self._wake(self.nodes)
        self._run_until(lambda: not self._due)

    def roll_out(self):
        """The seconds until every node works with NEW, and the ledger says so."""
        self._revisions = (OLD, NEW)
        return self._measure(NEW.digest, Phase.COMPLETE)

    def roll_back(self):
        """From rest, so that it must first elect a coordinator."""
        self._run_until(lambda: self.ledger.current.settled and not self._coordinator)
        self._write_lease(order_patch(Rollback(id="1", digest=NEW.digest), self._lease.annotations))
        return self._measure(OLD.digest, Phase.ROLLED_BACK)

    def _measure(self, digest, phase):
        began = self.now
        self.counts.clear()
        self._wake(self.nodes)
        self._run_until(lambda: self.ledger.rollout(NEW.digest).phase is phase)
        for node in self.nodes:
            self._run_until(lambda node=node: node.running == digest)
        self._run_until(lambda: not self.ledger.open_waves)
        return self.now - began

    def _run_until(self, condition):
        while not condition():
            self.now, _, action, arguments = heapq.heappop(self._due)
            assert self.now < 3600, self.ledger
            action(*arguments)

    def _after(self, seconds, action, *arguments):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action, arguments))

    @property
    def _wall_time(self):
        return START + timedelta(seconds=self.now)

    # The agents.

    def _wake(self, nodes):
        for node in nodes:
            self._after(REQUEST, self._step, node)

    def _step(self, node):
        if node.is_waiting:
            return
        plan = self._plan(node)
        while (report := self._loop(node, plan.view)) != node.last_report:
            node.last_report = report
            plan = self._plan(node)
        if plan.status_update:
            self._request("Node writes", node, self._write_status, plan.status_update)
        elif plan.read_lease and not node.trying:
            self._request("Lease reads", node, setattr, "lease_read_at", self.now)
        elif plan.look_for_coordinator:
            self._request("looks for a coordinator", node, self._look_for_coordinator)
        elif not self.now < node.wake_at <= plan.next_due < math.inf and plan.next_due < math.inf:
            node.wake_at = plan.next_due
            self._after(plan.next_due - self.now + 1e-6, self._step, node)
        if plan.read_lease and node.trying:  # the probe of the API server, whose answer changes nothing here
            self.counts["Lease reads"] += 1
            node.lease_read_at = self.now
            self._step(node)

    def _plan(self, node):
        inputs = PlannerInput(
            report=node.last_report,
            verified={"kube-proxy": node.running},
            node=node.view,
            lease=replace(self._lease, read_at=node.lease_read_at),
            revisions=self._revisions,
            reachable=True,
        )
        return node.planner.plan(inputs, self.now, self._wall_time)

    def _loop(self, node, view):
        target = view.target.digest
        status = view.approvals[target].status if target in view.approvals else None
        if not node.trying and node.running != target and status in (ApprovalStatus.CANARY, ApprovalStatus.APPROVED):
            soak = Health().canary_soak if status is ApprovalStatus.CANARY else Health().soak
            node.trying, self._changing = target, self._changing + 1
            self.most_changing = max(self.most_changing, self._changing)
            self._after(RESTART + (0 if target in node.passed else soak), self._pass, node)
        return node.report(view)

    def _pass(self, node):
        node.passed.add(node.trying)
        node.running, node.trying, self._changing = node.trying, "", self._changing - 1
        self._step(node)

    def _request(self, kind, node, effect, *arguments):
        def answer():
            effect(node, *arguments)
            node.is_waiting = False
            self._step(node)

        self.counts[kind] += 1
        node.is_waiting = True
        self._after(REQUEST, answer)

    def _write_status(self, node, update):
        self._version = next(self._versions)
        annotations = {REPORT_ANNOTATION: update.annotation}
        node.view = replace(node.view, version=self._version, annotations=annotations, condition=update.condition)
        node.planner.wrote_status(update, self.now)
        listed = ListedNode(node.name, {}, annotations, "boot", reachable=True)
        report = self._reports[node.name] = node_report(listed, Strategy(), _files_of(self._revisions[-1].sources))
        node.request = report.request

    # The coordinator.

    def _look_for_coordinator(self, node):
        holder = Holder(self._coordinator, self._wall_time) if self._coordinator else Holder()
        if node.planner.candidate.should_take(holder, self.now, self._wall_time) and not self._coordinator:
            self._coordinator = node.name
            self._list(self._wall_time)

    def _list(self, since):
        self.counts["lists of the Nodes"] += 1
        self._after(REQUEST + LIST_PER_NODE * len(self.nodes), self._coordinate, self.ledger.serial, since)

    def _coordinate(self, listed_after, since):
        nodes = tuple(self._reports.values())
        reports = Reports(nodes=nodes, version=self._version, listed_after=listed_after, since=since)
        step = next_step(situation_of(self._lease, self._revisions, None, self._wall_time), reports, self._wall_time)
        work = STEP_PER_NODE * len(nodes) + REQUEST
        if step.write:
            self._after(work, self._write_ledger, step.write)
        if step.list_again:
            self._list(since)
        elif step.is_done:
            self._coordinator = None
        else:
            rest = max(REST_SECONDS * (1 + len(nodes) / 1000), TICK_SECONDS)
            self._after(work + rest, self._coordinate, listed_after, since)

    def _write_ledger(self, ledger):
        before, text = self.ledger, write_ledger(ledger)
        self.counts["ledger writes"] += 1
        self.largest_ledger = max(self.largest_ledger, len(text))
        self._write_lease({LEDGER_ANNOTATION: text})
        # Every agent hears of every write. To save time, only those that it concerns plan again at once.
        if _for_all(before) != _for_all(ledger):
            self._wake(self.nodes)
        for wave in ledger.open_waves:
            self._wake(node for node in self.nodes if node.request and includes(wave, node.name, node.request))

    def _write_lease(self, annotations):
        self._lease = replace(
            self._lease, version=next(self._versions), annotations=self._lease.annotations | annotations
        )
        self.ledger = read_ledger(self._lease.annotations)


def _for_all(ledger):
    rollouts = [(rollout.digest, rollout.is_bad, rollout.stage, rollout.settled) for rollout in ledger.rollouts]
    return rollouts, ledger.oldest_request, bool(ledger.open_waves) or ledger.current.is_under_way


_files_of = lru_cache(sources_digest)
