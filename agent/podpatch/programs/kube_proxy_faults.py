"""The flags with which kube-proxy would not start or not stay, by the rules of its own validation."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from podpatch.errors import did_you_mean
from podpatch.manifest.quantity import parse_quantity
from podpatch.programs.durations import parse_duration
from podpatch.programs.flag_table import Release, is_newer, nearest_release, releases
from podpatch.programs.values import (
    Flags,
    last,
    parse_boolean,
    parse_cidr,
    parse_decimal,
    parse_float32,
    parse_int32,
    parse_ip,
    split_address,
)
from podpatch.programs.variables import references


class Fault(NamedTuple):
    flags: tuple[str, ...]  # a change to any of these can bring it about
    cause: str
    fix: str
    certain: bool = True


def _is_address(text: str) -> bool:
    host, port = split_address(text)
    return not text or (parse_ip(host) is not None and (port is None or 0 < (parse_decimal(port) or 0) < 65536))


def _is_duration(text: str) -> bool:
    seconds = parse_duration(text)
    return seconds is not None and abs(seconds) < 2**63 / 1e9


_TYPES: Mapping[str, tuple[Callable[[str], bool], str]] = {
    "bool": (lambda text: parse_boolean(text) is not None, "true or false"),
    "duration": (_is_duration, "a duration with its unit, such as 30s or 1m30s"),
    "int32": (lambda text: parse_int32(text) is not None, "a whole number below 2147483648"),
    "float32": (lambda text: parse_float32(text) is not None, "a number"),
    "Level": (lambda text: (level := parse_decimal(text)) is not None and level >= 0, "a whole number from 0 up"),
    "ip": (lambda text: not text or parse_ip(text) is not None, "an IP address"),
    "ipport": (_is_address, "an IP address and a port, such as 0.0.0.0:10249 or [::]:10249"),
    "quantity": (lambda text: parse_quantity(text) is not None, "a size such as 512 or 2Ki"),
    "port-range": (lambda text: bool(re.fullmatch(r"([0-9]+([-+][0-9]+)?)?", text)), "a range such as 100-200"),
    "pattern=N,...": (lambda text: bool(re.fullmatch(r"([^=,]+=\+?[0-9]+(,|\Z)|,)*", text)), "pattern=N,pattern=N"),
}
_REPEATABLE = {"strings", "mapStringBool", "pattern=N,..."}
_RANGES = {"iptables-masquerade-bit": (0, 31), "oom-score-adj": (-1000, 1000)}
_NOT_NEGATIVE = re.compile(r"(conntrack|ipvs|iptables)-.*|kube-api-burst")
_POSITIVE = {"config-sync-period", "iptables-sync-period", "ipvs-sync-period"}
_INTERFACES = {"BridgeInterface": "pod-bridge-interface", "InterfaceNamePrefix": "pod-interface-name-prefix"}
_ALPHA_LOGGING = re.compile(r"log-(json|text)-(split-stream|info-buffer-size)")


def proxy_mode(flags: Flags) -> str:
    return last(flags, "proxy-mode") or "iptables"


def is_idle(flags: Flags, name: str) -> bool:
    """Whether the flag belongs to another proxy mode, so that kube-proxy makes no use of it."""
    if proxy_mode(flags) == "ipvs":
        return name in ("iptables-sync-period", "iptables-min-sync-period")
    return name.startswith("ipvs-")


def _is_checked(flags: Flags, name: str, release: Release) -> bool:
    return not is_idle(flags, name) or (release.minor < (1, 31) and name.startswith("iptables-"))


def faults(flags: Flags, version: tuple[int, ...] | None, *, whole: bool = True) -> Iterator[Fault]:
    """`whole` is false for a patch's flags alone, where a flag that is missing may be in the manifest."""
    release = nearest_release(version)
    exact = version is not None and version[:2] == release.minor
    for name, values in flags.items():
        if name not in release.types:
            certain = exact or (not whole and version is None and _is_slip(name, list(release.types)))
            yield _unknown(name, f"flag {name!r}", name, list(release.types), release, certain=certain)
            continue
        for value in values:
            if not references(value):
                yield from _value_faults(name, value, release, exact=exact)
        if len(set(values)) > 1 and release.types[name] not in _REPEATABLE:
            fix = "Give it one value, with commas between the parts if it takes several."
            yield Fault((name,), f"kube-proxy uses only the last of the values of '{name}'", fix, certain=False)
        if not whole or _is_checked(flags, name, release):
            yield from _range_faults(name, last(flags, name), release.types[name])
    yield from _gate_faults(flags, release, version if exact else None)
    yield from _period_faults(flags, release, whole=whole)
    yield from _cidr_faults(flags, release, version)
    yield from _exit_faults(flags)
    if whole:
        yield from _companion_faults(flags, release, exact=exact)


def _unknown(flag: str, what: str, word: str, known: Sequence[str], release: Release, *, certain: bool) -> Fault:
    fix = did_you_mean(word, known)
    if certain:
        fix = fix or "Remove it, or keep the patch to the versions that have it with `versions`."
        return Fault((flag,), f"kube-proxy {_minor(release)} has no {what}", fix)
    cause = f"podpatch knows no {what} in kube-proxy {_minor(release)}, and can't tell whether this image has it"
    return Fault((flag,), cause, fix or "If it hasn't, kube-proxy exits and the node rolls back.", certain=False)


def _minor(release: Release) -> str:
    return ".".join(map(str, release.minor))


def _value_faults(name: str, value: str, release: Release, *, exact: bool) -> Iterator[Fault]:
    kind = release.types[name]
    if kind in _TYPES and not _TYPES[kind][0](value):
        yield Fault((name,), f"kube-proxy's flag '{name}' can't be {value!r}", f"It takes {_TYPES[kind][1]}.")
    elif name in release.choices and kind != "strings" and value not in release.choices[name]:
        choices = [choice for choice in release.choices[name] if choice]
        fault = _unknown(name, f"{name} {value!r}", value, choices, release, certain=exact)
        yield fault._replace(fix=did_you_mean(value, choices) or f"It takes {', '.join(choices)}.")
    elif name == "show-hidden-metrics-for-version" and exact and value:
        previous = f"{release.minor[0]}.{release.minor[1] - 1}"
        if value != previous:
            cause = f"kube-proxy {_minor(release)} can't show the hidden metrics of {value!r}"
            yield Fault((name,), cause, f"It takes only the version before its own, {previous}.")


def _range_faults(name: str, value: str, kind: str) -> Iterator[Fault]:
    number = parse_duration(value) if kind == "duration" else parse_int32(value) if kind == "int32" else None
    if number is None:
        return
    cause = f"kube-proxy's flag '{name}' can't be {value!r}"
    if name in _RANGES and not _RANGES[name][0] <= number <= _RANGES[name][1]:
        yield Fault((name,), cause, "It takes a number from {} to {}.".format(*_RANGES[name]))
    elif name in _POSITIVE and number <= 0:
        yield Fault((name, "proxy-mode"), cause, "It must be above 0.")
    elif _NOT_NEGATIVE.fullmatch(name) and number < 0:
        yield Fault((name, "proxy-mode"), cause, "It can't be negative.")


def _gates(flags: Flags) -> dict[str, str]:
    pairs = [item.partition("=") for value in flags.get("feature-gates", ()) for item in value.split(",") if item]
    return {name.strip(): value.strip() for name, _, value in pairs}


def _gate_faults(flags: Flags, release: Release, version: tuple[int, ...] | None) -> Iterator[Fault]:
    for gate, value in _gates(flags).items():
        stage, _, default = release.gates.get(gate, "").partition(" ")
        if references(gate + value):
            continue
        if parse_boolean(value) is None:
            yield Fault(("feature-gates",), f"feature gate {gate!r} can't be {value!r}", "It takes true or false.")
        elif not stage:
            certain = version is not None and _surely_lacks(release, gate, version)
            yield _unknown(
                "feature-gates", f"feature gate {gate!r}", gate, list(release.gates), release, certain=certain
            )
        elif stage == "locked" and parse_boolean(value) != parse_boolean(default):
            cause = f"kube-proxy {_minor(release)} has feature gate {gate!r} locked to {default}"
            yield Fault(("feature-gates",), cause, "Remove it.", certain=version is not None)


def _surely_lacks(release: Release, gate: str, version: tuple[int, ...]) -> bool:
    """--help omits gates that have graduated, and patch releases and providers' builds add some: few cases are sure."""
    having = [other.minor for other in releases() if gate in other.gates]
    if having:  # then the program was asked about it
        return having[0] < release.minor or version <= tuple(release.version)
    return _is_slip(gate, list(release.gates))


def _is_slip(word: str, known: Sequence[str]) -> bool:
    """Whether a name is a known one but for its case or one slip of the finger, rather than a new one."""

    def shortened(name: str) -> set[str]:
        return {name.lower()[:at] + name.lower()[at + 1 :] for at in range(len(name) + 1)}

    return 8 <= len(word) <= 100 and any(shortened(word) & shortened(name) for name in known)


def _period_faults(flags: Flags, release: Release, *, whole: bool) -> Iterator[Fault]:
    for mode in ("iptables", "ipvs"):
        names = least, most = f"{mode}-min-sync-period", f"{mode}-sync-period"
        texts = [last(flags, name, release.periods[name] if whole else "") for name in names]
        low, high = map(parse_duration, texts)
        if (
            low is not None
            and high is not None
            and low > high > 0
            and (not whole or _is_checked(flags, least, release))
        ):
            default = "" if flags.get(most) else ", its default"
            cause = f"'{least}' ({texts[0]}) is above '{most}' ({texts[1]}{default}), which kube-proxy refuses"
            yield Fault((*names, "proxy-mode"), cause, "Lower the first or raise the second.")


def _cidr_faults(flags: Flags, release: Release, version: tuple[int, ...] | None) -> Iterator[Fault]:
    lists = {
        name: [item for value in flags.get(name, ()) if value for item in value.split(",")]
        for name in ("nodeport-addresses", "ipvs-exclude-cidrs")
        if not is_idle(flags, name)
    }
    pods = last(flags, "cluster-cidr")
    if pods and (last(flags, "detect-local-mode") in ("", "ClusterCIDR") or release.minor < (1, 31)):
        lists["cluster-cidr"] = pods.split(",")
        families = [address.version for item in lists["cluster-cidr"] if (address := parse_cidr(item))]
        if len(families) > len(set(families)):
            cause = f"kube-proxy's flag 'cluster-cidr' can't be {pods!r}"
            yield Fault(("cluster-cidr", "detect-local-mode"), cause, "It takes at most one IPv4 and one IPv6 range.")
    for name, items in lists.items():
        for item in items:
            if name == "nodeport-addresses" and item in ("primary", "localhost", "all"):
                since = (1, 31) if items == ["primary"] else (1, 37)
                if version is not None and version < since:
                    cause = f"kube-proxy {_minor(release)} has no {name} {','.join(items)!r}"
                    yield Fault((name,), cause, f"It needs 1.{since[1]}: limit the patch with `versions`.")
                elif version is None and since > release.minor:
                    cause = f"{name} {','.join(items)!r} needs kube-proxy 1.{since[1]}"
                    yield Fault((name,), cause, "Limit the patch with `versions`.", certain=False)
            elif not references(item) and parse_cidr(item) is None:
                cause = f"{item!r} in kube-proxy's flag '{name}' is not a CIDR range"
                fix = "Write it as in 10.0.0.0/8, with no spaces."
                yield Fault((name, "proxy-mode", "detect-local-mode"), cause, fix, certain=not is_newer(version))


def _exit_faults(flags: Flags) -> Iterator[Fault]:
    exits = [name for name in ("cleanup", "init-only", "help") if parse_boolean(last(flags, name))]
    exits += ["write-config-to"] if last(flags, "write-config-to") else []
    exits += ["version"] if last(flags, "version") == "raw" or parse_boolean(last(flags, "version")) else []
    for name in exits:
        yield Fault(
            (name,), f"with '{name}', kube-proxy does that one job and exits", "Remove it: a node needs its proxy."
        )


def _companion_faults(flags: Flags, release: Release, *, exact: bool) -> Iterator[Fault]:
    """Flags that need another flag or a feature gate."""
    mode = last(flags, "detect-local-mode")
    if mode in _INTERFACES and not last(flags, _INTERFACES[mode]):
        needed = _INTERFACES[mode]
        yield Fault(("detect-local-mode", needed), f"detect-local-mode {mode} needs the flag '{needed}'", "Set both.")
    if last(flags, "vmodule") and last(flags, "logging-format") == "json":
        yield Fault(("vmodule", "logging-format"), "'vmodule' works only with the text log format", "Remove one.")
    needs = {
        name: "LoggingAlphaOptions"
        for name in flags
        if _ALPHA_LOGGING.fullmatch(name) and (parse_boolean(last(flags, name)) or parse_quantity(last(flags, name)))
    }
    if proxy_mode(flags) == "nftables":
        needs["proxy-mode"] = "NFTablesProxyMode"
    if last(flags, "logging-format") == "json":
        needs["logging-format"] = "LoggingBetaOptions"
    gates = _gates(flags)
    for name, gate in needs.items():
        stage, _, default = release.gates.get(gate, "").partition(" ")
        if parse_boolean(gates.get(gate, gates.get(f"All{stage.title()}", default))) is False:
            cause = f"kube-proxy {_minor(release)} takes {name}={last(flags, name)} only with feature gate {gate}"
            yield Fault((name, "feature-gates"), cause, f"Add `feature-gates: {{{gate}: true}}`.", certain=exact)
