"""etcd. patch/etcd.py refuses the changes that a rollback would not undo."""

from collections.abc import Iterator

from podpatch.programs.control_plane import PROBE_FIX, http_probes
from podpatch.programs.profile import FlagFinding, FlagSet, Profile, Risk
from podpatch.programs.rules import below, between, gains, removed, turned_off, turned_on
from podpatch.programs.values import parse_integer, parse_ip, split_address
from podpatch.programs.variables import references

_OPEN_PLAIN_HTTP = r"http://(?!localhost:|127\.|\[::1\]).*"


def _listeners(given: FlagSet, name: str) -> list[tuple[str, str | None]]:
    return [
        split_address(url.strip().partition("://")[2]) for url in given.items(name) if url.strip().startswith("http")
    ]


def _listen_addresses(given: FlagSet) -> Iterator[FlagFinding]:
    for name in ("listen-client-urls", "listen-metrics-urls"):
        for host, _ in _listeners(given, name):
            if host not in ("", "localhost") and not references(host) and not parse_ip(host):
                yield given.invalid(name, "etcd listens only on an IP address or localhost.")


def _election_timeout(given: FlagSet) -> Iterator[FlagFinding]:
    names = "election-timeout", "heartbeat-interval"
    election, heartbeat = (parse_integer(given.value(name)) for name in names)
    if election and heartbeat and election < 5 * heartbeat:
        cause = f"etcd needs '{names[0]}' ({election}) to be at least 5 times '{names[1]}' ({heartbeat})"
        yield FlagFinding(names, cause, "Raise the first or lower the second. Both are in milliseconds.")


def _unreachable_probes(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    names = "listen-metrics-urls", "listen-client-urls"
    for probe in http_probes(after.container):
        was, now = (
            any(port == probe.port and probe.reaches(host) for name in names for host, port in _listeners(it, name))
            for it in (before, after)
        )
        if was and not now:
            cause = f"etcd will not listen on {probe.host}:{probe.port}, where its probes go"
            yield FlagFinding(names, cause, PROBE_FIX, error=False)


PROFILE = Profile(
    program="etcd",
    one_node_at_a_time=True,
    config_file=("config-file", "version"),
    env_prefix="ETCD_",
    adds_flags_in_patch_releases=True,
    rules=(
        _listen_addresses,
        _election_timeout,
        between("heartbeat-interval", 1, 10000),
        between("election-timeout", 1, 50000),
    ),
    risk_rules=(_unreachable_probes,),
    risks=(
        Risk("client-cert-auth", turned_off, "A client may then need no certificate to read every Secret."),
        Risk("peer-client-cert-auth", turned_off, "A peer may then need no certificate."),
        Risk("trusted-ca-file", removed, "Clients' certificates are then not verified against the cluster's CA."),
        Risk("peer-trusted-ca-file", removed, "Peers' certificates are then not verified against the cluster's CA."),
        Risk("auto-tls", turned_on, "Self-signed certificates do not prove who a member is."),
        Risk("peer-auto-tls", turned_on, "Self-signed certificates do not prove who a member is."),
        Risk("listen-client-urls", gains(_OPEN_PLAIN_HTTP), "Anyone who can reach it can read and write every Secret."),
        Risk("unsafe-no-fsync", turned_on, "A power cut can then lose or corrupt data."),
        Risk("quota-backend-bytes", below(256 << 20), "It is in bytes. Above the quota, etcd refuses all writes."),
    ),
    kubeadm_flags={"client-cert-auth": "true", "peer-client-cert-auth": "true"},
)
