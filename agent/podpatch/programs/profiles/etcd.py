"""etcd. patch/etcd.py refuses the changes that a rollback would not undo."""

from collections.abc import Iterable, Iterator

from podpatch.programs.control_plane import PROBE_FIX, HttpProbe, http_probes
from podpatch.programs.flag_table import nearest_table
from podpatch.programs.profile import FlagFinding, FlagSet, Profile, Risk
from podpatch.programs.rules import below, between, gains, one_of, removed, takes, turned_off, turned_on
from podpatch.programs.validation import gates_of, unknown_choice
from podpatch.programs.values import Flags, last, parse_duration, parse_integer, parse_ip, split_address
from podpatch.programs.variables import references

_OPEN_PLAIN_HTTP = r"http://(?!localhost:|127\.|\[::1\]).*"
# etcd 3.6 has both the flag and the feature gate that replaces it, and exits if it is given the two.
_GATE_FOR_FLAG = {
    "experimental-compact-hash-check-enabled": "CompactHashCheck",
    "experimental-enable-lease-checkpoint": "LeaseCheckpoint",
    "experimental-enable-lease-checkpoint-persist": "LeaseCheckpointPersist",
    "experimental-initial-corrupt-check": "InitialCorruptCheck",
    "experimental-stop-grpc-service-on-defrag": "StopGRPCServiceOnDefrag",
    "experimental-txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
}


def _listeners(given: FlagSet, name: str) -> list[tuple[str, str]]:
    return _addresses(given.items(name))


def _addresses(urls: Iterable[str]) -> list[tuple[str, str]]:
    found = (split_address(url.strip().partition("://")[2]) for url in urls if url.strip().startswith("http"))
    return [(host, port or "") for host, port in found]


def _all_listeners(flags: Flags) -> list[tuple[str, str]]:
    names = "listen-metrics-urls", "listen-client-urls", "listen-client-http-urls"
    return _addresses(",".join(last(flags, name) for name in names).split(","))


def _old_and_new_names(given: FlagSet) -> Iterator[FlagFinding]:
    for old in given.flags:
        if old not in given.table.types or not old.startswith("experimental-"):
            continue
        new = old.removeprefix("experimental-")
        if new in given.flags and new in given.table.types:
            yield FlagFinding((old, new), f"{given.title} refuses '{old}' together with '{new}'", f"Set only '{new}'.")
        if (gate := _GATE_FOR_FLAG.get(old)) in gates_of(given):
            cause = f"{given.title} refuses '{old}' together with the feature gate {gate}"
            yield FlagFinding((old, "feature-gates"), cause, f"Set only `feature-gates: {{{gate}: ...}}`.")


def _cipher_suites(given: FlagSet) -> Iterator[FlagFinding]:
    for suite in given.items("cipher-suites"):
        known = nearest_table("kube-apiserver", None).choices["tls-cipher-suites"]  # both take Go's names
        if suite not in known and not references(suite):
            yield unknown_choice(given, "cipher-suites", suite, known)


def _is_retention(text: str) -> bool:
    return text.isdecimal() or parse_duration(text) is not None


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

    def reaches(probe: HttpProbe, given: FlagSet) -> bool:
        listeners = [listener for name in names for listener in _listeners(given, name)]
        return any(port == probe.port and probe.reaches(host) for host, port in listeners)

    for probe in http_probes(after.container):
        if reaches(probe, before) and not reaches(probe, after):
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
        _old_and_new_names,
        _cipher_suites,
        takes("auto-compaction-retention", _is_retention, "a number, or a duration in h, m or s, such as 24h"),
        one_of("auto-compaction-mode", "periodic", "revision"),
        one_of("tls-min-version", "TLS1.2", "TLS1.3"),
        one_of("tls-max-version", "TLS1.2", "TLS1.3"),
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
    retired_flags={
        flag: f"From 3.6, write `feature-gates: {{{gate}: true}}`." for flag, gate in _GATE_FOR_FLAG.items()
    },
    node_address_flags=("advertise-client-urls", "listen-client-urls", "listen-metrics-urls"),
    listeners=_all_listeners,
    kubeadm_flags={"client-cert-auth": "true", "peer-client-cert-auth": "true"},
)
