"""The main job, as the README has it: the image, daemonset.yaml, and kube-proxy syncing every 2s on every node."""

import re

from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.rollouts import forbid_coordinating, ledger, wait_for_phase
from tests.e2e.harness.shell import REPOSITORY, eventually, throughout


def test_daemonset_yaml_patches_every_node_and_keeps_it_patched(cluster):
    """One story, since the file's own canary soak and spread take most of a minute."""
    plain = cluster.add_node()
    tainted = cluster.add_node(taints=["dedicated=batch:NoExecute"])
    assert [node.kube_proxy.min_sync_period() for node in cluster.nodes] == ["10s", "10s"]
    text = (REPOSITORY / "daemonset.yaml").read_text()

    cluster.apply(re.sub(r"image: \S+", f"image: {cluster.images.agent}", text))
    cluster.rollout(180)

    assert plain.kube_proxy.works_with("2s")
    assert tainted.kube_proxy.works_with("2s")
    assert [node.kube_proxy.starts() for node in cluster.nodes] == [2, 2]

    plain.drift()

    eventually(lambda: plain.kube_proxy.works_with("2s"))
    plain.wait_for("patched")


def test_a_rebooted_node_and_a_new_node_get_the_patch_with_no_coordinator(cluster, node):
    cluster.install(sync_every("2s"))
    wait_for_phase(cluster, "Complete")
    forbid_coordinating(cluster)
    before = ledger(cluster)

    node.reboot(wait=False)
    assert node.manifest.read_bytes() == node.stock
    later = cluster.add_node(wait=False)

    for each in (node, later):
        each.wait_for("patched")
        assert each.kube_proxy.works_with("2s")
    assert ledger(cluster) == before


def test_restarting_the_daemonset_does_not_restart_kube_proxy(cluster, node):
    cluster.install(sync_every("2s"), wait=True)
    (agent,) = cluster.pods()
    manifest, started = node.manifest.read_bytes(), node.kube_proxy.started()

    cluster.kubectl("--namespace=podpatch", "rollout", "restart", "daemonset/podpatch")
    cluster.rollout()

    (successor,) = cluster.pods()
    assert successor["metadata"]["uid"] != agent["metadata"]["uid"]
    assert node.state() == "patched"
    throughout(1, lambda: node.kube_proxy.started() == started)
    assert node.manifest.read_bytes() == manifest
