"""Staged rollouts over two pools, with real Service traffic, and maintenance windows."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from podpatch.names import CONDITION, STARTUP_TAINT
from tests.e2e.harness.agent import patch, sync_every
from tests.e2e.harness.rollouts import (
    ALL_AT_ONCE,
    all_run,
    failures,
    one_at_a_time,
    rollout,
    starts,
    wait_for_canary,
    wait_for_phase,
    wait_until_all_run,
    wait_until_done,
)
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.workloads import LOOPBACK_CHECK, web_server, web_service

NODE_PORT = {"checks": ["http://$(NODE_IP):30080/"], "failureThreshold": 2}
MERGE = "application/merge-patch+json"


def is_baking(cluster):
    return rollout(cluster).phase == "Baking"


def test_stages_go_in_order_on_a_first_install_though_the_canary_is_preempted(cluster):
    """One agent may be unavailable at a time, and only the second stage's node has no part in the first."""
    first, (second,) = cluster.add_nodes(2, labels={"pool": "a"}), cluster.add_nodes(1, labels={"pool": "b"})
    stages = ("--stage=pool=none", "--stage=pool=a", "--bake=8s", "--max-unavailable=1")
    cluster.install(sync_every("2s", canary_soak="5s"), *stages)
    canary = wait_for_canary(cluster, first, "2s")
    (survivor,) = (node for node in first if node is not canary)
    cluster.remove_node(canary)

    eventually(
        lambda: second.agent_status()["ready"] and "stage 3 of 3" in second.condition(CONDITION).get("message", "")
    )
    eventually(lambda: survivor.state() == "patched" and is_baking(cluster), "the bake", timeout=120)
    assert rollout(cluster).counted_failures == ()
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
    eventually(lambda: rollout(cluster).stage == 2, "the last stage")
    assert (second.state(), second.kube_proxy.works_with("2s")) == ("waiting", True)
    cluster.podpatch("resume", second.name)
    eventually(lambda: second.kube_proxy.works_with("3s"), "the change after the freeze")
    assert [
        it["requestURI"] for it in cluster.audit() if it["responseStatus"]["code"] == 403 and it["verb"] == "list"
    ] == []


def test_check_of_a_real_service_stops_a_harmful_patch_and_a_failure_in_the_bake_brings_the_stage_back(cluster):
    first, (second,) = cluster.add_nodes(2, labels={"pool": "a"}), cluster.add_nodes(1, labels={"pool": "b"})
    nodes, options = [*first, second], ("--stage=pool=a", "--bake=30m", ALL_AT_ONCE)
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
    own_check_only = NODE_PORT | {"skip": ["nodeports"]}
    cluster.kubectl("label", "node", first[0].name, "canary=yes")
    before = starts(nodes[1:])
    cluster.install(patch(flags=harmful, health=own_check_only, timeout="6s"), *options, "--canary-nodes=canary=yes")
    eventually(lambda: [node.state() for node in nodes] == ["rolled-back", "held", "held"], "the halt")
    assert starts(nodes[1:]) == before
    assert all(node.get(f"http://{node.ip}:30080/") for node in nodes)

    cluster.install(sync_every("3s", health=NODE_PORT), *options)
    eventually(lambda: all_run(first, "3s") and is_baking(cluster), "the second bake")
    cluster.request("DELETE", "/api/v1/namespaces/default/pods/web")
    eventually(
        lambda: all_run(nodes, "2s") and {node.state() for node in nodes} == {"held"}, "the rollback", timeout=120
    )
    record = rollout(cluster)
    assert (record.phase, [failure.after_passing for failure in record.failures]) == ("RolledBack", [True, True])
    assert second.kube_proxy.starts() == before[-1]
    assert cluster.podpatch("status", check=False).returncode == 1


def test_a_later_stage_has_a_canary_of_its_own_and_two_nodes_at_most_fail_there(cluster):
    (first,), later = cluster.add_nodes(1, labels={"pool": "b"}), cluster.add_nodes(3, labels={"pool": "a"})
    passes_only_in_b = sync_every("2s", health={"checks": [LOOPBACK_CHECK]}, timeout="6s")

    with web_server(first), one_at_a_time(later, lambda node: "min-sync-period=2s" in node.manifest.read_text()):
        cluster.install(passes_only_in_b, "--stage=pool=b", "--stage=pool=a", "--bake=1s", ALL_AT_ONCE)
        status = wait_until_done(cluster, check=False)
        assert (status.returncode, "Gave up" in status.stderr) == (1, False)
        wait_for_phase(cluster, "Halted")
        wait_until_all_run(later, "10s")

    tried = {node.name for node in later if "2s" in node.kube_proxy.periods()}
    assert (len(tried), tried) == (2, {name for name, _ in failures(cluster)})


def test_a_change_waits_for_its_window_but_a_repair_a_new_node_and_a_rollback_do_not(cluster, node):
    def window(opens):
        start, end = (time.astimezone(ZoneInfo("Asia/Kolkata")) for time in (opens, opens + timedelta(hours=1)))
        return f"--window={start:%a %H:%M}-{end:%H:%M} Asia/Kolkata"

    def minute_after(**delay):
        return (datetime.now(UTC) + timedelta(minutes=1, **delay)).replace(second=0, microsecond=0)

    cluster.install(sync_every("3s"), ALL_AT_ONCE)
    wait_for_phase(cluster, "Complete")

    tomorrow = minute_after(days=1)
    cluster.install(sync_every("2s"), window(tomorrow), ALL_AT_ONCE)
    eventually(lambda: "maintenance window" in node.condition(CONDITION)["message"], "the wait")
    assert f"{tomorrow:%H:%M}" in cluster.podpatch("status", check=False, env={"TZ": "UTC"}).stdout
    cluster.rollout()
    node.drift()
    newcomer = cluster.add_node(taints=[f"{STARTUP_TAINT}=true:NoSchedule"])
    eventually(lambda: STARTUP_TAINT not in newcomer.taints(), "the taint to be removed")
    nodes = [node, newcomer]
    wait_until_all_run(nodes, "3s")

    soon = minute_after(seconds=5)
    cluster.install(sync_every("2s"), window(soon), ALL_AT_ONCE)
    wait_until_done(cluster)
    assert all_run(nodes, "2s")
    # A process's start time is counted from the machine's boot, which is known only to the second.
    assert min(each.kube_proxy.started() for each in nodes) >= soon.timestamp() - 1

    cluster.install(sync_every("2s"), window(tomorrow), ALL_AT_ONCE, wait=True)
    cluster.podpatch("rollback", "--wait=100s")
    assert all_run(nodes, "3s")
