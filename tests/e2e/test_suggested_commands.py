"""Each command that `status` suggests is run as it is printed, and does what its comment says."""

import json
import shlex

import pytest

from tests.e2e.harness.agent import crashing, patch, sync_every
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually


def suggested(cluster, *options):
    """Those of a `status` that does not succeed."""
    result = cluster.podpatch("status", *options, check=False)
    assert (result.returncode, "Gave up" in result.stderr) == (1, False), result.stdout
    lines = (line.removeprefix("    $ ") for line in result.stdout.splitlines() if line.startswith("    $ "))
    return [shlex.split(line, comments=True) for line in lines]


def run(cluster, command):
    program, *arguments = command
    cluster.run(PODPATCH if program == "podpatch" else cluster.tools.path(program), *arguments)


def install_with_helm(cluster, text):
    values = {"image": cluster.images.agent, "spread": "0s", "patches": {"patch.yaml": text}}
    arguments = ["upgrade", "--install", "podpatch", REPOSITORY / "chart", "--namespace=kube-system", "--values=-"]
    cluster.helm(*arguments, input=json.dumps(values))


@pytest.mark.parametrize("tool", ["kubectl", "helm"])
def test_the_suggested_commands_work_on_a_first_install_and_after_an_upgrade(cluster, node, tool):
    def install(text):
        return install_with_helm(cluster, text) if tool == "helm" else cluster.install(text)

    install(crashing())
    way_back, retry = suggested(cluster, "--wait=40s")
    assert (way_back, retry) == (["podpatch", "rollback"], ["podpatch", "retry"])
    run(cluster, way_back)
    shown = cluster.podpatch("status", "--wait=40s", check=False).stdout
    assert "Rolled back to the provider's files on 1 node." in shown, shown
    assert node.kube_proxy.works_with("10s")

    install(sync_every("2s"))
    cluster.podpatch("status", "--wait=40s")
    install(patch(flags={"kubeconfig": "/no/other/kubeconfig"}))
    way_back, retry = suggested(cluster, "--wait=40s")
    eventually(lambda: "rolled back and is healthy" in cluster.podpatch("status", check=False).stdout, every=1)
    starts = node.kube_proxy.starts()
    run(cluster, retry)
    assert suggested(cluster, "--wait=40s") == [way_back, retry]
    assert node.kube_proxy.starts() != starts, "the patch was not tried again"
    assert way_back[0] == tool
    run(cluster, way_back)
    cluster.podpatch("status", "--wait=40s")
    assert node.kube_proxy.works_with("2s")

    cluster.podpatch("pause", node.name)
    cluster.podpatch("pause", "--all")
    for command in reversed(suggested(cluster)):  # the node's own first, while all are still paused
        run(cluster, command)
    cluster.podpatch("status", "--wait=40s")
