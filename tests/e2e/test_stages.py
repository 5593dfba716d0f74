"""Staged rollouts over two pools, with real Service traffic."""

from podpatch.core.rollout.stage_progress import read_rollouts
from podpatch.core.rollout.verdicts import read_verdicts

from podpatch.cluster.transport.api import LEASE
from podpatch.names import CONDITION
from tests.e2e.harness.agent import patch, sync_every
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.workloads import web_service

NODE_PORT = {"checks": ["http://$(NODE_IP):30080/"], "failureThreshold": 2}
MERGE = "application/merge-patch+json"


def lease_annotations(cluster):
    return cluster.get(LEASE)["metadata"]["annotations"]


def attempts(cluster):
    """Of the change that was written last."""
    return [(it.node, it.result) for it in list(read_verdicts(lease_annotations(cluster)).values())[-1].attempts]


def is_baking(cluster):
    rollouts = list(read_rollouts(lease_annotations(cluster)).values())
    return rollouts and rollouts[-1].bake_left


def all_run(nodes, period):
    return all(node.kube_proxy.works_with(period) for node in nodes)


def test_stages_go_in_order_on_a_first_install_though_the_canary_is_preempted(cluster):
    """One agent may be unavailable at a time, and only the second stage's node has no part in the first."""
    first, (second,) = cluster.add_nodes(2, labels={"pool": "a"}), cluster.add_nodes(1, labels={"pool": "b"})
    stages = ("--stage=pool=none", "--stage=pool=a", "--bake=8s", "--max-unavailable=1")
    cluster.install(sync_every("2s", canary_soak="5s"), *stages)
    holder = eventually(lambda: cluster.get(LEASE)["spec"].get("holderIdentity"), "a canary")
    canary, survivor = sorted(first, key=lambda node: node.name != holder)
    assert canary.name == holder
    cluster.remove_node(canary)

    eventually(
        lambda: second.agent_status()["ready"] and "stage 3 of 3" in second.condition(CONDITION).get("message", "")
    )
    eventually(lambda: survivor.state() == "patched" and is_baking(cluster), "the bake", timeout=120)
    assert attempts(cluster) == [(canary.name, "lost"), (survivor.name, "passed")]
    second.wait_for("patched")
    assert second.kube_proxy.started() - survivor.kube_proxy.started() > 5 + 8
    assert second.kube_proxy.starts() == 2
    cluster.podpatch("status", "--wait=60s")

    # A frozen node takes no new change, stays Ready, and reboots into the patch that it had.
    cluster.podpatch("freeze", second.name)
    cluster.install(sync_every("3s"), *stages)
    eventually(lambda: is_baking(cluster) and survivor.kube_proxy.works_with("3s"), "the second rollout's bake")
    cluster.rollout()
    second.reboot(wait=False)
    eventually(lambda: second.kube_proxy.works_with("2s") and second.agent_status()["ready"], "today's patch")
    eventually(lambda: list(read_rollouts(lease_annotations(cluster)).values())[-1].stage == 2, "the last stage")
    assert (second.state(), second.kube_proxy.works_with("2s")) == ("waiting", True)
    cluster.podpatch("resume", second.name)
    eventually(lambda: second.kube_proxy.works_with("3s"), "the change after the freeze")
    assert [
        it["requestURI"] for it in cluster.audit() if it["responseStatus"]["code"] == 403 and it["verb"] == "list"
    ] == []


def test_check_of_a_real_service_stops_a_harmful_patch_and_a_failure_in_the_bake_brings_the_stage_back(cluster):
    first, (second,) = cluster.add_nodes(2, labels={"pool": "a"}), cluster.add_nodes(1, labels={"pool": "b"})
    nodes, options = [*first, second], ("--stage=pool=a", "--bake=30m", "--max-unavailable=100%")
    web_service(cluster, on=second)
    spec = {"type": "NodePort", "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}]}
    cluster.request("PATCH", "/api/v1/namespaces/default/services/web", {"spec": spec}, content_type=MERGE)
    cluster.install(sync_every("2s"), *options)
    eventually(lambda: all_run(first, "2s") and is_baking(cluster), "the first bake")
    assert second.kube_proxy.starts() == 1
    cluster.podpatch("promote")
    second.wait_for("patched")
    eventually(lambda: all(node.get(f"http://{node.ip}:30080/") for node in nodes), "the NodePort")

    # kube-proxy runs and syncs with these addresses, but serves no NodePort. Only the first stage's canary may try it.
    harmful = {"iptables-min-sync-period": "2s", "nodeport-addresses": "192.0.2.0/24"}
    cluster.kubectl("label", "node", first[0].name, "canary=yes")
    before = [node.kube_proxy.starts() for node in nodes[1:]]
    cluster.install(patch(flags=harmful, health=NODE_PORT, timeout="6s"), *options, "--canary-nodes=canary=yes")
    eventually(lambda: [node.state() for node in nodes] == ["rolled-back", "held", "held"], "the halt")
    assert [node.kube_proxy.starts() for node in nodes[1:]] == before
    assert all(node.get(f"http://{node.ip}:30080/") for node in nodes)

    cluster.install(sync_every("3s", health=NODE_PORT), *options)
    eventually(lambda: all_run(first, "3s") and is_baking(cluster), "the second bake")
    cluster.request("DELETE", "/api/v1/namespaces/default/pods/web")
    eventually(
        lambda: all_run(nodes, "2s") and {node.state() for node in nodes} == {"held"}, "the rollback", timeout=120
    )
    assert [result for _, result in attempts(cluster)] == ["passed", "failed-bake", "failed-bake"]
    assert second.kube_proxy.starts() == before[-1]
    assert cluster.podpatch("status", check=False).returncode == 1
