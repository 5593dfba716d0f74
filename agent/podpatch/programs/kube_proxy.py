"""What a change of flags means for kube-proxy, and where a kube-proxy with given flags listens.

Only what a patch changes is judged: providers' builds have flags and gates of their own, and their files run.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from podpatch.programs.flag_table import is_newer, nearest_release
from podpatch.programs.images import image_name
from podpatch.programs.kube_proxy_faults import Fault, faults, is_idle, proxy_mode
from podpatch.programs.values import Flags, last, parse_boolean, parse_decimal, parse_int32, parse_ip, split_address

__all__ = [
    "Finding",
    "Flags",
    "health_address",
    "is_kube_proxy",
    "judge_alone",
    "judge_flags",
    "metrics_address",
    "overridden_by_config",
]

# Logging, and what is no part of the configuration file at all.
_BESIDE_CONFIG = re.compile(
    r"config|hostname-override|master|v|vmodule|log-.*|logging-format|cleanup|init-only|write-config-to|version|help"
)


class Finding(NamedTuple):
    flag: str
    cause: str
    fix: str
    error: bool


def is_kube_proxy(container: Mapping[str, Any]) -> bool:
    """By its name, or by its image if it starts that program: some containers have the image for its iptables."""
    if container.get("name") == "kube-proxy":
        return True
    command = " ".join(map(str, container.get("command") or ()))
    words = " ".join([command, *map(str, container.get("args") or ())])
    has_image = re.fullmatch(r"kube-proxy(-\w+)?", image_name(str(container.get("image") or "")))
    return bool(has_image and (not command or re.search(r"(^|[\s/])kube-proxy(\s|$)", words)))


def judge_flags(before: Flags, after: Flags, version: tuple[int, ...] | None) -> list[Finding]:
    """What the change brings, errors first."""
    changed = [name for name in {**before, **after} if list(before.get(name, ())) != list(after.get(name, ()))]
    if not changed:
        return []
    old = {fault.cause for fault in faults(_in_effect(before), version)}
    found = [fault for fault in faults(_in_effect(after), version) if fault.cause not in old]
    found += _config_faults(before, after, changed)
    if not any(fault.certain for fault in found):
        found += _risks(_in_effect(before), _in_effect(after), changed)
        found += _deprecations(_in_effect(after), changed, version)
    return _findings(found, changed)


def judge_alone(flags: Flags, lowest: tuple[int, ...] | None = None) -> list[Finding]:
    """What can be said of a patch's own flags, with no manifest. `lowest` is the oldest version that it is for."""
    version = lowest if is_newer(lowest) else None
    found = [*faults(_in_effect(flags), version, whole=False), *_config_faults({}, flags, list(flags))]
    if not any(fault.certain for fault in found):
        found += _risks({}, _in_effect(flags), [])
        found += _deprecations(_in_effect(flags), list(flags), None)
    return _findings(found, list(flags))


def overridden_by_config(flags: Flags) -> list[str]:
    """The flags that kube-proxy silently ignores, since it reads a configuration file."""
    return [name for name in flags if not _BESIDE_CONFIG.fullmatch(name)] if last(flags, "config") else []


def metrics_address(flags: Flags) -> tuple[str, int]:
    """The address that it binds, 0.0.0.0 included. With --config, which we don't read, the default."""
    return _address(_in_effect(flags), "metrics", "127.0.0.1", 10249)


def health_address(flags: Flags) -> tuple[str, int]:
    return _address(_in_effect(flags), "healthz", "0.0.0.0", 10256)


def _address(flags: Flags, server: str, default_host: str, default_port: int) -> tuple[str, int]:
    host, port = split_address(last(flags, f"{server}-bind-address") or f"{default_host}:{default_port}")
    # The deprecated --metrics-port and --healthz-port count only for an address with no port of its own.
    number = parse_int32(last(flags, f"{server}-port")) if port is None else parse_decimal(port)
    return host, number or default_port


def _in_effect(flags: Flags) -> Flags:
    ignored = overridden_by_config(flags)
    return {name: values for name, values in flags.items() if values and name not in ignored}


def _findings(found: list[Fault], changed: list[str]) -> list[Finding]:
    findings = [
        Finding(blamed[0], fault.cause, fault.fix, fault.certain)
        for fault in found
        if (blamed := [name for name in (*fault.flags, "config") if name in changed])
    ]
    return sorted(dict.fromkeys(findings), key=lambda finding: not finding.error)


def _config_faults(before: Flags, after: Flags, changed: list[str]) -> Iterator[Fault]:
    if not last(after, "config"):
        return
    ignored = overridden_by_config({**before, **after} if last(before, "config") else after)
    for name in ignored:
        if name in changed:
            cause = f"kube-proxy ignores the flag '{name}' when it has --config"
            yield Fault((name,), cause, f"Change the setting in {last(after, 'config')!r} instead.")
    if not last(before, "config") and (lost := [name for name in ignored if name not in changed]):
        cause = f"with --config, kube-proxy ignores these flags of the manifest: {', '.join(lost)}"
        yield Fault(("config",), cause, "Make sure that the file has those settings.", certain=False)


def _risks(before: Flags, after: Flags, changed: list[str]) -> Iterator[Fault]:
    """What kube-proxy will do as told, but the operator may not have meant."""

    def risk(flags: tuple[str, ...], cause: str, fix: str) -> Fault:
        return Fault(flags, cause, fix, certain=False)

    metrics, health = metrics_address(after), health_address(after)
    if _is_open(metrics) and metrics != metrics_address(before):
        cause = f"kube-proxy's unauthenticated metrics will be open beyond loopback, on {_show(metrics)}"
        yield risk(
            ("metrics-bind-address", "metrics-port"), cause, "Limit who can reach that port, or use podpatch's relay."
        )
    if _is_profiled(after) and not _is_profiled(before):
        cause = f"kube-proxy's /debug/pprof will be open beyond loopback, on {_show(metrics)}"
        yield risk(("profiling", "metrics-bind-address"), cause, "Turn profiling off when you are done.")
    old_health, flags = health_address(before), ("healthz-bind-address", "healthz-port")
    if _is_open(health) and not _is_open(old_health):
        cause = f"kube-proxy's health port will be open beyond loopback, on {_show(health)}"
        yield risk(flags, cause, "Limit who can reach that port.")
    elif health[1] != old_health[1] or (health[0] != old_health[0] and health[0] not in ("0.0.0.0", "::")):
        cause = f"the health port that load balancers probe moves from {_show(old_health)} to {_show(health)}"
        yield risk(flags, cause, "A load balancer that gets no answer sends the node no traffic: change its probe too.")
    if proxy_mode(before) != proxy_mode(after):
        cause = f"the proxy mode changes to {proxy_mode(after)}, and rules of the mode that it leaves can stay behind"
        yield risk(
            ("proxy-mode",), f"{cause}, after a rollback too", "Prefer new nodes for it, or reboot each node after."
        )
    for name in changed:
        if name in after and name in nearest_release(None).types and is_idle(after, name):
            yield risk((name,), f"'{name}' has no effect in {proxy_mode(after)} mode", "Remove it, or set proxy-mode.")


def _deprecations(flags: Flags, changed: list[str], version: tuple[int, ...] | None) -> Iterator[Fault]:
    if proxy_mode(flags) == "ipvs" and (version is None or version >= (1, 35)):
        names = ("proxy-mode", *(name for name in changed if name.startswith("ipvs-")))
        yield Fault(names, "ipvs mode is deprecated from Kubernetes 1.35", "Plan a move to nftables.", certain=False)


def _is_open(address: tuple[str, int]) -> bool:
    host = parse_ip(address[0])
    return host is None or not host.is_loopback


def _is_profiled(flags: Flags) -> bool:
    return bool(parse_boolean(last(flags, "profiling"))) and _is_open(metrics_address(flags))


def _show(address: tuple[str, int]) -> str:
    return "[{}]:{}".format(*address) if ":" in address[0] else "{}:{}".format(*address)
