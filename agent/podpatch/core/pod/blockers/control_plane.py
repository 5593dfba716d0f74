"""What etcd, the API server and the other programs of a control plane need before they restart."""

from functools import lru_cache

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import profiles_in
from podpatch.core.pod.control_plane import etcd_metrics_of, is_one_node_at_a_time, runs_etcd
from podpatch.core.pod.etcd_quota import QUOTA_FLAG, quota_of
from podpatch.core.pod.phases import Idle, Purpose
from podpatch.core.pod.preflight_pod import program_to_try
from podpatch.core.pod.restart import Restart, RestartKind
from podpatch.core.pod.transitions import OVERDUE_SECONDS, deadline_of
from podpatch.core.report import State
from podpatch.manifest.pod import Manifest
from podpatch.patch.health import Skip
from podpatch.patch.target import flags_of
from podpatch.programs.values import last

_MIB = 1 << 20
FRESH_SECONDS = 5

_NO_METRICS = (
    "podpatch can't tell whether all etcd members are up, since this one serves no metrics over plain HTTP. Check the "
    "members yourself, then add --listen-metrics-urls=http://127.0.0.1:2381 with `podpatch apply --force` on each node."
)


def one_way_flag(restart: Restart) -> Blocker | None:
    """Dropping some flags does lasting harm, so that may not happen just because a patch was left out."""
    candidate, observed, applied = restart.candidate, restart.observed, restart.desired.applied
    # A flag that only an unverified attempt has added is not in force yet, and one that drift has removed still is.
    in_force = _one_way_flags(restart.desired.last_good.manifest) if applied else {}
    if not observed.file_is_unverified:
        in_force = in_force | _one_way_flags(observed.file.manifest)
    removed_by_name = {name for patch in candidate.patches for name in patch.flags}
    dropped = sorted(in_force.keys() - _one_way_flags(candidate.manifest).keys() - removed_by_name)
    if not dropped or restart.config.force:
        return None
    source = [patch.name for patch in (applied.patches if applied else ()) if dropped[0] in patch.flags]
    origin = f", which the patch '{source[0]}' sets" if source else ""
    cause = f"this would drop --{dropped[0]} from {candidate.manifest.name}{origin}"
    fix = "Keep that patch, remove the flag by name in a patch, or add --force."
    return Blocker(State.REFUSED, f"{cause}: {in_force[dropped[0]].rstrip('.')}. {fix}")


@lru_cache(maxsize=8)
def _one_way_flags(manifest: Manifest) -> dict[str, str]:
    """Those that the pod has, each with what dropping it does."""
    return {
        name: consequence
        for container, profile in zip(manifest.pod["spec"]["containers"], profiles_in(manifest), strict=True)
        for name, consequence in profile.one_way_flags.items()
        if last(flags_of(container, profile.program) or {}, name)
    }


def etcd_quota(restart: Restart) -> Blocker | None:
    """etcd would get a quota that its database has outgrown, which stops every write in the cluster."""
    observed, manifest = restart.observed, restart.observed.file.manifest
    if manifest.name not in observed.etcd:
        return None
    status, quota = observed.etcd[manifest.name], quota_of(restart.candidate.manifest)
    size = status.database_bytes if status else None
    is_serving = status is not None and status.has_leader
    is_lower = quota < max(quota_of(restart.desired.last_good.manifest), quota_of(manifest) if is_serving else 0)
    # Going back to the quota that was in force does no new harm, and may be all that brings the member up again.
    if restart.kind in (RestartKind.REPAIR, RestartKind.ROLLBACK) and not (is_lower and size):
        return None
    if size is None and not is_lower:
        return None
    if status is None:
        return Blocker(State.WAITING, "reading the size of etcd's database")

    cause = f"this would restart {manifest.name} with a quota of {quota / _MIB:.0f} MiB (--{QUOTA_FLAG})"
    if size is None and not restart.config.force:
        risk = "podpatch can't read the size of its database. Above the quota, the whole cluster refuses every write"
        fix = "If the file member/snap/db in its data folder is smaller, add --force."
        return Blocker(State.REFUSED, f"{cause}, and {risk}. {fix}")
    if size is not None and size >= quota:
        harm = f"its database has {size / _MIB:.0f} MiB, so the whole cluster would refuse every write"
        fix = "Keep a larger quota in a patch or in the provider's file, or compact and defragment the database first."
        return Blocker(State.REFUSED, f"{cause}, and {harm}. {fix}")
    return None


def other_pod_restarting(restart: Restart) -> Blocker | None:
    """One node's pods restart one after another.

    A scheduler exits when its API server restarts. During the scheduler's own attempt, that would count as a crash.
    """
    observed = restart.observed
    if not restart.config.verify or restart.resumes_attempt:
        return None
    if restart.kind is RestartKind.REPAIR and (observed.is_down or not is_one_node_at_a_time(observed.file.manifest)):
        return None
    for pod, state in observed.other_pods.items():
        phase = state.phase
        if isinstance(phase, Idle) or phase.attempt.purpose is Purpose.CONFIRM:
            continue
        # An attempt whose `apply` was killed stays in the state, with nobody to end it.
        if phase.attempt.boot == observed.state.boot and observed.now < deadline_of(phase) + OVERDUE_SECONDS:
            return Blocker(State.WAITING, f"waiting for {pod}: the pods of a node restart one after another")
    return None


def etcd_member_down(restart: Restart) -> Blocker | None:
    """With one etcd member down, a restart of another member or of an API server could take the cluster down."""
    observed, config, manifest = restart.observed, restart.config, restart.observed.file.manifest
    if not (config.verify and is_one_node_at_a_time(manifest)) or config.force or restart.resumes_attempt:
        return None
    is_etcd = runs_etcd(manifest)
    statuses = [status for pod, status in observed.etcd.items() if pod == manifest.name or not is_etcd]
    # Restarting a pod that is down costs nothing, unless it is an etcd member that still counts towards the quorum.
    # A new change would probably fail on such a pod, so it goes ahead only after `retry`.
    in_quorum = is_etcd and any(status and status.has_leader for status in statuses)
    may_be_the_fix = restart.kind is not RestartKind.CHANGE or observed.state.forced
    if observed.is_down and may_be_the_fix and not in_quorum:
        return None
    if is_etcd and etcd_metrics_of(manifest) is None:
        return Blocker(State.REFUSED, _NO_METRICS)
    for status in statuses:
        if status and status.problem:
            if status.lasting and not config.in_cluster:
                cause = f"{status.problem}, so a restart of {manifest.name} could take the cluster down"
                return Blocker(State.REFUSED, f"{cause}. Bring all members up first, or add --force.")
            return Blocker(State.WAITING, f"waiting for all etcd members to be up: {status.problem}")
        if status is None or observed.now > status.at + FRESH_SECONDS:
            return Blocker(State.WAITING, "checking that all etcd members are up")
    return None


def control_plane_lock(restart: Restart) -> Blocker | None:
    """etcd and the API server restart only on the node that holds the control-plane lock.

    A node asks for the lock only when it is ready to use it, and for a wave only once it has the lock. So a node that
    waits for the lock keeps no other from being the canary.
    """
    observed, config, lock = restart.observed, restart.config, restart.config.cluster.lock
    if not (config.in_cluster and config.verify) or lock.granted or restart.resumes_attempt:
        return None
    if not (is_one_node_at_a_time(observed.file.manifest) or is_one_node_at_a_time(restart.candidate.manifest)):
        return None
    if restart.kind is RestartKind.REPAIR and observed.is_down:
        return None  # it may need its patches to work at all, and then there may be no API server to ask
    return Blocker(State.WAITING, lock.reason)


def preflight(restart: Restart) -> Blocker | None:
    """A control-plane program first tries a change beside the live pod.

    This comes last, and the preflight runs for as long as it is the blocker that the node reports.
    """
    _, candidate, observed, desired = restart
    if not restart.config.verify or Skip.PREFLIGHT in candidate.health.skip or not program_to_try(candidate.manifest):
        return None
    if candidate is not desired.target or not candidate.change:
        return None
    if restart.resumes_attempt or candidate.key in (observed.preflight_done, *observed.state.passed):
        return None
    if observed.is_down:
        return None  # it has nothing to lose, and the change may be its cure
    return Blocker(State.WAITING, "preflight: trying the change beside the running pod", candidate.change, brief=True)
