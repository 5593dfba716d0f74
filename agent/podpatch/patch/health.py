"""A patch's `health` section: which checks verify a change, and how long they may take."""

import re
from collections.abc import Sequence
from enum import StrEnum
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any, NamedTuple

from podpatch.errors import Refusal, did_you_mean
from podpatch.patch.model import Patch
from podpatch.patch.value import Value

NODE_IP = "$(NODE_IP)"

_URL = r"(https?|tcp)://(\[[^]/]*:[^]/]*\]|[^]\[/:@?#\s]+)(?::([0-9]+))?(/[!\"$-~]*)?"
_DEFAULT_PORTS = {"http": "80", "https": "443"}
# Where AWS, Google Cloud, Azure and Alibaba Cloud serve a machine's or a pod's credentials.
_METADATA_SERVERS = (
    *("169.254.169.0/24", "169.254.170.0/24", "168.63.129.16/32", "100.100.100.200/32"),
    *("fd00:ec2::/64", "fd20:ce::254/128"),
)


class Skip(StrEnum):
    """The built-in checks that `health.skip` can name, for a patch that means to break what one of them protects."""

    NODEPORTS = "nodeports"
    CLUSTERIPS = "clusterips"
    HEALTHZ = "healthz"
    HOSTNAME = "hostname"
    CLUSTER_CIDR = "cluster-cidr"
    PREFLIGHT = "preflight"
    RESTARTS = "restarts"

    @property
    def hint(self) -> str:
        """For the end of a message about the failed check."""
        return f"If that is intended, add `health: {{skip: [{self}]}}` to the patch"


class Health(NamedTuple):
    """The health settings of all patches of one pod. `url` and each of `checks` must pass."""

    url: str = ""  # not folded into `checks`, since that would change the hashes that nodes have stored
    timeout: float = 60
    soak: float = 5
    canary_soak: float = 20
    checks: tuple[str, ...] = ()
    failure_threshold: int = 3
    skip: frozenset[Skip] = frozenset()


class CheckAddress(NamedTuple):
    scheme: str  # http, https or tcp
    host: str  # an IP address without brackets, localhost, or NODE_IP
    port: int
    path: str  # with the query; empty for tcp


def combined_health(patches: Sequence[Patch]) -> Health:
    """All patches' checks and skips apply. Otherwise the highest value wins, leaving out overridden patches."""
    settings: dict[str, Any] = {}
    for key in {key for patch in patches for key in patch.health} - {"checks", "skip"}:
        settings[key] = max(patch.health[key] for patch in _not_overridden(patches, key))
    urls = [patch.health["url"] for patch in _not_overridden(patches, "url")]
    checks = dict.fromkeys([*urls, *(check for patch in patches for check in patch.health.get("checks", ()))])
    skip = frozenset(name for patch in patches for name in patch.health.get("skip", ()))
    return Health(**settings, checks=tuple(check for check in checks if check != settings.get("url")), skip=skip)


def read_skip(value: Value) -> tuple[Skip, ...] | None:
    """Sorted, so that the order of the names is no part of the patch's digest."""
    for item, name in zip(value.items(), value.texts(), strict=True):
        if name not in list(Skip):
            fix = did_you_mean(name, map(str, Skip)) or f"Write a list, as in [{', '.join(Skip)}]."
            raise item.refusal(f"{name!r} is not a check that can be skipped", fix)
    return tuple(sorted(set(map(Skip, value.texts())))) or None


def _not_overridden(patches: Sequence[Patch], key: str) -> list[Patch]:
    setting = [patch for patch in patches if key in patch.health]
    overriding = [patch for patch in setting if patch.overrides]

    def is_overridden(patch: Patch) -> bool:
        return any(patch.name in other.overrides for other in overriding if other is not patch)

    return [patch for patch in setting if not is_overridden(patch)]


def parse_check(url: str, *, allow_link_local: bool = False) -> CheckAddress:
    """Refuse a check that could never work, or that would send root's requests to a metadata server."""
    if re.match(r"\w+://[^/]*@", url):
        raise Refusal("a check can't have a user name or password", "Use an endpoint that needs none.")
    match = re.fullmatch(_URL, url)
    if not match:
        fix = "Write it as in http://127.0.0.1:8081/healthz or tcp://[fd00::a]:53, with no space or #."
        raise Refusal(f"{url!r} is not a plain http, https or tcp URL", fix)
    scheme, host, port, path = match[1], match[2].strip("[]"), match[3] or _DEFAULT_PORTS.get(match[1]), match[4]
    if port is None or (scheme == "tcp" and path not in (None, "/")):
        raise Refusal(f"the TCP check {url!r} needs a port and takes no path", "Write it as in tcp://10.96.0.10:53.")
    if len(port) > 5 or not 0 < int(port) < 65536:
        raise Refusal(f"the port of {url!r} is out of range", "Use a port from 1 to 65535.")
    if "$(" in url.replace(f"://{NODE_IP}", "", 1):
        raise Refusal(f"{url!r} has a variable that is not expanded", f"Only {NODE_IP} is, and only as the host.")
    if host.lower() == "localhost":
        host = "localhost"
    elif host != NODE_IP:
        _check_address(host, allow_link_local=allow_link_local)
    return CheckAddress(scheme, host, int(port), "" if scheme == "tcp" else path or "/")


def _check_address(host: str, *, allow_link_local: bool) -> None:
    fix = f"Use 127.0.0.1, {NODE_IP} or a Service's ClusterIP."
    try:
        address = ip_address(host.replace("%", "?"))  # an IPv6 zone names an interface, which differs by node
    except ValueError:
        raise Refusal(f"{host!r} is not an IP address, and podpatch never looks up a name", fix) from None
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if any(address in ip_network(network) for network in _METADATA_SERVERS):
        raise Refusal(f"{host} is the address of a cloud's metadata server", fix)
    if address.is_multicast or str(address) == "255.255.255.255":
        raise Refusal(f"{host} is a multicast or broadcast address, which takes no connection", fix)
    if address.is_link_local and not (allow_link_local and address.version == 4):
        raise Refusal(f"{host} is a link-local address", fix)
