"""Finds a few of the cluster's Services, which a canary connects to before and after it restarts kube-proxy."""

import math
import threading
from collections.abc import Callable, Iterable
from itertools import islice

import structlog
from msgspec import field

from podpatch.cluster.transport.api import Api
from podpatch.cluster.transport.errors import NoRights
from podpatch.cluster.transport.objects import ApiStruct
from podpatch.core.network import ServicePort

log = structlog.get_logger()

SERVICES = "/api/v1/services"
SAMPLE_SIZE = 8  # of each kind. Some will have no endpoints, or a network policy that keeps the node out
# These bound the agent's memory, and the load on the API server.
SERVICES_PER_PAGE = 100
MAX_SERVICES = 2000
RETRY_SECONDS = 2.0


class _Name(ApiStruct, frozen=True):
    name: str
    namespace: str


class _Port(ApiStruct, frozen=True):
    port: int
    protocol: str = "TCP"
    node_port: int = 0


class _Spec(ApiStruct, frozen=True):
    ports: tuple[_Port, ...] = ()
    cluster_ip: str = field(default="", name="clusterIP")


class Service(ApiStruct, frozen=True):
    metadata: _Name
    spec: _Spec = _Spec()


class ServiceLister:
    """Lists the Services once each time that the node becomes a canary. No method blocks or raises."""

    def __init__(self, connect: Callable[[], Api], wake: Callable[[], None]) -> None:
        self._connect, self._wake = connect, wake
        self._listing: _Listing | None = None

    def ports(self, *, wanted: bool) -> tuple[ServicePort, ...] | None:
        """None while they are being listed."""
        if not wanted:
            self.stop()
            return ()
        self._listing = self._listing or _Listing(self._connect, self._wake)
        return self._listing.ports

    def stop(self) -> None:
        if self._listing:
            self._listing.cancelled.set()
        self._listing = None


class _Listing:
    def __init__(self, connect: Callable[[], Api], wake: Callable[[], None]) -> None:
        self.ports: tuple[ServicePort, ...] | None = None
        self.cancelled = threading.Event()
        threading.Thread(target=self._list, args=(connect, wake), name="services", daemon=True).start()

    def _list(self, connect: Callable[[], Api], wake: Callable[[], None]) -> None:
        while self.ports is None and not self.cancelled.is_set():
            try:
                with connect() as api:
                    services = api.list(SERVICES, Service, query={"limit": SERVICES_PER_PAGE})
                    self.ports = sample(islice(services, MAX_SERVICES))
            except NoRights as error:
                fix = "Apply podpatch's ClusterRole again."
                log.warning("may not list Services, so their traffic is not checked", error=error.cause, fix=fix)
                self.ports = ()
            except Exception as error:  # no error may end this thread
                log.warning("could not list the Services, and will try again", error=str(error))
                self.cancelled.wait(RETRY_SECONDS)
        wake()


def sample(services: Iterable[Service]) -> tuple[ServicePort, ...]:
    node_ports, cluster_ips = [], []
    for service in services:
        name, spec = f"{service.metadata.namespace}/{service.metadata.name}", service.spec
        port = next((port for port in spec.ports if port.protocol == "TCP"), None)
        # The API server's Service has a check of its own. It leads to no pod, so here it could hide a broken route.
        if port is None or spec.cluster_ip in ("", "None") or name == "default/kubernetes":
            continue
        cluster_ips.append(ServicePort(name, port.port, spec.cluster_ip))
        if port.node_port:
            node_ports.append(ServicePort(name, port.node_port))
    return (*_evenly_spaced(node_ports), *_evenly_spaced(cluster_ips))


def _evenly_spaced(ports: list[ServicePort]) -> list[ServicePort]:
    """The list is sorted by namespace, and the first few might all be behind one network policy."""
    return ports[:: math.ceil(len(ports) / SAMPLE_SIZE) or 1]
