"""Success is reported only for a kube-proxy that does its work, and a good change is not blamed for something else."""

import os

import pytest

from podpatch.names import CONDITION
from tests.e2e.harness.agent import patch, sync_every
from tests.e2e.harness.rollouts import ledger
from tests.e2e.harness.shell import eventually, throughout


def url(path):
    return {"url": f"http://127.0.0.1:8099/{path}"}


def tag_kube_proxy(cluster, node, tag):
    image = f"localhost/kube-proxy:{tag}"
    node.run("ctr", "--namespace=k8s.io", "images", "tag", cluster.images.kube_proxy, image)
    return image


def with_iptables_restore(node, script, **fields):
    """A patch under which kube-proxy runs `script` in place of the real program, for IPv4 only."""
    node.write("/etc/kubernetes/iptables-restore", f"#!/bin/sh\ncat >/dev/null\n{script}\n")
    node.run("chmod", "+x", "/etc/kubernetes/iptables-restore")
    mount = {"name": "restore", "mountPath": "/usr/local/bin/iptables-restore"}
    volume = {"name": "restore", "hostPath": {"path": "/etc/kubernetes/iptables-restore"}}
    spec = {"containers": [{"name": "kube-proxy", "volumeMounts": [mount]}], "volumes": [volume]}
    return patch(merge={"spec": spec}, **fields)


def assert_rolled_back(node, change, cause):
    result = node.apply(change, check=False, timeout=90)
    assert (result.returncode, "kube-proxy: rolled-back" in result.stdout) == (1, True), result.stdout
    assert cause in result.stdout
    assert node.kube_proxy.works_with("10s")


@pytest.mark.side_by_side
def test_a_sync_of_ipv6_does_not_hide_that_ipv4_fails(node):
    assert_rolled_back(node, with_iptables_restore(node, "exit 1", timeout="8s"), "has not synced its")


@pytest.mark.side_by_side
def test_an_unknown_version_that_never_syncs_is_not_called_patched(cluster, node):
    cluster.kubectl("create", "serviceaccount", "reader")
    cluster.kubectl("create", "clusterrole", "reader", "--verb=get,list,watch", "--resource=nodes")
    cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=default:reader")
    kubeconfig = cluster.kubeconfig_for(cluster.kubectl("create", "token", "reader").stdout.strip()).read_text()
    merge = {"spec": {"containers": [{"name": "kube-proxy", "image": tag_kube_proxy(cluster, node, "v1.99.0")}]}}
    change = patch(merge=merge, files={"/reader": kubeconfig}, flags={"kubeconfig": "/reader"}, timeout="24s")
    assert_rolled_back(node, change, "has not synced its rules")


def test_the_daemonset_stops_a_bad_check_a_lost_cluster_ip_and_a_pod_too_big_at_no_cost_to_the_others(cluster):
    def reasons():
        return sorted(node.condition(CONDITION).get("reason", "") for node in nodes)

    def roll_out(change, *expected):
        earlier = {pod["metadata"]["uid"] for pod in cluster.pods()}
        cluster.install(change, "--max-unavailable=100%")
        eventually(lambda: len({it["metadata"]["uid"] for it in cluster.pods()} - earlier) == 2, "the new agents")
        eventually(lambda: all(word in cluster.podpatch("status", check=False).stdout for word in expected), every=1)

    nodes = cluster.add_nodes(2)
    cluster.install(sync_every("2s"), "--max-unavailable=100%", wait=True)

    roll_out(sync_every("2s", health=url("nothing-listens"), timeout="3s"), "Rollout halted", "8099")
    eventually(lambda: reasons() == ["RolledBack", "RolledBack"], "the second canary's verdict")
    assert [bool(rollout.passes) for rollout in ledger(cluster).rollouts] == [True, False]
    assert [(it.kube_proxy.works_with("2s"), it.kube_proxy.starts()) for it in nodes] == [(True, 2)] * 2

    too_big = {"name": "kube-proxy", "resources": {"requests": {"cpu": str(64 * os.cpu_count())}}}
    roll_out(patch(merge={"spec": {"containers": [too_big]}}), "refused: 2 nodes", "would not admit")
    assert [it.kube_proxy.starts() for it in nodes] == [2, 2]

    flush = [with_iptables_restore(it, "iptables -t nat -F KUBE-SERVICES", timeout="8s") for it in nodes]
    roll_out(flush[0], "ClusterIP")
    eventually(lambda: all(it.kube_proxy.works_with("2s") for it in nodes))


def test_a_hung_api_server_is_no_verdict_on_a_passed_change_or_a_repair(cluster):
    repairing, changing = nodes = cluster.add_nodes(2)
    cluster.install(sync_every("2s"), "--max-unavailable=100%", wait=True)
    cluster.podpatch("pause", changing.name)
    changing.wait_for("paused")
    cluster.install(sync_every("3s"), "--max-unavailable=100%", wait=True)
    assert repairing.kube_proxy.works_with("3s")
    cluster.podpatch("resume", changing.name)
    eventually(lambda: "=3s" in changing.manifest.read_text(), "the passed change's first write", every=0.005)

    with cluster.api_server_hung():
        repairing.manifest.write_bytes(repairing.stock)
        eventually(lambda: "=3s" in repairing.manifest.read_text(), "the repair")
        throughout(50, lambda: all("iptables-min-sync-period=3s" in it.manifest.read_text() for it in nodes))

    cluster.podpatch("status", "--wait=3m", timeout=200)
    eventually(lambda: all(it.state() == "patched" and it.kube_proxy.works_with("3s") for it in nodes))
    assert [(len(rollout.passes), rollout.failures) for rollout in ledger(cluster).rollouts] == [(1, ())] * 2
