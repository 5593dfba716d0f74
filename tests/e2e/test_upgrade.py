"""An upgrade from the last release, which its own command line has installed and operated."""

import pytest

from podpatch.core.rollout.report_annotation import read_report
from tests.e2e.harness import release
from tests.e2e.harness.agent import CRASH_WORDS, crashing, sync_every
from tests.e2e.harness.rollouts import (
    ALL_AT_ONCE,
    all_run,
    as_json,
    failures,
    ledger,
    node_statuses,
    starts,
    wait_for_phase,
    wait_until_done,
)
from tests.e2e.harness.shell import eventually, throughout

GOOD, WRONG = sync_every("3s"), sync_every("2s")


@pytest.fixture(scope="session")
def old_image(tools):
    release.build(tools)


def nodes_with_the_old_release(cluster, how_many):
    nodes = cluster.add_nodes(how_many)
    for node in nodes:
        release.import_image(node)
    release.install(cluster, GOOD, ALL_AT_ONCE)
    release.podpatch(cluster, "status", "--wait=100s")
    return nodes


def has_new_agent(node):
    return read_report(node.object()["metadata"]["annotations"]).has_seen_ledger


def test_an_upgrade_restarts_no_pod_and_what_ran_before_is_the_way_back(old_image, cluster):
    nodes = nodes_with_the_old_release(cluster, 2)
    before = starts(nodes), [node.manifest.read_bytes() for node in nodes]

    cluster.install(GOOD)  # with the default budget, so old and new agents run side by side for a while

    eventually(lambda: all(map(has_new_agent, nodes)), "every new agent's report", every=0.5)
    wait_for_phase(cluster, "Complete")
    wait_until_done(cluster)
    assert (starts(nodes), [node.manifest.read_bytes() for node in nodes]) == before

    cluster.install(WRONG, ALL_AT_ONCE)
    wait_until_done(cluster)
    cluster.podpatch("rollback", "--wait=100s")
    assert all_run(nodes, "3s")


def test_an_upgrade_loses_no_stop_failure_or_rollback(old_image, cluster):
    def old(*arguments, **options):
        return release.podpatch(cluster, *arguments, **options)

    frozen, paused, _ = nodes = nodes_with_the_old_release(cluster, 3)
    release.install(cluster, crashing(), ALL_AT_ONCE)
    eventually(lambda: sorted(str(node.state()) for node in nodes) == ["held", "held", "rolled-back"], "the halt")
    (crashed,) = (node for node in nodes if CRASH_WORDS in node.kube_proxy.log())
    release.install(cluster, WRONG, ALL_AT_ONCE)
    old("status", "--wait=100s")
    old("rollback", "--reason=too fast")
    eventually(lambda: "3 of 3 nodes on the previous patches" in old("status", check=False).stdout, every=1)
    old("freeze", "--all", "--reason=a sale")
    old("freeze", frozen.name, "--for=72h")
    old("pause", paused.name, "--reason=debugging")
    before = starts(nodes)

    # No new agent becomes Ready while the patches are rolled back, so the DaemonSet stops when its budget is spent.
    cluster.install(WRONG)
    eventually(lambda: any(map(has_new_agent, nodes)), "a new agent's report", every=0.5)
    cluster.install(WRONG, ALL_AT_ONCE)
    eventually(lambda: all(map(has_new_agent, nodes)), "every new agent's report", every=0.5)

    assert [record.phase for record in ledger(cluster).rollouts] == ["Complete", "Halted", "RolledBack"]
    status = as_json(cluster, "status")
    assert (status["rollback"]["reason"], status["freeze"]["reason"]) == ("too fast", "a sale")
    of_frozen, of_paused, _ = node_statuses(cluster)
    assert of_frozen["freeze"]["until"]
    assert of_paused["pause"]["reason"] == "debugging"
    paused.wait_for("paused")
    results = [revision["result"] for revision in as_json(cluster, "history")["revisions"]]
    assert results == ["passed", "failed", *["rolled-back"] * 3]

    # With the stops gone, the rollback and the failure still hold by themselves.
    cluster.podpatch("resume", "--all", "--force")
    paused.wait_for("held")
    cluster.install(crashing(), ALL_AT_ONCE)
    eventually(lambda: ledger(cluster).current.phase == "Halted", "the coordinator to see the revision")
    assert failures(cluster) == [(crashed.name, "crashed")]
    throughout(3, lambda: all_run(nodes, "3s") and ledger(cluster).waves == 0, every=0.25)
    assert starts(nodes) == before
