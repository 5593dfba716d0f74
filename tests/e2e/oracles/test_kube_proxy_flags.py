"""The flag check and its table, against the real kube-proxy."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from podpatch.programs.profiles.kube_proxy import PROFILE
from podpatch.programs.validation import validate_flags
from tools.flag_tables import ask, version_of

VALUES = {
    "masquerade-all": ["T", "yes", ""],
    "conntrack-min": ["0", "-1", "010", "08", "0x1_0", "1.5", "2147483648"],
    "oom-score-adj": ["-1000", "1001"],
    "iptables-masquerade-bit": ["31", "32"],
    "kube-api-qps": ["1.5e2", "-1", "1e39", "fast"],
    "kube-api-burst": ["-1"],
    "v": ["4", "-1", "0x1"],
    "vmodule": ["a=1,b*=2", "a"],
    "iptables-min-sync-period": ["0", "30s", "31s", "2", "-1s", "1d"],
    "iptables-sync-period": ["0", ".5s", "1h1m", "9999999h"],
    "config-sync-period": ["0s"],
    "conntrack-udp-timeout": ["-1s"],
    "ipvs-min-sync-period": ["1h"],
    "bind-address": ["::", "010.0.0.1", "node", ""],
    "metrics-bind-address": ["[::]:1", "", ":10249", "localhost:1", "0.0.0.0:0", "0.0.0.0:65536"],
    "healthz-port": ["1", "x"],
    "cluster-cidr": ["10.0.0.1/8,fd00::/64", "10.0.0.0/8,11.0.0.0/8", "10.0.0.0", "10.0.0.0/33"],
    "nodeport-addresses": ["primary", "", "10.0.0.0/8,::/0", "10.0.0.0/8, ::/0", "primary,10.0.0.0/8"],
    "ipvs-exclude-cidrs": ["x"],
    "proxy-mode": ["nftables", "", "IPVS", "userspace"],
    "detect-local-mode": ["NodeCIDR", "nodecidr", "BridgeInterface"],
    "logging-format": ["json", "yaml"],
    "log-text-split-stream": ["true", "false"],
    "log-json-info-buffer-size": ["1Ki", "big"],
    "show-hidden-metrics-for-version": ["1.33", "1.20"],
    "feature-gates": ["WatchList=0,", "WatchList", "WatchList=yes", "watchlist=true", "NFTablesProxyMode=false"],
    "proxy-port-range": ["1-2"],
    "udp-timeout": ["1s"],
}
CASES = [{name: [value]} for name, values in VALUES.items() for value in values] + [
    {"proxy-mode": ["ipvs"], "ipvs-min-sync-period": ["1h"]},
    {"proxy-mode": ["ipvs"], "iptables-min-sync-period": ["1h"]},
    {"proxy-mode": ["ipvs"], "ipvs-exclude-cidrs": ["x"]},
    {"proxy-mode": ["nftables"], "iptables-min-sync-period": ["1h"]},
    {"proxy-mode": ["nftables"], "feature-gates": ["AllAlpha=true"]},
    {"detect-local-mode": ["NodeCIDR"], "cluster-cidr": ["x"]},
    {"detect-local-mode": ["BridgeInterface"], "pod-bridge-interface": ["br0"]},
    {"logging-format": ["json"], "vmodule": ["a=1"]},
    {"log-text-split-stream": ["true"], "feature-gates": ["LoggingAlphaOptions=true"]},
    {"conntrack-min": ["-1", "1"]},
]


@pytest.fixture(scope="module")
def program(tools):
    return tools.path("kube-proxy")


def passes(flags, version):
    return not any(finding.error for finding in validate_flags(PROFILE, {}, flags, version))


def disagreements(program):
    def accepts(flags):
        return ask(program, *(f"--{name}={value}" for name, values in flags.items() for value in values))[0]

    version = version_of(program)
    with ThreadPoolExecutor(2) as pool:
        answers = zip(CASES, pool.map(accepts, CASES), strict=True)
    return [(flags, accepted) for flags, accepted in answers if accepted != passes(flags, version)]


def test_the_check_accepts_and_refuses_what_kube_proxy_does(program):
    assert disagreements(program) == []


def real_run(program, *flags):
    """With no network, and a missing kubeconfig that ends it just after the flags have been validated."""
    command = ["unshare", "--net", program, "--kubeconfig=/no/such/file", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False).stderr


def test_an_address_with_no_port_passes_since_a_real_run_takes_it(program):
    assert not ask(program, "--metrics-bind-address=0.0.0.0")[0]
    assert "/no/such/file: no such file" in real_run(program, "--metrics-bind-address=0.0.0.0")
    assert "must be a valid port" in real_run(program, "--metrics-bind-address=0.0.0.0:0")
    assert passes({"metrics-bind-address": ["0.0.0.0"]}, version_of(program))


def test_a_configuration_file_overrides_the_flags_that_we_say(program, tmp_path):
    config, result = tmp_path / "config.yaml", tmp_path / "result.yaml"
    config.write_text("apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n")
    flags = {
        "hostname-override": "my-node",
        "log-flush-frequency": "17s",
        "vmodule": "my-file=1",
        "conntrack-min": "4242",
        "kubeconfig": "/my-kubeconfig",
        "feature-gates": "WatchList=true",
    }
    words = [f"--{name}={value}" for name, value in flags.items()]
    subprocess.run([program, f"--config={config}", *words, f"--write-config-to={result}"], check=True, timeout=120)
    lost = [name for name, value in flags.items() if value.partition("=")[0] not in result.read_text()]
    assert lost == PROFILE.ignored({"config": [str(config)]} | {name: [value] for name, value in flags.items()})
