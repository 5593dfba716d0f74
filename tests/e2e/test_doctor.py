"""Each question that doctor answers, set up on a real cluster."""

import json
import re
import shlex
from pathlib import Path

import pytest

from podpatch.names import STARTUP_TAINT
from tests.doctor import samples
from tests.doctor.samples import GKE_POOL, RECONCILE, by_id, steps
from tests.e2e.harness.node import MANIFEST, MANIFESTS
from tests.e2e.harness.shell import eventually


def diagnose(cluster, *options):
    result = cluster.podpatch("doctor", "-o", "json", *options, check=False)
    diagnosis = json.loads(result.stdout or pytest.fail(result.stderr))
    has_problem = any(finding["level"] == "problem" for finding in diagnosis["findings"])
    assert result.returncode == int(has_problem or bool(diagnosis["unseen"]))
    return diagnosis


def create(cluster, *objects, manager="kubectl-create"):
    """DaemonSets tolerate everything, since a Node with no kubelet is tainted, and count once the controller has."""
    for obj in objects:
        folder, wanted = samples.path_of(obj).rpartition("/")[0], obj.pop("status", {}).get("desiredNumberScheduled")
        if obj["kind"] == "DaemonSet":
            obj["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
        cluster.request("POST", f"{folder}?fieldManager={manager}", obj)
        if wanted:
            eventually(lambda obj=obj: cluster.get(samples.path_of(obj))["status"]["desiredNumberScheduled"])


def test_a_healthy_gke_node_gets_no_alarm_and_a_starter_patch_that_works(cluster, tmp_path):
    cluster.add_node(labels={GKE_POOL: "web"})
    create(cluster, samples.idle_daemonset())
    eventually(lambda: cluster.pods("kube-system"), "the mirror pod")

    diagnosis = diagnose(cluster)
    found = by_id(diagnosis)
    assert list(found) == ["platform-setting", "static-pods", "idle-daemonset"]
    assert {finding["level"] for finding in found.values()} == {"note"}
    assert diagnosis["unseen"] == []
    assert f"image: {cluster.images.kube_proxy}" in found["static-pods"]["evidence"]

    (tmp_path / "patch.yaml").write_text(*steps(found["static-pods"], "patch"))
    dry_run, roll_out = steps(found["static-pods"], "command")
    assert "--iptables-min-sync-period=2s" in cluster.run("sh", "-c", dry_run, cwd=tmp_path, check=False).stdout
    cluster.run("sh", "-c", roll_out.replace("IMAGE", cluster.images.agent) + " --dry-run=client", cwd=tmp_path)

    cluster.install(tmp_path / "patch.yaml", "--node-selector", f"{GKE_POOL}=web")
    eventually(lambda: cluster.pods(), "the agent's pod")
    installed = by_id(diagnose(cluster))
    assert list(installed) == list(found)
    assert steps(installed["static-pods"], "command") == ["podpatch diff -p FOLDER --node node-1"]


@pytest.mark.parametrize(
    ("labels", "manager", "verdict"),
    [
        ({}, "kubeadm", "last"),
        (RECONCILE, "kubectl", "are undone by the addon manager"),
        ({}, "eks", "may be undone by EKS"),
    ],
)
def test_whoever_undoes_an_edit_is_named(control_plane, labels, manager, verdict):
    objects = samples.proxy_config(labels=labels), samples.proxy_daemonset(metadata={"labels": labels})
    create(control_plane, samples.node(), *objects, manager=manager)
    (finding,) = diagnose(control_plane)["findings"]
    assert (finding["level"], finding["title"]) == ("note", f"kube-proxy is a DaemonSet, and edits {verdict}")


@pytest.mark.parametrize(
    ("objects", "answer"),
    [
        ([samples.node(), samples.daemonset("anetd", {})], ["dataplane-v2"]),
        ([samples.node("gk3-a"), samples.daemonset("anetd", {})], ["autopilot"]),
        (
            [
                samples.node(),
                samples.daemonset("cilium", {}),
                samples.config_map("cilium-config", {"kube-proxy-replacement": "true"}),
            ],
            ["cilium"],
        ),
        (
            [samples.node(labels={"kops.k8s.io/instancegroup": "a"}), samples.mirror(labels={"k8s-app": "kube-proxy"})],
            ["platform-setting", "static-pods"],
        ),
        ([samples.node()], ["no-kube-proxy"]),
    ],
    ids=["dataplane-v2", "autopilot", "cilium", "kops", "none"],
)
def test_other_platforms_are_told_what_they_have(control_plane, objects, answer):
    create(control_plane, *objects)
    assert list(by_id(diagnose(control_plane))) == answer


def test_what_stands_in_the_way_is_found_and_the_printed_commands_clear_it(control_plane):
    create(
        control_plane,
        samples.node("a", {GKE_POOL: "web"}),
        samples.node("b", {GKE_POOL: "old"}, taint=STARTUP_TAINT),
        samples.mirror("a"),
        samples.mirror("b", image="registry.example/kube-proxy:v1.33.2"),
        samples.daemonset("kube-proxy", {"command": ["kubectl", "proxy"]}, namespace="default"),
        samples.on_the_host(samples.SED),
    )
    found = by_id(diagnose(control_plane))
    notes = ["platform-setting", "static-pods", "pools-differ"]
    assert list(found) == [*notes, "kubectl-proxy", "rival-daemonset", "stuck-nodes"]
    assert "1 node in old: registry.example/kube-proxy:v1.33.2" in found["pools-differ"]["evidence"]

    for command in steps(found["rival-daemonset"], "command") + steps(found["stuck-nodes"], "command"):
        control_plane.run(*shlex.split(command))
    assert list(by_id(diagnose(control_plane))) == [*notes, "kubectl-proxy"]


def test_a_user_with_few_rights_is_told_what_could_not_be_seen(control_plane):
    create(control_plane, samples.node(), samples.mirror())
    kubectl = control_plane.kubectl
    kubectl("create", "serviceaccount", "guest", "--namespace=default")
    token = kubectl("create", "token", "guest", "--namespace=default").stdout.strip()
    as_guest = f"--kubeconfig={control_plane.kubeconfig_for(token)}"

    blind = diagnose(control_plane, as_guest)
    assert list(by_id(blind)) == ["unknown"]
    refused = [re.search(r'cannot list resource "(\w+)"', it["why"])[1] for it in blind["unseen"]]
    assert refused == ["nodes", "pods", "daemonsets", "daemonsets"]

    kubectl("create", "role", "pods", "--verb=list", "--resource=pods", "--namespace=kube-system")
    kubectl("create", "rolebinding", "pods", "--role=pods", "--serviceaccount=default:guest", "--namespace=kube-system")
    eventually(lambda: list(by_id(diagnose(control_plane, as_guest))) == ["static-pods"])


def local(node):
    return json.loads(node.podpatch("doctor", "--local", "-o", "json", check=False).stdout)


def from_kubectl_debug(cluster, node):
    """By the commands in the docs."""
    docs = (Path(__file__).parents[2] / "docs/runbook.md").read_text()
    debug, logs, delete = re.search(r"^(kubectl debug .*)\n(.*)\n(.*)", docs, re.MULTILINE).groups()

    def run(command, *more, **blanks):
        for blank, value in blanks.items():
            command = command.replace(blank, value)
        return cluster.run(*shlex.split(command, comments=True), *more).stdout

    pod = re.search(r"debugging pod (\S+)", run(debug, "-o", "json", NODE=node.name, IMAGE=cluster.images.agent))[1]
    report = eventually(lambda: run(logs, POD=pod), "the pod to start")
    run(delete, POD=pod)
    return json.loads(report)


def test_a_config_map_volume_is_found_from_the_node_and_from_kubectl_debug_and_the_fix_works(cluster):
    node = cluster.add_node(manifest=None)
    token = cluster.control.tokens["kube-proxy"]
    config = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf"},
        "conntrack": {"maxPerCore": 0},
        "oomScoreAdj": 0,
    }
    files = {"config.conf": json.dumps(config), "kubeconfig.conf": cluster.control.kubeconfig_text(token)}
    flags = ["--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf", "--iptables-min-sync-period=7s"]
    daemonset = samples.proxy_daemonset(cluster.images.kube_proxy, flags)
    create(cluster, samples.config_map("kube-proxy-config", files), daemonset)
    eventually(node.kube_proxy.synced, "kube-proxy")

    diagnosis = local(node)
    found = by_id(diagnosis)
    assert list(found) == ["process", "config-file", "kubeconfig-file", "overridden-flags", "static-pod-path"]
    assert token not in json.dumps(diagnosis)
    assert found["overridden-flags"]["evidence"] == flags
    assert node.kube_proxy.min_sync_period() != "7s"
    assert not node.path("/var/lib/kube-proxy/config.conf").exists()
    for finding, text in zip((found["config-file"], found["kubeconfig-file"]), files.values(), strict=True):
        _, on_the_host, mode, verdict = finding["evidence"]
        assert node.path(on_the_host.removeprefix("on the host: ")).read_text() == text
        assert mode.startswith("mode 0644, owner root:root")
        assert verdict == "CIS: 0600 or tighter FAIL, root:root PASS"

    assert from_kubectl_debug(cluster, node) == diagnosis

    before = node.kube_proxy.started()
    cluster.run("sh", "-c", *steps(found["kubeconfig-file"], "command"))
    eventually(lambda: node.kube_proxy.started() != before and node.kube_proxy.synced(), "another kube-proxy")
    assert by_id(local(node))["kubeconfig-file"]["evidence"][-1] == "CIS: 0600 or tighter PASS, root:root PASS"


@pytest.mark.side_by_side
def test_doctor_agrees_with_the_kubelet_on_its_folder(cluster):
    node = cluster.add_node()
    kubeconfig = by_id(local(node))["kubeconfig-file"]
    assert kubeconfig["evidence"][1] == "on the host: /var/lib/kube-proxy/kubeconfig"
    node.sh(*steps(kubeconfig, "command"))
    assert node.podpatch("doctor", "--local").stdout.endswith("No problem found.\n")

    other = node.stock.replace(b"  name: kube-proxy", b"  name: other", 1)
    rejected = {
        f"{MANIFESTS}/name.yaml": other.replace(b"name: other", b"name: Other"),
        f"{MANIFESTS}/type.yaml": other.replace(b"hostNetwork: true", b"hostNetwork: 1"),
    }
    for path, text in (*rejected.items(), (f"{MANIFEST}.bak", node.stock)):
        node.write(f"{MANIFESTS}/.new", text)
        node.path(f"{MANIFESTS}/.new").rename(node.path(path))
    for path in rejected:
        eventually(lambda path=path: re.search(f"(?m)^E.*{path}", node.kubelet.output()), f"a complaint about {path}")
    problems = [finding for finding in local(node)["findings"] if finding["level"] == "problem"]
    titles = [*(f"The kubelet rejects {path}" for path in rejected), "2 files name the pod kube-proxy"]
    assert [finding["title"] for finding in problems] == titles

    node.sh("\n".join(command for finding in problems for command in steps(finding, "command")))
    assert node.podpatch("doctor", "--local").stdout.endswith("No problem found.\n")
