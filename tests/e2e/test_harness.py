"""The harness itself: the other tests mean little unless these things hold."""

import json
from base64 import urlsafe_b64decode

import pytest

from tests.e2e.harness.shell import eventually
from tests.e2e.harness.workloads import web_service


def test_a_node_runs_pods_that_the_api_server_can_reach(cluster):
    first, second = cluster.add_nodes(2)
    url = web_service(cluster, on=first)

    assert first.kube_proxy.min_sync_period() == "10s"
    assert eventually(lambda: second.get(url, timeout=1)) == "node-1\n"
    assert cluster.get("/api/v1/namespaces/default/pods/web:8080/proxy/") == "node-1\n"
    assert cluster.kubectl("logs", "web").stdout.startswith("serving\n")
    token = cluster.kubectl("exec", "web", "--", "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token").stdout
    assert json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["kubernetes.io"]["node"]["name"] == "node-1"
    assert cluster.control.run("ip", "route", "show", "default").stdout == ""


def test_a_reboot_renews_etc_and_the_boot_id_and_keeps_var(cluster, node):
    assert [it["metadata"]["name"] for it in cluster.get("/api/v1/nodes")["items"]] == ["node-1"]
    assert cluster.pods("default") == []
    before = node.object()["status"]["nodeInfo"]["bootID"]
    node.write("/etc/note", "lost")
    node.write("/var/lib/note", "kept")

    node.reboot()

    assert not node.path("/etc/note").exists()
    assert node.path("/var/lib/note").read_text() == "kept"
    assert node.object()["status"]["nodeInfo"]["bootID"] != before
    assert node.kube_proxy.starts() == 2
    node.cut_off()
    with pytest.raises(TimeoutError):
        node.get("http://10.77.0.254:6443", timeout=0.3)


@pytest.mark.side_by_side
def test_the_kubelet_waits_for_a_runtime_that_is_slow_to_recover(cluster):
    node = cluster.add_node(kubelet=False)
    node.power_off()
    # containerd clears these away after it has opened its socket, and before it takes a kubelet's first call.
    orphans = node.folder / "var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes"
    for number in range(10_000):
        (orphans / str(number)).mkdir(parents=True)

    node.boot()

    assert not (orphans / "0").exists()
    assert node.kube_proxy.starts() == 1
