"""A bad patch stops at one node, and a new node starts patched."""

import re

import pytest
from podpatch.core.rollout.canary import TERM_SECONDS
from podpatch.core.rollout.verdicts import ChangeStatus, read_verdicts

from podpatch.cluster.transport.api import LEASE
from podpatch.core.rollout.reporter import PROGRESS_SECONDS
from podpatch.names import CONDITION, STARTUP_TAINT
from tests.e2e.harness.agent import CRASH_WORDS, crashing, patch, sync_every
from tests.e2e.harness.node import stock_manifest
from tests.e2e.harness.shell import eventually, throughout
from tests.e2e.harness.workloads import web_pod

# The DaemonSet replaces every agent at once, so that only the canary stages anything.
UNSTAGED = ("--max-unavailable=100%", "--spread=2s")
TAINT = f"{STARTUP_TAINT}=true:NoSchedule"


@pytest.fixture
def brisk_nodes(cluster):
    """A canary's time includes the pod's grace period, which is 30 s if the manifest doesn't say."""
    manifest = stock_manifest(cluster.images).replace(b"\nspec:\n", b"\nspec:\n  terminationGracePeriodSeconds: 1\n")
    return cluster.add_nodes(3, manifest=manifest)


def newest_verdict(cluster):
    return list(read_verdicts(cluster.get(LEASE)["metadata"]["annotations"]).values())[-1]


def newest_attempts(cluster):
    return newest_verdict(cluster).attempts


def reasons(nodes):
    return sorted(node.condition(CONDITION).get("reason", "") for node in nodes)


def events(cluster):
    found = cluster.get("/api/v1/namespaces/default/events?fieldSelector=source=podpatch")["items"]
    return [(it["involvedObject"]["name"], it["reason"]) for it in found]


def roll_out_a_crash(cluster, nodes, crash, *, working_period):
    before = {node: node.kube_proxy.starts() for node in nodes}
    cluster.install(crash, *UNSTAGED)

    def halted():
        assert reasons(nodes) == ["Held", "Held", "RolledBack"], reasons(nodes)
        return True

    eventually(halted)
    assert cluster.rollout(3, check=False).returncode != 0
    (canary,) = (node for node in nodes if node.kube_proxy.starts() != before[node])
    assert all(node.kube_proxy.works_with(working_period) for node in nodes)
    assert [(it.node, it.result) for it in newest_verdict(cluster).attempts] == [(canary.name, "crashed")]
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
    cluster.install(sync_every("2s"), *UNSTAGED)
    finishes_with(cluster, nodes, "2s")

    # As an update, and with another timeout, so that it is not the change that has failed already.
    roll_out_a_crash(cluster, nodes, crashing(timeout="31s"), working_period="2s")

    # A node that joins meanwhile gets the last good patches.
    newcomer = cluster.add_node(taints=[TAINT])
    eventually(lambda: STARTUP_TAINT not in newcomer.taints(), "the taint to be removed")
    assert newcomer.kube_proxy.works_with("2s")
    assert (newcomer.state(), CRASH_WORDS in newcomer.kube_proxy.log()) == ("held", False)

    nodes.append(newcomer)
    before = [node.kube_proxy.starts() for node in nodes]
    cluster.kubectl("--namespace=podpatch", "rollout", "undo", "daemonset/podpatch")
    finishes_with(cluster, nodes, "2s")
    assert [node.kube_proxy.starts() for node in nodes] == before


def test_long_soak_outlasts_a_hung_api_server_but_blocks_neither_a_new_node_nor_the_fleet(cluster):
    def holder():
        return cluster.get(LEASE)["spec"].get("holderIdentity")

    nodes = cluster.add_nodes(2)
    cluster.install(sync_every("2s"), *UNSTAGED, wait=True)
    cluster.install(sync_every("3s", canary_soak="30m"), *UNSTAGED)
    name = eventually(holder, "a canary")
    canary, other = sorted(nodes, key=lambda node: node.name != name)

    newcomer = cluster.add_node(taints=[TAINT])
    eventually(lambda: STARTUP_TAINT not in newcomer.taints(), "the taint to be removed", timeout=60)
    assert newcomer.kube_proxy.works_with("2s")
    waiting = [other, newcomer]

    with cluster.api_server_hung():
        throughout(TERM_SECONDS + 5, lambda: canary.kube_proxy.works_with("3s"), every=1)
    renewed = newest_attempts(cluster)[0].at
    eventually(lambda: newest_attempts(cluster)[0].at != renewed, "a renewal")
    assert [(it.node, it.result) for it in newest_attempts(cluster)] == [(canary.name, "trying")]

    cluster.remove_node(canary)
    throughout(15, lambda: all(node.kube_proxy.works_with("2s") for node in waiting), every=1)
    eventually(lambda: holder() in {node.name for node in waiting}, "another canary", timeout=75)
    assert [attempt.result for attempt in newest_attempts(cluster)] == ["lost", "trying"]

    cluster.install(sync_every("4s"), *UNSTAGED)
    finishes_with(cluster, waiting, "4s")


def test_crash_in_one_pool_halts_the_others_even_if_the_lease_is_deleted(cluster):
    nodes = [cluster.add_node(labels={"pool": pool}) for pool in "ab"]
    cluster.install([crashing(), sync_every("2s", nodes="pool=a")], *UNSTAGED)
    eventually(lambda: reasons(nodes) == ["Held", "RolledBack"], "the halt")
    verdict = newest_verdict(cluster)
    cluster.request("DELETE", LEASE)
    eventually(lambda: newest_verdict(cluster) == verdict, "the verdict to be put back")
    throughout(6, lambda: reasons(nodes) == ["Held", "RolledBack"])
    assert sum(CRASH_WORDS in node.kube_proxy.log() for node in nodes) == 1


def test_patch_that_cuts_its_node_off_stops_after_two(cluster, brisk_nodes):
    # The pod is on its node's network, and no rollback takes the route away again.
    cut = {
        "name": "cut",
        "image": cluster.images.busybox,
        "command": ["ip", "route", "add", "blackhole", f"{cluster.server.split('/')[-1].partition(':')[0]}/32"],
        "securityContext": {"privileged": True},
    }
    cluster.install(patch(merge={"spec": {"initContainers": [cut]}}, timeout="8s"), *UNSTAGED)
    eventually(lambda: newest_verdict(cluster).status == ChangeStatus.FAILED, "two lost canaries", timeout=180)
    attempts = newest_verdict(cluster).attempts
    assert [attempt.result for attempt in attempts] == ["lost", "lost"]
    (spared,) = (node for node in brisk_nodes if node.name not in {attempt.node for attempt in attempts})
    spared.wait_for("held")
    assert (spared.kube_proxy.starts(), spared.manifest.read_bytes()) == (1, spared.stock)


def test_status_counts_down_to_the_end_that_a_node_reports(cluster):
    cluster.add_node()
    cluster.install(sync_every("2s", canary_soak="10m"))

    def counts_down():
        shown = cluster.podpatch("status", check=False).stdout
        assert re.search(r'kube-proxy: applying patch "patch": .*, (\d+s|\d+m) left', shown), shown
        return True

    eventually(counts_down, timeout=2 * PROGRESS_SECONDS)  # its first report may be from before the attempt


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


def test_status_tells_when_the_first_failure_uses_up_max_unavailable_and_raising_it_lets_a_second_node_try(cluster):
    nodes = cluster.add_nodes(2)
    cluster.install(sync_every("2s"), wait=True)
    never_syncs = patch(flags={"master": "https://127.0.0.1:1"}, timeout="8s")
    cluster.install(never_syncs)

    status = cluster.podpatch("status", "--wait=100s", check=False, timeout=160)

    assert (status.returncode, "Gave up waiting" in status.stderr) == (1, False)
    assert "it has stalled, since failed nodes use up maxUnavailable (1)" in status.stdout
    throughout(5, lambda: [it.result for it in newest_attempts(cluster)] == ["unhealthy"])

    cluster.install(never_syncs, "--max-unavailable=2")

    eventually(lambda: newest_verdict(cluster).status == ChangeStatus.FAILED)
    eventually(lambda: all(node.kube_proxy.works_with("2s") for node in nodes))
