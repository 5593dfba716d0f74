"""The threads that talk to one API server: three that watch, and one that makes the requests of the plan."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import structlog

from podpatch.cluster.agent import requests
from podpatch.cluster.agent.backoff import Backoff
from podpatch.cluster.agent.collection import CollectionWatch
from podpatch.cluster.agent.coordinator import Coordinator
from podpatch.cluster.agent.watch import ObjectWatch
from podpatch.cluster.transport.api import LEASES, NODES, REVISIONS, Json, connect_in_cluster
from podpatch.cluster.transport.errors import ApiFailure, Busy, Conflict, NoCluster
from podpatch.cluster.transport.own_objects import OUR_REVISIONS, revision_in
from podpatch.core.rollout.condition import NodeEvent
from podpatch.core.rollout.planner import PROBE_SECONDS, Planner, PlannerInput, RolloutPlan
from podpatch.core.rollout.reporter import StatusUpdate
from podpatch.core.rollout.revisions import Revision
from podpatch.core.rollout.situation import Situation
from podpatch.core.rollout.views import LeaseView, NodeView
from podpatch.names import NAME

log = structlog.get_logger()

HANG_SECONDS = 3.0  # a request that takes longer counts as an outage until it is answered
_STALE = (404, 409, 422)  # the write was decided on an object that has changed since; 422 is a failed JSON patch test
_TAINT_TIMED_OUT = NodeEvent(
    "Warning",
    "GateTimedOut",
    "removed the startup taint after 5 minutes, though the node is not patched yet. See: podpatch status",
)
_FIX_SERVICE = "The Service address works only once kube-proxy has synced. Give the server's own with --api-server."
_FIX_ADDRESS = "Check this address, which is --api-server or else kube-proxy's --master, and the route to it."


class Connection:
    """`update` changes the planner's input, from any thread, and returns that input with a fresh plan."""

    _node: ObjectWatch
    _lease: ObjectWatch
    _revisions: CollectionWatch[Revision]

    def __init__(
        self, planner: Planner, update: Callable[..., tuple[PlannerInput, RolloutPlan]], server: str, account: Path
    ) -> None:
        self._planner, self._config, self._replan = planner, planner.config, update
        self._server, self._account = server, account
        self._connected = False
        self._coordinator: Coordinator | None = None
        self._closed, self._woken = threading.Event(), threading.Event()
        self._backoffs: dict[str, Backoff] = {}
        self._not_before: dict[str, float] = {}
        self._revisions_lock = threading.Lock()
        self._last_error = ""
        threading.Thread(target=self._work, name="cluster", daemon=True).start()

    def close(self) -> None:
        """Each watch ends at its next event, which is ignored."""
        self._closed.set()
        self.wake()
        if self._coordinator:
            self._coordinator.stop()

    def wake(self) -> None:
        self._woken.set()

    def _work(self) -> None:
        planning = Backoff("plan")
        while not self._closed.is_set():
            self._woken.clear()
            try:
                seconds = self._step() - time.monotonic()
            except Exception as error:  # no error may end this thread
                seconds = planning.seconds(error)
            self._woken.wait(min(seconds, 3600))

    def _step(self) -> float:
        """Sends at most one request, from a fresh plan. Returns when to plan again."""
        inputs, plan = self._replan()
        wake_at = plan.next_due
        for name, request in self._due(inputs, plan):
            if (not_before := self._not_before.get(name, -math.inf)) > time.monotonic():
                wake_at = min(wake_at, not_before)
                continue
            backoff = self._backoffs.setdefault(name, Backoff(name))
            try:
                request()
                backoff.reset()
            except Exception as error:
                seconds = backoff.seconds(error)
                if isinstance(error, NoCluster):
                    seconds = min(seconds, PROBE_SECONDS) if plan.probing else seconds
                    self._record_answer(error)
                self._not_before[name] = time.monotonic() + seconds
            return -math.inf
        return wake_at

    def _due(self, inputs: PlannerInput, plan: RolloutPlan) -> Iterator[tuple[str, Callable[[], None]]]:
        """The requests to send, most urgent first. Each has its own backoff, so that a refused one delays no other."""
        node, status_update = inputs.node, plan.status_update
        if not self._connected:
            yield "connect", self._connect
            return
        if inputs.reachable is False:
            yield "read the Lease", self._read_lease
            return
        # Reads come after the writes, which a slow API server would otherwise starve with a probe that is always due.
        if status_update:
            yield "write the Node's report", lambda: self._write_status(status_update)
        if node and plan.remove_taint:
            yield "remove the startup taint", lambda: self._remove_taint(node, plan.taint_timed_out)
        if plan.read_lease:
            yield "read the Lease", self._read_lease
        if plan.look_for_coordinator and not (self._coordinator and self._coordinator.is_running):
            yield "look for a coordinator", self._look_for_coordinator

    @contextmanager
    def _noticing_a_hang(self) -> Iterator[None]:
        """Reports an outage if the request is slow, without cancelling it, so that a slow API server still serves."""
        timer = threading.Timer(HANG_SECONDS, self._update, kwargs={"reachable": False})
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        self._record_answer(None)

    def _read_lease(self) -> None:
        with self._noticing_a_hang():
            self._lease.read()

    def _connect(self) -> None:
        api = self._api = connect_in_cluster(self._server, self._account)
        self._node = ObjectWatch(
            api, NODES, self._config.node, changed=self._node_changed, answered=self._record_answer
        )
        self._lease = ObjectWatch(api, LEASES, NAME, changed=self._lease_changed, answered=self._record_answer)
        self._revisions = CollectionWatch(api, REVISIONS, OUR_REVISIONS, dict, revision_in, self._revisions_changed)
        for watched in (self._node, self._lease, self._revisions):
            threading.Thread(target=watched.follow, args=(self._closed,), name="watch", daemon=True).start()
        self._connected = True

    def _look_for_coordinator(self) -> None:
        """Becomes the coordinator if there is none."""
        with self._noticing_a_hang():
            leader_lease = self._api.find(requests.LEADER_LEASE)
        if not self._planner.candidate.should_take(
            requests.holder_of(leader_lease), time.monotonic(), datetime.now(UTC)
        ):
            return
        with suppress(Conflict), self._noticing_a_hang():
            held = requests.write_holder(self._api, leader_lease, self._config.node)
            self._revisions.read()  # a watch that is behind would make older patches the desired ones again
            self._coordinator = Coordinator(self._api, self._config.node, held, self._lease, self._situation, self.wake)

    def _situation(self) -> Situation | None:
        return None if self._closed.is_set() else self._replan()[1].situation

    def _write_status(self, status_update: StatusUpdate) -> None:
        self._write(self._node, lambda: requests.write_status(self._api, self._config.node, status_update))
        self._planner.wrote_status(status_update, time.monotonic())
        for event in status_update.events:
            self._send(event)

    def _remove_taint(self, node: NodeView, timed_out: bool) -> None:
        self._write(self._node, lambda: requests.remove_taint(self._api, self._config.node, node))
        self._planner.removed_taint(time.monotonic())
        if timed_out:
            log.warning(_TAINT_TIMED_OUT.message)
            self._send(_TAINT_TIMED_OUT)
        else:
            log.info("removed the startup taint")

    def _write(self, watched: ObjectWatch, write: Callable[[], Json]) -> None:
        try:
            with self._noticing_a_hang():
                watched.offer(write())
        except ApiFailure as failure:
            if failure.status in _STALE:
                with self._noticing_a_hang():
                    watched.read()  # its watch may have stalled
            raise

    def _send(self, event: NodeEvent) -> None:
        """Not retried, since the Node's report has the same facts."""
        try:
            with self._noticing_a_hang():
                requests.send_event(self._api, self._config.node, event)
        except ApiFailure as failure:
            log.warning("dropped an Event", reason=event.reason, error=str(failure))

    def _node_changed(self, node: Json | None, _read_at: float) -> None:
        if node is None:
            log.warning("the cluster has no Node of this name; check --node-name", node=self._config.node)
        self._update(node=NodeView.of(node, self._config.startup_taint) if node else None)

    def _lease_changed(self, lease: Json | None, read_at: float) -> None:
        self._update(lease=LeaseView.of(lease, read_at))
        if self._coordinator:
            self._coordinator.wake()

    def _revisions_changed(self) -> None:
        with self._revisions_lock:  # two threads read them, and the older reading must not arrive last
            if listed := self._revisions.current():
                self._update(revisions=tuple(sorted(listed[0], key=lambda revision: revision.number)))

    def _record_answer(self, failure: ApiFailure | None) -> None:
        """A refusal or a 429 shows that the API server works. A 5xx, as when it has lost etcd, does not."""
        unreachable = isinstance(failure, NoCluster) or (isinstance(failure, Busy) and failure.status != 429)
        error = failure.cause if failure and unreachable else ""
        if error != self._last_error and not self._closed.is_set():
            self._last_error = error
            if failure and unreachable:
                fix = failure.fix or (_FIX_ADDRESS if self._server else _FIX_SERVICE)
                log.warning("the API server is unreachable, so no untried change starts", error=error, fix=fix)
            else:
                log.info("the API server answers again")
        self._update(reachable=not unreachable)

    def _update(self, **changes: Any) -> None:
        if not self._closed.is_set():
            self._replan(**changes)
            self.wake()
