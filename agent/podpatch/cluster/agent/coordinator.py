"""The coordinator's thread. It runs on the one agent that holds the leader Lease, and ends when the ledger is idle."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from podpatch.cluster.agent import requests
from podpatch.cluster.agent.backoff import Backoff
from podpatch.cluster.agent.collection import CollectionWatch
from podpatch.cluster.agent.watch import ObjectWatch
from podpatch.cluster.transport.api import NODES, Api, Json
from podpatch.cluster.transport.errors import ApiFailure, Conflict, NotFound
from podpatch.cluster.transport.objects import Node
from podpatch.core.placement import belongs_on
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.coordinator import ListedNode, next_step, node_report
from podpatch.core.rollout.election import RENEW_SECONDS
from podpatch.core.rollout.ledger import Ledger
from podpatch.core.rollout.reports import Report, Reports
from podpatch.core.rollout.revisions import Revision
from podpatch.core.rollout.situation import Situation

log = structlog.get_logger()

TICK_SECONDS = 0.5  # between steps when nothing happens, for the ledger's deadlines
REST_SECONDS = 0.05  # after each step, and as much again for each thousand nodes, so that a step takes many reports
RELEASE_SECONDS = 2.0  # that an agent which is stopping gives this thread


class NodeReports:
    """One list of the Nodes, and the watch that goes on from it. Their stages depend on the revision."""

    def __init__(self, api: Api, revision: Revision, listed_after: int, changed: Callable[[], None]) -> None:
        self.revision, self.listed_after = revision, listed_after
        self._files = sources_digest(revision.sources)
        self._closed = threading.Event()
        self.watch = CollectionWatch(api, NODES, {}, Node, self._report, changed)
        threading.Thread(target=self.watch.follow, args=(self._closed,), name="nodes", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.watch.forget()

    def _report(self, node: Node) -> Report | None:
        meta = node.metadata
        if meta.deletion_timestamp or not belongs_on(self.revision.placement, meta.name, meta.labels, node.spec.taints):
            return None
        listed = ListedNode(meta.name, meta.labels, meta.annotations, node.status.node_info.boot_id, node.reachable)
        return node_report(listed, self.revision.strategy, self._files)


class Coordinator:
    """`held` is the leader Lease as this agent has just taken it."""

    def __init__(
        self,
        api: Api,
        node: str,
        held: Json,
        lease: ObjectWatch,
        situation: Callable[[], Situation | None],
        ended: Callable[[], None],
    ) -> None:
        self._api, self._node, self._held = api, node, held
        self._lease, self._situation, self._ended = lease, situation, ended
        self.is_running = True
        self._nodes: NodeReports | None = None
        self._since = datetime.now(UTC)
        self._renewed = time.monotonic()
        self._stopped, self._woken = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="coordinator", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Gives the leader Lease up, so that the next agent need not wait for it to expire."""
        self._stopped.set()
        self.wake()
        self._thread.join(RELEASE_SECONDS)

    def _work(self) -> None:
        log.info("became the coordinator")
        backoff = Backoff("coordinate")
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                self._renew()
                self._step()
                backoff.reset()
            except Exception as error:  # no error may end this thread
                self._stopped.wait(min(backoff.seconds(error), RENEW_SECONDS))
                self._since = datetime.now(UTC)  # the nodes may not have been able to report either
            self._woken.wait(TICK_SECONDS)
        if self._nodes:
            self._nodes.close()
        with suppress(ApiFailure):
            requests.write_holder(self._api, self._held, None)
        log.info("is no longer the coordinator")
        self.is_running = False
        self._ended()

    def _renew(self) -> None:
        if time.monotonic() < self._renewed + RENEW_SECONDS:
            return
        try:
            self._held = requests.write_holder(self._api, self._held, self._node)
        except (Conflict, NotFound):
            self._stopped.set()  # another agent has taken over
        if time.monotonic() > self._renewed + 2 * RENEW_SECONDS:
            self._since = datetime.now(UTC)  # the API server has hung
        self._renewed = time.monotonic()

    def _step(self) -> None:
        situation = self._situation()
        if situation is None or self._stopped.is_set():
            self._stopped.set()
            return
        nodes = (
            self._nodes if self._nodes and self._nodes.revision == situation.revisions[-1] else self._list(situation)
        )
        if (listed := nodes.watch.current()) is None:
            return
        reports = Reports(nodes=listed[0], version=listed[1], listed_after=nodes.listed_after, since=self._since)
        step = next_step(situation, reports, datetime.now(UTC))
        if step.write:
            self._write(situation, step.write)
        elif step.list_again:
            self._list(situation)
        elif step.is_done:
            self._stopped.set()
        self._stopped.wait(REST_SECONDS * (1 + len(reports.nodes) / 1000))

    def _list(self, situation: Situation) -> NodeReports:
        if self._nodes:
            self._nodes.close()
        self._nodes = NodeReports(self._api, situation.revisions[-1], situation.ledger.serial, self.wake)
        return self._nodes

    def _write(self, situation: Situation, ledger: Ledger) -> None:
        try:
            self._lease.offer(requests.write_ledger(self._api, situation.lease_version, ledger))
        except (Conflict, NotFound):
            self._lease.read()  # an operator or another coordinator has written it, and its watch may have stalled
            return
        before, after = situation.ledger, ledger
        if after.current and (before.current is None or _position(before) != _position(after)):
            rollout = after.current
            log.info("moved the rollout on", patches=rollout.digest, phase=rollout.phase.value, stage=rollout.stage + 1)
        for wave in after.open_waves:
            if wave.number > before.waves:
                log.info("opened a wave", wave=wave.number, nodes=wave.size, canary=wave.node)
        if situation.must_restore:
            log.warning("the Lease was lost, so the ledger is restored from this node's memory")


def _position(ledger: Ledger) -> object:
    return ledger.current and (ledger.current.digest, ledger.current.phase, ledger.current.stage)
