"""The threads that talk to one API server: two that watch, and one that makes the requests which the plan calls for."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import replace

from podpatch.cluster.agent import requests
from podpatch.cluster.transport.api import LEASES, NODES, Json, connect_in_cluster
from podpatch.cluster.transport.backoff import Backoff
from podpatch.cluster.transport.errors import ApiFailure, Busy, NoCluster
from podpatch.cluster.transport.watch import Watched
from podpatch.core.cluster_view import ClusterView
from podpatch.core.report import NodeReport
from podpatch.core.rollout.annotations import Verdicts
from podpatch.core.rollout.bulletin import Bulletin
from podpatch.core.rollout.condition import Event
from podpatch.core.rollout.fallback import earlier_revisions
from podpatch.core.rollout.member import Known, Member, Plan
from podpatch.core.rollout.views import LeaseView, NodeView
from podpatch.names import NAME
from podpatch.patch.source import Source

log = structlog.get_logger()

_STALE = (404, 409, 422)  # the write was decided on an object that has changed since; 422 is a failed JSON patch test
_FIX_SERVICE = "The Service address works only once kube-proxy has synced. Give the server's own with --api-server."
_FIX_ADDRESS = "Check this address, which is --api-server or else kube-proxy's --master, and the route to it."


class Knowledge:
    """What is known of the cluster and the node, shared by all threads. Its lock is never held across a request."""

    def __init__(
        self, node: str, sources: tuple[Source, ...], spread: float, wake: Callable[[], None], startup_taint: str
    ) -> None:
        self.startup_taint = startup_taint
        self.node = node
        self.sources = sources
        self.member = Member(node, sources, spread)
        self.known = Known()
        self.orders = ClusterView(approvals={})
        self._wake = wake
        self._lock = threading.Lock()

    def take_report(self, report: NodeReport) -> bool:
        """Whether it is news."""
        if report == self.known.report:
            return False
        with self._lock:
            self.known = replace(self.known, report=report)
        return True

    def learn(self, **facts: Any) -> tuple[Known, Plan]:
        with self._lock:
            known = self.known = replace(self.known, **facts)
            plan = self.member.plan(known, time.monotonic(), requests.stamp())
            changed, self.orders = plan.orders != self.orders, plan.orders
        if changed:
            self._wake()
        return known, plan


class Session:
    _node: Watched
    _lease: Watched

    def __init__(self, knowledge: Knowledge, server: str, account: Path) -> None:
        self._knowledge = knowledge
        self._server = server
        self._account = account
        self._connected = False
        self._stopped = threading.Event()
        self._stirred = threading.Event()
        self._backoffs: dict[str, Backoff] = {}
        self._not_before: dict[str, float] = {}
        self._complaint = ""

    def start(self) -> None:
        threading.Thread(target=self._work, name="link", daemon=True).start()

    def stop(self) -> None:
        """A watch ends at its next event. Nothing that it hears counts any more."""
        self._stopped.set()
        self.stir()

    def stir(self) -> None:
        self._stirred.set()

    def _work(self) -> None:
        planning = Backoff("plan")
        while not self._stopped.is_set():
            self._stirred.clear()
            try:
                seconds = self._step() - time.monotonic()
            except Exception as error:  # this thread must outlive anything
                seconds = planning.seconds(error)
            self._stirred.wait(min(seconds, 3600))

    def _step(self) -> float:
        """Makes at most one request, on a fresh plan. Returns when to look again."""
        known, plan = self._knowledge.learn()
        wake_at = plan.next_due
        for name, request in self._due(known, plan):
            if (not_before := self._not_before.get(name, -math.inf)) > time.monotonic():
                wake_at = min(wake_at, not_before)
                continue
            backoff = self._backoffs.setdefault(name, Backoff(name))
            try:
                request()
                backoff.reset()
            except Exception as error:
                self._not_before[name] = time.monotonic() + backoff.seconds(error)
                if isinstance(error, NoCluster):
                    self._answered(error)
            return -math.inf
        return wake_at

    def _due(self, known: Known, plan: Plan) -> Iterator[tuple[str, Callable[[], None]]]:
        """Each backs off on its own, so that one which is refused holds up no other."""
        node, lease, verdicts, bulletin = known.node, known.lease, plan.verdicts, plan.bulletin
        if not self._connected:
            yield "connect", self._connect
            return
        if plan.read_lease or known.reachable is False:
            yield "read the Lease", self._lease.read
        if known.reachable is False:
            return
        if lease and verdicts is not None:
            yield "write the Lease", lambda: self._write_lease(lease, verdicts)
        if plan.list_revisions:
            yield "list the DaemonSet's revisions", self._list_revisions
        if bulletin:
            yield "write the Node's report", lambda: self._write_bulletin(bulletin)
        if node and plan.lift_taint:
            yield "lift the start-up taint", lambda: self._lift_taint(node, known.report)

    def _connect(self) -> None:
        api = self._api = connect_in_cluster(self._server, self._account)
        self._node = Watched(api, NODES, self._knowledge.node, changed=self._node_changed, answered=self._answered)
        self._lease = Watched(api, LEASES, NAME, changed=self._lease_changed, answered=self._answered)
        for watched in (self._node, self._lease):
            threading.Thread(target=watched.follow, args=(self._stopped,), name="watch", daemon=True).start()
        self._connected = True

    def _write_lease(self, lease: LeaseView, verdicts: Verdicts) -> None:
        self._write(self._lease, lambda: requests.write_lease(self._api, lease.version, verdicts))
        for key, verdict in verdicts.items():
            if verdict != (lease.verdicts or {}).get(key):
                attempts = ", ".join(f"{attempt.node} {attempt.result}" for attempt in verdict.attempts)
                log.info("wrote to the Lease", change=key, standing=verdict.status.value, attempts=attempts)

    def _list_revisions(self) -> None:
        self._learn(revisions=earlier_revisions(requests.list_history(self._api), self._knowledge.sources))

    def _write_bulletin(self, bulletin: Bulletin) -> None:
        self._write(self._node, lambda: requests.write_bulletin(self._api, self._knowledge.node, bulletin))
        self._knowledge.member.wrote_bulletin(time.monotonic())
        for event in bulletin.events:
            self._send(event)

    def _lift_taint(self, node: NodeView, report: NodeReport | None) -> None:
        self._write(self._node, lambda: requests.lift_taint(self._api, self._knowledge.node, node))
        self._knowledge.member.lifted_taint(time.monotonic())
        if report and report.settled:
            log.info("lifted the start-up taint")
        else:
            log.warning("lifted the start-up taint after 5 minutes with no outcome")
            self._send(Event("Warning", "GateTimedOut", "lifted the start-up taint after 5 minutes with no outcome"))

    def _write(self, watched: Watched, write: Callable[[], Json]) -> None:
        try:
            watched.offer(write())
        except ApiFailure as failure:
            if failure.status in _STALE:
                watched.read()  # its watch may have gone silent
            raise

    def _send(self, event: Event) -> None:
        """Once only: the Node's report says the same, and that is retried."""
        try:
            requests.send_event(self._api, self._knowledge.node, event)
        except ApiFailure as failure:
            log.warning("dropped an Event", reason=event.reason, error=str(failure))

    def _node_changed(self, node: Json | None, _read_at: float) -> None:
        if node is None:
            log.warning("the cluster has no Node of this name; check --node-name", node=self._knowledge.node)
        self._learn(node=NodeView.of(node, self._knowledge.startup_taint) if node else None)

    def _lease_changed(self, lease: Json | None, read_at: float) -> None:
        self._learn(lease=LeaseView.of(lease, read_at))

    def _answered(self, failure: ApiFailure | None) -> None:
        """A refusal, or a request to slow down, is an answer. A server that can't reach etcd is as good as away."""
        away = isinstance(failure, NoCluster) or (isinstance(failure, Busy) and failure.status != 429)
        complaint = failure.cause if failure and away else ""
        if complaint != self._complaint and not self._stopped.is_set():
            self._complaint = complaint
            if failure and away:
                fix = failure.fix or (_FIX_ADDRESS if self._server else _FIX_SERVICE)
                log.warning("the API server is away, so no untried change starts", error=complaint, fix=fix)
            else:
                log.info("the API server answers again")
        self._learn(reachable=not away)

    def _learn(self, **facts: Any) -> None:
        if not self._stopped.is_set():
            self._knowledge.learn(**facts)
            self.stir()
