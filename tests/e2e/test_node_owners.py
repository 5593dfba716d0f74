"""`apply` and the DaemonSet on one node."""

import json

from tests.e2e.harness.agent import patch, sync_every
from tests.e2e.harness.node import MANIFESTS
from tests.e2e.harness.shell import eventually


def test_the_daemonset_leaves_what_apply_did_and_apply_works_beside_it(cluster, node):
    # To podpatch this is a healthy etcd of one member.
    pages = """echo etcd_server_has_leader 1 > metrics; echo '{"health":"true"}' > health"""
    container = {
        "name": "etcd",
        "image": cluster.images.busybox,
        "command": ["sh", "-c", f"cd /tmp; {pages}; exec httpd -f -p 127.0.0.1:2381"],
        "env": [{"name": "ETCD_LISTEN_METRICS_URLS", "value": "http://127.0.0.1:2381"}],
    }
    spec = {"hostNetwork": True, "terminationGracePeriodSeconds": 0, "containers": [container]}
    stock = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": spec})
    node.write(f"{MANIFESTS}/etcd.json", stock)
    manifest = node.path(f"{MANIFESTS}/etcd.json")
    eventually(lambda: node.get("http://127.0.0.1:2381/metrics"))

    def labelled(value):
        return patch("etcd", merge={"metadata": {"labels": {"by": value}}})

    node.apply(labelled("first"))
    before = manifest.read_text()

    cluster.install(sync_every("2s"), wait=True)

    cluster.podpatch("status", "--wait=1m")
    assert manifest.read_text() == before
    assert list(node.agent_status()["pods"]) == ["kube-proxy"]

    assert node.apply(labelled("second")).stdout.startswith("etcd: patched")
    refused = node.apply([labelled("second"), sync_every("3s")], check=False)
    assert (refused.returncode, "managed by the podpatch DaemonSet" in refused.stderr) == (2, True)

    cluster.podpatch("uninstall", "--yes", timeout=200)

    assert (node.manifest.read_bytes(), "second" in manifest.read_text()) == (node.stock, True)
    node.podpatch("revert")
    assert manifest.read_text() == stock
