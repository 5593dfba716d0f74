"""`helm uninstall` as Flux runs it, between two tries of an install, with the chart's namespace deleted each time."""

import json

from podpatch.names import CONDITION, REPORT_ANNOTATION
from tests.e2e.harness.agent import crashing, sync_every
from tests.e2e.harness.shell import REPOSITORY, eventually

RELEASE = ("podpatch", "--namespace=kube-system")


def test_helm_uninstall_reverts_and_a_pause_and_a_halt_outlast_it(cluster):
    nodes = first, second = cluster.add_nodes(2)
    stock = [node.manifest.read_bytes() for node in nodes]

    def helm(verb, patch):
        values = {"image": cluster.images.agent, "spread": "0s", "maxUnavailable": 2, "patches": {"a.yaml": patch}}
        values["nodeSelector"] = {"pool": "web"}
        cluster.helm(verb, *RELEASE, REPOSITORY / "chart", "--values=-", input=json.dumps(values))

    def status():
        return json.loads(cluster.podpatch("status", "--output=json", check=False).stdout)

    def is_gone():
        return "namespace/podpatch" not in cluster.kubectl("get", "namespaces", "--output=name").stdout

    cluster.kubectl("label", "nodes", "--all", "pool=web")
    helm("install", sync_every("2s"))
    cluster.podpatch("status", "--wait=2m")
    helm("upgrade", crashing())
    eventually(lambda: status()["counts"] == {"rolled-back": 1, "held": 1}, "the halt")
    cluster.podpatch("pause", "--all", "--reason=debugging")

    cluster.kubectl("label", "node", second.name, "pool-")
    eventually(lambda: not cluster.pods(node=second), "the agent to go")
    failed = cluster.helm("uninstall", *RELEASE, check=False)
    assert failed.returncode == 1
    assert f"{second.name}: it has no agent" in failed.stdout + failed.stderr
    assert first.manifest.read_bytes() == stock[0]

    cluster.kubectl("label", "node", second.name, "pool=web")
    eventually(lambda: "Running" in [pod["status"]["phase"] for pod in cluster.pods(node=second)], "the agent")
    cluster.helm("uninstall", *RELEASE)
    assert [node.manifest.read_bytes() for node in nodes] == stock
    eventually(is_gone, "the namespace to go")
    left = cluster.kubectl("get", "nodes,clusterroles,clusterrolebindings", "--output=json").stdout
    assert not [word for word in (CONDITION, REPORT_ANNOTATION, "podpatch-pre-delete") if word in left]

    helm("install", crashing())
    eventually(lambda: status()["counts"] == {"paused": 2} and "debugging" in json.dumps(status()), "the pause")
    cluster.podpatch("resume", "--all")
    eventually(lambda: status()["counts"] == {"held": 2}, "the halt, with no new try")
    assert [node.manifest.read_bytes() for node in nodes] == stock
    helm("upgrade", sync_every("2s"))
    eventually(lambda: all(node.kube_proxy.works_with("2s") for node in nodes), "the patch")

    cluster.podpatch("uninstall", "--yes")
    cluster.helm("uninstall", *RELEASE)
    assert [node.manifest.read_bytes() for node in nodes] == stock
