"""With one etcd member down, a restart of another can cost the quorum. An API server is often down with its member."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.control_plane import etcd_metrics_of, is_one_node_at_a_time, runs_etcd
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State

FRESH_SECONDS = 5

_NO_METRICS = (
    "podpatch can't tell whether all etcd members are up, since this one serves no metrics over plain HTTP. Check the "
    "members yourself, then add --listen-metrics-urls=http://127.0.0.1:2381 with `podpatch apply --force` on each node."
)


def check(restart: Restart) -> Blocker | None:
    observed, config, manifest = restart.observed, restart.config, restart.observed.file.manifest
    if not (config.verify and is_one_node_at_a_time(manifest)) or config.force or restart.resumes_attempt:
        return None
    is_etcd = runs_etcd(manifest)
    statuses = [status for pod, status in observed.etcd.items() if pod == manifest.name or not is_etcd]
    # Restarting a pod that is down costs nothing, unless it is an etcd member that still counts towards the quorum.
    # A new change would probably fail on such a pod, so it goes ahead only after `retry`.
    in_quorum = is_etcd and any(it and it.has_leader for it in statuses)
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


RULE = BlockerRule(86, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR}, check)
