"""The commands that an operator reaches for in an incident, in the orders that can go wrong, and nodes that are broken.

Each change has a sync period of its own, so a node's log tells every change that has ever started there.
"""

from podpatch.cluster.transport.api import LEASE
from podpatch.names import STATE_FOLDER
from tests.e2e.harness.agent import CRASH_WORDS, crashing, patch, sync_every
from tests.e2e.harness.rollouts import (
    ALL_AT_ONCE,
    all_run,
    as_json,
    failures,
    ledger,
    node_statuses,
    one_at_a_time,
    rollout,
    starts,
    wait_for_phase,
    wait_until_all_run,
    wait_until_done,
)
from tests.e2e.harness.shell import eventually, throughout
from tests.e2e.harness.workloads import LOOPBACK_CHECK, web_server

GOOD, WRONG, NEXT = (sync_every(period) for period in ("3s", "2s", "4s"))  # WRONG passes its checks


def stays(cluster, nodes, period):
    """For longer than a coordinator takes to open a wave, and a node to join it."""
    __tracebackhide__ = True
    before, waves = starts(nodes), ledger(cluster).waves
    throughout(3, lambda: all_run(nodes, period) and ledger(cluster).waves == waves, every=0.25)
    assert starts(nodes) == before


def wait_for_states(cluster, *states):
    __tracebackhide__ = True

    def reached():
        seen = [(node["state"], node["reason"]) for node in node_statuses(cluster)]
        assert tuple(state for state, _ in seen) == states, seen
        return True

    eventually(reached, every=0.5)


def wait_until_at_rest(cluster, nodes, period):
    __tracebackhide__ = True
    wait_until_all_run(nodes, period)
    eventually(lambda: not ledger(cluster).open_waves, "the last wave to end", every=0.25)


def delete_the_lease(cluster):
    """Returns once an agent has put the ledger back."""
    cluster.request("DELETE", LEASE)
    eventually(lambda: ledger(cluster).restored_at, "the ledger to be restored")


def test_patches_that_were_rolled_back_or_have_crashed_never_come_back(cluster):
    def results():
        return [revision["result"] for revision in as_json(cluster, "history")["revisions"]]

    nodes = cluster.add_nodes(3)
    cluster.install(GOOD)
    wait_until_done(cluster)

    with one_at_a_time(nodes):
        # Revision 2 never runs, so it is no way back.
        cluster.podpatch("freeze", "--all")
        cluster.install(patch(flags={"kubeconfig": "/never/tried"}))
        eventually(lambda: len(ledger(cluster).rollouts) == 2, "the second revision's record")
        cluster.install(WRONG)
        eventually(lambda: len(ledger(cluster).rollouts) == 3, "the third revision's record")
        cluster.podpatch("resume", "--all")
        wait_until_done(cluster)
        assert all_run(nodes, "2s")

        # A fix that follows at once does not cancel the rollback, and its crash does not undo it.
        assert "revision 1" in cluster.podpatch("rollback").stdout
        cluster.install(crashing())
        wait_for_phase(cluster, "Halted")
        wait_until_at_rest(cluster, nodes, "3s")

        # Nor do `retry` and `rollback`, though some agents' pods have the wrong patches. `history` forgets nothing.
        cluster.podpatch("retry")
        eventually(lambda: rollout(cluster).retried and rollout(cluster).phase == "Halted", "the second crash")
        wait_until_at_rest(cluster, nodes, "3s")
        assert results() == ["passed", "unfinished", "rolled-back", "failed"]
        assert "revision 1" in cluster.podpatch("rollback", "--wait=100s").stdout

        # A comment makes no new change.
        cluster.install(f"# Looked at again.\n{WRONG}")
        eventually(lambda: ledger(cluster).current == rollout(cluster), "the coordinator to see the revision")
        stays(cluster, nodes, "3s")

        # A second `rollback` goes no further back, and the Lease's loss does not end it.
        cluster.install(NEXT)
        wait_until_done(cluster)
        for _ in range(2):
            assert "revision 1" in cluster.podpatch("rollback", "--wait=100s").stdout
        wait_until_at_rest(cluster, nodes, "3s")
        delete_the_lease(cluster)
        stays(cluster, nodes, "3s")
        assert as_json(cluster, "status")["rolledBack"] is True

    for node in nodes:
        # The crash has the provider's 10s.
        assert [period for period in node.kube_proxy.periods() if period in ("2s", "4s")] == ["2s", "4s"]
        assert "/never/tried" not in node.kube_proxy.log()
    assert 1 <= sum(CRASH_WORDS in node.kube_proxy.log() for node in nodes) <= 2


def test_restarts_stay_paced_and_each_stop_lasts_until_that_very_one_is_ended(cluster):
    def stops():
        status = as_json(cluster, "status")
        return status["switch"], bool(status["freeze"])

    pool, (by_hand, plain) = cluster.add_nodes(2, labels={"pool": "a"}), cluster.add_nodes(2)
    nodes = [*pool, by_hand, plain]
    objects = cluster.install(GOOD)
    wait_until_done(cluster)
    cluster.install(NEXT)
    wait_until_done(cluster)

    with one_at_a_time(nodes):
        cluster.podpatch("pause", "--all")
        cluster.kubectl("--namespace=podpatch", "rollout", "undo", "daemonset/podpatch")
        cluster.rollout()
        assert all_run(nodes, "4s")
        cluster.podpatch("resume", "--all")
        wait_until_done(cluster)
        assert all_run(nodes, "3s")

        cluster.podpatch("pause", "--revert", "--selector=pool=a")
        wait_until_all_run(pool, "10s")

    cluster.podpatch("freeze", "--selector=pool=a", "--for=72h")
    by_hand.write(f"{STATE_FOLDER}/reverted", "")
    cluster.podpatch("freeze", "--all")
    cluster.podpatch("pause", "--all", "--revert")
    wait_until_at_rest(cluster, nodes, "10s")
    before = starts(nodes)

    delete_the_lease(cluster)
    assert stops() == ("revert", True)

    # As Flux does between two tries of an install.
    cluster.kubectl("delete", "namespace", "podpatch")
    cluster.apply(objects)
    cluster.rollout()
    eventually(lambda: ledger(cluster).restored_at, "the ledger to be restored")
    wait_for_states(cluster, "reverted", "reverted", "reverted", "reverted")
    assert stops() == ("revert", True)

    # A cron job's `resume --all` ends its own freeze, and no more.
    cluster.podpatch("resume", "--all")
    assert stops() == ("revert", False)
    stays(cluster, nodes, "10s")
    assert starts(nodes) == before

    cluster.podpatch("resume", "--all")
    wait_for_states(cluster, "reverted", "reverted", "reverted", "patched")
    assert [bool(node["freeze"]) for node in node_statuses(cluster)] == [True, True, False, False]
    assert starts(nodes[:3]) == before[:3]

    cluster.podpatch("resume", "--all", "--force")
    wait_until_done(cluster)
    assert all_run(nodes, "3s")


def test_an_unreachable_an_orphaned_and_a_faulty_node_hold_no_other_back(cluster):
    unreachable, orphaned, faulty, healthy = cluster.add_nodes(4)
    cluster.kubectl("label", "node", faulty.name, "canary=yes")
    cluster.install(GOOD, ALL_AT_ONCE)
    wait_until_done(cluster)

    unreachable.cut_off()
    cluster.mark_unreachable(unreachable)
    orphaned.path(f"{STATE_FOLDER}/state.json").unlink()
    cluster.kubectl("--namespace=podpatch", "delete", "pod", cluster.pods(node=orphaned)[0]["metadata"]["name"])
    orphaned.wait_for("orphaned")

    # The default budget is one node, which the DaemonSet spends on the unreachable one.
    with web_server(healthy):
        cluster.install(
            sync_every("4s", health={"checks": [LOOPBACK_CHECK]}, timeout="6s"), "--canary-nodes=canary=yes"
        )
        record = wait_for_phase(cluster, "Complete", timeout=120)

        assert (failures(cluster), record.counted_failures) == ([(faulty.name, "unhealthy")], ())
        wait_for_states(cluster, "unknown", "orphaned", "rolled-back", "patched")
        assert (all_run([healthy], "4s"), all_run([orphaned, faulty], "3s")) == (True, True)
        assert cluster.podpatch("status", check=False).returncode == 1
