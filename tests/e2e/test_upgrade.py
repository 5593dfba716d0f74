"""Agents of an earlier release and of this one share a cluster."""

import pytest
from podpatch.core.rollout.verdicts import read_verdicts

from podpatch.cluster.transport.api import LEASE
from podpatch.core.rollout.report_annotation import read_report
from tests.e2e.harness import release
from tests.e2e.harness.agent import crashing, patch_options, sync_every
from tests.e2e.harness.images import Images
from tests.e2e.harness.shell import eventually

ON_DELETE = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
DAEMONSET = "/apis/apps/v1/namespaces/podpatch/daemonsets/podpatch"


@pytest.fixture(scope="session")
def old_image(tools):
    _ = Images(tools).store  # for the base image
    return release.image_archive()


def results(cluster):
    verdicts = read_verdicts(cluster.get(LEASE)["metadata"]["annotations"])
    return {key: [(it.node, it.result) for it in verdict.attempts] for key, verdict in verdicts.items()}


def starts(nodes):
    return [node.kube_proxy.starts() for node in nodes]


def is_new(node):
    return bool(read_report(node.object()["metadata"]["annotations"]).agent_version)


def replace_agents(cluster, objects, nodes):
    """Only on these nodes, and without the wait for their readiness."""
    cluster.request("PATCH", DAEMONSET, ON_DELETE, content_type="application/merge-patch+json")
    lines = [line for line in objects.splitlines() if "rollingUpdate:" not in line]
    cluster.apply("\n".join(lines).replace("type: RollingUpdate", "type: OnDelete"))
    eventually(lambda: (it := cluster.get(DAEMONSET))["status"]["observedGeneration"] == it["metadata"]["generation"])
    cluster.kubectl(
        "--namespace=podpatch", "delete", "pod", *(cluster.pods(node=it)[0]["metadata"]["name"] for it in nodes)
    )


def test_upgrade_restarts_no_kube_proxy_and_loses_no_verdict(old_image, cluster, tmp_path):
    def current(patch):
        options = [*patch_options(patch, tmp_path), f"--image={cluster.images.agent}", "--spread=0s"]
        return cluster.podpatch("daemonset", *options).stdout

    nodes = cluster.add_nodes(3)
    for node in nodes:
        node.run("ctr", "--namespace=k8s.io", "images", "import", old_image)
    cluster.apply(release.objects(sync_every("2s")))
    cluster.rollout()
    cluster.apply(release.objects(crashing()))
    eventually(lambda: sorted(str(it.state()) for it in nodes) == ["held", "held", "rolled-back"], "the halt")
    states, verdicts, before = [it.state() for it in nodes], results(cluster), starts(nodes)
    assert [result for attempts in verdicts.values() for _, result in attempts] == ["passed", "crashed"]
    old, *new = sorted(nodes, key=lambda node: node.state())

    # The halted rollout stays halted, on the node that failed and on one that was held.
    replace_agents(cluster, current(crashing()), new)
    eventually(lambda: all(map(is_new, new)) and [it.state() for it in nodes] == states, "the same states")
    assert (results(cluster), starts(nodes), is_new(old)) == (verdicts, before, False)

    # Both kinds of agent get a new change at the same moment, and agree on one canary. Its soak outlasts a renewal.
    good = sync_every("3s", canary_soak="17s")
    cluster.podpatch("pause", "--all")
    replace_agents(cluster, release.objects(good), [old])
    replace_agents(cluster, current(good), new)
    for node in nodes:
        node.wait_for("paused")
    cluster.podpatch("resume", "--all")
    eventually(lambda: all(it.state() == "patched" and it.kube_proxy.works_with("3s") for it in nodes), "the change")
    *earlier, (_, [(_, result)]) = results(cluster).items()
    assert (dict(earlier), result, starts(nodes), is_new(old)) == (verdicts, "passed", [it + 1 for it in before], False)

    verdicts, before = results(cluster), starts(nodes)
    replace_agents(cluster, current(good), [old])
    eventually(lambda: is_new(old), "the last agent's upgrade")
    cluster.podpatch("status", "--wait=60s")
    assert (results(cluster), starts(nodes)) == (verdicts, before)
