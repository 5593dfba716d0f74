"""What to probe to tell that a pod works: the built-in check of its program, and the checks that its patches add."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.network import ServicePort
from podpatch.core.pod.changes import Candidate, parse
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.network_flags import cluster_cidr_problem
from podpatch.core.pod.phases import Attempt, Starting
from podpatch.core.pod.state import PodState
from podpatch.core.pod.traffic import Traffic, describe_loss, without_skipped
from podpatch.manifest.pod import Manifest
from podpatch.patch.health import NODE_IP, Skip, parse_check
from podpatch.patch.target import flags_of
from podpatch.programs.profiles import MetricsAddress, profile_of
from podpatch.programs.values import last, parse_ip

# "sync" reads kube-proxy's metrics, and passes if it has synced its rules. "metrics" reads etcd's, and is no check.
Protocol = Literal["sync", "metrics", "http", "https", "tcp", "grpc"]

# Abilities: what a probe may find that a pod can do. They are required only if the old instance had them.
SERVES_METRICS = "answer on its metrics port"
REACHES_CLUSTER_IP = "route the API server's ClusterIP"
SYNCS_FAMILY = "sync its {} rules"
ANSWERS_HEALTHZ = "answer load balancers with 200 at /healthz on the node's address and port 10256"
SKIPPED_BY = {REACHES_CLUSTER_IP: Skip.CLUSTERIPS, ANSWERS_HEALTHZ: Skip.HEALTHZ}

_PROBES = ("readinessProbe", "livenessProbe", "startupProbe")


class ProbeTarget(NamedTuple):
    protocol: Protocol
    host: str  # empty: whichever of the node's addresses answers
    port: int
    path: str = ""  # for gRPC, the service
    headers: tuple[tuple[str, str], ...] = ()
    from_patch: bool = False  # only such a target may be on another host
    optional: bool = False  # it is skipped if nothing answers there
    changed_probe: str = ""  # the name of the container's probe that this is, if the change adds or edits it


# All targets must pass. With none, all that can be shown is that the pod keeps running.
Check = tuple[ProbeTarget, ...]


class ProbeResult(NamedTuple):
    check: Check
    at: float  # when it was sent
    works: bool  # the built-in check passed
    answers: bool  # something listens at the built-in check's address
    detail: str  # what it proves, or what is wrong
    process_started: float | None = None  # as kube-proxy reports it
    abilities: frozenset[str] = frozenset()
    failed_check: ProbeTarget | None = None  # the first of the patches' checks that failed
    misses: int = 0  # failures in a row
    built_in_misses: int = 0  # likewise, leaving out the patches' checks
    upcoming: Mapping[str, bool] = {}  # whether each of upcoming_checks() passes already
    traffic: Traffic = Traffic()  # for services_to_try()
    cluster_cidr: str | None = None  # that the running kube-proxy goes by; empty for none, and None if it does not say

    @property
    def passes(self) -> bool:
        """The built-in check and the patches' checks all passed."""
        return self.works and self.failed_check is None


def check_in_force(file: ManifestFile, state: PodState, desired: Desired) -> Check:
    """A patch's checks count only while that patch is on disk."""
    attempt, applied = state.attempt, desired.applied
    checks: tuple[str, ...] = ()
    probes: Check = ()
    if attempt and (attempt.uid, attempt.content_hash) == (file.uid, file.content_hash):
        checks = attempt.checks
        if attempt.on_trial and attempt.previous:
            probes = _changed_probes(parse(attempt.previous, file.name), file.manifest)
    elif applied and applied.content_hash == file.content_hash and not state.failure_by_key(applied.key):
        checks = applied.checks
    # If the provider's flags don't tell where kube-proxy's metrics are, the patches' checks may stand in for them.
    has_checks = any(candidate.checks for candidate in (*desired.candidates, applied) if candidate)
    optional = has_checks and not _metrics_are_certain(parse(state.base, state.file))
    return (*check_for(file.manifest, checks, optional), *probes)


def compared_with_old_instance(result: ProbeResult, attempt: Attempt) -> ProbeResult:
    """What worked before must work after."""
    if result.works and (lost := sorted(attempt.baseline - result.abilities)):
        hint = f". {SKIPPED_BY[lost[0]].hint}" if lost[0] in SKIPPED_BY else ""
        return result._replace(works=False, detail=f"it does not {lost[0]}, which the old instance did{hint}")
    if result.works and (problem := _new_cluster_cidr_problem(result, attempt)):
        return result._replace(works=False, detail=f"{problem}. {Skip.CLUSTER_CIDR.hint}")
    if result.works and attempt.services and result.traffic.tried != attempt.services:
        return result._replace(works=False, detail="its Service traffic has not been tried")
    if result.works and attempt.services and result.traffic.lost:
        return result._replace(works=False, detail=describe_loss(result.traffic.lost))
    return result


def _new_cluster_cidr_problem(result: ProbeResult, attempt: Attempt) -> str:
    """No connection shows a wrong range, and no flag does if it comes from a variable or a configuration file."""
    if attempt.cluster_cidr is None or result.cluster_cidr in (None, attempt.cluster_cidr):
        return ""
    return cluster_cidr_problem(result.cluster_cidr or "", attempt.cluster_cidr, attempt.pod_cidrs)


def services_to_try(state: PodState, desired: Desired) -> tuple[ServicePort, ...]:
    """On a canary: before the change, after it, and after a rollback for Services that it seemed to break."""
    if state.attempt:
        return () if isinstance(state.phase, Starting) else state.attempt.services or state.lost_services
    for candidate in desired.candidates:
        was_tried = candidate.change in state.passed or state.failure_by_key(candidate.key)
        if not was_tried and (services := services_before(candidate, desired)):
            return services
    return ()


def services_before(candidate: Candidate, desired: Desired) -> tuple[ServicePort, ...] | None:
    """The Services to try before the node starts this change. None while they are being listed."""
    is_canary = bool(candidate.change) and desired.config.approval_status(candidate) is ApprovalStatus.CANARY
    if not (is_canary and any(target.protocol == "sync" for target in check_for(candidate.manifest))):
        return ()
    services = desired.config.cluster.services
    return None if services is None else without_skipped(services, candidate.health.skip)


def upcoming_checks(state: PodState, desired: Desired) -> tuple[str, ...]:
    """The checks of a change that this node is about to try as the canary. They are run on the old pod first."""
    if state.attempt:
        return ()
    for candidate in desired.candidates:
        if desired.config.approval_status(candidate) is ApprovalStatus.CANARY:
            return candidate.checks
    return ()


@lru_cache(maxsize=8)
def check_for(manifest: Manifest, checks: tuple[str, ...] = (), sync_is_optional: bool = False) -> Check:
    spec = manifest.pod["spec"]
    built_in = []
    for container in spec["containers"]:
        if address := _metrics_address(container):
            host = str(parse_ip(address.host) or "")  # empty for a variable, such as $(NODE_IP)
            built_in.append(ProbeTarget("sync", host, address.port, "/metrics", optional=sync_is_optional))
        # Off the host's network only the kubelet knows a pod's address.
        elif spec.get("hostNetwork") and (target := _first_probe(container)):
            built_in.append(target)
    return (*built_in, *map(patch_target, checks))


@lru_cache(maxsize=2)
def master_of(manifest: Manifest | None) -> str:
    """Where kube-proxy reaches the API server, if its flags say."""
    for container in manifest.pod["spec"]["containers"] if manifest else ():
        master = last(flags_of(container, "kube-proxy") or {}, "master")
        if master.startswith("https://") and "$" not in master:
            return master
    return ""


@lru_cache(maxsize=4)
def _metrics_are_certain(manifest: Manifest) -> bool:
    addresses = map(_metrics_address, manifest.pod["spec"]["containers"])
    return all(address.certain for address in addresses if address)


def _metrics_address(container: dict[str, Any]) -> MetricsAddress | None:
    profile = profile_of(container)
    if profile.sync_metrics is None:
        return None
    flags = flags_of(container, profile.program)
    return profile.sync_metrics({})._replace(certain=False) if flags is None else profile.sync_metrics(flags)


def patch_target(url: str) -> ProbeTarget:
    scheme, host, port, path = parse_check(url, allow_link_local=True)
    return ProbeTarget(cast(Protocol, scheme), host, port, path, from_patch=True)


def _first_probe(container: dict[str, Any]) -> ProbeTarget | None:
    try:
        probes = (container.get(name) or {} for name in _PROBES)
        return next(filter(None, (_probe_target(probe, container) for probe in probes)), None)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None  # the provider's file is not validated, and may hold anything


@lru_cache(maxsize=2)
def _changed_probes(before: Manifest, after: Manifest) -> Check:
    """The kubelet acts on a probe only after its delay and several misses, which can take longer than the soak."""
    known = set(_probes(before))
    return tuple(target for target in _probes(after) if target not in known)


def _probes(manifest: Manifest) -> Iterator[ProbeTarget]:
    spec = manifest.pod["spec"]
    for container in spec["containers"] if spec.get("hostNetwork") else ():
        for name in _PROBES:
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                if target := _probe_target(container.get(name) or {}, container):
                    # The kubelet goes to the node's address, so a port that is open on loopback only must not pass.
                    yield target._replace(host=target.host or NODE_IP, changed_probe=name)


def _probe_target(probe: dict[str, Any], container: dict[str, Any]) -> ProbeTarget | None:
    def port(action: dict[str, Any]) -> int:
        named = {entry.get("name"): entry["containerPort"] for entry in container.get("ports") or []}
        return int(named.get(action["port"], action["port"]))

    if http := probe.get("httpGet"):
        headers = tuple((str(header["name"]), str(header["value"])) for header in http.get("httpHeaders") or [])
        path = "/" + str(http.get("path") or "").removeprefix("/")
        host = str(http.get("host") or "")
        return ProbeTarget("https" if http.get("scheme") == "HTTPS" else "http", host, port(http), path, headers)
    if tcp := probe.get("tcpSocket"):
        return ProbeTarget("tcp", str(tcp.get("host") or ""), port(tcp))
    if grpc := probe.get("grpc"):
        return ProbeTarget("grpc", "", port(grpc), str(grpc.get("service") or ""))
    return None
