"""Observing this node's etcd and API server, patched or not, on a thread so that the loop never waits for them."""

import http.client
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from podpatch.core.pod.checks import ProbeTarget, check_for
from podpatch.core.pod.control_plane import etcd_metrics_of, is_one_node_at_a_time
from podpatch.core.pod.etcd_quota import etcd_check
from podpatch.core.pod.etcd_status import EtcdStatus, etcd_problem, read_etcd_status
from podpatch.manifest.pod import Manifest
from podpatch.node import addresses, boot, connections
from podpatch.node.probes import run_check

EVERY_SECONDS = 0.9
# etcd-member-down waits for a recent result. So if the last is this old, even an unchanged one wakes the loop.
STALE_SECONDS = 3


class ControlPlaneHealth(NamedTuple):
    at: float = -STALE_SECONDS
    manifests: tuple[Manifest, ...] = ()
    etcd: Mapping[str, EtcdStatus] = {}
    works: bool = False


class ControlPlaneMonitor:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.manifests: tuple[Manifest, ...] = ()
        self._wake = wake
        self._probing = False
        self._last = ControlPlaneHealth()

    @property
    def etcd(self) -> dict[str, EtcdStatus | None]:
        """By pod, for each etcd here whose metrics can be read. None until they have been."""
        return {
            manifest.name: self._last.etcd.get(manifest.name)
            for manifest in self.manifests
            if etcd_metrics_of(manifest)
        }

    @property
    def works(self) -> bool:
        """Whether the pods of the present manifests pass their built-in checks."""
        return self._last.works and [manifest.data for manifest in self._last.manifests] == [
            manifest.data for manifest in self.manifests
        ]

    def set_manifests(self, manifests: Iterable[Manifest]) -> None:
        self.manifests = tuple(filter(is_one_node_at_a_time, manifests))

    def probe(self) -> None:
        if self.manifests and not self._probing and boot.uptime() >= self._last.at + EVERY_SECONDS:
            self._probing = True
            threading.Thread(target=self._run, args=(self.manifests,), name="control-plane", daemon=True).start()

    def _run(self, manifests: tuple[Manifest, ...]) -> None:
        last, at = self._last, boot.uptime()
        try:
            targets = {manifest.name: target for manifest in manifests if (target := etcd_metrics_of(manifest))}
            # A member whose manifest is away for a moment, as in a kubeadm upgrade, keeps its last status.
            etcd = {**last.etcd, **{pod: probe_etcd(target, last.etcd.get(pod)) for pod, target in targets.items()}}
            works = all(run_check(check_for(manifest) + etcd_check(manifest)).works for manifest in manifests)
            self._last = ControlPlaneHealth(at, manifests, etcd, works)
        finally:
            self._probing = False
        if _summary(self._last) != _summary(last) or at > last.at + STALE_SECONDS:
            self._wake()


def wait_for_etcd_status(manifests: Iterable[Manifest], waiting: Callable[[str], None]) -> dict[str, EtcdStatus]:
    """For a command: reads each member here until it is clear whether its peers are up, which can take 40 seconds."""
    statuses = {}
    for manifest in manifests:
        if target := etcd_metrics_of(manifest):
            status, shown = probe_etcd(target, None), ""
            while status.problem and status.has_leader and not status.lasting:
                if status.problem != shown:
                    shown = status.problem
                    waiting(shown)
                time.sleep(EVERY_SECONDS)
                status = probe_etcd(target, status)
            statuses[manifest.name] = status
    return statuses


def probe_etcd(target: ProbeTarget, last: EtcdStatus | None) -> EtcdStatus:
    now, why = boot.uptime(), f"{target.host} is not an address of this node"
    hosts = addresses.to_try(target.host) if addresses.is_own(target.host) else ()
    for host in hosts:
        try:
            status, body = connections.http_get(target._replace(host=host))
        except (OSError, ValueError, http.client.HTTPException) as error:
            why = connections.reason_of(error)
            continue
        if status == 200:
            return read_etcd_status(body.decode(errors="replace"), now, last)
        why = f"HTTP {status}"
    return etcd_problem(f"this node's etcd member does not serve its metrics on port {target.port} ({why})", now, last)


def _summary(health: ControlPlaneHealth) -> object:
    return health.works, {
        pod: (status.problem, status.lasting, status.has_leader) for pod, status in health.etcd.items()
    }
