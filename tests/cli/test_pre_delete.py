"""The chart's pre-delete hook, and what the other commands do around `helm uninstall`."""

import pytest

from podpatch.cluster.operator.leftovers import NAMESPACE
from podpatch.cluster.transport.api import DAEMONSET, LEASE, NODES, PODS, REVISIONS, node_path
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet import removal
from podpatch.core.report import State
from podpatch.core.rollout.removal import read_removal
from podpatch.core.rollout.stops import read_stops
from podpatch.names import REPORT_ANNOTATION
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import IMAGE, fleet_fixture, report_of  # noqa: F401

CLEAN = report_of(State.REVERTED, switch=Switch.UNINSTALL, state_deleted=True)
REFUSED = report_of(State.REFUSED, switch=Switch.UNINSTALL, reason="this would drop a one-way flag")
BY_HELM = {"annotations": {"meta.helm.sh/release-name": "podpatch", "meta.helm.sh/release-namespace": "kube-system"}}


@pytest.fixture
def release(fleet):
    for path in (DAEMONSET, NAMESPACE):
        fleet.merge(path, {"metadata": BY_HELM})
    owner = {"kind": "DaemonSet", "name": "podpatch", "uid": fleet.objects[DAEMONSET]["metadata"]["uid"]}
    for path in [path for path in fleet.objects if path.startswith(REVISIONS)]:
        fleet.merge(path, {"metadata": {"ownerReferences": [owner]}})
    return fleet


def order(fleet):
    annotations = fleet.objects.get(LEASE, {}).get("metadata", {}).get("annotations", {})
    return read_removal(annotations, fleet.objects[DAEMONSET]["metadata"]["uid"])


def agents_answer(fleet, **reports):
    """From the second look at each order, so that the hook has to wait for them."""
    seen = []

    def hook(request):
        if request.path == NODES and (now := order(fleet)):
            for name, report in reports.items() if now in seen else ():
                fleet.report(name, report)
                if now.all_reverted:
                    fleet.merge(node_path(name), {"metadata": {"annotations": {REPORT_ANNOTATION: None}}})
            seen.append(now)

    fleet.hooks.append(hook)


def hook(fleet):
    return fleet.podpatch("pre-delete", "--image", IMAGE)


def test_it_waits_until_the_agents_have_reverted_and_cleaned_up_and_writes_only_the_lease(release):
    release.node("a")
    release.node("never-had-an-agent", None, agent=None, kubelet="Unknown")
    agents_answer(release, a=CLEAN)
    assert hook(release).exit_code == 0
    assert REPORT_ANNOTATION not in release.annotations(node_path("a"))
    assert all(LEASE.startswith(request.path) for request in release.writes())


@pytest.mark.parametrize(
    ("node", "report", "why"),
    [
        ({"kubelet": "Unknown"}, None, "the node is unreachable"),
        ({"agent": None}, None, "it has no agent"),
        ({"agent": "CrashLoopBackOff"}, None, "its agent is not running (CrashLoopBackOff)"),
        ({}, REFUSED, "its agent refuses, so this takes `podpatch uninstall --force`: kube-proxy: this would drop"),
        ({}, report_of(State.BLOCKED, switch=Switch.UNINSTALL, reason="disk full"), "kube-proxy: disk full"),
    ],
)
def test_it_fails_and_says_why_and_every_report_stays(release, node, report, why):
    release.node("a")
    release.node("b", **node)
    agents_answer(release, a=CLEAN, **{"b": report} if report else {})
    result = hook(release)
    assert result.exit_code == 1
    assert f"Not reverted: 1 node\n  b: {why}" in result.stderr
    assert f"podpatch uninstall --image {IMAGE}" in result.stderr
    assert not order(release).all_reverted


def test_it_gives_up_on_an_agent_that_never_answers(release, monkeypatch):
    monkeypatch.setattr(removal, "REVERT_SECONDS", 0)
    release.node("a")
    assert "a: its agent did not finish in time" in hook(release).stderr


def test_resume_calls_off_the_hooks_revert_and_leaves_the_operators_pause(release):
    release.node("a", agent=None)
    release.podpatch("pause", "--all", "--reason", "debugging")
    assert hook(release).exit_code == 1
    assert "being uninstalled" in release.podpatch("status").stdout
    assert "still paused" in release.podpatch("resume", "--all").stderr
    assert (order(release), read_stops(release.annotations(LEASE)).pause.reason) == (None, "debugging")


def test_a_new_daemonset_is_not_bound_by_the_order(release):
    release.node("a", agent=None)
    hook(release)
    assert read_removal(release.annotations(LEASE), "another-uid") is None


def test_a_job_that_helm_template_printed_changes_nothing(fleet):
    fleet.node("a")
    assert (hook(fleet).exit_code, fleet.writes()) == (0, [])


def test_with_the_daemonset_gone_it_fails_only_if_a_node_may_be_patched(release):
    release.remove(DAEMONSET)
    release.node("a", None, agent=None)
    assert hook(release).exit_code == 0
    release.node("b", agent=None)
    result = hook(release)
    assert (result.exit_code, "b: it has no agent" in result.stderr, release.writes()) == (1, True, [])


def test_podpatch_uninstall_leaves_helms_namespace_for_the_hook(release):
    result = release.podpatch("uninstall", "--yes")
    assert (result.exit_code, "helm uninstall podpatch -n kube-system" in result.stdout) == (0, True)
    assert [path for path in release.objects if "podpatch" in path] == [NAMESPACE]
    assert "such as a sed DaemonSet, stays" in result.stdout


def test_status_names_what_a_deleted_daemonset_has_left(fleet):
    fleet.node("a")
    fleet.podpatch("pause", "--all")
    for path in (DAEMONSET, f"{PODS}/agent-a"):
        fleet.remove(path)
    result = fleet.podpatch("status")
    assert result.exit_code == 2
    for words in ("a, which may still be patched", "StaticPodsPatched on a", "the Lease", "uninstall --image IMAGE"):
        assert words in result.stderr
    fleet.hooks.append(lambda request: request.path in (NODES, LEASE) and failure(403))
    assert "Install it with" in fleet.podpatch("status").stderr
