"""Patches for the control plane that would crash it, harm it, or not do what they seem to."""

import subprocess
import sys

import pytest

from podpatch.errors import Refusal
from podpatch.patch.lint import patch_warnings
from tests.patch.samples import GKE, GKE_FILE, ROOT, as_manifest, control_plane, flags, patched, patches

PKI = "/etc/kubernetes/pki"


def kubeadm(name, words, port, version="v1.34.0", **fields):
    pod = control_plane(name, *words.split(), version=version).pod
    probe = {"httpGet": {"host": "127.0.0.1", "port": "probe-port", "path": "/readyz"}}
    ports = [{"name": "probe-port", "containerPort": port}]
    pod["spec"]["containers"][0] |= {"readinessProbe": probe, "ports": ports, **fields}
    return as_manifest(pod)


API_FLAGS = f"""--authorization-mode=Node,RBAC --client-ca-file={PKI}/ca.crt --enable-admission-plugins=NodeRestriction
    --etcd-servers=https://127.0.0.1:2379 --service-account-issuer=https://old.example
    --service-account-key-file={PKI}/sa.pub --service-account-signing-key-file={PKI}/sa.key
    --service-cluster-ip-range=10.96.0.0/12"""
ETCD_FLAGS = """--data-dir=/var/lib/etcd --client-cert-auth=true --listen-client-urls=https://127.0.0.1:2379
    --listen-metrics-urls=http://127.0.0.1:2381 --snapshot-count=10000"""
CONTROLLER_FLAGS = f"--bind-address=127.0.0.1 --kubeconfig={PKI}/own.conf --leader-elect=true"
API = kubeadm("kube-apiserver", API_FLAGS, 6443, env=[{"name": "no_proxy", "value": "localhost"}])
ETCD = kubeadm("etcd", ETCD_FLAGS, 2381, "3.6.5-0")
SCHEDULER = kubeadm("kube-scheduler", CONTROLLER_FLAGS, 10259)
MANAGER = kubeadm("kube-controller-manager", CONTROLLER_FLAGS, 10257)


def merge(base, fields):
    return base, f"merge: {{spec: {{containers: [{{name: {base.name}, {fields}}}]}}}}"


def short(value):
    return getattr(value, "name", None)


@pytest.mark.parametrize(
    ("base", "body", "words"),
    [
        (API, "flags: {audit-log-maxag: 30}", "1.34 has no flag 'audit-log-maxag'. Did you mean 'audit-log-maxage'?"),
        (API, "flags: {event-ttl: 60}", "a duration with its unit"),
        (API, "flags: {profiling: no}", "true or false"),
        (API, "flags: {audit-log-maxsize: 100M}", "a whole number"),
        (API, "flags: {feature-gates: {ContextualLoging: true}}", "Did you mean 'ContextualLogging'"),
        (API, "flags: {enable-admission-plugins: 'NodeRestriction, AlwaysPullImages'}", "Remove the space"),
        (API, "flags: {enable-admission-plugins: {add: AlwaysPullImages}}", "go under 'flagItems'"),
        (API, "flagItems: {enable-admission-plugins: {add: [AlwaysPulImages]}}", "Did you mean 'AlwaysPullImages'"),
        (API, "flags: {disable-admission-plugins: NodeRestriction}", "both enabled and disabled"),
        (API, f"flags: {{authorization-config: {PKI}/a.yaml}}", "together with 'authorization-mode'"),
        (API, "flags: {tls-min-version: '1.3'}", "VersionTLS13"),
        (API, "flags: {etcd-servers: null}", "does not start without 'etcd-servers'"),
        (API, "flags: {oidc-issuer-url: 'https://id.example'}", "without 'oidc-client-id'"),
        (API, "flagItems: {no_proxy: {add: [.svc]}}", "no_proxy is in the container's env"),
        (*merge(API, "env: [{name: no_proxy, value: '$(no_proxy),.svc'}]"), "stays as text"),
        (*merge(API, "env: [{name: NO_PROXY, value: '$(no_proxy)'}]"), "not defined above it"),
        (SCHEDULER, "flags: {address: 0.0.0.0}", "kube-scheduler 1.34 has no flag 'address'"),
        (SCHEDULER, "flags: {leader-elect-renew-deadline: 20s}", "must be above"),
        (MANAGER, "flags: {terminated-pod-gc-threshold: 1k}", "a whole number"),
        (SCHEDULER, "flags: {tls-cipher-suites: TLS_AES_128_GCM_SHA256}", "HTTP/2"),
        (GKE, "merge: {spec: {securityContext: {sysctls: [{name: net/core/somaxconn, value: '1'}]}}}", "hostNetwork"),
        (GKE, "merge: {spec: {hostIPC: true, securityContext: {sysctls: [{name: kernel.sem}]}}}", "hostIPC"),
        (ETCD, "flags: {tls-min-version: VersionTLS12}", "It takes TLS1.2, TLS1.3"),
        (ETCD, "flags: {auto-compaction-mode: Periodic}", "Did you mean 'periodic'"),
        (
            control_plane("etcd", version="3.5.16"),
            "flags: {corrupt-check-time: 1h}",
            "'experimental-corrupt-check-time'",
        ),
        (control_plane("etcd", version="3.7.0"), "flags: {experimental-memory-mlock: true}", "mean 'memory-mlock'"),
        (control_plane("etcd", version="3.7.0"), "flags: {experimental-initial-corrupt-check: 1}", "InitialCorrupt"),
        (ETCD, "flags: {quota-backend-bytes: 8Gi}", "with no unit"),
        (ETCD, "flags: {heartbeat-interval: 500ms}", "with no unit"),
        (ETCD, "flags: {heartbeat-interval: 500}", "at least 5 times"),
        (ETCD, "flags: {listen-metrics-urls: '0.0.0.0:2381'}", "URLs with a port"),
        (*merge(ETCD, "env: [{name: ETCD_SNAPSHOT_COUNT, value: '5000'}]"), "both as a flag and in its env"),
        (control_plane("etcd", "--config-file=/c", version="3.5.1"), "flags: {max-wals: 9}", "ignores the flag"),
    ],
    ids=short,
)
def test_what_the_program_would_refuse_is_refused(base, body, words):
    with pytest.raises(Refusal) as caught:
        patched(body, base=base)
    assert str(caught.value).startswith("a.yaml:3: ")
    assert words in str(caught.value)


KEYS = "{kind: EncryptionConfiguration, keys: [{name: k, secret: ZXhhbXBsZQ==}]}"
# These need no manifest, so `podpatch daemonset` warns of them too.
HARMFUL = [
    (API, "flags: {authorization-mode: null}", "Every user may then do anything"),
    (API, "flags: {authorization-mode: AlwaysAllow}", "adds 'AlwaysAllow' to 'authorization-mode'"),
    (API, "flagItems: {authorization-mode: {remove: [Node]}}", "takes 'Node' out of"),
    (API, "flags: {etcd-prefix: /other}", "the cluster looks empty"),
    (API, "flags: {service-cluster-ip-range: 10.200.0.0/16}", "takes '10.96.0.0/12' out of"),
    (API, "flags: {service-account-issuer: 'https://new.example'}", "tokens from that issuer stop working"),
    (API, "flags: {client-ca-file: null}", "locked out"),
    (API, "flags: {enable-admission-plugins: AlwaysPullImages}", "takes 'NodeRestriction' out of"),
    (API, "flags: {disable-admission-plugins: PodSecurity}", "adds 'PodSecurity'"),
    (API, "flags: {anonymous-auth: false}", "get 401"),
    (API, f"flags: {{anonymous-auth: false, authentication-config: {PKI}/a}}", "Remove 'anonymous-auth'"),
    (API, f"flags: {{kubelet-certificate-authority: {PKI}/ca.crt}}", "kubectl logs, exec and port-forward"),
    (API, "flags: {audit-log-path: '-'}", "nothing is logged"),
    (API, f"flags: {{audit-webhook-config-file: {PKI}/a}}", "nothing is sent"),
    (API, f"flags: {{audit-policy-file: {PKI}/a}}", "written nowhere"),
    (API, "flags: {runtime-config: {resources.k8s.io/v1: true}}", "Did you mean 'resource.k8s.io'"),
    (API, "flags: {advertise-address: 192.0.2.10}", "every node that takes this patch the address 192.0.2.10"),
    (ETCD, "flags: {advertise-client-urls: 'https://[2001:db8::1]:2379'}", "the address 2001:db8::1"),
    (GKE, "flags: {hostname-override: a}\nnodes: kubernetes.io/hostname in (a, b)", "the name 'a'"),
    (API, 'flags: {oidc-username-prefix: "a\\n"}', "ends in a line break"),
    (API, "flags: {oidc-username-prefix: a\u200b}", "U+200B"),
    (API, "flags: {oidc-required-claim: {team: \u2018ops\u2019}}", "curly quotes"),
    (API, "flags: {oidc-username-prefix: \"'sso:'\"}", "quotes that are part of the value"),
    (API, "flags: {api-audiences: 'one, two'}", "a space after a comma"),
    (API, "files: {/etc/a.json: '{\"a\": 1,}'}", "not valid JSON"),
    (API, "files: {/etc/a.yml: 'a: [1'}", "can't be parsed"),
    (*merge(API, "command: [kube-apiserver, " + ", ".join(map(repr, API_FLAGS.split())) + "]"), "freezes"),
    (GKE, "merge: {spec: {securityContext: {sysctls: [{name: vm.swappiness, value: '1'}]}}}", "won't admit"),
    (*merge(GKE, "readinessProbe: {tcpSocket: {port: 10249}}"), "give it `host: 127.0.0.1`"),
    (API, "flags: {feature-gates: {NoSuchGate: true}}", "knows no feature gate 'NoSuchGate'"),
    (API, "files: {/etc/audit/policy.yaml: ./policy.yaml}", "not its name"),
    (API, f"files: {{/etc/enc.yaml: '{KEYS}'}}", "seems to hold a key"),
    (API, 'files: {/etc/tls.key: "-----BEGIN EC PRIVATE KEY-----\\n"}', "seems to hold a key"),
    (SCHEDULER, "flags: {leader-elect: false}", "all instances then act at once"),
    (MANAGER, "flags: {controllers: tokencleaner}", "takes '*' out of"),
    (ETCD, "flags: {client-cert-auth: false}", "no certificate"),
    (ETCD, "flags: {listen-client-urls: 'http://0.0.0.0:2379'}", "read and write every Secret"),
    (ETCD, "flags: {listen-client-urls: ['https://127.0.0.1:2379', 'https://127.0.0.2:2379']}", "only the last"),
    (ETCD, "flags: {quota-backend-bytes: 8192}", "It is in bytes"),
    (ETCD, "flags: {unsafe-no-fsync: true}", "corrupt data"),
    (ETCD, "flags: {from-a-later-release: 1}", "can't tell whether this image has it"),
    (GKE, "flags: {hostname-override: '${NODE_NAME}'}", "Only $(NODE_NAME) is expanded"),
    (*merge(GKE, "resources: {limits: {memory: 512m}}"), "only 0.512 bytes. Did you mean 512Mi?"),
    (*merge(GKE, "resources: {limits: {cpu: 500M}}"), "Did you mean 500m?"),
]
POLICY = f"audit-policy-file: {PKI}/policy.yaml"
ONE_NODE = "\nnodes: kubernetes.io/hostname=one"
HARMFUL_TO_THIS_MANIFEST = [
    (*merge(SCHEDULER, "livenessProbe: {httpGet: {port: probe-port}}"), "port 10259 only on 127.0.0.1"),
    (*merge(ETCD, "livenessProbe: {httpGet: {port: 2381}}"), "port 2381 only on 127.0.0.1"),
    (
        API,
        "flags: {audit-policy-file: /etc/kubernetes/audit.yaml, audit-log-path: '-'}",
        "no mount covers /etc/kubernetes/audit.yaml",
    ),
    (API, f"flags: {{oidc-ca-file: {PKI}2/ca.pem}}", "no mount covers"),
    (API, f"flags: {{audit-log-path: /var/log/audit.log, {POLICY}}}", "lost when it restarts"),
    (API, f"flags: {{audit-log-path: {PKI}/audit.log, {POLICY}}}", "read-only mount"),
    (API, "flags: {secure-port: 443}", "its probes stay on 6443"),
    (
        *merge(API, "image: 'registry.example/kube-apiserver:v1.28.0'"),
        "downgrades kube-apiserver from 1.34.0 to 1.28.0",
    ),
    (*merge(API, "command: [--profiling=false]"), "will start with a flag"),
    (*merge(API, "env: [{name: A, value: '$(UNSET)'}]"), "stays as text"),
    (*merge(MANAGER, f"command: [kube-controller-manager, --kubeconfig={PKI}/a]"), "drops bind-address, leader-elect"),
    (
        SCHEDULER,
        "flags: {bind-address: 192.0.2.10}" + ONE_NODE,
        "listen only on 192.0.2.10, but a probe goes to 127.0.0.1",
    ),
    (SCHEDULER, "jsonPatch: [{op: remove, path: /spec/containers/0/volumeMounts/1}]", "no mount covers"),
    (*merge(SCHEDULER, "readinessProbe: null"), "removes kube-scheduler's readinessProbe"),
    (ETCD, "flags: {listen-metrics-urls: 'http://192.0.2.10:2381'}" + ONE_NODE, "will not listen on 127.0.0.1:2381"),
    (*merge(ETCD, "env: [{name: ETCD_UNSAFE_NO_FSYNC, value: 'true'}]"), "corrupt data"),
    (control_plane("kube-apiserver", version="v1.35.0"), "flags: {future: 1}", "can't tell"),
    (control_plane("kube-apiserver", version="v1.35.0"), "flags: {enable-admission-plugins: Future}", "can't tell"),
]


@pytest.mark.parametrize(("base", "body", "words"), HARMFUL + HARMFUL_TO_THIS_MANIFEST, ids=short)
def test_a_valid_but_harmful_change_draws_one_warning(base, body, words):
    [warning] = patched(body, base=base).warnings
    assert warning.startswith("a.yaml:3: ")
    assert words in warning


@pytest.mark.parametrize(("base", "body", "words"), HARMFUL, ids=short)
def test_it_draws_the_warning_with_no_manifest_too(base, body, words):
    [warning] = patch_warnings(patches(body, pod=base.name))
    assert words in warning


CIS_API = f"""flags:
  profiling: false
  service-account-lookup: true
  request-timeout: 300s
  tls-min-version: VersionTLS12
  tls-cipher-suites: TLS_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_3DES_EDE_CBC_SHA
  audit-log-path: '-'
  audit-log-maxage: 30
  {POLICY}
  encryption-provider-config: {PKI}/encryption.yaml
  token-auth-file: null
flagItems:
  enable-admission-plugins: {{add: [AlwaysPullImages, DenyServiceExternalIPs], remove: [AlwaysAdmit]}}
  authorization-mode: {{add: [Node, RBAC], remove: [AlwaysAllow]}}
"""
CIS_MANAGER = f"""flags:
  profiling: false
  terminated-pod-gc-threshold: 10
  use-service-account-credentials: true
  root-ca-file: {PKI}/ca.crt
  bind-address: 127.0.0.1
  feature-gates: {{RotateKubeletServerCertificate: true}}
"""
RATE_LIMIT = "flagItems: {enable-admission-plugins: {add: [EventRateLimit]}}"
TCP_PROBE = merge(API, "readinessProbe: {httpGet: null, tcpSocket: {port: 6443}}")[1]


@pytest.mark.parametrize(
    ("base", "body"),
    [
        (API, CIS_API),
        (MANAGER, CIS_MANAGER),
        (SCHEDULER, "flags: {profiling: false, bind-address: 127.0.0.1}"),
        (ETCD, "flags: {auto-tls: false, peer-auto-tls: false, peer-client-cert-auth: true}"),
        (ETCD, "flags: {cipher-suites: 'TLS_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384'}"),
        (ETCD, "flags: {auto-compaction-mode: periodic, auto-compaction-retention: 8, tls-min-version: TLS1.3}"),
        (ETCD, "flags: {feature-gates: {InitialCorruptCheck: true}, corrupt-check-time: 1h}"),
        (ETCD, "flags: {experimental-initial-corrupt-check: true}\nversions: '<3.7'"),
        (API, "flags: {tls-cipher-suites: TLS_AES_256_GCM_SHA384, tls-min-version: VersionTLS13}"),
        (API, f"flags: {{admission-control-config-file: {PKI}/a}}\n{RATE_LIMIT}"),
        (API, "flags: {feature-gates: {MutatingAdmissionPolicy: true}, runtime-config: api/beta=true}"),
        (API, "flags: {advertise-address: 192.0.2.10}" + ONE_NODE),
        (API, 'files: {/etc/a.yaml: "a: 1\\n---\\nb: 2", /etc/b.json: "{\\t}", /etc/c.conf: \'a: [1\'}'),
        merge(GKE, "readinessProbe: {httpGet: {port: 10256}}"),
        merge(GKE, "readinessProbe: {httpGet: {host: 127.0.0.1, port: 10249}}"),
        (GKE, "flags: {conntrack-max-per-core: 1, conntrack-min: 800000}"),
        (GKE, "flags: {conntrack-max-per-core: 0}"),
        (GKE, "merge: {spec: {containers: [{name: helper, image: helper, command: [helper, --v=1]}]}}"),
        (API, (ROOT / "examples/audit-policy.yaml").read_text().partition("pod: kube-apiserver\n")[2]),
        (API, f"flags: {{authorization-mode: null, authorization-config: {PKI}/authz.yaml}}"),
        (API, "flagItems: {service-cluster-ip-range: {add: ['fd00::/108']}}"),
        (API, "flagItems: {service-account-issuer: {add: ['https://new.example']}}"),
        (API, "flags: {etcd-prefix: /registry, feature-gates: 'kube:WatchList=true'}"),
        (API, f"flags: {{anonymous-auth: false}}\n{TCP_PROBE}"),
        (SCHEDULER, "flags: {bind-address: 0.0.0.0}"),
        (SCHEDULER, "flags: {v: 2}\n" + merge(SCHEDULER, "env: [{$patch: replace}, {name: A, value: b}]")[1]),
        (ETCD, "flags: {listen-metrics-urls: 'http://0.0.0.0:2381', quota-backend-bytes: 8589934592}"),
        (ETCD, "flags: {heartbeat-interval: 500, election-timeout: 2500}"),
    ],
    ids=short,
)
def test_ordinary_hardening_and_tuning_draw_no_warning(base, body):
    assert patched(body, base=base).warnings == ()
    assert patch_warnings(patches(body, pod=base.name)) == ()


@pytest.mark.parametrize(
    ("base", "body", "values"),
    [
        (API, "flagItems: {service-account-issuer: {add: [b, c]}}", ["https://old.example", "b", "c"]),
        (API, "flagItems: {service-account-issuer: {add: [b], remove: ['https://old.example']}}", ["b"]),
        (API, "flags: {oidc-required-claim: {team: ops, env: prod}}", ["team=ops", "env=prod"]),
        (API, "flags: {runtime-config: {api/alpha: false, api/beta: true}}", ["api/alpha=false,api/beta=true"]),
        (API, "flagItems: {oidc-signing-algs: {add: [ES256]}}", ["RS256,ES256"]),
        (API, "flagItems: {oidc-signing-algs: {add: [ES256, RS256]}}", ["ES256,RS256"]),
        (API, "flagItems: {oidc-signing-algs: {add: [ES256], remove: [RS256]}}", ["ES256"]),
        (API, "flagItems: {oidc-signing-algs: {remove: [ES256]}}", None),
        (MANAGER, "flagItems: {controllers: {add: [tokencleaner]}}", ["*,tokencleaner"]),
        (SCHEDULER, "flagItems: {authorization-always-allow-paths: {remove: [/healthz]}}", ["/readyz,/livez"]),
        (
            ETCD,
            "flagItems: {listen-client-urls: {add: ['https://[::1]:1']}}",
            ["https://127.0.0.1:2379,https://[::1]:1"],
        ),
    ],
    ids=short,
)
def test_items_are_written_as_the_flags_type_needs(base, body, values):
    name = body.split("{")[1].partition(":")[0]
    assert flags(patched(body, base=base).manifest).get(name) == values


@pytest.mark.parametrize(
    ("command", "body"),
    [
        (["/etcd-manager", "--v=6"], "flags: {backup-store: x, metrics: 1, quota-backend-bytes: 8Gi}"),
        (
            ["/go-runner", "--also-stdout", "/bin/kube-apiserver", "--v=2"],
            "program: go-runner\nflags: {also-stdout: 0}",
        ),
    ],
)
def test_the_flags_of_a_supervisor_or_wrapper_are_not_validated_as_the_programs(command, body):
    pod = control_plane("main").pod
    pod["spec"]["containers"][0]["command"] = command
    assert patched(body, base=as_manifest(pod)).warnings == ()


def test_a_kubernetes_version_does_not_stand_in_for_etcds():
    old = kubeadm("etcd", ETCD_FLAGS, 2381, "3.4.16-0")
    with pytest.raises(Refusal, match="Did you mean 'snapshot-count'"):
        patched("flags: {snapshot-cont: 1}", base=old, version=(1, 35))


def test_diff_of_a_kube_proxy_patch_loads_no_other_table():
    code = """
import sys
sys.addaudithook(lambda event, args: event == "open" and "tables/" in str(args[0]) and print(args[0], file=sys.stderr))
from podpatch.cli import main
main()
"""
    command = [sys.executable, "-c", code, "diff", "-p", ROOT / "examples/faster-sync.yaml", GKE_FILE]
    opened = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert [line.rpartition("/")[2] for line in opened.splitlines()] == ["kube-proxy.json"]
