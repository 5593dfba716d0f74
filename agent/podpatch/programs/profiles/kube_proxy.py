"""kube-proxy. It has no probes, and its health port answers before any rule is synced, so its metrics are checked."""

from podpatch.programs.kube_proxy import metrics_address
from podpatch.programs.profile import MetricsAddress, Profile
from podpatch.programs.values import Flags, last, parse_decimal, parse_int32, split_address


def _sync_metrics(flags: Flags) -> MetricsAddress:
    address = last(flags, "metrics-bind-address", "127.0.0.1:10249")
    port = split_address(address)[1]
    number = parse_int32(last(flags, "metrics-port", "10249")) if port is None else parse_decimal(port)
    # An empty address and port 0 are the documented ways to turn the metrics off.
    return MetricsAddress(*metrics_address(flags), certain=bool(address and number and not last(flags, "config")))


PROFILE = Profile(program="kube-proxy", sync_metrics=_sync_metrics)
