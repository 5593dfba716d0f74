import subprocess
import sys

import pytest

from podpatch.programs.profiles import profile_named, profile_of


def script(text, name="main", image="r/tools:1"):
    return {"name": name, "image": image, "command": ["/bin/sh", "-c", text]}


def listed(text, name="main", image="r/tools:1"):
    return {"name": name, "image": image, "command": text.split()}


@pytest.mark.parametrize(
    ("container", "program"),
    [
        (script("exec kube-proxy --v=2 1>>/var/log/kube-proxy.log 2>&1"), "kube-proxy"),
        (script("mkfifo /tmp/p; (tee -a /var/log/etcd.log < /tmp/p & ) ; exec /etcd-manager --v=6"), "etcd"),
        (script("if [ -e /m.sh ]; then /m.sh; fi; exec /usr/local/bin/etcd --name a", "etcd-container"), "etcd"),
        (listed("/go-runner --log-file=/var/log/a.log /usr/local/bin/kube-apiserver --v=2"), "kube-apiserver"),
        (listed("kube-scheduler --v=2", "etcd"), "kube-scheduler"),
        (listed("/bin/kube-controller-manager"), "kube-controller-manager"),
        (listed("/hyperkube proxy --v=2", "kube-proxy"), "kube-proxy"),
        ({"name": "main", "image": "r/hardened-etcd:v3.5.1", "args": ["--config-file=/c"]}, "etcd"),
        ({"name": "main", "image": "r/kube-proxy-amd64:v1.34.0"}, "kube-proxy"),
        (script("exec 'etcd", image="r/etcd:3.5.1"), "etcd"),
        (listed("iptables -L", image="r/kube-proxy:v1.34.0"), ""),
        (listed("etcdctl snapshot save /backup/etcd", image="r/etcd:3.5.1"), ""),
        (script("exec rsync /var/lib/etcd /backup"), ""),
        (listed("backup --folder /var/lib/etcd --v=2"), ""),
        ({"name": "auth", "image": "r/kube-rbac-proxy:v1"}, ""),
        ({"command": 5, "env": "x"}, ""),
    ],
)
def test_the_profile_is_found_by_the_program_that_runs(container, program):
    assert profile_of(container).program == program


def test_only_etcd_and_the_api_server_restart_one_node_at_a_time():
    names = ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kube-proxy", "haproxy"]
    assert [name for name in names if profile_named(name).one_node_at_a_time] == ["etcd", "kube-apiserver"]


@pytest.mark.parametrize(
    ("flags", "address"),
    [
        ({}, ("127.0.0.1", 10249, True)),
        ({"metrics-bind-address": ["[::1]:9"]}, ("::1", 9, True)),
        ({"metrics-bind-address": ["$(NODE_IP):9"]}, ("$(NODE_IP)", 9, True)),
        ({"metrics-bind-address": ["0.0.0.0"]}, ("0.0.0.0", 10249, True)),
        ({"metrics-bind-address": ["0.0.0.0:$(PORT)"]}, ("0.0.0.0", 10249, False)),
        ({"metrics-bind-address": [""]}, ("127.0.0.1", 10249, False)),
        ({"metrics-bind-address": ["0.0.0.0"], "metrics-port": ["0"]}, ("0.0.0.0", 10249, False)),
        ({"metrics-bind-address": ["0.0.0.0:9"], "config": ["/c.yaml"]}, ("127.0.0.1", 10249, False)),
    ],
)
def test_kube_proxys_metrics_address_is_certain_only_if_the_flags_tell(flags, address):
    assert profile_named("kube-proxy").sync_metrics(flags) == address


def test_finding_a_profile_imports_no_other():
    code = """
import sys
from podpatch.programs.profiles import profile_of
profile_of({"command": ["kube-proxy"]})
print(*sorted(name.rpartition(".")[2] for name in sys.modules if ".profiles." in name))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "kube_proxy\n"


def test_finding_a_profile_loads_no_flag_table():
    code = """
import sys
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".json") and print(args[0]))
from podpatch.programs.profiles import profile_of
print(profile_of({"command": ["etcd", "--name=a"]}).program)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "etcd\n"
