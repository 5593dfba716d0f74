"""What is special about etcd and the API server: they restart on one node at a time, and may take the API with them."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from podpatch.core.pod.changes import profiles_in
from podpatch.core.pod.checks import ProbeTarget
from podpatch.core.pod.etcd_status import EtcdStatus
from podpatch.manifest.pod import Manifest
from podpatch.patch.fields import mappings
from podpatch.patch.target import flags_of
from podpatch.programs.values import last

LOCK_BLOCKER = "control-plane-lock"
NOSPACE = "NOSPACE"  # the alarm that etcd's /health names when a member has reached its quota


@lru_cache(maxsize=32)  # each iteration asks about every manifest on the node
def is_one_node_at_a_time(manifest: Manifest) -> bool:
    return any(profile.one_node_at_a_time for profile in profiles_in(manifest))


def runs_etcd(manifest: Manifest) -> bool:
    return any(profile.program == "etcd" for profile in profiles_in(manifest))


@lru_cache(maxsize=4)
def etcd_metrics_of(manifest: Manifest) -> ProbeTarget | None:
    """Where the pod's etcd serves its metrics over plain HTTP, if its flags or its environment say."""
    urls = ",".join(etcd_setting(manifest, flag) for flag in ("listen-metrics-urls", "listen-client-urls"))
    return next(filter(None, map(_plain_http, urls.split(","))), None)


@lru_cache(maxsize=32)
def etcd_setting(manifest: Manifest, flag: str) -> str:
    """The value that the pod's etcd gets, from its flags or its environment. Empty if it gets none."""
    for container, profile in zip(manifest.pod["spec"]["containers"], profiles_in(manifest), strict=True):
        if profile.program == "etcd":
            environment = {entry.get("name"): entry.get("value") for entry in mappings(container, "env")}
            variable = environment.get(f"ETCD_{flag.upper().replace('-', '_')}")
            if value := last(flags_of(container, profile.program) or {}, flag) or str(variable or ""):
                return value
    return ""


def outage_warning(manifest: Manifest, etcd: Mapping[str, EtcdStatus | None], problem: str | None) -> str:
    """What a restart of this pod costs the cluster, if anything. `problem` is what its check finds wrong before."""
    if runs_etcd(manifest) and NOSPACE in (problem or ""):
        fix = "Once every member's quota is above its database's size, run `etcdctl alarm disarm`"
        return f"etcd has the alarm {NOSPACE} and refuses every write, which a restart does not end. {fix}"
    if runs_etcd(manifest):
        members = status.members if (status := etcd.get(manifest.name)) else 0
        if members not in (1, 2):
            return ""
        size = "a single member" if members == 1 else "only two members"
        return f"etcd has {size}, so it has no quorum and the API is unavailable while {manifest.name} restarts"
    if is_one_node_at_a_time(manifest):
        # A node can't tell: an API server that is down leaves no trace in the cluster.
        return f"unless another node runs an API server, the API is unavailable while {manifest.name} restarts"
    return ""


def _plain_http(url: str) -> ProbeTarget | None:
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    if parts.scheme != "http" or not port:
        return None
    # A variable, such as $(POD_IP), stands for one of the node's addresses.
    return ProbeTarget("metrics", "" if "$" in host else host, port, "/metrics")
