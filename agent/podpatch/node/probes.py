"""Running a pod's check. It can take seconds, so the loop never calls this itself."""

import http.client
import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podpatch.core.pod.checks import REACHES_CLUSTER_IP, SERVES_METRICS, SYNCS_FAMILY, Check, ProbeResult, ProbeTarget
from podpatch.node import addresses, connections
from podpatch.node.boot import uptime
from podpatch.patch.health import NODE_IP

ONLY_RUNNING = "it keeps running, which is all that can be shown: it has no probe at this node's addresses"

HEALTHZ_PORT = 10256

_LAST_SYNC = re.compile(rb"\nkubeproxy_sync_proxy_rules_last_timestamp_seconds(\{[^}\n]*\})? ([0-9.e+]+)")
_STARTED = re.compile(rb"\nprocess_start_time_seconds ([0-9.e+]+)")
# /configz spells these in three ways, by version. In one of them the ranges are a list.
_CLUSTER_CIDR = re.compile(rb'"clusterCIDRs?":(\[[^]]*\]|"[^"]*"|null)', re.IGNORECASE)
_OTHER_DETECTION = re.compile(rb'"detectLocalMode":"(?!ClusterCIDR"|")', re.IGNORECASE)
_FAMILIES = ("IPv4", "IPv6")


class Answer(NamedTuple):
    """The result for one target. The fields are ProbeResult's."""

    works: bool
    detail: str
    answers: bool = True
    process_started: float | None = None
    abilities: frozenset[str] = frozenset()


def run_check(check: Check, *, try_cluster_ip: bool = False) -> ProbeResult:
    at = uptime()
    added = [target for target in check if target.from_patch or target.changed_probe]
    built_in = [answer for target in check if target not in added and (answer := _probe_built_in(target))]
    worst = min(built_in, key=lambda answer: answer.works, default=Answer(True, ONLY_RUNNING))
    started = next((answer.process_started for answer in built_in if answer.process_started is not None), None)
    abilities = frozenset[str]().union(*(answer.abilities for answer in built_in))
    result = ProbeResult(check, at, worst.works, worst.answers, worst.detail, started, abilities)
    if not worst.works:
        return result
    if try_cluster_ip and any(target.protocol == "sync" for target in check) and _cluster_ip_takes_connections():
        result = result._replace(abilities=abilities | {REACHES_CLUSTER_IP})

    proofs = [worst.detail] if built_in else []
    for target in added:
        answer = _probe_patch_check(target) if target.from_patch else _probe_changed_probe(target)
        if not answer.works:
            return result._replace(failed_check=target, detail=answer.detail)
        if target.from_patch:
            proofs.append(answer.detail)
    return result._replace(detail="; ".join(proofs) or worst.detail)


def answers_healthz() -> bool:
    """Whether kube-proxy passes the probe that cloud load balancers send to every node."""
    return _probe(ProbeTarget("http", NODE_IP, HEALTHZ_PORT, "/healthz")).works


def running_cluster_cidr(check: Check) -> str | None:
    """As kube-proxy's /configz gives it. Empty if it goes by no such range, and None if it does not say."""
    targets = (target for target in check if target.protocol == "sync" and addresses.is_own(target.host))
    for target in targets:
        for host in addresses.to_try(target.host):
            with suppress(OSError, ValueError, http.client.HTTPException):
                return cluster_cidr_in(connections.http_get(target._replace(host=host, path="/configz"))[1])
    return None


def cluster_cidr_in(configz: bytes) -> str:
    found = None if _OTHER_DETECTION.search(configz) else _CLUSTER_CIDR.search(configz)
    return b",".join(re.findall(rb"[0-9a-fA-F:.]+/[0-9]+", found[1])).decode() if found else ""


def _probe_built_in(target: ProbeTarget) -> Answer | None:
    """None if the target does not count: a probe of another host is left to the kubelet."""
    if addresses.is_own(target.host):
        answer = _probe(target)
        return None if target.optional and not answer.answers else answer
    detail = f"kube-proxy's metrics are to be at {target.host}, which is not an address of this node"
    return Answer(False, detail, answers=False) if target.protocol == "sync" else None


def _probe_changed_probe(target: ProbeTarget) -> Answer:
    answer = _probe_built_in(target) or Answer(True, "")
    return answer._replace(detail=f"the {target.changed_probe} that the patches set fails: {answer.detail}")


def _probe_patch_check(target: ProbeTarget) -> Answer:
    host = addresses.node_ip() if target.host == NODE_IP else target.host
    # A link-local address that is not the node's own may be the cloud's metadata server.
    if not addresses.is_own(host) and ipaddress.ip_address(host).is_link_local:
        return Answer(False, f"{host} is link-local, and not an address of this node")
    return _probe(target._replace(host=host))


def _cluster_ip_takes_connections() -> bool:
    """The kubelet gives every pod the API server's ClusterIP. Outside a pod it is not known."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    return bool(host) and port.isdecimal() and _probe(ProbeTarget("tcp", host, int(port))).works


def _probe(target: ProbeTarget) -> Answer:
    failure = ""
    for host in addresses.to_try(target.host):
        try:
            return _probe_at(target._replace(host=host))
        except (OSError, OverflowError, ValueError, http.client.HTTPException) as error:
            failure = failure or f"no answer at {host}:{target.port} ({connections.reason_of(error)})"
    return Answer(False, failure, answers=False)


def _probe_at(target: ProbeTarget) -> Answer:
    place = f"{target.host}:{target.port}"
    if target.protocol == "tcp":
        connections.connect(target).close()
        return Answer(True, f"{place} takes connections")
    if target.protocol == "grpc":
        serving = connections.grpc_is_serving(target)
        return Answer(serving, f"gRPC at {place} is {'' if serving else 'not '}serving")
    status, body = connections.http_get(target)
    if target.protocol == "sync" and status == 200:
        return _read_sync_metrics(body)
    detail = f"{place}{target.path} answers {status}"
    if status >= 400 and (line := _failing_line(body)):
        detail += f": {line}"
    return Answer(target.protocol != "sync" and 200 <= status < 400, detail)


def _failing_line(body: bytes) -> str:
    """Kubernetes' health pages mark each failed part with [-]. Of any other page, the first line."""
    lines = [line.strip() for line in body.decode(errors="replace").splitlines() if line.strip()]
    return next((line for line in lines if line.startswith("[-]")), lines[0] if lines else "")[:200]


def _read_sync_metrics(page: bytes) -> Answer:
    # The metric is the kernel's boot time plus the seconds since boot. Only the latter can't jump with the clock.
    start = _STARTED.search(page)
    started = float(start[1]) - _kernel_boot_time() if start else None
    # From 1.33 each IP family has its own series, which is absent until that family has synced.
    series = [labels for labels, value in _LAST_SYNC.findall(page) if float(value)]
    is_for_both = any(b"ip_family" not in labels for labels in series)
    synced = [family for family in _FAMILIES if is_for_both or any(family.encode() in labels for labels in series)]
    abilities = frozenset([SERVES_METRICS, *map(SYNCS_FAMILY.format, synced)])
    # The other family may be one that this node can't sync at all, so it counts only if the old instance had it.
    primary = "IPv6" if ":" in addresses.node_ip() else "IPv4"
    if not synced:
        return Answer(False, "kube-proxy has not synced its rules", True, started, abilities)
    if primary not in synced:
        return Answer(False, f"kube-proxy has not synced its {primary} rules", True, started, abilities)
    return Answer(True, "kube-proxy has synced its rules", True, started, abilities)


def _kernel_boot_time() -> int:
    return int(Path("/proc/stat").read_bytes().partition(b"\nbtime ")[2].split()[0])
