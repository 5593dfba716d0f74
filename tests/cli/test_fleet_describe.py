"""`describe`, `status -o wide` and `status -l`."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from podpatch.cluster.transport.api import DAEMONSET, NODE_EVENTS, NODES, node_path
from podpatch.core.pod.overrides import HAND_EDIT
from podpatch.core.report import NodeReport, Override, State
from podpatch.core.rollout.ledger import (
    Cause,
    Phase,
    Rollout,
)
from podpatch.core.rollout.stops import Freeze, freeze_patch
from podpatch.core.terminal import ago
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import (
    DIGEST,
    failure_on,
    fleet_fixture,  # noqa: F401
    halted,
    report_of,
)

SINCE = "2026-01-01T12:00:00Z"
OVERRIDES = (
    Override(field="--min-sync", provider="5s", running="2s", patch="sync", provider_changed=True, provider_was="10s"),
    Override(field="--v", running="4", patch="logs"),
)


def add_event(fleet, name, node="a", component="podpatch", minutes=3, **fields):
    time = datetime.now(UTC) - timedelta(minutes=minutes, seconds=10)
    event = {"type": "Normal", "reason": "Patched", "message": name, "lastTimestamp": time.isoformat()} | fields
    about = {"involvedObject": {"kind": "Node", "name": node}, "source": {"component": component}}
    fleet.put(f"{NODE_EVENTS}/{name}", event | about)


def test_describe_shows_overrides_the_blocker_and_events_with_reads_of_one_node(fleet):
    waiting = {"blocker": "frozen", "reason": "the node is frozen", "change_summary": ("--v: 4 -> 6",)}
    fleet.node("a", report_of(State.WAITING, overrides=OVERRIDES, since=SINCE, **waiting))
    add_event(fleet, "newer")
    add_event(fleet, "older", component="kubelet", reason="Rebooted", minutes=9)
    add_event(fleet, "of-another-node", node="b")
    add_event(fleet, "of-the-kubelet", component="kubelet")
    result = fleet.podpatch("describe", "node/a")
    assert result.stdout.splitlines() == [
        "Node a: waiting",
        "    Revision:     runs revision 1, and should run revision 2",
        '    Difference:   kube-proxy iptables-min-sync-period: 5s -> 2s (patch "sync")',
        "    Agent:        agent-a, Ready",
        "",
        "Pod kube-proxy: waiting",
        "    Blocked (frozen):   the node is frozen",
        "    Health:             passes its checks",
        "    Image:              kube-proxy:v1.34.0",
        "    Patches:            sync",
        f"    Since:              2026-01-01 12:00 UTC ({ago(datetime.fromisoformat(SINCE), datetime.now(UTC))})",
        "    Desired change:     --v: 4 -> 6",
        "",
        "    FIELD        PROVIDER    RUNNING   PATCH",
        "    --min-sync   5s          2s        sync",
        "    --v          <not set>   4         logs",
        '    The provider changed --min-sync from 10s to 5s, and patch "sync" still overrides it.',
        "",
        "Events:",
        "    9m ago   Normal   Rebooted   older",
        "    3m ago   Normal   Patched    newer",
    ]
    assert (result.exit_code, fleet.writes()) == (0, [])
    assert [it.path for it in fleet.requests if it.path == NODES or it.path.endswith("/exec")] == []

    shown = json.loads(fleet.podpatch("describe", "a", "-o", "json").stdout)
    override = {"field": "--v", "provider": None, "running": "4", "patch": "logs"}
    assert shown["pods"][0]["overrides"][1] == override | {"providerChanged": False, "providerWas": None}
    assert [it["message"] for it in shown["events"]] == ["older", "newer"]


def test_describe_does_not_call_a_hand_edit_a_patch(fleet):
    edited = Override(field="--v", provider="3", running="5", patch=HAND_EDIT, provider_changed=True, provider_was="2")
    fleet.node("a", report_of(overrides=(edited,)))
    assert "changed --v from 2 to 3, and a hand edit still overrides it." in fleet.podpatch("describe", "a").stdout


def test_describe_shows_nothing_as_running_from_before_a_reboot_and_does_without_events(fleet):
    fleet.node("a", report_of(overrides=OVERRIDES))
    fleet.merge(node_path("a"), {"status": {"nodeInfo": {"bootID": "another"}}})
    fleet.hooks.append(lambda request: request.path == NODE_EVENTS and failure(403, "events is forbidden"))
    shown = fleet.podpatch("describe", "a").stdout
    assert ("from before a reboot" in shown, "--min-sync" in shown) == (True, False)
    assert shown.endswith("Events: not allowed: events is forbidden\n")
    assert fleet.podpatch("describe", "b").exit_code == 2


def test_wide_has_one_line_for_each_node_in_numeric_order(fleet):
    fleet.node("node-10", None, agent=None)
    fleet.node("node-2", report_of(since=SINCE))
    result = fleet.podpatch("status", "-o", "wide")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "NODE      STATE     REVISION   HEALTHY   RESTARTS   PATCHES   SINCE                  REASON",
        f"node-2    patched   2          yes       0          sync      {SINCE}",
        "node-10   unknown   -          -         -          -         -                      no agent",
    ]


def test_a_selector_limits_the_nodes_and_the_exit_code_but_does_not_hide_a_halt(fleet):
    fleet.node("web", labels={"pool": "web"})
    fleet.node("db", report_of(State.ROLLED_BACK, change="c2"), labels={"pool": "db"})
    result = fleet.podpatch("status", "-l", "pool=web", "-o", "json")
    assert (result.exit_code, [it["name"] for it in json.loads(result.stdout)["nodes"]]) == (0, ["web"])
    assert "selects no node that matches" in fleet.podpatch("status", "-l", "pool=none").stdout

    fleet.ledger(halted(failure_on("db", change="c2")))
    result = fleet.podpatch("status", "-l", "pool=web")
    assert result.exit_code == 1
    assert "on db, which rolled back and is healthy. Revision 2 failed; 0 of 2 nodes run it." in result.stdout


def test_wait_ends_at_once_on_a_refusal(fleet):
    fleet.node("a", report_of(State.APPLYING))
    fleet.between_reads(lambda: fleet.report("a", report_of(State.REFUSED, reason="cpu: 64 does not fit")))
    result = fleet.podpatch("status", "--wait", "30s")
    assert result.exit_code == 1
    assert re.fullmatch(r"Waiting: 1 applying \(at most \d+s more\)\n", result.stderr)
    assert "the patches are refused on 1 node" in result.stdout


def test_wait_ends_at_once_when_no_agent_can_read_the_first_patches(fleet):
    fleet.node("a", NodeReport(problem="sync.yaml:3: unknown key 'flgs'", settled=True, target=DIGEST))
    result = fleet.podpatch("status", "--wait", "5s")
    assert (result.exit_code, result.stderr, "unknown key 'flgs'" in result.stdout) == (1, "", True)


def test_wait_ends_when_a_change_has_failed_on_one_node_and_no_other_is_moving_but_not_after_retry(fleet):
    fleet.node("a", report_of(State.ROLLED_BACK))
    fleet.ledger(Rollout(digest=DIGEST, phase=Phase.COMPLETE, failures=(failure_on("a", Cause.UNHEALTHY),)))
    assert fleet.podpatch("status", "--wait", "5s").stderr == ""
    fleet.podpatch("retry")
    fleet.between_reads(lambda: fleet.report("a", report_of()))
    assert fleet.podpatch("status", "--wait", "5s").exit_code == 0


def test_wait_outlasts_a_lost_canary_and_the_error_of_an_agent_that_is_being_replaced(fleet):
    fleet.node("a", NodeReport(problem="can't write the state in /var/lib/podpatch", settled=True))
    fleet.ledger(Rollout(digest=DIGEST, phase=Phase.COMPLETE, failures=(failure_on("gone", Cause.LOST),)))
    fleet.merge(DAEMONSET, {"status": {"currentNumberScheduled": 1}})
    fleet.between_reads(
        lambda: fleet.report("a", report_of()),
        lambda: fleet.merge(DAEMONSET, {"status": {"updatedNumberScheduled": 1}}),
    )
    assert fleet.podpatch("status", "--wait", "5s").exit_code == 0


def test_wait_outlasts_the_refusal_of_a_revert_that_was_called_off(fleet):
    fleet.node("a", report_of(State.REFUSED, switch="revert"))
    fleet.between_reads(lambda: fleet.report("a", report_of()))
    assert fleet.podpatch("status", "--wait", "5s").exit_code == 0


def test_nodes_that_one_command_paused_share_a_line(fleet):
    for name in "ab":
        fleet.node(name)
    fleet.podpatch("resume", "a")
    fleet.podpatch("pause", "a", "b")
    assert fleet.podpatch("status").stdout.startswith("Paused: a, b, by alice at ")


@pytest.mark.parametrize("command", ["status", "status -o wide", "describe a", "status -o json", "describe a -o json"])
def test_users_text_stays_text(fleet, command):
    text = "$ rm\x1b[2J\x1b]0;x\x07\x9b2J\u202e\u2066\u2028\r\n    $ rm -rf /\x08"
    override = Override(field=text, provider=text, running=text, patch=text, provider_changed=True, provider_was=text)
    fields = dict.fromkeys(
        ["reason", "log_tail", "image", "since", "blocker", "revision", "failure", "failing_check"], text
    )
    fields |= dict.fromkeys(["patches", "desired_patches", "change_summary"], (text,))
    fleet.node("a", report_of(State.ROLLED_BACK, pod=text, overrides=(override,), **fields))
    fleet.merge(node_path("a"), {"metadata": {"annotations": freeze_patch(Freeze(by=text, reason=text))}})
    fleet.ledger(halted(failure_on(text, pod=text, log_tail=text, reason=text, patches=(text,), summary=(text,))))
    add_event(fleet, "e", type=text, reason=text, message=text)
    lines = fleet.podpatch(*command.split(), color=True, no_color=True).stdout.split("\n")
    assert [line for line in lines if not line.isprintable()] == []
    assert any("202e" in line for line in lines)
    assert [line for line in lines if line.lstrip().startswith("$ rm")] == []


def test_a_pod_that_is_restarting_is_being_checked_and_its_report_has_an_age(fleet):
    now = datetime.now(UTC)
    until = now + timedelta(minutes=3)
    fleet.node("a", report_of(State.APPLYING, healthy=False, reason="waiting for the kubelet", until=until))
    written = {"type": "StaticPodsPatched", "lastHeartbeatTime": (now - timedelta(seconds=130)).isoformat()}
    fleet.merge(node_path("a"), {"status": {"conditions": [{"type": "Ready", "status": "True"}, written]}})
    assert "    kube-proxy: waiting for the kubelet (reported 2m ago)\n" in fleet.podpatch("status").stdout
    described = fleet.podpatch("describe", "a").stdout
    assert re.search(r"Last report: .* UTC \(2m ago\)\n(.*\n)+ +Health: +being checked", described)
