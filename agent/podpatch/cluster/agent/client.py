"""The cluster as the node's loop sees it: a NodeReport goes in, and a ClusterView comes out.

core/rollout/planner.py decides, and connection.py sends the requests on its own threads, so that none delays a repair.
"""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from podpatch.cluster.agent.connection import Connection
from podpatch.cluster.agent.lock_client import LockClient
from podpatch.cluster.agent.services import ServiceLister
from podpatch.cluster.transport.access import SERVICE_ACCOUNT
from podpatch.cluster.transport.api import connect_in_cluster
from podpatch.core.cluster_view import ApprovalStatus, ClusterView, RolloutSummary
from podpatch.core.control_plane_lock import LockNeed
from podpatch.core.digest import digest_of
from podpatch.core.pod.state import NodeState, Owner
from podpatch.core.report import NodeReport
from podpatch.core.rollout.planner import Planner, PlannerInput, RolloutPlan
from podpatch.core.rollout.views import AgentConfig


class ClusterClient:
    """No method blocks or raises. `wake` is called whenever the view changes."""

    def __init__(
        self, config: AgentConfig, api_server: str, wake: Callable[[], None], account: Path = SERVICE_ACCOUNT
    ) -> None:
        self._planner = Planner(config)
        self._inputs = PlannerInput()
        self._view = ClusterView(approvals={})
        self._lock = threading.Lock()  # never held across a request
        self._wake = wake
        self._server = api_server
        self._account = account
        self._connection: Connection | None = None
        self._control_plane_lock = LockClient(config.node, lambda: connect_in_cluster(self._server, account), wake)
        self._services = ServiceLister(lambda: connect_in_cluster(self._server, account), wake)

    def start(self) -> None:
        self._connection = Connection(self._planner, self._update, self._server, self._account)

    def stop(self) -> None:
        self._control_plane_lock.stop()
        self._services.stop()
        if self._connection:
            self._connection.close()
            self._connection = None

    def use_server(self, url: str) -> None:
        changed, self._server = url != self._server, url
        if changed and self._connection:
            self._connection.close()
            self.start()

    def view(self) -> ClusterView:
        view = self._view
        is_canary = any(approval.status is ApprovalStatus.CANARY for approval in (view.approvals or {}).values())
        return replace(
            view,
            lock=self._control_plane_lock.view(),
            services=self._services.ports(wanted=is_canary),
        )

    def publish(self, report: NodeReport, state: NodeState, lock_need: LockNeed = LockNeed.ABSENT) -> None:
        self._control_plane_lock.update(lock_need, api_reachable=self._view.api_reachable is True)
        verified = {
            name: digest_of(pod.good.sources) for name, pod in state.pods_of(Owner.DAEMONSET).items() if pod.good
        }
        if (report, verified) != (self._inputs.report, self._inputs.verified):
            with self._lock:
                self._inputs = replace(self._inputs, report=report, verified=verified, remembered=state.remembered)
            if self._connection:
                self._connection.wake()

    @property
    def rollout(self) -> RolloutSummary | None:
        return self._view.rollout

    @property
    def tainted(self) -> bool:
        return self._inputs.node is not None and self._inputs.node.tainted

    def _update(self, **changes: Any) -> tuple[PlannerInput, RolloutPlan]:
        with self._lock:
            inputs = self._inputs = replace(self._inputs, **changes)
            plan = self._planner.plan(inputs, time.monotonic(), datetime.now(UTC))
            changed, self._view = plan.view != self._view, plan.view
        if changed:
            self._wake()
        return inputs, plan
