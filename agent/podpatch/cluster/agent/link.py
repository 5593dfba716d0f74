"""The agent's link to the cluster, as the node's loop sees it: a report goes in, orders come out.

core/rollout/member.py decides and cluster/agent/session.py talks, on threads of its own, so no request delays a repair.
"""

from collections.abc import Callable
from pathlib import Path

from podpatch.cluster.agent.session import Knowledge, Session
from podpatch.cluster.transport.access import SERVICE_ACCOUNT
from podpatch.core.cluster_view import ClusterView
from podpatch.core.report import NodeReport
from podpatch.names import STARTUP_TAINT
from podpatch.patch.source import Source


class Link:
    """None of the public methods blocks or raises."""

    def __init__(
        self,
        node_name: str,
        *,
        sources: tuple[Source, ...],
        spread: float,
        api_server: str,
        wake: Callable[[], None],
        account: Path = SERVICE_ACCOUNT,
        startup_taint: str = STARTUP_TAINT,
    ) -> None:
        self._knowledge = Knowledge(node_name, sources, spread, wake, startup_taint)
        self._server = api_server
        self._account = account
        self._session: Session | None = None

    def start(self) -> None:
        self._session = Session(self._knowledge, self._server, self._account)
        self._session.start()

    def stop(self) -> None:
        if self._session:
            self._session.stop()
            self._session = None

    def use_server(self, url: str) -> None:
        changed, self._server = url != self._server, url
        if changed and self._session:
            self.stop()
            self.start()

    def orders(self) -> ClusterView:
        return self._knowledge.orders

    def publish(self, report: NodeReport) -> None:
        if self._knowledge.take_report(report) and self._session:
            self._session.stir()

    @property
    def gated(self) -> bool:
        node = self._knowledge.known.node
        return node is not None and node.gated
