import json
from datetime import UTC, datetime

import msgspec
import pytest

from podpatch.cluster.transport.objects import Node, Pod
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.doctor.cluster.diagnosis import diagnose
from podpatch.doctor.cluster.objects import ClusterSurvey, ConfigMap, InspectedDaemonSet, KubeProxyPod, NodeSummary
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.yaml import read_documents
from podpatch.names import STARTUP_TAINT
from podpatch.patch.document import load_patches
from podpatch.patch.render import render
from podpatch.patch.source import Source
from tests.corpus import CORPUS, needs_corpus
from tests.doctor import samples
from tests.doctor.samples import AUTOPILOT, GKE_FLAGS, GKE_POOL, RECONCILE, SED, by_id, mirror, node, steps

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)


def findings(*objects, nodes=None, **surveyed):
    def all_of(struct):
        return tuple(msgspec.convert(it, struct) for it in objects if struct.__name__.endswith(it["kind"]))

    nodes = [node()] if nodes is None else nodes
    for each in nodes:
        each["metadata"].setdefault("creationTimestamp", "2030-01-01T00:00:00Z")
    cluster = ClusterSurvey(
        now=NOW,
        nodes=tuple(NodeSummary.of(msgspec.convert(it, Node)) for it in nodes),
        pods=tuple(filter(None, map(KubeProxyPod.of, all_of(Pod)))),
        daemonsets=all_of(InspectedDaemonSet),
        config_maps={(it.metadata.namespace, it.metadata.name): it for it in all_of(ConfigMap)},
        **surveyed,
    )
    return by_id(msgspec.json.decode(msgspec.json.encode(diagnose(cluster))))


def rendered(patch, pod, labels=None):
    base = read_manifest(json.dumps(pod).encode(), "pod.json")
    result = render(base, load_patches([Source("patch.yaml", patch)]), labels)
    assert result.warnings == ()
    return result.manifest.data.decode() if result.applied else None


def managed_by(manager, field="f:spec"):
    return {"managedFields": [{"manager": manager, "fieldsV1": {field: {}}}]}


def test_gke_gets_its_own_setting_first_then_the_static_pods_and_the_idle_daemonset():
    found = findings(mirror(), samples.idle_daemonset(), version="v1.34.0-gke.1")
    assert list(found) == ["platform-setting", "static-pods", "idle-daemonset"]
    assert {finding["level"] for finding in found.values()} == {"note"}
    assert "nf_conntrack_max" in steps(found["platform-setting"], "config")[0]
    assert found["static-pods"]["evidence"][1:] == [f"image: {samples.IMAGE}", f"flags: {GKE_FLAGS}"]
    assert "it selects nodes with node.kubernetes.io/kube-proxy-ds-ready=true" in found["idle-daemonset"]["evidence"]


@pytest.mark.parametrize(
    ("pod", "change"),
    [
        (mirror(), "--iptables-min-sync-period=2s"),
        (mirror(flags="--iptables-min-sync-period=2s"), "--v=3"),
        (mirror(flags="--iptables-min-sync-period=10s --proxy-mode=ipvs --v=3"), "--v=4"),
        (mirror(flags="--iptables-min-sync-period=10s --config=/etc/proxy.yaml"), "--v=3"),
        (
            mirror(
                containers=[
                    {"name": "logs", "image": "tail"},
                    {"name": "no", "image": samples.IMAGE, "command": ["kube-proxy", "--v=2"]},
                ]
            ),
            "--v=3",
        ),
    ],
)
def test_the_starter_patch_changes_that_very_pod_without_a_warning(pod, change):
    (patch,) = steps(findings(pod)["static-pods"], "patch")
    assert change in rendered(patch, pod)


def test_a_command_that_cannot_be_read_gets_no_starter_patch():
    finding = findings(mirror(containers=[{"name": "kube-proxy", "image": samples.IMAGE}]))["static-pods"]
    assert steps(finding, "patch") == []


def test_a_password_in_a_flag_is_not_shown():
    assert "hunter2" not in json.dumps(findings(mirror(flags="--master=https://u:hunter2@10.0.0.1 --token=hunter2")))


@pytest.mark.parametrize("agents", [[samples.agent()], []])
def test_no_command_would_replace_the_patches_of_an_installed_agent(agents):
    found = findings(mirror(), samples.proxy_daemonset(metadata={"labels": RECONCILE}), *agents)
    applying = [it for finding in found.values() for it in steps(finding, "command") if "apply -f" in it]
    assert len(applying) == (0 if agents else 2)


def test_commands_name_the_cluster_that_was_asked():
    found = findings(mirror(), samples.on_the_host(SED), suggest=Suggestions(context="my prod"))
    commands = [it for finding in found.values() for it in steps(finding, "command")]
    assert commands[-1] == "kubectl '--context=my prod' -n kube-system delete daemonset tuner"
    assert all("'--context=my prod'" in command for command in commands)


def test_pools_that_differ_are_shown_by_what_sets_them_apart():
    odd = mirror("c", flags=f"{GKE_FLAGS} --masquerade-all")
    nodes = [node("a", {GKE_POOL: "web"}), node("b", {GKE_POOL: "api"}), node("c", {GKE_POOL: "old"})]
    finding = findings(mirror("a"), mirror("b"), odd, nodes=nodes)["pools-differ"]
    assert finding["evidence"] == ["2 nodes in api, web: only what all have", "1 node in old: --masquerade-all=true"]
    (patch,) = steps(finding, "patch")
    assert "min-sync-period=2s" in rendered(patch, odd, {GKE_POOL: "old"})
    assert rendered(patch, odd, {GKE_POOL: "web"}) is None


def test_a_nodes_own_name_and_address_are_no_difference():
    pods = [
        mirror(name, f"--hostname-override={name} --metrics-bind-address={ip}:10249") | {"status": {"hostIP": ip}}
        for name, ip in (("a", "10.0.0.1"), ("b", "10.0.0.2"))
    ]
    assert list(findings(*pods)) == ["static-pods"]


@pytest.mark.parametrize(
    ("label", "command"),
    [("eks.amazonaws.com/nodegroup", "aws eks update-addon"), ("kubernetes.azure.com/agentpool", "az aks update")],
)
def test_eks_and_aks_are_sent_to_their_own_settings(label, command):
    found = findings(samples.proxy_daemonset(), nodes=[node(labels={label: "web"})])
    assert steps(found["platform-setting"], "command")[-1].startswith(command)


def test_kops_and_rke2_are_sent_to_their_own_settings():
    kops = findings(mirror(), nodes=[node(labels={"kops.k8s.io/instancegroup": "nodes"})])
    assert steps(kops["platform-setting"], "command")[0] == "kops edit cluster CLUSTER"
    rke2 = findings(mirror(), version="v1.34.1+rke2r1")
    assert "/etc/rancher/rke2/config.yaml" in rke2["platform-setting"]["next"][0]["text"]
    assert rke2["static-pods"]["next"] == []


@pytest.mark.parametrize(
    ("metadata", "title"),
    [
        ({"labels": RECONCILE}, "are undone by the addon manager"),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}, "are undone by Argo CD"),
        (managed_by("kustomize-controller"), "are undone by Flux"),
        (managed_by("helm-controller"), "may be undone by Flux"),
        (managed_by("configsync.gke.io"), "are undone by Config Sync"),
        ({"annotations": {"configsync.gke.io/resource-id": "x"}}, "are undone by Config Sync"),
        (managed_by("eks"), "may be undone by EKS"),
        (managed_by("k0s"), "may be undone by 'k0s'"),
        ({"ownerReferences": [{"kind": "Network", "name": "main"}]}, "may be undone by Network main"),
        (managed_by("kubeadm"), "last"),
        (managed_by("kubectl-client-side-apply"), "last"),
        (managed_by("kube-controller-manager", "f:status"), "last"),
        ({"labels": {"addonmanager.kubernetes.io/mode": "EnsureExists"}, **managed_by("installer")}, "last"),
    ],
)
def test_whoever_undoes_an_edit_is_named(metadata, title):
    (finding,) = findings(samples.proxy_daemonset(metadata=metadata), samples.proxy_config()).values()
    assert finding["title"] == f"kube-proxy is a DaemonSet, and edits {title}"
    assert "kubectl -n kube-system edit configmap kube-proxy-config" in steps(finding, "command")


def test_a_config_map_that_is_reconciled_is_not_offered_for_editing():
    finding = findings(samples.proxy_daemonset(), samples.proxy_config(labels=RECONCILE))["edits-undone"]
    assert finding["evidence"][-1].startswith("ConfigMap kube-system/kube-proxy-config has the label")
    assert steps(finding, "command") == ["podpatch daemonset --relay-only --image IMAGE | kubectl apply -f -"]


def test_edits_are_not_said_to_last_unless_the_config_map_was_seen():
    assert list(findings(samples.proxy_daemonset())) == ["edits-unknown"]


@pytest.mark.parametrize(
    ("container", "spec", "words"),
    [
        ({"command": ["kubectl", "proxy"]}, {}, "each pod has a localhost of its own"),
        ({"image": "lachlanevenson/k8s-kubectl:v1", "args": ["proxy", "-p", "8001"]}, {}, "--accept-hosts"),
        ({"command": ["sh", "-c", "exec /bin/kubectl -v=2 proxy"]}, {"hostNetwork": True}, "the node's localhost"),
        ({"command": ["kubectl", "proxy", "--address", "0.0.0.0"]}, {}, "With --address=0.0.0.0, whoever can reach"),
    ],
)
def test_kubectl_proxy_is_not_taken_for_kube_proxy(container, spec, words):
    found = findings(mirror(), samples.daemonset("kube-proxy", container, namespace="apps", **spec))
    assert list(found) == ["static-pods", "kubectl-proxy"]
    assert words in found["kubectl-proxy"]["meaning"]
    assert "service account apps/default" in found["kubectl-proxy"]["meaning"]
    (sidecar,) = read_documents(steps(found["kubectl-proxy"], "config")[0], "sidecar")[0].value
    assert sidecar["command"] == ["kubectl", "proxy"]


def test_kubectl_proxy_as_a_sidecar_is_fine():
    containers = [{"name": "app"}, {"name": "kube-proxy", "command": ["kubectl", "proxy"]}]
    assert list(findings(mirror(), samples.daemonset("app", {}, containers=containers))) == ["static-pods"]


def cilium(setting):
    return samples.daemonset("cilium", {}), samples.config_map("cilium-config", {"kube-proxy-replacement": setting})


K3S_WITHOUT = node(annotations={"k3s.io/node-args": '["server","--disable-kube-proxy"]'})


@pytest.mark.parametrize(
    ("objects", "surveyed", "ids"),
    [
        ([samples.daemonset("anetd", {})], {"version": "v1.34.0-gke.1"}, ["dataplane-v2"]),
        ([samples.daemonset("anetd", {}), samples.idle_daemonset()], {}, ["dataplane-v2", "idle-daemonset"]),
        ([samples.daemonset("anetd", {})], {"nodes": [node("gk3-a")]}, ["autopilot"]),
        (cilium("true"), {}, ["cilium"]),
        (cilium("strict"), {"version": "v1.34.1+k3s1"}, ["cilium"]),
        (cilium("false"), {}, ["no-kube-proxy"]),
        ([*cilium("true"), mirror()], {}, ["static-pods"]),
        ([], {"version": "v1.34.1+k3s1"}, ["platform-setting", "k3s"]),
        ([], {"version": "v1.34.1+k3s1", "nodes": [K3S_WITHOUT]}, ["no-kube-proxy"]),
        ([samples.proxy_daemonset(nodes=0)], {"nodes": []}, ["no-nodes"]),
    ],
)
def test_a_cluster_with_no_kube_proxy_is_told_what_it_has(objects, surveyed, ids):
    assert list(findings(*objects, **surveyed)) == ids


FILE = "/host/etc/kubernetes/manifests/kube-proxy.manifest"
NSENTER = {"env": [{"name": "STARTUP_SCRIPT", "value": SED}], "securityContext": {"privileged": True}}


@pytest.mark.parametrize(
    ("objects", "ids"),
    [
        ([samples.on_the_host(SED)], ["rival-daemonset"]),
        ([samples.on_the_host(f"f={FILE}\nsed -e 's|a|b|' \\\n -i $f")], ["rival-daemonset"]),
        ([samples.on_the_host(f"awk 1 {FILE} > /tmp/x && mv /tmp/x {FILE}")], ["rival-daemonset"]),
        ([samples.daemonset("startup-script", NSENTER, hostPID=True)], ["rival-daemonset"]),
        (
            [
                samples.on_the_host("/scripts/run", volumes=[{"name": "scripts", "configMap": {"name": "scripts"}}]),
                samples.config_map("scripts", {"run": SED}),
            ],
            ["rival-daemonset"],
        ),
        ([samples.on_the_host("/tune", path="/etc/kubernetes/manifests/")], ["possible-rival"]),
        ([samples.on_the_host(SED, read_only=True)], []),
        ([samples.on_the_host(SED, nodes=0)], []),
        ([samples.on_the_host(SED, path="/var/log")], []),
        ([samples.on_the_host(f"cp -p {FILE} /tmp/copy; sed -n p {FILE} | grep -i sync")], []),
        ([samples.on_the_host("sed -i s/a/b/ /host/etc/sysctl.conf")], []),
        ([samples.agent()], []),
    ],
)
def test_only_a_daemonset_that_writes_the_manifest_is_reported(objects, ids):
    assert list(findings(mirror(), *objects)) == ["static-pods", *ids]


def test_a_sed_daemonset_is_deleted_only_after_the_patch_is_in_force():
    finding = findings(mirror(), samples.on_the_host(SED))["rival-daemonset"]
    assert "can run beside it" in finding["meaning"]
    install, delete = finding["next"][-2:]
    assert install["text"].startswith("Install podpatch")
    assert delete["text"].startswith("Once `podpatch status` exits 0")
    assert delete["command"] == "kubectl -n kube-system delete daemonset tuner"


@pytest.mark.parametrize(
    ("installed", "stuck", "command"),
    [
        ([samples.agent()], "old", "podpatch ungate --older-than 10m"),
        ([samples.agent("--relay-only")], "new, old", "podpatch ungate"),
        ([], "new, old", "podpatch ungate"),
    ],
)
def test_a_node_is_stuck_once_no_agent_can_be_expected_to_remove_the_taint(installed, stuck, command):
    new = node("new", taint=STARTUP_TAINT, creationTimestamp="2030-01-01T11:55:00Z")
    nodes = [new, node("old", taint=STARTUP_TAINT), node("other", taint="dedicated")]
    finding = findings(mirror(), *installed, nodes=nodes)["stuck-nodes"]
    assert finding["evidence"][0] == f"{STARTUP_TAINT} is on {stuck}"
    assert command in steps(finding, "command")


@pytest.mark.parametrize(
    ("key", "labels", "why", "command"),
    [
        ("example.org/patched", {}, "joined more than 10 minutes ago", "podpatch ungate --older-than 10m"),
        ("example.org/patched", AUTOPILOT, "Autopilot nodes", "podpatch ungate a"),
        (STARTUP_TAINT, {}, "another key", f"podpatch ungate --startup-taint={STARTUP_TAINT}"),
    ],
)
def test_the_taint_is_found_by_the_key_that_the_agents_are_given(key, labels, why, command):
    agent = samples.agent("--startup-taint=example.org/patched")
    finding = findings(mirror(), agent, nodes=[node("a", labels, taint=key)])["stuck-nodes"]
    assert finding["evidence"][0] == f"{key} is on a"
    assert why in finding["evidence"][1]
    assert command in steps(finding, "command")


def test_autopilot_nodes_in_a_standard_cluster_are_named_and_never_offered_for_patching():
    pods = mirror("gk3-a", flags="--v=9"), samples.agent()
    found = findings(*pods, mirror("b"), nodes=[node("gk3-a", AUTOPILOT), node("b")])
    assert list(found) == ["autopilot-nodes", "static-pods"]
    assert found["static-pods"]["title"] == "kube-proxy is a static pod, on 1 node"
    assert steps(found["static-pods"], "command") == ["podpatch diff -p FOLDER --node b"]
    assert list(findings(*pods, nodes=[node("gk3-a", AUTOPILOT)])) == ["autopilot-nodes"]


def real(path):
    """As the API server would give it back: with no nulls."""
    text = json.dumps(read_documents(path.read_text(), path.name)[0].value)
    return json.loads(text, object_hook=lambda fields: {key: it for key, it in fields.items() if it is not None})


@needs_corpus
@pytest.mark.parametrize(
    ("provider", "answer"),
    [("kubeadm", "edits-last"), ("eks", "edits-last"), ("aksengine", "edits-undone"), ("gce", "edits-undone")],
)
def test_real_providers_daemonsets(provider, answer):
    objects = [real(path) for path in CORPUS.glob(f"api-objects/{provider}-*")]
    assert list(findings(*(it | {"status": {"desiredNumberScheduled": 1}} for it in objects))) == [answer]


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("manifests/[gk][kco]*-kube-proxy*")), ids=lambda path: path.name)
def test_the_starter_patch_renders_on_real_manifests(path):
    pod = real(path)
    pod["metadata"].setdefault("annotations", {})["kubernetes.io/config.mirror"] = "1"
    (patch,) = steps(findings(pod)["static-pods"], "patch")
    assert "podpatch/revision" in rendered(patch, pod)
