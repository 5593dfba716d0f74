"""Rules that the profiles of the control plane's programs share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podpatch.programs.command.words import PROBES, ContainerDict
from podpatch.programs.profile import FlagFinding, FlagSet, Risk
from podpatch.programs.rules import between, gains, removed, turned_off
from podpatch.programs.values import Flags, last, parse_boolean, parse_duration, parse_ip
from podpatch.programs.variables import references

_HTTP2_SUITES = ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")
PROBE_FIX = "The probe fails and the node rolls back. Change the probes too, with `merge`."


class HttpProbe(NamedTuple):
    host: str  # empty for the node's address
    port: str
    has_headers: bool

    def reaches(self, bind_address: str) -> bool:
        address = parse_ip("127.0.0.1" if bind_address == "localhost" else bind_address)
        if address is None or address.is_unspecified or self.host == bind_address:
            return True
        if self.host in ("", "localhost"):
            return address.is_loopback == bool(self.host)
        return parse_ip(self.host) in (address, None)


def http_probes(container: ContainerDict, handler: str = "httpGet") -> Iterator[HttpProbe]:
    def mapping(value: Any) -> dict[str, Any]:  # the provider's file may hold anything
        return value if isinstance(value, dict) else {}

    ports = container.get("ports")
    declared = [mapping(port) for port in ports] if isinstance(ports, list) else []
    named = {str(port.get("name")): port.get("containerPort") for port in declared}
    for name in PROBES:
        if http := mapping(mapping(container.get(name)).get(handler)):
            port = str(named.get(str(http.get("port")), http.get("port")))
            yield HttpProbe(str(http.get("host") or ""), port, bool(http.get("httpHeaders")))


def unreachable_probes(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    """Warns if the program will no longer listen on the address and port that its probes use."""
    old_port, port, address = before.value("secure-port"), after.value("secure-port"), after.value("bind-address")
    for probe in http_probes(after.container):
        if probe.port == old_port != port:
            cause = f"{after.program} moves to port {port}, but its probes stay on {old_port}"
            yield FlagFinding(("secure-port",), cause, PROBE_FIX, error=False)
        elif probe.port == port and not probe.reaches(address):
            cause = f"{after.program} will listen only on {address}, but a probe goes to {probe.host or 'the node IP'}"
            yield FlagFinding(("bind-address",), cause, PROBE_FIX, error=False)


def secure_listener(default_port: int) -> Callable[[Flags], list[tuple[str, str]]]:
    return lambda flags: [(last(flags, "bind-address", "0.0.0.0"), last(flags, "secure-port", str(default_port)))]


def _lease_times(given: FlagSet) -> Iterator[FlagFinding]:
    names = "leader-elect-lease-duration", "leader-elect-renew-deadline"
    lease, renew = (parse_duration(given.value(name)) for name in names)
    elects_leader = parse_boolean(given.value("leader-elect")) is not False
    if elects_leader and lease and renew and lease <= renew:
        cause = f"'{names[0]}' ({given.value(names[0])}) must be above '{names[1]}' ({given.value(names[1])})"
        yield FlagFinding((*names, "leader-elect"), cause, "Raise the first or lower the second.")


def _http2_ciphers(given: FlagSet) -> Iterator[FlagFinding]:
    suites = given.items("tls-cipher-suites")
    if not suites or set(suites) & set(_HTTP2_SUITES) or references(",".join(suites)):
        return
    if given.value("tls-min-version") == "VersionTLS13" or parse_boolean(given.value("disable-http2-serving")):
        return
    flags = ("tls-cipher-suites", "tls-min-version", "disable-http2-serving")
    cause = f"{given.program} exits if 'tls-cipher-suites' has neither of the two suites that HTTP/2 needs"
    fix = f"Add {' or '.join(_HTTP2_SUITES)}."
    # With no manifest, these may be items that are added to a list which has those suites.
    yield FlagFinding(flags, cause, fix, error=given.complete and not given.newer, lacks=flags)


SERVER_RULES = (between("secure-port", 1, 65535), _http2_ciphers)
RETIRED_SERVER_FLAGS = dict.fromkeys(
    ("port", "address", "insecure-port", "insecure-bind-address"), "Remove it: there is no plain HTTP port any more."
)
SERVER_RISKS = (Risk("tls-min-version", gains("VersionTLS1[01]"), "TLS before 1.2 is not secure."),)
# For the scheduler and the controller manager.
CONTROLLER_RULES = (*SERVER_RULES, _lease_times)
CONTROLLER_RISKS = (
    *SERVER_RISKS,
    Risk("leader-elect", turned_off, "With several control-plane nodes, all instances then act at once.", "true"),
    Risk("kubeconfig", removed, "It then has no credentials for the API server.", unless="config"),
    Risk("authorization-always-allow-paths", gains(r"/?\*"), "Anyone who can reach its port can then use every path."),
)
