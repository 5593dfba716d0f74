"""Flag values as Go's and Kubernetes' parsers read them. Each parser gives None for what they refuse."""

import re
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

Flags = Mapping[str, Sequence[str]]  # each flag's values in order, by its name without leading dashes

_DIGITS = r"0[xX](?:_?[0-9a-fA-F])+|0[bB](?:_?[01])+|0[oO](?:_?[0-7])+|0(?:_?[0-7])*|[1-9](?:_?[0-9])*"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"


def last(flags: Flags, name: str, default: str = "") -> str:
    """The flag's value. If it is repeated, the last one counts."""
    return flags[name][-1] if flags.get(name) else default


def parse_boolean(text: str) -> bool | None:
    if text in ("1", "t", "T", "true", "TRUE", "True"):
        return True
    return False if text in ("0", "f", "F", "false", "FALSE", "False") else None


def parse_integer(text: str, low: int = -(2**63), high: int = 2**63 - 1) -> int | None:
    """As Go's flags read one, where 010 is eight and 0x10 is sixteen."""
    if len(text) > 64 or not re.fullmatch(rf"[-+]?(?:{_DIGITS})", text):
        return None
    number = int(text, 8 if re.fullmatch(r"[-+]?0[0-7_]*", text) else 0)
    return number if low <= number <= high else None


def parse_int32(text: str) -> int | None:
    return parse_integer(text, -(2**31), 2**31 - 1)


def parse_decimal(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,64}", text) and abs(int(text)) < 2**31 else None


def parse_float32(text: str) -> float | None:
    if re.fullmatch(r"[-+]?inf(inity)?|nan", text, re.IGNORECASE):
        return float(text)
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return None
    return float(text) if abs(float(text)) < 3.4028236e38 else None


def parse_ip(text: str) -> IPv4Address | IPv6Address | None:
    """Kubernetes allows leading zeros, and no zone."""
    try:
        return None if "%" in text else ip_address(re.sub(r"(?<![0-9a-fA-F])0+(?=[0-9])", "", text))
    except ValueError:
        return None


def parse_cidr(text: str) -> IPv4Address | IPv6Address | None:
    """The address before the slash."""
    host, _, length = text.partition("/")
    address = parse_ip(host)
    return address if address and re.fullmatch("[0-9]{1,9}", length) and int(length) <= address.max_prefixlen else None


def split_address(text: str) -> tuple[str, str | None]:
    """The host and the port, if there is one, of 10.0.0.1:80, [::1]:80, 10.0.0.1 or ::1."""
    found = re.fullmatch(r"\[([^]]*)\]:([^:]*)|([^:]*):([^:]*)", text)
    return (found[1] or found[3] or "", found[2] or found[4] or "") if found else (text, None)


def is_address(text: str) -> bool:
    """An IP address, with or without a port."""
    host, port = split_address(text)
    return parse_ip(host) is not None and (port is None or 0 < (parse_decimal(port) or 0) < 65536)


def parse_duration(text: str) -> float | None:
    """The seconds in a text such as 1m30s, or None if Go would refuse it."""
    if not re.fullmatch(rf"[-+]?(?:0|(?:{_TERM})+)", text):
        return None
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    return -seconds if text.startswith("-") else seconds
