"""Observing one pod: its logs, and its check, which runs on its own thread so that the loop never waits for a pod."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from podpatch.core.network import ServicePort
from podpatch.core.pod.checks import (
    ANSWERS_HEALTHZ,
    REACHES_CLUSTER_IP,
    SERVES_METRICS,
    Check,
    ProbeResult,
    compared_with_old_instance,
    patch_target,
)
from podpatch.core.pod.ids import Uid
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.observed import LogTail, Observed
from podpatch.core.pod.phases import Attempt, Checking, Soaking
from podpatch.core.pod.state import PodState
from podpatch.core.pod.traffic import Traffic
from podpatch.node import boot
from podpatch.node.pod_logs import PodLogs
from podpatch.node.probes import answers_healthz, run_check, running_cluster_cidr
from podpatch.node.service_ports import open_ports

# Probes come faster than this during an attempt, but misses are counted no faster, so that one hiccup is one miss.
MISS_SECONDS = 1.0


class Monitor:
    def __init__(self, logs: Path, pod_logs: Path | None, wake: Callable[[], None]) -> None:
        self._logs = PodLogs(logs, pod_logs)
        self._wake = wake
        self._probing = False
        self._result: ProbeResult | None = None
        self._last_miss = 0.0
        self._baseline = frozenset[str]()
        self._watched_since = self._unhealthy_since = boot.uptime()
        self._booted_at = boot.booted_at()
        self._version = ("", "")  # the uid and content hash of the manifest, as last seen
        self._own_log_from = 0  # where the present instance's lines begin in a log file that all instances share
        self._has_started = False

    def observe(self, file: ManifestFile, state: PodState, check: Check) -> Observed:
        now, booted_at = boot.uptime(), boot.booted_at()
        attempt, latest = state.attempt, self._result
        probe = latest if latest and latest.check == check else None
        instances = self._logs.instances(file.manifest)
        running = [instance for instance in instances if instance.started]
        is_attempt = attempt is not None and attempt.uid == file.uid
        if self._version != (file.uid, file.content_hash):
            # An agent that takes over an attempt can't know where this instance's lines begin.
            takes_over = is_attempt and not any(self._version)
            self._own_log_from = 0 if takes_over else self._logs.own_log_size(file.manifest)
            self._version, self._unhealthy_since = (file.uid, file.content_hash), now
        if running and probe and probe.passes:
            self._unhealthy_since = now
        # Logs outlast a reboot, so only one that was written in this boot shows that the kubelet has started the pod.
        answers = latest is not None and latest.answers
        self._has_started = self._has_started or any(
            instance.logged >= booted_at and (answers or instance.logged >= file.modified) for instance in running
        )
        # Follow the wall clock when it is set, but ignore its jitter, which would change the report on every iteration.
        if abs(booted_at - self._booted_at) > 1:
            self._booted_at = booted_at
        run = state.run
        has_restarted = run is not None and any(
            instance.uid == run.uid and instance.restarts > run.last_log for instance in instances
        )
        has_log = has_restarted or (is_attempt and isinstance(state.phase, Checking | Soaking))
        return Observed(
            now=now,
            time_of_day=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            booted_at=self._booted_at,
            state=state,
            file=file,
            unused_uid=Uid(str(uuid4())),
            instances=instances,
            probe=probe,
            baseline=self._baseline,
            log_tail=self._logs.log_tail(file.manifest, file.uid, self._own_log_from) if has_log else LogTail(),
            watched_since=self._watched_since,
            has_started=self._has_started,
            unhealthy_since=self._unhealthy_since,
        )

    def probe(
        self,
        check: Check,
        attempt: Attempt | None,
        upcoming: tuple[str, ...],
        services: tuple[ServicePort, ...],
        every: float,
    ) -> None:
        """Starts the check if it is due. The loop is woken if the result differs from the last."""
        last = self._result
        is_fresh = last and (last.check, tuple(last.upcoming)) == (check, upcoming) and boot.uptime() < last.at + every
        lacks_traffic = last and last.works and last.traffic.tried != services
        if (lacks_traffic or not is_fresh) and not self._probing:
            self._probing = True
            threading.Thread(
                target=self._run, args=(check, attempt, upcoming, services), name="probe", daemon=True
            ).start()

    def _run(
        self, check: Check, attempt: Attempt | None, upcoming: tuple[str, ...], services: tuple[ServicePort, ...]
    ) -> None:
        last = self._result
        # An idle node connects to the ClusterIP only until that has worked once, to spare the API server.
        needed = REACHES_CLUSTER_IP in attempt.baseline if attempt else REACHES_CLUSTER_IP not in self._baseline
        result = _run_safely(check, try_cluster_ip=needed)
        result = result._replace(upcoming={url: _run_safely((patch_target(url),)).passes for url in upcoming})
        wants_healthz = attempt is None or ANSWERS_HEALTHZ in attempt.baseline
        if wants_healthz and SERVES_METRICS in result.abilities and answers_healthz():
            result = result._replace(abilities=result.abilities | {ANSWERS_HEALTHZ})
        if result.works and SERVES_METRICS in result.abilities:
            known = last.cluster_cidr if last and last.process_started == result.process_started else None
            result = result._replace(cluster_cidr=running_cluster_cidr(check) if known is None else known)
        if services and result.works:
            result = result._replace(traffic=_traffic(services, result, last, in_attempt=attempt is not None))
        if attempt is None:
            # A working pod's abilities replace the baseline, except the ClusterIP, which is not probed again.
            kept = self._baseline & {REACHES_CLUSTER_IP} if result.works and result.abilities else self._baseline
            self._baseline = kept | result.abilities
        else:
            result = compared_with_old_instance(result, attempt)
        result = result._replace(misses=self._count_misses(result, last))
        self._result = result = result._replace(built_in_misses=_built_in_misses(result, last))
        self._probing = False
        if last is None or result._replace(at=0) != last._replace(at=0):
            self._wake()

    def _count_misses(self, result: ProbeResult, last: ProbeResult | None) -> int:
        if result.passes:
            return 0
        misses = last.misses if last and last.check == result.check else 0
        if misses and result.at < self._last_miss + MISS_SECONDS:
            return misses
        self._last_miss = result.at
        return misses + 1


def _built_in_misses(result: ProbeResult, last: ProbeResult | None) -> int:
    if result.works:
        return 0
    if last is None or last.works or last.check != result.check:
        return 1
    return last.built_in_misses + result.misses - last.misses


def _traffic(
    services: tuple[ServicePort, ...], result: ProbeResult, last: ProbeResult | None, *, in_attempt: bool
) -> Traffic:
    """These are other people's applications, so a Service that has answered through this instance is left alone."""
    if last is None or (last.traffic.tried, last.process_started) != (services, result.process_started):
        return Traffic(services, open_ports(services), result.at)
    traffic = last.traffic
    if in_attempt and traffic.lost and result.at >= traffic.at + MISS_SECONDS:
        return Traffic(services, traffic.open | open_ports(traffic.lost), result.at)
    return traffic


def _run_safely(check: Check, *, try_cluster_ip: bool = False) -> ProbeResult:
    try:
        return run_check(check, try_cluster_ip=try_cluster_ip)
    except Exception as error:
        return ProbeResult(check, boot.uptime(), False, False, f"podpatch could not run the check: {error!r}")
