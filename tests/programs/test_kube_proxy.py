import pytest

from podpatch.programs.profiles import profile_of
from podpatch.programs.profiles.kube_proxy import PROFILE, bind_address
from podpatch.programs.validation import validate_flags

PROVIDER = "iptables-sync-period=1m resource-container= feature-gates=TheirOwn=true"
NEWEST = (1, 34, 0)


def flags(text):
    return {name: [value] for name, _, value in (word.partition("=") for word in text.split())}


def validated(change, version=NEWEST, base=PROVIDER):
    findings = validate_flags(PROFILE, flags(base), flags(base) | flags(change), version)
    return [f"{'error' if it.error else 'warning'}: {it.cause}. {it.fix}" for it in findings]


@pytest.mark.parametrize(
    "change",
    [
        "iptables-min-sync-period=1m",
        "feature-gates=TheirOwn=true,ContextualLogging=false",
        "master=https://wrong.example kubeconfig=/no/such/file",
        "conntrack-max-per-core=$(MAX)",
        "metrics-bind-address=127.0.0.1:9",
        "proxy-mode=iptables healthz-bind-address=[::]:10256",
    ],
)
def test_a_valid_change_passes_whatever_the_provider_has(change):
    assert validated(change) == []


@pytest.mark.parametrize(
    ("change", "version", "level", "words"),
    [
        ("iptables-min-sync-perod=1s", NEWEST, "error", "1.34 has no flag 'iptables-min-sync-perod'. Did you mean"),
        ("proxy-port-range=1-2", (1, 31), "error", "1.31 has no flag"),
        ("iptables-min-sync-period=2", None, "error", "a duration with its unit"),
        ("iptables-min-sync-period=61s", NEWEST, "error", "is above 'iptables-sync-period' (1m)"),
        ("masquerade-all=yes", NEWEST, "error", "true or false"),
        ("proxy-mode=nftable", NEWEST, "error", "Did you mean 'nftables'"),
        ("nodeport-addresses=primary", (1, 30, 1), "error", "nodeport-addresses 'primary' needs kube-proxy 1.31"),
        ("proxy-mode=nftables", (1, 30, 1), "error", "only with feature gate NFTablesProxyMode"),
        ("feature-gates=ContextualLoging=true", NEWEST, "error", "Did you mean 'ContextualLogging'"),
        ("feature-gates=NFTablesProxyMode=false", NEWEST, "error", "locked to true"),
        ("cleanup=true", NEWEST, "error", "exits"),
        ("feature-gates=NoSuchGate=true", NEWEST, "warning", "can't tell"),
        ("future=1", (1, 99), "warning", "can't tell"),
        ("future=1", None, "warning", "can't tell"),
        ("udp-timeout=1s", (1, 25), "warning", "can't tell"),
        ("detect-local-mode=Future", (1, 99), "warning", "can't tell"),
        ("feature-gates=ContextualLoging=true", (1, 99), "warning", "Did you mean"),
        ("metrics-bind-address=0.0.0.0", NEWEST, "warning", "beyond loopback, on 0.0.0.0:10249"),
        ("healthz-bind-address=0.0.0.0:1", NEWEST, "warning", "load balancers"),
        ("healthz-bind-address=127.0.0.1:10256", NEWEST, "warning", "load balancers"),
        ("proxy-mode=nftables", NEWEST, "warning", "after a rollback too"),
        ("ipvs-min-sync-period=1h", NEWEST, "warning", "no effect in iptables mode"),
        ("config=/c.yaml", NEWEST, "warning", "ignores these flags of the manifest: iptables-sync-period"),
    ],
)
def test_a_mistake_or_a_risk_is_named(change, version, level, words):
    [finding] = validated(change, version)
    assert finding.startswith(level)
    assert words in finding


def test_only_1_30_checks_the_iptables_periods_in_ipvs_mode():
    [old], [new] = (validated("iptables-min-sync-period=1h", (1, minor), "proxy-mode=ipvs") for minor in (30, 31))
    assert old.startswith("error: 'iptables-min-sync-period' (1h) is above")
    assert new.startswith("warning: 'iptables-min-sync-period' has no effect")


def test_removing_the_sync_period_can_leave_the_minimum_above_the_default():
    least = flags("iptables-min-sync-period=45s")
    [finding] = validate_flags(PROFILE, flags("iptables-sync-period=1m") | least, least, NEWEST)
    assert (finding.flags, finding.error) == (("iptables-sync-period",), True)


def test_a_configuration_file_overrides_all_but_a_few_flags():
    assert validated("v=4 master=x hostname-override=y", base="config=/c.yaml") == []
    [finding] = validated("masquerade-all=true", base="config=/c.yaml")
    assert finding.startswith("error: kube-proxy ignores the flag 'masquerade-all'")


@pytest.mark.parametrize(
    ("patch", "errors"),
    [
        ("iptables-min-sync-period=45s", []),
        ("iptables-min-sync-period=45s iptables-sync-period=40s", [True]),
        ("detect-local-mode=BridgeInterface", []),
        ("conntrack-min=lots", [True]),
        ("iptables-min-sync-perod=1s", [True]),
        ("future=1", [False]),
        ("metrics-bind-address=0.0.0.0:10249", [False]),
    ],
)
def test_with_no_manifest_only_what_is_wrong_on_any_is_an_error(patch, errors):
    assert [finding.error for finding in validate_flags(PROFILE, {}, flags(patch), None, complete=False)] == errors


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("", ("127.0.0.1", 10249)),
        ("metrics-bind-address=", ("127.0.0.1", 10249)),
        ("metrics-bind-address=[::1]:9", ("::1", 9)),
        ("metrics-bind-address=:: metrics-port=9", ("::", 9)),
        ("metrics-port=9", ("127.0.0.1", 10249)),
        ("metrics-bind-address=0.0.0.0:9 config=/c.yaml", ("127.0.0.1", 10249)),
    ],
)
def test_the_addresses_follow_the_flags(given, address):
    assert bind_address(flags(given))[:2] == address
    assert bind_address(flags(given), "healthz")[:2] == ("0.0.0.0", 10256)


def test_kube_proxy_is_known_by_its_name_or_by_what_its_image_runs():
    def is_kube_proxy(container):
        return profile_of(container) is PROFILE

    assert is_kube_proxy({"name": "kube-proxy", "image": "hyperkube"})
    assert is_kube_proxy({"name": "proxy", "image": "r/kube-proxy-amd64:v1", "command": ["/bin/kube-proxy"]})
    assert not is_kube_proxy({"name": "rules", "image": "r/kube-proxy:v1", "command": ["iptables", "-L"]})
    assert not is_kube_proxy({"name": "auth", "image": "r/kube-rbac-proxy:v1"})
