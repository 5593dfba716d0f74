import pytest

from podpatch.cluster.operator.leftovers import NAMESPACE
from podpatch.cluster.transport.api import DAEMONSET, LEASE, LEASES, NODES, PODS, node_path
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet import removal
from podpatch.core.report import State
from podpatch.core.rollout.stops import read_stops
from podpatch.names import COORDINATOR_LEASE, REPORT_ANNOTATION
from tests.cluster.fake_fleet import (
    IMAGE,
    TAINT,
    fleet_fixture,  # noqa: F401
    report_of,
)

CLEAN = report_of(State.REVERTED, switch=Switch.UNINSTALL, state_deleted=True)
EVENTS = "/api/v1/namespaces/default/events"


def agents_answer(fleet, **reports):
    """From the second look after the switch was set, so that the command has to wait for them."""
    looks = []

    def hook(request):
        if (
            request.path == NODES
            and LEASE in fleet.objects
            and read_stops(fleet.annotations(LEASE)).switch == "uninstall"
        ):
            looks.append(request)
            if len(looks) == 2:
                assert DAEMONSET in fleet.objects
                for name, report in reports.items():
                    fleet.report(name, report)

    fleet.hooks.append(hook)


def revert_pods_end(fleet, status):
    specs = []

    def hook(request):
        if (request.method, request.path) == ("POST", PODS):
            assert NAMESPACE in fleet.objects
            assert not [it for it in fleet.objects if it.startswith(PODS)], "no agent and no second revert pod may run"
            request.body["status"] = status
            specs.append(request.body["spec"])

    fleet.hooks.append(hook)
    return specs


def ours(fleet):
    return [path for path, obj in fleet.objects.items() if "podpatch" in f"{path}{obj}" or "StaticPods" in str(obj)]


def test_uninstall_waits_for_the_nodes_and_leaves_only_what_is_not_ours(fleet):
    fleet.node("a", taints=[TAINT, {"key": "gpu", "effect": "NoSchedule"}])
    fleet.podpatch("resume", "a")
    fleet.put(f"{LEASES}/{COORDINATOR_LEASE}", {"spec": {"holderIdentity": "a"}})
    fleet.put(f"{EVENTS}/one", {"source": {"component": "podpatch"}})
    fleet.put(f"{EVENTS}/two", {"source": {"component": "kubelet"}})
    hub_role = {"metadata": {"labels": {"app.kubernetes.io/part-of": "podpatch"}}}
    fleet.put("/apis/rbac.authorization.k8s.io/v1/clusterroles/podpatch-hub", hub_role)
    agents_answer(fleet, a=CLEAN)
    result = fleet.podpatch("uninstall", input="y\n")
    assert (result.exit_code, ours(fleet)) == (0, [])
    assert sorted(fleet.objects) == [f"{EVENTS}/two", node_path("a")]
    node = fleet.objects[node_path("a")]
    assert [it["key"] for it in node["spec"]["taints"]] == ["gpu"]
    assert [it["type"] for it in node["status"]["conditions"]] == ["Ready"]
    assert node["metadata"]["annotations"] == {"theirs": "x"}
    assert "nothing of it is left" in fleet.podpatch("uninstall").stdout


def test_only_the_mirror_pods_of_reverted_pods_are_recreated(fleet):
    pods, nudged = "/api/v1/namespaces/kube-system/pods", {"kubernetes.io/config.mirror": "x", "podpatch/nudge": "t1"}
    annotations = {
        "reverted": nudged,
        "patched-by-apply": nudged | {"podpatch/revision": "x"},
        "never-patched": {"kubernetes.io/config.mirror": "x"},
        "not-a-mirror": {"podpatch/nudge": "t1"},
    }
    for name, it in annotations.items():
        fleet.put(f"{pods}/{name}", {"metadata": {"annotations": it}})
    assert fleet.podpatch("uninstall", "--yes").exit_code == 0
    assert [name for name in annotations if f"{pods}/{name}" not in fleet.objects] == ["reverted"]


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_without_a_yes_nothing_changes(fleet, answer):
    result = fleet.podpatch("uninstall", input=answer)
    assert (result.exit_code, fleet.writes()) == (1, [])
    assert "take it off the pool first" in result.stderr


@pytest.mark.parametrize(
    ("metadata", "tool"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}, "Argo CD"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "x"}}, "Flux"),
    ],
)
def test_it_stops_where_gitops_would_put_the_daemonset_back(fleet, metadata, tool):
    fleet.merge(DAEMONSET, {"metadata": metadata})
    result = fleet.podpatch("uninstall", "--yes")
    assert (result.exit_code, fleet.writes()) == (2, [])
    assert f"{tool} manages the DaemonSet" in result.stderr
    assert f"podpatch uninstall --image {IMAGE}" in result.stderr


def test_an_unreachable_node_is_named_and_a_later_run_finishes(fleet):
    fleet.node("away", kubelet="Unknown")
    result = fleet.podpatch("uninstall", "--yes")
    assert result.exit_code == 1
    assert "away: the node is unreachable" in result.stdout
    assert ours(fleet) == [node_path("away")]

    fleet.merge(node_path("away"), {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert "--image" in fleet.podpatch("uninstall", "--yes").stderr
    specs = revert_pods_end(fleet, {"phase": "Succeeded"})
    assert (fleet.podpatch("uninstall", "--yes", "--image", "other:2").exit_code, ours(fleet)) == (0, [])
    assert [(it["nodeName"], it["containers"][0]["image"]) for it in specs] == [("away", "other:2")]


def test_nodes_whose_agent_cannot_do_it_get_revert_pods_in_turn(fleet, monkeypatch):
    monkeypatch.setattr(removal, "agent_timeout", lambda spec, nodes: 0)
    fleet.node("crashing", agent="CrashLoopBackOff")
    fleet.node("cut-off", None)
    fleet.node("never-had-one", None, agent="ImagePullBackOff")
    specs = revert_pods_end(fleet, {"phase": "Succeeded"})
    assert fleet.podpatch("uninstall", "--yes").exit_code == 0
    assert [it["nodeName"] for it in specs] == ["crashing", "cut-off"]
    assert specs[0]["containers"][0]["args"] == ["revert", "--forget"]


@pytest.mark.parametrize(
    ("phase", "state", "words"),
    [
        ("Failed", {"terminated": {"message": "log\nthe disk is \x1bfull\n"}}, r"a: the disk is \x1bfull"),
        ("Pending", {"waiting": {"reason": "ImagePullBackOff"}}, "can't start (ImagePullBackOff)"),
    ],
)
def test_a_node_that_could_not_be_reverted_is_no_success(fleet, phase, state, words):
    fleet.node("a")
    agents_answer(fleet, a=report_of(State.BLOCKED, switch=Switch.UNINSTALL))
    revert_pods_end(fleet, {"phase": phase, "containerStatuses": [{"state": state}]})
    result = fleet.podpatch("uninstall", "--yes")
    assert result.exit_code == 1
    assert words in result.stdout
    assert REPORT_ANNOTATION in fleet.annotations(node_path("a"))


def test_a_namespace_that_is_not_ours_stays_with_what_else_is_in_it(fleet):
    fleet.put(NAMESPACE, {})
    fleet.put(f"{NAMESPACE}/secrets/registry", {})
    assert fleet.podpatch("uninstall", "--yes").exit_code == 0
    assert sorted(fleet.objects) == [NAMESPACE, f"{NAMESPACE}/secrets/registry"]


def test_a_revert_pod_works_on_the_folders_that_the_agent_did():
    spec = {"containers": [{"name": "podpatch", "args": ["run", "--manifests", "/m", "--state=/s=1", "--spread=1s"]}]}
    args = removal.revert_pod(spec, IMAGE, "a")["spec"]["containers"][0]["args"]
    assert args == ["revert", "--forget", "--manifests=/m", "--state=/s=1"]
