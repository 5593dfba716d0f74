import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from podpatch.cluster.transport.api import DAEMONSET, LEASE, PODS, node_path
from podpatch.core.report import State
from podpatch.core.rollout.ledger import (
    Phase,
    Rollout,
)
from podpatch.install.objects import InstallSettings, install_objects
from tests.cluster.fake_api import DROP, failure
from tests.cluster.fake_fleet import (
    COMPLETED,
    DIGEST,
    IMAGE,
    PATCHED,
    TAINT,
    failure_on,
    fleet_fixture,  # noqa: F401
    halted,
    report_of,
    sync,
)

APPLYING = report_of(State.APPLYING)
CRASH = halted(failure_on("a", log_tail="bad flag", reason="exit 1", at=datetime(2026, 1, 2, tzinfo=UTC)))


def template_of(sources):
    objects = install_objects(sources, InstallSettings(image=IMAGE))
    return next(obj for obj in objects if obj["kind"] == "DaemonSet")["spec"]["template"]


def test_a_patched_fleet_exits_0_and_nothing_is_written(fleet):
    fleet.node("a")
    fleet.node("windows", None, agent=None, labels={"kubernetes.io/os": "windows"})
    fleet.ledger(Rollout(digest=DIGEST, phase=Phase.COMPLETE))
    result = fleet.podpatch("status")
    assert (result.exit_code, result.stderr, fleet.writes()) == (0, "", [])
    assert result.stdout.splitlines() == [
        "patched: 1 node (kube-proxy: sync)",
        "excluded: 1 node (not selected by the DaemonSet)",
        "",
        "Desired: revision 2 (complete). Running: revision 2 on 1 node.",
        "Up to date on 1 node.",
    ]


def test_the_json_keeps_its_shape(fleet):
    fleet.node("a", report_of(State.ROLLED_BACK, reason="it crashed", log_tail="bad\x1b\x9b flag"))
    fleet.node("b", None, agent="ImagePullBackOff", taints=[TAINT])
    fleet.ledger(COMPLETED, CRASH)
    result = fleet.podpatch("status", "-o", "json")
    assert result.exit_code == 1
    assert result.stdout.isascii()
    pod = {
        "name": "kube-proxy",
        "state": "rolled-back",
        "reason": "it crashed",
        "lastWords": "bad\x1b\x9b flag",
        "patches": ["sync"],
        "desiredPatches": ["sync"],
        "revision": "r1",
        "image": "kube-proxy:v1.34.0",
        "healthy": True,
        "since": "",
        "blocker": "",
        "changeSummary": [],
        "restarts": 0,
        "failingCheck": "",
    }
    nobody = {"pause": None, "freeze": None, "resume": None}
    usual = nobody | {"stage": 1, "targetRevision": 2, "reportedAt": None}
    failures = [
        {"node": "a", "result": "crashed", "at": "2026-01-02T00:00:00Z", "cause": "exit 1", "lastWords": "bad flag"}
    ]
    no_agent = "the agent is not running (ImagePullBackOff)"
    assert json.loads(result.stdout) == {
        "version": 1,
        "ok": False,
        "switch": "run",
        **nobody,
        "rollout": {"observed": True, "agents": 0, "updated": 0},
        "rolledBack": False,
        "rollback": None,
        "canary": None,
        "desiredRevision": 2,
        "phase": "Halted",
        "nodesBack": 0,
        "blocked": None,
        "windowOpens": None,
        "ledgerRestoredAt": None,
        "stopsInherited": False,
        "stages": [],
        "counts": {"rolled-back": 1, "unknown": 1},
        "condemned": [{"pod": "kube-proxy", "image": "kube-proxy:v1.34.0", "failures": failures}],
        "nodes": [
            {
                "name": "a",
                "state": "rolled-back",
                "reason": "kube-proxy: it crashed",
                "gated": False,
                "pods": [pod],
                "runningRevision": 1,
            }
            | usual,
            {"name": "b", "state": "unknown", "reason": no_agent, "gated": True, "pods": [], "runningRevision": None}
            | usual,
        ],
    }


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (DAEMONSET, {"metadata": {"generation": 3}}),
        (DAEMONSET, {"status": {"currentNumberScheduled": 1}}),
        (DAEMONSET, {"spec": {"template": template_of(sync("9s"))}}),
        (node_path("a"), {"status": {"nodeInfo": {"bootID": "another"}}}),
        (node_path("a"), {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
        (node_path("a"), {"metadata": {"annotations": {"podpatch/report": "[garbage"}}}),
        (node_path("a"), {"metadata": {"annotations": {"podpatch/switch": "pause"}}}),
        (f"{PODS}/agent-a", {"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}),
        (f"{PODS}/agent-a", {"status": None}),
    ],
)
def test_a_good_report_alone_is_no_success(fleet, path, change):
    fleet.node("a")
    fleet.merge(path, change)
    assert fleet.podpatch("status").exit_code == 1


def test_wait_outlasts_an_outage_and_a_node_that_joins(fleet):
    fleet.node("a", APPLYING)
    fleet.between_reads(
        lambda: failure(503), lambda: fleet.node("new", None, agent=None), lambda: fleet.report("a", PATCHED)
    )
    result = fleet.podpatch("status", "--wait", "1m", "-o", "json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["counts"] == {"patched": 1}
    assert [line.partition(":")[0] for line in result.stderr.splitlines()] == ["Waiting", "Trying again"]


def test_wait_fails_at_once_on_a_halted_rollout(fleet):
    fleet.node("a", APPLYING)
    fleet.between_reads(lambda: fleet.ledger(COMPLETED, CRASH))
    result = fleet.podpatch("status", "--wait", "1h")
    assert result.exit_code == 1
    assert "| bad flag" in result.stdout


def test_wait_gives_up_when_its_time_is_over(fleet):
    fleet.node("a", APPLYING)
    result = fleet.podpatch("status", "--wait", "0s")
    assert result.exit_code == 1
    assert "Gave up waiting" in result.stderr


def test_watch_prints_each_change_once(fleet):
    fleet.node("a", APPLYING)
    fleet.between_reads(lambda: None, lambda: fleet.report("a", PATCHED))
    result = fleet.podpatch("status", "--watch", "--wait", "1m", "-o", "json")
    assert [json.loads(line)["counts"] for line in result.stdout.splitlines()] == [{"applying": 1}, {"patched": 1}]


@pytest.mark.parametrize("command", ["status --wait 1h", "pause --all", "resume --all", "retry", "freeze --all"])
def test_not_installed_is_a_sentence(fleet, command):
    fleet.remove(DAEMONSET)
    result = fleet.podpatch(*command.split())
    assert (result.exit_code, fleet.writes()) == (2, [])
    assert result.stderr.startswith("Error: podpatch is not installed in context 'fake'")


@pytest.mark.parametrize("command", ["status --wait 1h", "ungate", "uninstall --yes"])
@pytest.mark.parametrize(("answer", "words"), [(failure(403, "forbidden"), "not allowed"), (DROP, "can't reach")])
def test_no_rights_and_no_cluster_are_a_sentence(fleet, command, answer, words):
    fleet.hooks.append(lambda _: answer)
    result = fleet.podpatch(*command.split())
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {words}")
    assert len(result.stderr.splitlines()) == 1


def test_wait_lasts_until_the_ledger_has_the_rollout_as_complete(fleet):
    fleet.node("a")
    fleet.ledger(Rollout(digest=DIGEST, phase=Phase.PROGRESSING))
    fleet.between_reads(lambda: None, lambda: fleet.ledger(Rollout(digest=DIGEST, phase=Phase.COMPLETE)))
    result = fleet.podpatch("status", "--wait", "1m", "-o", "json")
    assert (result.exit_code, json.loads(result.stdout)["phase"]) == (0, "Complete")


def test_restarts_are_counted_and_a_failing_check_is_a_warning(fleet):
    fleet.node("a", report_of(restarts=2, failing_check="/metrics answers 503"))
    result = fleet.podpatch("status")
    assert result.exit_code == 0
    assert "a patch's own check fails on 1 node (a)" in result.stdout
    for shown in (result.stdout, fleet.podpatch("describe", "a").stdout):
        assert "Restarts: 2 of kube-proxy on a." in shown
        assert "/metrics answers 503" in shown
    assert "/metrics answers 503" in fleet.podpatch("status", "-o", "wide").stdout
    pod = json.loads(fleet.podpatch("status", "-o", "json").stdout)["nodes"][0]["pods"][0]
    assert (pod["restarts"], pod["failingCheck"]) == (2, "/metrics answers 503")


def test_the_reports_that_release_0_2_left_are_read_and_are_no_success(fleet):
    stored = Path(__file__).parents[1] / "fixtures" / "release-0.2"
    annotations = json.loads((stored / "node-annotations.json").read_text())
    boot_id = json.loads(annotations["podpatch/report"])["bootID"]
    fleet.node("a")
    fleet.merge(node_path("a"), {"metadata": {"annotations": annotations}, "status": {"nodeInfo": {"bootID": boot_id}}})
    fleet.put(LEASE, {"metadata": {"annotations": json.loads((stored / "lease-annotations.json").read_text())}})
    result = fleet.podpatch("status", "-o", "json")
    assert (result.exit_code, json.loads(result.stdout)["nodes"][0]["pods"][0]["name"]) == (1, "kube-proxy")
    assert [fleet.podpatch(*words).exit_code for words in (["describe", "a"], ["history"])] == [0, 0]
