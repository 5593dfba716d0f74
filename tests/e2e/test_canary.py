"""A bad patch stops at one node, and a new node starts patched."""

from podpatch.cluster.transport.api import LEASE
from podpatch.core.rollout.election import TERM_SECONDS
from podpatch.names import CONDITION, STARTUP_TAINT
from tests.e2e.harness.agent import CRASH_WORDS, crashing, patch, sync_every
from tests.e2e.harness.rollouts import (
    ALL_AT_ONCE,
    all_run,
    failures,
    ledger,
    rollout,
    starts,
    wait_for_canary,
    wait_for_phase,
)
from tests.e2e.harness.shell import eventually, throughout
from tests.e2e.harness.workloads import web_pod

TAINT = f"{STARTUP_TAINT}=true:NoSchedule"


def reasons(nodes):
    return sorted(node.condition(CONDITION).get("reason", "") for node in nodes)


def events(cluster):
    found = cluster.get("/api/v1/namespaces/default/events?fieldSelector=source=podpatch")["items"]
    return [(it["involvedObject"]["name"], it["reason"]) for it in found]


def roll_out_a_crash(cluster, nodes, crash, *, working_period):
    before = {node: node.kube_proxy.starts() for node in nodes}
    cluster.install(crash, ALL_AT_ONCE)

    def halted():
        assert reasons(nodes) == ["Held", "Held", "RolledBack"], reasons(nodes)
        return True

    eventually(halted)
    assert cluster.rollout(2, check=False).returncode != 0
    (canary,) = (node for node in nodes if node.kube_proxy.starts() != before[node])
    assert all(node.kube_proxy.works_with(working_period) for node in nodes)
    assert failures(cluster) == [(canary.name, "crashed")]
    status = cluster.podpatch("status", check=False)
    assert status.returncode == 1
    assert CRASH_WORDS in status.stdout
    eventually(lambda: (canary.name, "RolledBack") in events(cluster))
    assert "RolledBack" in cluster.kubectl("describe", "node", canary.name).stdout.partition("\nEvents:")[2]


def finishes_with(cluster, nodes, period):
    cluster.rollout()
    assert all(node.kube_proxy.works_with(period) for node in nodes)
    eventually(lambda: all(node.condition(CONDITION)["status"] == "True" for node in nodes))
    cluster.podpatch("status")


def test_crash_stops_at_one_node_and_a_good_patch_or_undo_finishes(cluster):
    nodes = cluster.add_nodes(3)
    roll_out_a_crash(cluster, nodes, crashing(), working_period="10s")
    cluster.install(sync_every("2s"), ALL_AT_ONCE)
    finishes_with(cluster, nodes, "2s")

    # As an update, and with another timeout, so that it is not the change that has failed already.
    roll_out_a_crash(cluster, nodes, crashing(timeout="31s"), working_period="2s")

    # A node that joins meanwhile gets the last good patches.
    newcomer = cluster.add_node(taints=[TAINT])
    eventually(lambda: STARTUP_TAINT not in newcomer.taints(), "the taint to be removed")
    assert newcomer.kube_proxy.works_with("2s")
    assert (newcomer.state(), CRASH_WORDS in newcomer.kube_proxy.log()) == ("held", False)

    nodes.append(newcomer)
    before = starts(nodes)
    cluster.kubectl("--namespace=podpatch", "rollout", "undo", "daemonset/podpatch")
    finishes_with(cluster, nodes, "2s")
    assert starts(nodes) == before


def test_a_soak_outlasts_a_hung_api_server_and_the_only_canary_node_can_be_deleted(cluster):
    canary, other = nodes = cluster.add_nodes(2)
    cluster.kubectl("label", "node", canary.name, "canary=yes")
    cluster.install(sync_every("2s"), "--canary-nodes=canary=yes", wait=True)
    cluster.install(sync_every("3s", canary_soak="30m"), "--canary-nodes=canary=yes", ALL_AT_ONCE)
    assert wait_for_canary(cluster, nodes, "3s") is canary
    wave = ledger(cluster).canary
    assert f"Canary: {canary.name} is trying revision 2" in cluster.podpatch("status", check=False).stdout

    newcomer = cluster.add_node(taints=[TAINT])
    eventually(lambda: STARTUP_TAINT not in newcomer.taints(), "the taint to be removed", timeout=60)
    waiting = [other, newcomer]
    assert all_run(waiting, "2s")

    with cluster.api_server_hung():
        throughout(TERM_SECONDS + 2, lambda: canary.kube_proxy.works_with("3s"), every=1)
    throughout(3, lambda: ledger(cluster).canary == wave and failures(cluster) == [] and all_run(waiting, "2s"))

    cluster.remove_node(canary)
    successor = wait_for_canary(cluster, waiting, "3s")
    assert all_run([node for node in waiting if node is not successor], "2s")

    cluster.install(sync_every("4s"), ALL_AT_ONCE)
    finishes_with(cluster, waiting, "4s")


def test_crash_in_one_pool_halts_the_others_even_if_the_lease_is_deleted(cluster):
    nodes = [cluster.add_node(labels={"pool": pool}) for pool in "ab"]
    cluster.install([crashing(), sync_every("2s", nodes="pool=a")], ALL_AT_ONCE)
    eventually(lambda: reasons(nodes) == ["Held", "RolledBack"], "the halt")
    halted = wait_for_phase(cluster, "Halted")
    cluster.request("DELETE", LEASE)
    eventually(lambda: rollout(cluster) == halted, "the ledger to be put back")
    throughout(3, lambda: reasons(nodes) == ["Held", "RolledBack"])
    assert sum(CRASH_WORDS in node.kube_proxy.log() for node in nodes) == 1


def test_patch_that_cuts_its_node_off_stops_after_two(cluster):
    nodes = cluster.add_nodes(3)
    # The pod is on its node's network, and no rollback takes the route away again.
    cut = {
        "name": "cut",
        "image": cluster.images.busybox,
        "command": ["ip", "route", "add", "blackhole", f"{cluster.server.split('/')[-1].partition(':')[0]}/32"],
        "securityContext": {"privileged": True},
    }
    cluster.install(patch(merge={"spec": {"initContainers": [cut]}}, timeout="8s"), ALL_AT_ONCE)

    def cut_off():
        return [node for node in nodes if "blackhole" in node.run("ip", "route").stdout]

    (first,) = eventually(cut_off, "the canary", every=0.5)
    cluster.mark_unreachable(first)
    (second,) = eventually(lambda: [node for node in cut_off() if node is not first], "another canary", every=0.5)
    cluster.mark_unreachable(second)

    wait_for_phase(cluster, "Halted")
    assert failures(cluster) == [(first.name, "lost"), (second.name, "lost")]
    (spared,) = (node for node in nodes if node not in (first, second))
    spared.wait_for("held")
    assert (spared.kube_proxy.starts(), spared.manifest.read_bytes()) == (1, spared.stock)


def test_new_node_runs_no_workload_until_patched_and_loses_only_our_taint(cluster):
    cluster.install(sync_every("2s"), "--spread=10m")
    pods = "/api/v1/namespaces/default/pods"
    cluster.request("POST", pods, web_pod(cluster, tolerations=[{"key": "theirs", "operator": "Exists"}]))
    node = cluster.add_node(taints=["theirs=1:NoSchedule", TAINT])
    eventually(lambda: cluster.get(f"{pods}/web")["spec"].get("nodeName"), "the workload's placing", every=0.02)
    assert node.kube_proxy.works_with("2s")
    assert node.taints() == {"theirs"}

    cluster.kubectl("taint", "node", node.name, TAINT)
    eventually(lambda: node.taints() == {"theirs"}, "the taint to be lifted again")

    second = cluster.add_node(taints=[TAINT])
    eventually(lambda: STARTUP_TAINT not in second.taints(), "a node under the taint to skip the spread", timeout=45)
    assert second.kube_proxy.works_with("2s")
    assert [it["requestURI"] for it in cluster.audit() if it["responseStatus"]["code"] in (401, 403)] == []
    # A watch that fails is begun anew, which would pass for working everywhere else.
    agent_logs = [log.read_text() for it in (node, second) for log in it.logs() if log.parent.name == "podpatch"]
    assert len(agent_logs) == 2
    assert [
        line for log in agent_logs for line in log.splitlines() if "a request failed" in line and "watch" in line
    ] == []


def test_selector_follows_a_change_of_labels(cluster, node):
    cluster.install(sync_every("2s", nodes="pool=fast"), wait=True)
    assert node.manifest.read_bytes() == node.stock
    cluster.kubectl("label", "node", node.name, "pool=fast")
    eventually(lambda: reasons([node]) == ["Patched"] and node.kube_proxy.works_with("2s"))
    cluster.kubectl("label", "node", node.name, "pool-")
    eventually(lambda: reasons([node]) == ["NoPatches"] and node.kube_proxy.works_with("10s"))
    assert node.manifest.read_bytes() == node.stock
