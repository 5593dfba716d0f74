"""kube-proxy. It has no probes, and its health port answers before any rule is synced, so its metrics are checked."""

import re
from collections.abc import Iterator

from podpatch.programs.profile import FlagFinding, FlagSet, MetricsAddress, Profile
from podpatch.programs.rules import between
from podpatch.programs.validation import needs_gate
from podpatch.programs.values import (
    Flags,
    last,
    parse_boolean,
    parse_cidr,
    parse_decimal,
    parse_duration,
    parse_int32,
    parse_ip,
    split_address,
)
from podpatch.programs.variables import references

_NOT_NEGATIVE = re.compile(r"(conntrack|ipvs|iptables)-.*|kube-api-burst")
_POSITIVE = {"config-sync-period", "iptables-sync-period", "ipvs-sync-period"}
_FLAG_FOR_DETECT_MODE = {"BridgeInterface": "pod-bridge-interface", "InterfaceNamePrefix": "pod-interface-name-prefix"}


def bind_address(flags: Flags, server: str = "metrics") -> MetricsAddress:
    """Where kube-proxy serves its metrics or healthz.

    It is not certain with a --config file, which podpatch does not read, nor with an empty address or port 0, which
    are the documented ways to turn the server off.
    """
    default_host, default_port = {"metrics": ("127.0.0.1", 10249), "healthz": ("0.0.0.0", 10256)}[server]
    address = last(flags, f"{server}-bind-address", f"{default_host}:{default_port}")
    if not address or last(flags, "config"):
        return MetricsAddress(default_host, default_port, certain=False)
    host, port = split_address(address)
    # The deprecated --metrics-port and --healthz-port count only for an address with no port of its own.
    number = parse_int32(last(flags, f"{server}-port", str(default_port))) if port is None else parse_decimal(port)
    return MetricsAddress(host, number or default_port, certain=bool(number))


def _mode(given: FlagSet) -> str:
    return given.value("proxy-mode") or "iptables"


def _is_unused(given: FlagSet, name: str) -> bool:
    """Whether the flag belongs to another proxy mode."""
    if _mode(given) == "ipvs":
        return name in ("iptables-sync-period", "iptables-min-sync-period")
    return name.startswith("ipvs-")


def _is_validated(given: FlagSet, name: str) -> bool:
    """Whether kube-proxy checks the flag's value. It skips another mode's flags, except iptables' before 1.31."""
    always = given.table.minor < (1, 31) and name.startswith("iptables-")
    return always or not _is_known(given, "proxy-mode") or not _is_unused(given, name)


def _is_known(given: FlagSet, name: str) -> bool:
    """With no manifest, only the flags that the patch sets are known."""
    return given.complete or name in given.flags


def _negative_or_zero(given: FlagSet) -> Iterator[FlagFinding]:
    for name in given.flags:
        parse = {"duration": parse_duration, "int32": parse_int32}.get(given.table.types.get(name, ""))
        number = parse(given.value(name)) if parse else None
        if number is None or not _is_validated(given, name):
            continue
        if name in _POSITIVE and number <= 0:
            yield given.invalid(name, "It must be above 0.", "proxy-mode")
        elif _NOT_NEGATIVE.fullmatch(name) and number < 0:
            yield given.invalid(name, "It can't be negative.", "proxy-mode")


def _sync_periods(given: FlagSet) -> Iterator[FlagFinding]:
    for mode in ("iptables", "ipvs"):
        least, most = f"{mode}-min-sync-period", f"{mode}-sync-period"
        low, high = (parse_duration(given.value(name)) or 0 for name in (least, most))
        if low > high > 0 and _is_validated(given, least):
            limit = given.value(most) + ("" if most in given.flags else ", its default")
            cause = f"'{least}' ({given.value(least)}) is above '{most}' ({limit}), which kube-proxy refuses"
            yield FlagFinding((least, most, "proxy-mode"), cause, "Lower the first or raise the second.")


def _cidrs(given: FlagSet) -> Iterator[FlagFinding]:
    names = [name for name in ("nodeport-addresses", "ipvs-exclude-cidrs") if not _is_unused(given, name)]
    lists = {name: given.items(name) for name in names}
    pods = given.value("cluster-cidr")
    if pods and (given.value("detect-local-mode") in ("", "ClusterCIDR") or given.table.minor < (1, 31)):
        lists["cluster-cidr"] = pods.split(",")
        families = [address.version for item in lists["cluster-cidr"] if (address := parse_cidr(item))]
        if len(families) > len(set(families)):
            fix = "It takes at most one IPv4 and one IPv6 range, unless detect-local-mode leaves it unused."
            finding = given.invalid("cluster-cidr", fix, "detect-local-mode")
            yield finding._replace(error=_is_known(given, "detect-local-mode"))
    for name, items in lists.items():
        for item in dict.fromkeys(items):
            if name == "nodeport-addresses" and item in ("primary", "localhost", "all"):
                since = 31 if items == ["primary"] else 37
                if (given.version or given.table.minor) < (1, since):
                    cause = f"{name} {','.join(items)!r} needs kube-proxy 1.{since} or newer"
                    fix = "Limit the patch with `versions`."
                    yield FlagFinding((name,), cause, fix, error=given.version is not None)
            elif not references(item) and parse_cidr(item) is None:
                cause = f"{item!r} in kube-proxy's flag '{name}' is not a CIDR range"
                fix = "Write it as in 10.0.0.0/8, with no spaces."
                yield FlagFinding((name, "proxy-mode", "detect-local-mode"), cause, fix, error=not given.newer)


def _mode_requirements(given: FlagSet) -> Iterator[FlagFinding]:
    mode = given.value("detect-local-mode")
    if given.complete and (needed := _FLAG_FOR_DETECT_MODE.get(mode)) and not given.value(needed):
        cause = f"detect-local-mode {mode} needs the flag '{needed}'"
        yield FlagFinding(("detect-local-mode", needed), cause, "Set both.")
    if _mode(given) == "nftables":
        yield from needs_gate(given, "proxy-mode", "NFTablesProxyMode")


def _exposed_ports(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    old_metrics, metrics = bind_address(before.flags)[:2], bind_address(after.flags)[:2]
    old_health, health = bind_address(before.flags, "healthz")[:2], bind_address(after.flags, "healthz")[:2]
    if _is_exposed(metrics) and metrics != old_metrics:
        cause = f"kube-proxy's unauthenticated metrics will be open beyond loopback, on {_host_port(metrics)}"
        fix = "Limit who can reach that port, or use podpatch's relay."
        yield FlagFinding(("metrics-bind-address", "metrics-port"), cause, fix, error=False)
    if _exposes_pprof(after) and not _exposes_pprof(before):
        cause = f"kube-proxy's /debug/pprof will be open beyond loopback, on {_host_port(metrics)}"
        fix = "Turn profiling off when you are done."
        yield FlagFinding(("profiling", "metrics-bind-address"), cause, fix, error=False)
    flags = ("healthz-bind-address", "healthz-port")
    if _is_exposed(health) and not _is_exposed(old_health):
        cause = f"kube-proxy's health port will be open beyond loopback, on {_host_port(health)}"
        yield FlagFinding(flags, cause, "Limit who can reach that port.", error=False)
    elif health[1] != old_health[1] or health[0] not in (old_health[0], "0.0.0.0", "::"):
        cause = f"the health port that load balancers probe moves from {_host_port(old_health)} to {_host_port(health)}"
        fix = "A load balancer that gets no answer sends the node no traffic: change its probe too."
        yield FlagFinding(flags, cause, fix, error=False)


def _mode_changes(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    mode = _mode(after)
    if mode != _mode(before):
        cause = f"the proxy mode changes to {mode}, and the old mode's rules can stay behind, after a rollback too"
        yield FlagFinding(("proxy-mode",), cause, "Prefer new nodes for it, or reboot each node after.", error=False)
    if mode == "ipvs" and (after.version or after.table.minor) >= (1, 35):
        names = ("proxy-mode", *(name for name in after.flags if name.startswith("ipvs-")))
        cause = "ipvs mode is deprecated from Kubernetes 1.35"
        yield FlagFinding(names, cause, "Plan a move to nftables.", error=False)
    if not after.complete:
        return
    for name, values in after.flags.items():
        if values != before.flags.get(name) and name in after.table.types and _is_unused(after, name):
            cause = f"'{name}' has no effect in {mode} mode"
            yield FlagFinding((name,), cause, "Remove it, or set proxy-mode.", error=False)


def _unused_settings(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    if parse_int32(after.value("conntrack-max-per-core")) == 0 and parse_int32(after.value("conntrack-min")):
        cause = "with conntrack-max-per-core 0, kube-proxy ignores 'conntrack-min' and stops sizing the table"
        fix = "For a fixed size, set conntrack-max-per-core to 1."
        yield FlagFinding(("conntrack-min", "conntrack-max-per-core"), cause, fix, error=False)
    mode = after.value("detect-local-mode")
    if after.value("cluster-cidr") and mode not in ("", "ClusterCIDR"):
        cause = f"with detect-local-mode {mode}, kube-proxy does not use 'cluster-cidr' to tell local traffic"
        yield FlagFinding(("cluster-cidr",), cause, "Remove it, or set detect-local-mode to ClusterCIDR.", error=False)


def _listeners(flags: Flags) -> list[tuple[str, str]]:
    addresses = (bind_address(flags, server) for server in ("metrics", "healthz"))
    return [(address.host, str(address.port)) for address in addresses if address.certain]


def _is_exposed(address: tuple[str, int]) -> bool:
    host = parse_ip(address[0])
    return host is None or not host.is_loopback


def _exposes_pprof(given: FlagSet) -> bool:
    return bool(parse_boolean(given.value("profiling"))) and _is_exposed(bind_address(given.flags)[:2])


def _host_port(address: tuple[str, int]) -> str:
    return "[{}]:{}".format(*address) if ":" in address[0] else "{}:{}".format(*address)


PROFILE = Profile(
    program="kube-proxy",
    sync_metrics=bind_address,
    # With --config, only these flags still count: logging, and those that override the file or have no field in it.
    config_file=(
        "config",
        "hostname-override|master|v|vmodule|log-.*|logging-format|cleanup|init-only|write-config-to|version|help",
    ),
    rules=(
        between("iptables-masquerade-bit", 0, 31),
        between("oom-score-adj", -1000, 1000),
        _negative_or_zero,
        _sync_periods,
        _cidrs,
        _mode_requirements,
    ),
    risk_rules=(_exposed_ports, _mode_changes, _unused_settings),
    retired_flags={"udp-timeout": "Remove it: it was for the userspace mode, which is gone."},
    node_name_flags=("hostname-override",),
    node_address_flags=("bind-address", "healthz-bind-address", "metrics-bind-address"),
    listeners=_listeners,
)
