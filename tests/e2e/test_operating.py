"""The operator's commands against real nodes. A node takes long to patch, so each test covers several commands."""

import json
import re
import threading
from contextlib import contextmanager

from podpatch.core.rollout.report_annotation import ReportAnnotation, write_report
from podpatch.names import REPORT_ANNOTATION, STARTUP_TAINT, STATE_FOLDER
from tests.e2e.harness.agent import patch as patch_text
from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.rollouts import wait_until_done
from tests.e2e.harness.shell import REPOSITORY, eventually, throughout

TAINT = f"{STARTUP_TAINT}=true:NoSchedule"


def states(cluster):
    nodes = json.loads(cluster.podpatch("status", "-o", "json", check=False).stdout)["nodes"]
    return {node["name"]: f"{node['state']}: {node['reason']}" for node in nodes}


def wait_for(cluster, **beginnings):
    def reached():
        seen = states(cluster)
        assert all(seen.get(name.replace("_", "-"), "").startswith(it) for name, it in beginnings.items()), seen
        return True

    eventually(reached, every=1)


def behind_a_plugin(cluster, folder):
    """The admin's kubeconfig, with the token from an exec plugin as on GKE."""
    config = json.loads(cluster.kubeconfig.read_text())
    version = "client.authentication.k8s.io/v1beta1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]}
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "echo", "args": [json.dumps(answer)]}}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


@contextmanager
def applied_again_and_again(cluster, text):
    over, results = threading.Event(), []

    def loop():
        while len(results) < 200 and not over.wait(2):
            results.append(cluster.kubectl("apply", "--filename=-", input=text, check=False).returncode)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield results
    finally:
        over.set()
        thread.join()


def assert_no_leftovers(cluster):
    for node in cluster.nodes:
        assert {it.name: it.read_bytes() for it in node.manifest.parent.iterdir()} == {node.manifest.name: node.stock}
        assert node.kube_proxy.works_with("10s")
        assert list(node.path(STATE_FOLDER).glob("*")) == []

    def no_object_is_left():
        assert objects_that_name_podpatch(cluster) == []
        return True

    eventually(no_object_is_left, timeout=30, every=1)  # the mirror pod lags


def objects_that_name_podpatch(cluster):
    kinds = ",".join(cluster.kubectl("api-resources", "--verbs=list", "--output=name").stdout.split())
    objects = json.loads(cluster.kubectl("get", kinds, "--all-namespaces", "--output=json").stdout)["items"]
    for it in objects:
        if it["kind"] == "Node":
            it["status"].pop("images", None)  # the kubelet's to collect
    return [
        f"{it['kind']}/{it['metadata']['name']}" for it in objects if re.search("podpatch|StaticPodsPatched", str(it))
    ]


def test_a_pause_outlasts_gitops_and_new_nodes_and_uninstall_leaves_nothing(cluster, node):
    text = cluster.install(sync_every("2s"))
    wait_until_done(cluster)

    with applied_again_and_again(cluster, text) as applies:
        cluster.podpatch("pause", "--all", "--revert")
        new = cluster.add_node(taints=[TAINT])
        wait_for(cluster, node_1="reverted", node_2="reverted")
        eventually(lambda: STARTUP_TAINT not in new.taints(), "a paused agent to lift the taint")
        so_far = len(applies)
        throughout(5, lambda: all(it.manifest.read_bytes() == it.stock for it in (node, new)))
        eventually(lambda: len(applies) > so_far)
        assert cluster.podpatch("status", check=False).returncode == 1
        assert (node.kube_proxy.works_with("10s"), new.kube_proxy.starts()) == (True, 1)
    assert set(applies) == {0}

    cluster.podpatch("resume", "--all")
    assert "Up to date on 2 nodes" in wait_until_done(cluster).stdout
    assert all(it.kube_proxy.works_with("2s") for it in (node, new))

    cluster.podpatch("uninstall", "--yes", timeout=200)
    assert_no_leftovers(cluster)


def test_nodes_without_an_agent_are_unknown_can_be_ungated_and_are_cleaned_after_the_daemonset(cluster, node):
    text = cluster.install(sync_every("2s"))
    new = cluster.add_node(taints=[TAINT, "other=x:NoSchedule"], agent_image=False)
    wait_for(cluster, node_1="patched", node_2="unknown: the agent is not running")
    assert "$ podpatch ungate" in cluster.podpatch("status", check=False).stdout
    cluster.podpatch("ungate", "--older-than", "10m")
    assert STARTUP_TAINT in new.taints()
    cluster.podpatch("ungate")
    assert new.taints() & {STARTUP_TAINT, "other"} == {"other"}

    new.set_agent_image(True)
    cluster.request("DELETE", f"/api/v1/namespaces/podpatch/pods/{cluster.pods(node=new)[0]['metadata']['name']}")
    node.agent_image = False
    node.reboot()
    assert node.kube_proxy.works_with("10s")
    assert states(cluster)[node.name].startswith("unknown")
    wait_for(cluster, node_1="unknown", node_2="patched")

    cluster.kubectl("delete", "--filename=-", "--wait=false", input=text)
    refused = cluster.podpatch("uninstall", "--yes", check=False)
    assert (refused.returncode, "--image" in refused.stderr) == (2, True)
    assert new.kube_proxy.works_with("2s")
    cluster.podpatch("uninstall", "--yes", "--image", cluster.images.agent_spare, timeout=200)
    assert_no_leftovers(cluster)


def test_retry_after_the_cause_is_fixed_and_then_dry_runs_on_the_live_node(cluster, node, tmp_path):
    mount = {"name": "kube-proxy", "volumeMounts": [{"name": "extra", "mountPath": "/extra"}]}
    volume = {"name": "extra", "hostPath": {"path": "/var/lib/extra", "type": "DirectoryOrCreate"}}
    flags = {"kubeconfig": "/extra/kubeconfig", "iptables-min-sync-period": "2s"}
    running, proposed = tmp_path / "running.yaml", tmp_path / "proposed.yaml"
    running.write_text(patch_text(flags=flags, merge={"spec": {"containers": [mount], "volumes": [volume]}}))
    proposed.write_text(running.read_text().replace('period": "2s"', 'period": "3s"'))

    cluster.install(running)
    failed = wait_until_done(cluster, check=False)
    assert (failed.returncode, "Gave up" in failed.stderr) == (1, False)
    assert "/extra/kubeconfig: no such file or directory" in failed.stdout
    wait_for(cluster, node_1="rolled-back")
    node.write("/var/lib/extra/kubeconfig", node.path("/var/lib/kube-proxy/kubeconfig").read_text())
    cluster.podpatch("retry")
    gke = {"KUBECONFIG": str(behind_a_plugin(cluster, tmp_path))}
    assert "Up to date on 1 node" in cluster.kubectl("podpatch", "status", "--wait", "100s", env=gke).stdout
    assert node.kube_proxy.works_with("2s")

    assert cluster.podpatch("diff", "-p", running, "--node", node.name, env=gke).stdout == ""
    diff = cluster.podpatch("diff", "-p", proposed, "--node", node.name, check=False)
    cluster.podpatch("snapshot", tmp_path / "fleet")
    assert [it.read_bytes() for it in (tmp_path / "fleet/bases").iterdir()] == [node.stock]
    check = cluster.podpatch("check", "-p", proposed, tmp_path / "fleet", "--against", running)
    assert (diff.returncode, check.stdout.splitlines()[-1]) == (1, "1 of 1 node would restart a pod.")
    added = [[line for line in it.stdout.splitlines() if line.startswith("+ ")] for it in (diff, check)]
    assert added[0] == added[1]
    assert "--iptables-min-sync-period=3s" in "".join(added[0])

    token = cluster.kubectl("create", "token", "default").stdout.strip()
    denied = cluster.podpatch("status", "--kubeconfig", cluster.kubeconfig_for(token), check=False)
    assert (denied.returncode, denied.stderr.startswith("Error: not allowed: ")) == (2, True)


def test_an_unreachable_node_is_named_and_does_not_keep_the_rest_from_going(control_plane):
    cluster = control_plane
    cluster.install(sync_every("2s"))
    for example in ("hub", "ungate", "argocd-postsync"):
        cluster.kubectl("apply", "--filename", REPOSITORY / f"examples/deploy/{example}.yaml")
    metadata = {
        "labels": {"kubernetes.io/os": "linux"},
        "annotations": {REPORT_ANNOTATION: write_report(ReportAnnotation())},
    }
    room = {"cpu": "1", "memory": "1Gi", "pods": "10"}
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}], "capacity": room}
    cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": "away", **metadata}, "status": status})
    eventually(lambda: any(it["spec"].get("nodeName") for it in cluster.pods()), "an agent that can never end")

    result = cluster.podpatch("uninstall", "--yes", check=False)
    assert result.returncode == 1
    assert "away: the node is unreachable" in result.stdout
    assert objects_that_name_podpatch(cluster) == ["Node/away"]
