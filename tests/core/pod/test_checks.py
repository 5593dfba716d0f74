import json

import pytest

from podpatch.core.pod.checks import ProbeTarget, check_for, master_of
from podpatch.manifest.pod import read_manifest


def pod(container, host_network=True):
    spec = {"hostNetwork": host_network, "containers": [{"name": "app", "image": "app:v1.34.0", **container}]}
    text = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec})
    return read_manifest(text.encode(), "app.json")


def proxy(*flags):
    return pod({"name": "kube-proxy", "command": ["kube-proxy", *flags]})


def test_kube_proxy_is_asked_at_the_address_that_its_flags_give():
    assert check_for(proxy("--v=2"))[0][:3] == ("sync", "127.0.0.1", 10249)
    assert check_for(proxy("--metrics-bind-address=0.0.0.0:9999"))[0][:3] == ("sync", "0.0.0.0", 9999)


@pytest.mark.parametrize(
    "command",
    [
        ["kube-proxy", "--metrics-bind-address=$(NODE_IP):9999"],
        ["sh", "-c", "exec kube-proxy --metrics-bind-address=$NODE_IP:9999"],
        ["sh", "-c", "exec kube-proxy --metrics-bind-address=`hostname -i`:9999"],
    ],
)
def test_kube_proxy_is_sought_at_all_the_nodes_addresses_if_a_variable_gives_its_own(command):
    container = {"name": "kube-proxy", "command": command, "env": [{"name": "NODE_IP"}]}
    assert check_for(pod(container))[0][:3] == ("sync", "", 9999)


def test_kube_proxy_does_not_escape_its_check_by_leaving_the_hosts_network():
    container = {"name": "kube-proxy", "command": ["kube-proxy"]}
    assert check_for(pod(container, host_network=False)) == check_for(pod(container)) != ()


@pytest.mark.parametrize(
    ("container", "target"),
    [
        (
            {
                "ports": [{"name": "probe", "containerPort": 10259}],
                "livenessProbe": {"tcpSocket": {"port": 1}},
                "readinessProbe": {"httpGet": {"host": "::1", "port": "probe", "path": "readyz", "scheme": "HTTPS"}},
            },
            ProbeTarget("https", "::1", 10259, "/readyz"),
        ),
        ({"readinessProbe": {"exec": {}}, "livenessProbe": {"tcpSocket": {"port": 80}}}, ProbeTarget("tcp", "", 80)),
        ({"startupProbe": {"grpc": {"port": 2379, "service": "kv"}}}, ProbeTarget("grpc", "", 2379, "kv")),
    ],
)
def test_other_pods_are_asked_by_the_first_probe_that_we_can_run(container, target):
    assert check_for(pod(container)) == (target,)
    assert check_for(pod(container, host_network=False)) == ()


@pytest.mark.parametrize("probe", [{"httpGet": {"port": "unnamed"}}, {"httpGet": "x"}, "x"])
def test_a_probe_that_makes_no_sense_is_no_check(probe):
    assert check_for(pod({"livenessProbe": probe})) == ()


def test_the_patches_checks_are_added_to_the_built_in_one():
    assert check_for(proxy(), ("http://localhost:81/ok?x=1", "tcp://10.96.0.10:53")) == (
        *check_for(proxy()),
        ProbeTarget("http", "localhost", 81, "/ok?x=1", from_patch=True),
        ProbeTarget("tcp", "10.96.0.10", 53, from_patch=True),
    )


@pytest.mark.parametrize(
    ("master", "used"), [("https://192.0.2.1", True), ("http://a", False), ("https://$(A)", False)]
)
def test_the_agent_sends_its_token_only_to_a_literal_https_master(master, used):
    assert master_of(proxy(f"--master={master}")) == (master if used else "")
