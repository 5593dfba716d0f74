"""Service traffic before and after a change to kube-proxy. It catches wrong values that no rule names.

Any one Service may go down by itself, so a change fails only if all of one kind, NodePorts or ClusterIPs, have.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from podpatch.core.network import ServicePort
from podpatch.patch.health import Skip

KEPT_PORTS = 3  # of each kind, out of those that took a connection before the change

_KINDS = {Skip.NODEPORTS: "NodePort", Skip.CLUSTERIPS: "ClusterIP"}


class Traffic(NamedTuple):
    """What one instance of kube-proxy did with a bare TCP connection to each of a few Services."""

    tried: tuple[ServicePort, ...] = ()
    open: frozenset[ServicePort] = frozenset()
    at: float = 0

    @property
    def working(self) -> tuple[ServicePort, ...]:
        """A few of each kind that took the connection."""
        kinds = _by_kind([port for port in self.tried if port in self.open])
        return tuple(port for ports in kinds for port in ports[:KEPT_PORTS])

    @property
    def lost(self) -> tuple[ServicePort, ...]:
        """All the ports of a kind of which none took the connection."""
        return next((ports for ports in _by_kind(self.tried) if ports and self.open.isdisjoint(ports)), ())


def without_skipped(ports: Sequence[ServicePort], skip: Collection[Skip]) -> tuple[ServicePort, ...]:
    return tuple(port for port in ports if _kind(port) not in skip)


def describe_loss(lost: Sequence[ServicePort]) -> str:
    kind = _kind(lost[0])
    places = ", ".join(
        f"{lost_port.service} at {f'{lost_port.cluster_ip} ' if lost_port.cluster_ip else ''}port {lost_port.port}"
        for lost_port in lost
    )
    return f"no {_KINDS[kind]} that took a connection before the change still does ({places}). {kind.hint}"


def _kind(port: ServicePort) -> Skip:
    return Skip.CLUSTERIPS if port.cluster_ip else Skip.NODEPORTS


def _by_kind(ports: Sequence[ServicePort]) -> list[tuple[ServicePort, ...]]:
    return [tuple(port for port in ports if _kind(port) is kind) for kind in _KINDS]
