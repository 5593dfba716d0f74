"""Flag validation and the flag tables, against the real programs. Each runs with no network."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from podpatch.programs.flag_table import nearest_table
from podpatch.programs.profiles import profile_named
from podpatch.programs.validation import validate_flags
from tools.flag_tables import KUBERNETES, describe, run, unlisted_gate, version_of

# For each program: flags that pass its validation and end the run just after it, and what it then says.
BASES = {
    "kube-apiserver": (
        "advertise-address=192.0.2.1 etcd-servers=http://127.0.0.1:1 service-account-issuer=a "
        "service-account-key-file={key} service-account-signing-key-file={key} authorization-mode=RBAC "
        "audit-log-path=- tls-cert-file=/no/such/file tls-private-key-file=/no/such/file",
        "/no/such/file",
    ),
    "kube-controller-manager": ("kubeconfig=/no/such/file", "/no/such/file"),
    "kube-scheduler": ("kubeconfig=/no/such/file", "/no/such/file"),
    "etcd": (
        "data-dir={key}/data advertise-client-urls=http://127.0.0.1:1 snapshot-count=9",
        "failed to list data directory",
    ),
}
# "flag=value" sets, a bare name removes, and a name in capitals is a variable.
CASES = {
    "kube-apiserver": """
        profiling=false | profiling=no | audit-log-maxag=30 | audit-log-maxage=0x1e | audit-log-maxsize=100M
        event-ttl=60 | event-ttl=1h | kubelet-port=-1 | goaway-chance=0.01 | goaway-chance=some | secure-port=0
        feature-gates=WatchList=true | feature-gates=kube:WatchList=true | feature-gates=ContextualLoging=true
        feature-gates=WatchList | enable-admission-plugins=NodeRestriction,AlwaysPullImages | enable-admission-plugins=
        enable-admission-plugins=NodeRestriction,_AlwaysPullImages | enable-admission-plugins=add=AlwaysPullImages
        enable-admission-plugins=PodSecurity disable-admission-plugins=PodSecurity
        admission-control=AlwaysAdmit enable-admission-plugins=PodSecurity
        authorization-mode=Node,RBAC | authorization-mode=rbac | authorization-mode=RBAC,RBAC | authorization-mode
        authorization-config={key} | oidc-issuer-url=https://id.example | oidc-client-id=a
        oidc-issuer-url=https://id.example oidc-client-id=a | etcd-servers | service-account-issuer
        service-account-key-file | service-account-signing-key-file | audit-log-mode=batch | audit-log-mode=fast
        audit-log-format=yaml
        service-cluster-ip-range=10.96.0.0/16,fd00::/108 | service-cluster-ip-range=10.96.0.0
        service-cluster-ip-range=10.96.0.0/16,10.97.0.0/16 | service-node-port-range=1-9 | service-node-port-range=1:9
        logging-format=json | logging-format=yaml
    """,
    "kube-controller-manager": """
        terminated-pod-gc-threshold=10 | terminated-pod-gc-threshold=1k | port=0 | secure-port=65536
        node-monitor-grace-period=40 | controllers=*,tokencleaner | bind-address=node
    """,
    "kube-scheduler": "address=0.0.0.0 | profiling=false | kube-api-qps=fast | secure-port=1 | v=-x",
    "etcd": """
        quota-backend-bytes=8589934592 | quota-backend-bytes=8Gi | heartbeat-interval=500ms | heartbeat-interval=200
        heartbeat-interval=201 | heartbeat-interval=0 | election-timeout=50001 | snapshot-count=-1 | snapshot-cont=1
        client-cert-auth=yes | grpc-keepalive-timeout=20 | grpc-keepalive-timeout=20s | unsafe-no-fsync=true | cors=*
        listen-metrics-urls=http://0.0.0.0:2381,http://[::1]:1 | listen-metrics-urls=0.0.0.0:2381 | listen-metrics-urls=
        listen-metrics-urls=http://0.0.0.0 | listen-metrics-urls=http://0.0.0.0:1/metrics
        listen-client-urls=http://node:2379 | listen-client-urls=http://localhost:2379
        ETCD_SNAPSHOT_COUNT=5 | ETCD_MAX_WALS=5 | ETCD_MAX_WALS=many
        tls-min-version=TLS1.3 | tls-min-version=VersionTLS12 | auto-compaction-retention=24h
        auto-compaction-retention=8 | auto-compaction-mode=Periodic | corrupt-check-time=1h
        experimental-corrupt-check-time=1h
    """,
}


@pytest.fixture(scope="module")
def key(tmp_path_factory, tools):
    file = tmp_path_factory.mktemp("control-plane") / "key"
    subprocess.run([tools.path("openssl"), "genrsa", "-out", file], check=True, capture_output=True)
    return file


def settings(text, key):
    """In a case, _ after a comma stands for a space."""
    words = (word.format(key=key).replace(",_", ", ").partition("=") for word in text.split())
    return {name: [value] if sign else [] for name, sign, value in words}


@pytest.mark.parametrize("name", CASES)
def test_validation_accepts_and_refuses_what_the_program_does(name, tools, key):
    program, (base, sign) = tools.path(name), BASES[name]
    version, before = version_of(program), settings(base, key)

    def verdicts(case):
        given = before | settings(case, key)
        env = {name: given.pop(name)[0] for name in list(given) if name.isupper()}
        container = {"env": [{"name": name, "value": value} for name, value in env.items()]}
        found = validate_flags(profile_named(name), before, given, version, ({}, container))
        words = [f"--{name}={value}" for name, values in given.items() for value in values]
        said = run(tools.path("busybox"), "env", *(f"{name}={value}" for name, value in env.items()), program, *words)[
            1
        ]
        return case, not any(it.error for it in found), sign in said.strip().splitlines()[-1], said[-300:]

    assert verdicts("")[1:3] == (True, True)
    cases = [case.strip() for line in CASES[name].strip().splitlines() for case in line.split("|")]
    with ThreadPoolExecutor(2) as pool:
        disagreements = [result for result in pool.map(verdicts, cases) if result[1] != result[2]]
    assert not disagreements, "\n".join(map(str, disagreements))


@pytest.mark.parametrize(
    ("name", "flag", "value", "message"),
    [
        ("etcd", "auto-compaction-retention", "1d", "unknown unit"),
        ("etcd", "cipher-suites", "TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384", "unexpected TLS cipher suite"),
        ("kube-scheduler", "tls-cipher-suites", "TLS_AES_128_GCM_SHA256", "missing an HTTP/2-required"),
    ],
)
def test_a_value_that_the_program_reads_only_as_it_starts_is_refused(tools, name, flag, value, message):
    program = tools.path(name)
    found = validate_flags(profile_named(name), {}, {flag: [value]}, version_of(program))
    assert [finding.error for finding in found] == [True]
    others = ["--master=http://127.0.0.1:1"] if name == "kube-scheduler" else []
    assert message in run(program, f"--{flag}={value}", *others)[1]


def test_the_api_server_reads_repeated_and_joined_values_as_the_table_says(tools):
    program = tools.path("kube-apiserver")
    words = ["--service-account-issuer=a,b", "--oidc-required-claim=z=1,a=2", "--oidc-signing-algs=ES256,PS256"]
    said = run(program, "--v=1", "--cert-dir=.", "--secure-port=99999", *words)[1]
    assert r'--service-account-issuer="[\"a,b\"]"' in said
    assert '--oidc-required-claim="z=1,a=2"' in said  # two claims would be sorted
    assert '--oidc-signing-algs="[ES256,PS256]"' in said  # without the default
    table = nearest_table("kube-apiserver", version_of(program))
    assert [table.types[word[2:].partition("=")[0]] for word in words] == ["stringArray", "stringArray", "strings"]
    assert table.defaults["oidc-signing-algs"] == "RS256"


def test_etcds_table_has_every_flag_that_the_program_lists(tools):
    """The table may have more: it is from a later patch release, and has the flags that --help leaves out."""
    described = describe(tools.path("etcd"))
    committed = nearest_table("etcd", described.version)
    assert described.minor == committed.minor
    assert described.types == {flag: committed.types.get(flag) for flag in described.types}
    assert described.defaults == committed.defaults


@pytest.mark.parametrize("name", KUBERNETES)
def test_the_committed_table_is_what_the_generator_gives(name, tools):
    program = tools.path(name)
    described = describe(program, graduated_gates=False)
    committed = nearest_table(name, described.version)
    graduated = sorted(committed.gates.keys() - described.gates.keys())
    # Asking about a gate takes a run or two, so only kube-proxy is asked about all of them.
    asked = {gate: unlisted_gate(program, gate) for gate in graduated[:: 1 if name == "kube-proxy" else 8]}
    gates = {gate: committed.gates[gate] for gate in graduated} | described.gates | asked
    assert described.minor == committed.minor
    assert described._replace(version=committed.version, gates=gates) == committed
