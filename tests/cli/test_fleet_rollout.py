"""Stages in `status`, `promote`, `rollback`, `history`, and the advice after a failure."""

import copy
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace
from podpatch.core.rollout.operator_annotations import read_promotion, read_rollback
from podpatch.core.rollout.stage_progress import StageProgress, write_rollouts
from podpatch.core.rollout.verdicts import CanaryAttempt, Verdict

from podpatch.cluster.transport.api import DAEMONSET, LEASE, PODS, REVISIONS, node_path
from podpatch.core.report import State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.install.objects import InstallSettings, install_objects
from podpatch.names import REPORT_ANNOTATION, ROLLOUTS_ANNOTATION
from podpatch.patch.source import Source
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import DIGEST, IMAGE, SOURCES, fleet_fixture, report_of  # noqa: F401

WAITING = report_of(State.WAITING, reason="waiting for its stage")
HELD = replace(report_of(State.HELD, reason="rolled back"), rolled_back=True)
HELM = {"meta.helm.sh/release-name": "patches", "meta.helm.sh/release-namespace": "kube-system"}
NOT_READY = {"name": "podpatch", "ready": False, "state": {"running": {}}}


def sync(period):
    return (SOURCES[0]._replace(text=SOURCES[0].text.replace("2s", period)),)


def verdict(sources, *results, **fields):
    attempts = tuple(CanaryAttempt(node=node, result=it) for node, it in zip("abc", results, strict=False))
    return Verdict(pod="kube-proxy", patches=sources_digest(sources), attempts=attempts, names=("sync",), **fields)


def add_revision(fleet, number, sources, image=IMAGE):
    daemonset = next(it for it in install_objects(sources, InstallSettings(image=image)) if it["kind"] == "DaemonSet")
    metadata = {
        "labels": {"app.kubernetes.io/name": "podpatch"},
        "ownerReferences": [{"kind": "DaemonSet", "name": "podpatch"}],
        "creationTimestamp": f"2026-01-{number:02}T12:00:00Z",
    }
    fleet.put(f"{REVISIONS}/r{number}", {"metadata": metadata, "revision": number, "data": daemonset})


def add_history(fleet, *results):
    """Revision 1 passed, 2 crashed, and 3 is the DaemonSet's, with these results."""
    for number, sources in enumerate([sync("5s"), sync("4s"), SOURCES], 1):
        add_revision(fleet, number, sources)
    fleet.verdicts(r1=verdict(sync("5s"), "passed"), r2=verdict(sync("4s"), "crashed"), c1=verdict(SOURCES, *results))


def add_stages(fleet, **progress):
    daemonset = copy.deepcopy(fleet.objects[DAEMONSET])
    daemonset["spec"]["template"]["spec"]["containers"][0]["args"] += ["--stage=pool=canary", "--stage", "pool=web"]
    fleet.put(DAEMONSET, daemonset)
    fleet.put(
        LEASE, {"metadata": {"annotations": {ROLLOUTS_ANNOTATION: write_rollouts({DIGEST: StageProgress(**progress)})}}}
    )
    fleet.node("a", labels={"pool": "canary"})
    fleet.node("b", WAITING, labels={"pool": "web"})
    fleet.node("c", WAITING)


def commands(fleet, *options):
    lines = fleet.podpatch("status", *options).stdout.splitlines()
    return [line.removeprefix("    $ ") for line in lines if line.startswith("    $ ")]


def test_status_shows_each_stage_with_its_progress_and_time_left(fleet):
    add_stages(fleet, bake_left=480, bake_until=datetime.now(UTC) + timedelta(minutes=8))
    result = fleet.podpatch("status", "--wait", "0s")
    assert result.stdout.splitlines()[:4] == [
        "Stage 1 of 3 (pool=canary): baking, 8m left; 1 of 1 node up to date",
        "    $ podpatch promote  # to open the next stage now",
        "Stage 2 of 3 (pool=web): waiting; 0 of 1 node up to date",
        "Stage 3 of 3 (all other nodes): waiting; 0 of 1 node up to date",
    ]
    assert "stage 1 of 3 (pool=canary) is baking, 8m left" in result.stderr
    shown = json.loads(fleet.podpatch("status", "-o", "json").stdout)
    assert shown["stages"][1] == {
        "selector": "pool=web",
        "state": "waiting",
        "nodes": 1,
        "upToDate": 0,
        "bakeUntil": None,
    }
    assert [line.split()[1] for line in fleet.podpatch("status", "-o", "wide").stdout.splitlines()] == ["STAGE", *"123"]
    assert re.search(r"Stage: +2 of 3 \(pool=web\)", fleet.podpatch("describe", "b").stdout)


def test_status_names_the_canary_and_counts_down(fleet):
    fleet.node("a", report_of(State.APPLYING))
    attempt = CanaryAttempt(node="a", result="trying", until=datetime.now(UTC) + timedelta(minutes=14))
    fleet.verdicts(c1=replace(verdict(SOURCES), attempts=(attempt,)))
    assert fleet.podpatch("status").stdout.startswith('Canary: a is trying patch "sync" on kube-proxy, 14m left.\n')


def test_a_waiting_node_counts_down_and_its_reason_ends_with_the_wait(fleet):
    def reason(node):
        return json.loads(fleet.podpatch("describe", node, "-o", "json").stdout)["pods"][0]["reason"]

    add_stages(fleet, bake_left=480, bake_until=datetime.now(UTC) + timedelta(minutes=8))
    for node in "bc":
        fleet.report(node, report_of(State.WAITING, reason="waiting for stage 2 of 3 (pool=web) to open"))
    assert reason("b") == "waiting for stage 2 of 3 (pool=web) to open, 8m left"
    assert reason("c") == "waiting for stage 3 of 3 (all other nodes) to open"
    fleet.podpatch("freeze", "--all", "--for", "2h")
    assert reason("b") == "frozen, 2h left"
    fleet.podpatch("resume", "--all")
    fleet.podpatch("promote")
    assert reason("b") == "its wait has ended, and the agent has not reported since"

    fleet.report("a", report_of(State.WAITING, reason="waiting for the canary (gone)"))
    attempt = CanaryAttempt(node="node-7", result="trying", until=datetime.now(UTC) + timedelta(minutes=14))
    fleet.verdicts(c1=replace(verdict(SOURCES), attempts=(attempt,)))
    fleet.node("d", report_of(State.WAITING, blocker="not-approved", reason="waiting for a canary"))
    assert reason("a") == reason("d") == "waiting for the canary (node-7), 14m left"


def test_a_wait_that_only_the_node_knows_counts_down_from_its_report(fleet):
    now, reason = datetime.now(UTC), "waiting for this node's turn in the spread"
    for node, seconds in (("node-1", 840), ("node-2", 50), ("node-3", -5)):
        fleet.node(node, report_of(State.WAITING, reason=reason, until=now + timedelta(seconds=seconds)))
    shown = fleet.podpatch("status").stdout
    assert "waiting: 3 nodes (node-1, node-2, node-3)" in shown
    assert f"{reason}, 14m left" in shown
    assert json.loads(fleet.podpatch("describe", "node-3", "-o", "json").stdout)["pods"][0]["reason"] == reason


def test_a_canary_whose_last_report_is_from_before_the_crash_is_shown_as_rolling_back(fleet):
    fleet.node("a", report_of(State.APPLYING, reason="waiting for the kubelet", trying="c1", healthy=False))
    fleet.verdicts(c1=verdict(SOURCES, "crashed"))
    shown = fleet.podpatch("status").stdout
    assert "crashed kube-proxy on a, which is rolling back." in shown
    assert 'applying: 1 node (a)\n    kube-proxy: patch "sync" failed here, so it is rolling back\n' in shown


def test_a_halt_shows_its_cause_after_the_node_has_stopped_reporting_it(fleet):
    fleet.node("a", HELD)
    crash = CanaryAttempt(node="gone", result="crashed", reason="/healthz answers 503: [-]etcd failed")
    fleet.verdicts(c1=replace(verdict(SOURCES), attempts=(crash,), summary=("v: 2 -> 4",)))
    assert fleet.podpatch("status").stdout.splitlines()[1:3] == ["    Change: v: 2 -> 4", f"    Cause: {crash.reason}"]


def test_promote_opens_one_stage_at_a_time_and_warns_of_an_unfinished_one(fleet):
    add_stages(fleet)
    first, second, third = (fleet.podpatch("promote") for _ in range(3))
    assert (first.stdout.startswith("Opened stage 2 of 3 (pool=web)"), first.stderr) == (True, "")
    assert "stage 2 of 3 (pool=web) is not finished" in second.stderr
    assert (third.exit_code, third.stdout) == (0, "Every stage is open already.\n")
    promotion = read_promotion(fleet.annotations(LEASE), DIGEST)
    assert (promotion.stage, promotion.by) == (2, "alice")


def test_promote_refuses_without_stages_and_in_a_halted_rollout(fleet):
    assert "has no stages" in fleet.podpatch("promote").stderr
    add_stages(fleet)
    fleet.verdicts(c1=verdict(SOURCES, "crashed"))
    assert "is halted" in fleet.podpatch("promote").stderr
    assert fleet.writes() == []


def test_rollback_skips_a_failed_revision_and_shows_in_status_until_retry(fleet):
    add_history(fleet, "passed")
    fleet.node("a")
    fleet.node("b", old_agent=True)
    result = fleet.podpatch("rollback", "--reason", "NodePorts are down", "--force")
    assert 'revision 1.\n    kube-proxy iptables-min-sync-period: 2s -> 5s (patch "sync")\n' in result.stdout
    assert "1 node (b) is too old to know a rollback" in result.stderr
    rollback = read_rollback(fleet.annotations(LEASE), DIGEST)
    assert (rollback.to, rollback.force) == (sources_digest(sync("5s")), True)

    assert fleet.podpatch("status").exit_code == 1, "no node has gone back yet, and that is no success"
    fleet.report("a", HELD)
    result = fleet.podpatch("status", "--wait", "30s")
    assert re.match(
        r"Rolled back by alice at .*: 1 of 2 nodes on the previous patches\.\n    Reason: Node", result.stdout
    )
    assert (result.exit_code, result.stderr) == (1, "")
    described = fleet.podpatch("describe", "a").stdout
    assert re.search(r"(?m)^Rolled back by alice at .* UTC\.$", described)
    assert described.count("$ podpatch retry") == 1
    assert "rolled-back" in fleet.podpatch("history").stdout

    fleet.podpatch("retry")
    assert "Rolled back" not in fleet.podpatch("status").stdout


def test_rollback_with_no_revision_left_changes_nothing(fleet):
    add_revision(fleet, 3, SOURCES)
    result = fleet.podpatch("rollback")
    assert (result.exit_code, fleet.writes()) == (2, [])
    assert "podpatch pause --all --revert" in result.stderr


def test_failures_in_a_bake_show_as_a_halt_and_a_rollback(fleet):
    for name in "abc":
        fleet.node(name, HELD)
    fleet.verdicts(c1=verdict(SOURCES, "passed", "failed-bake", "failed-bake"))
    lines = fleet.podpatch("status").stdout.splitlines()
    assert lines[0].endswith("on b during the bake. b is healthy now. It also failed on c. 0 of 3 nodes run it.")
    assert "Rolled back after failures during the bake: 3 of 3 nodes on the previous patches." in lines


@pytest.mark.parametrize(
    ("metadata", "advice"),
    [
        ({}, "kubectl --context=fake -n podpatch rollout undo daemonset/podpatch --to-revision=1  #"),
        ({"annotations": HELM}, "helm history patches -n kube-system --kube-context=fake  # then `helm rollback`"),
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "x"}},
            "podpatch rollback --context=fake  # then revert or fix the commit that Argo",
        ),
        (
            {"annotations": HELM, "labels": {"helm.toolkit.fluxcd.io/name": "x"}},
            "podpatch rollback --context=fake  # then revert or fix the commit that Flux",
        ),
    ],
)
def test_the_way_back_fits_how_podpatch_was_installed(fleet, metadata, advice):
    fleet.merge(DAEMONSET, {"metadata": metadata})
    add_history(fleet, "crashed")
    fleet.node("a", report_of(State.ROLLED_BACK))
    assert commands(fleet, "--context", "fake")[0].startswith(advice)


def test_a_plain_helm_rollback_is_advised_only_if_the_revision_before_was_good(fleet):
    fleet.merge(DAEMONSET, {"metadata": {"annotations": HELM}})
    fleet.node("a", report_of(State.ROLLED_BACK))
    add_revision(fleet, 2, SOURCES)
    assert "no earlier revision is left" in commands(fleet)[0]
    add_revision(fleet, 1, sync("5s"))
    assert commands(fleet)[0].startswith("helm rollback patches -n kube-system  #")


def test_no_undo_is_advised_when_no_revision_is_left_and_a_plain_one_without_the_right_to_know(fleet):
    fleet.node("a", report_of(State.ROLLED_BACK))
    assert "no earlier revision is left" in commands(fleet)[0]
    fleet.hooks.append(lambda request: request.path == REVISIONS and failure(403))
    assert commands(fleet)[0].startswith("kubectl -n podpatch rollout undo daemonset/podpatch  #")


def test_history_shows_each_revisions_flags_and_result(fleet):
    add_history(fleet, "trying")
    add_revision(fleet, 4, SOURCES, image="other:2")
    fleet.put(f"{REVISIONS}/foreign", {"metadata": {"labels": {"app.kubernetes.io/name": "podpatch"}}})
    change = 'kube-proxy iptables-min-sync-period: {} (patch "sync")'.format
    assert [re.split(r"   +", line) for line in fleet.podpatch("history").stdout.splitlines()] == [
        ["REVISION", "CREATED", "RESULT", "CHANGES"],
        ["1", "2026-01-01 12:00 UTC", "passed", change("(unset) -> 5s")],
        ["2", "2026-01-02 12:00 UTC", "failed", change("5s -> 4s")],
        ["", 'patch "sync" crashed kube-proxy on a'],
        ["3", "2026-01-03 12:00 UTC", "unfinished", change("4s -> 2s")],
        ["4 (current)", "2026-01-04 12:00 UTC", "in-progress", f"agent image: {IMAGE} -> other:2"],
    ]
    second = json.loads(fleet.podpatch("history", "-o", "json").stdout)["revisions"][1]
    where = {"pod": "kube-proxy", "patch": "sync", "field": "--iptables-min-sync-period"}
    assert second["changes"] == [where | {"before": "5s", "after": "4s", "sensitive": False}]
    assert fleet.writes() == []


def test_history_compares_the_revision_after_an_invalid_one_with_the_last_valid_one(fleet):
    for number, sources in enumerate([sync("5s"), (Source("typo.yaml", "{"),), SOURCES], 1):
        add_revision(fleet, number, sources)
    assert "iptables-min-sync-period: 5s -> 2s" in fleet.podpatch("history").stdout.splitlines()[-1]


def test_history_hides_secrets_escapes_text_and_survives_patches_that_cannot_be_read(fleet):
    flags = '{api-token: hunter2, name: "\\e[2J\\u202e"}'
    add_revision(fleet, 7, (Source("odd.yaml", f"apiVersion: podpatch/v1\npod: other\nflags: {flags}\n"),))
    add_revision(fleet, 8, (Source("broken.yaml", "{"),))
    shown = fleet.podpatch("history", color=True).stdout
    assert all(line.isprintable() for line in shown.split("\n"))
    for words in ("--api-token changed", "202e", "no earlier revision is left", "invalid   broken.yaml:1", "unknown"):
        assert words in shown
    assert "hunter2" not in shown + fleet.podpatch("history", "-o", "json").stdout


@pytest.mark.parametrize(
    ("max_unavailable", "second_agent", "result", "stalls"),
    [
        (1, "running", "unhealthy", True),
        ("10%", "running", "unhealthy", True),
        (2, "running", "unhealthy", False),
        ("34%", "running", "unhealthy", False),
        (1, "ContainerCreating", "unhealthy", False),  # it will be the second node
        (1, "running", None, False),  # after `retry`
    ],
)
def test_wait_ends_when_a_failed_node_uses_up_max_unavailable(fleet, max_unavailable, second_agent, result, stalls):
    fleet.node("a", report_of(State.ROLLED_BACK, reason="it did not work"))
    fleet.merge(f"{PODS}/agent-a", {"status": {"containerStatuses": [NOT_READY]}})
    fleet.node("b", agent=second_agent)
    fleet.node("c")
    attempts = (CanaryAttempt(node="a", result=result),) if result else ()
    fleet.verdicts(c1=Verdict(pod="kube-proxy", patches=DIGEST, attempts=attempts))
    counts = {"desiredNumberScheduled": 3, "currentNumberScheduled": 3, "updatedNumberScheduled": 1}
    strategy = {"rollingUpdate": {"maxUnavailable": max_unavailable}}
    fleet.merge(DAEMONSET, {"spec": {"updateStrategy": strategy}, "status": counts})
    for name in "bc":
        older = fleet.annotations(node_path(name))[REPORT_ANNOTATION].replace(DIGEST, "older")
        fleet.merge(node_path(name), {"metadata": {"annotations": {REPORT_ANNOTATION: older}}})

    status = fleet.podpatch("status", "--wait", "0s")

    assert status.exit_code == 1
    assert ("it has stalled, since failed nodes use up maxUnavailable (1)." in status.stdout) == stalls
    assert ("Gave up waiting" in status.stderr) != stalls
