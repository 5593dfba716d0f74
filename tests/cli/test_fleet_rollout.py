"""Stages in `status`, `promote`, `rollback`, `history`, and the advice after a failure."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from podpatch.cluster.transport.api import DAEMONSET, LEASE, REVISIONS
from podpatch.core.cluster_view import WaitKind
from podpatch.core.digest import digest_of
from podpatch.core.report import State
from podpatch.core.rollout.ledger import Blocked, Move, Phase, Rollout, Wave
from podpatch.core.rollout.orders import read_commands
from podpatch.core.rollout.report_annotation import Claim
from podpatch.patch.source import Source
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import (
    BACK,
    COMPLETED,
    DIGEST,
    EARLIER,
    IMAGE,
    SOURCES,
    failure_on,
    fleet_fixture,  # noqa: F401
    halted,
    report_of,
    sync,
)

WAITING = report_of(State.WAITING, reason="waiting for its stage", wait=WaitKind.STAGE)
HELM = {"meta.helm.sh/release-name": "patches", "meta.helm.sh/release-namespace": "kube-system"}
COMPLETE = replace(COMPLETED, digest=DIGEST)
CRASHING = digest_of(sync("4s"))
MOVE = Move(DIGEST, "c1", 0)


def add_history(fleet, current, second=None):
    """Revision 1 completed, 2 crashed, and 3 is the DaemonSet's."""
    fleet.revision(2, sync("4s"))
    fleet.revision(3, SOURCES)
    fleet.ledger(COMPLETED, second or halted(failure_on("a"), digest=CRASHING), current)


def add_stages(fleet, *earlier, **progress):
    fleet.agent_args("--stage=pool=canary", "--stage", "pool=web")
    fleet.ledger(*earlier, Rollout(digest=DIGEST, **{"phase": Phase.PROGRESSING} | progress))
    fleet.node("a", labels={"pool": "canary"})
    fleet.node("b", WAITING, labels={"pool": "web"})
    fleet.node("c", WAITING)


def canary_on(node):
    return Wave(number=1, moves=(MOVE,), node=node, opened=datetime.now(UTC) - timedelta(seconds=70), seconds=180)


def status_json(fleet):
    return json.loads(fleet.podpatch("status", "-o", "json").stdout)


def reason(fleet, node):
    return json.loads(fleet.podpatch("describe", node, "-o", "json").stdout)["pods"][0]["reason"]


def commands(fleet, *options):
    lines = fleet.podpatch("status", *options).stdout.splitlines()
    return [line.removeprefix("    $ ") for line in lines if line.startswith("    $ ")]


def test_status_shows_each_stage_with_its_progress_and_time_left(fleet):
    add_stages(fleet, phase=Phase.BAKING, bake_left=480, since=datetime.now(UTC))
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


def test_status_names_the_canary_with_its_age_and_promises_no_end(fleet):
    fleet.node("a", report_of(State.APPLYING, until=datetime.now(UTC) + timedelta(minutes=3)))
    fleet.ledger(Rollout(digest=DIGEST), canary=canary_on("a"))
    shown = fleet.podpatch("status").stdout
    assert shown.startswith("Canary: a is trying revision 2, chosen 1m ago.\n")
    assert " left" not in shown
    assert status_json(fleet)["canary"]["pod"] == "kube-proxy"


def test_a_waiting_node_has_the_reason_that_the_ledger_gives_now(fleet):
    add_stages(fleet, phase=Phase.BAKING, bake_left=480, since=datetime.now(UTC))
    assert reason(fleet, "b") == "waiting for stage 2 of 3 (pool=web) to open, 8m left"
    assert reason(fleet, "c") == "waiting for stage 3 of 3 (all other nodes) to open"
    fleet.podpatch("freeze", "--all", "--for", "2h")
    assert reason(fleet, "b") == "frozen, 2h left"
    fleet.podpatch("resume", "--all")
    fleet.podpatch("promote")
    assert reason(fleet, "b") == "waiting for a canary to try the change"


def test_a_node_that_has_claimed_its_turn_is_not_said_to_wait_for_it(fleet):
    for name in "ab":
        fleet.node(name, WAITING)
    fleet.ledger(Rollout(digest=DIGEST), canary=canary_on("a"))
    assert [reason(fleet, name) for name in "ab"] == ["it is the canary", "waiting for the canary (a)"]
    fleet.report("a", WAITING, claim=Claim(1, MOVE, changing=True))
    assert reason(fleet, "a") == "its turn has come, so it is restarting the pod"


def test_a_node_that_a_halt_keeps_from_the_change_says_so_at_once(fleet):
    fleet.node("b", WAITING)
    fleet.ledger(halted(failure_on("a")))
    assert status_json(fleet)["counts"] == {"held": 1}
    assert reason(fleet, "b") == 'the rollout is halted: patch "sync" crashed kube-proxy on a'


def test_a_wait_that_only_the_node_knows_has_the_limit_from_its_report(fleet):
    now, words = datetime.now(UTC), "waiting for the kubelet to finish starting"
    for node, seconds in (("node-1", 840), ("node-2", 50), ("node-3", -5)):
        fleet.node(node, report_of(State.WAITING, reason=words, until=now + timedelta(seconds=seconds)))
    shown = fleet.podpatch("status").stdout
    assert "waiting: 3 nodes (node-1, node-2, node-3)" in shown
    assert f"{words}, at most 14m more" in shown
    assert reason(fleet, "node-3") == words


def test_status_names_a_bad_time_zone_that_helm_let_through_and_does_not_wait(fleet):
    fleet.node("a")
    fleet.ledger(COMPLETE)
    assert fleet.podpatch("status").exit_code == 0

    fleet.agent_args("--window=02:00-04:00 Europe/Pariss")
    result = fleet.podpatch("status", "--wait=1m")

    assert (result.exit_code, result.stderr) == (1, "")
    assert "The DaemonSet has an invalid option" in result.stdout
    assert "Europe/Pariss" in result.stdout


def test_status_says_when_the_next_window_opens(fleet):
    fleet.node("a", WAITING)
    opens = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(hours=3)
    fleet.agent_args(f"--window={opens:%H:%M}-{opens + timedelta(hours=1):%H:%M}")
    sentence = f"The next maintenance window opens at {opens:%Y-%m-%d %H:%M} UTC"
    fleet.ledger(Rollout(digest=DIGEST), window_opens=opens)
    assert fleet.podpatch("status").stdout.startswith(sentence)
    assert "maintenance window" in reason(fleet, "a")
    fleet.ledger(Rollout(digest=DIGEST))
    assert status_json(fleet)["windowOpens"] is None, "in a rollout, the coordinator's clock decides"
    fleet.ledger(COMPLETE)
    assert status_json(fleet)["windowOpens"] == f"{opens:%Y-%m-%dT%H:%M}:00Z"


def test_a_blocked_rollout_names_the_node_and_the_command(fleet):
    fleet.node("a", WAITING)
    fleet.ledger(Rollout(digest=DIGEST, blocked=Blocked("a", stopped=False)))
    assert status_json(fleet)["blocked"]["command"] == "podpatch describe a"
    fleet.podpatch("freeze", "a")
    fleet.ledger(Rollout(digest=DIGEST, blocked=Blocked("a", stopped=True)))
    assert fleet.podpatch("status").stdout.startswith("Blocked: a is paused or frozen")
    assert fleet.podpatch(*status_json(fleet)["blocked"]["command"].split()[1:]).exit_code == 0
    assert status_json(fleet)["blocked"] is None


def test_a_lost_ledger_is_no_success_and_a_rollback_names_no_target(fleet):
    fleet.node("a")
    fleet.report("a", report_of(), has_seen_ledger=True)
    result = fleet.podpatch("status")
    assert (result.exit_code, result.stdout.startswith("The Lease has lost its ledger.")) == (1, True)
    assert "that it remembers" in fleet.podpatch("rollback").stdout
    assert [order.digest for order in read_commands(fleet.annotations(LEASE))] == [DIGEST]


def test_a_canary_whose_last_report_is_from_before_the_crash_is_shown_as_rolling_back(fleet):
    fleet.node("a", report_of(State.APPLYING, reason="waiting for the kubelet", trying="c1", healthy=False))
    fleet.ledger(halted(failure_on("a")))
    shown = fleet.podpatch("status").stdout
    assert "crashed kube-proxy on a, which is rolling back." in shown
    assert "    kube-proxy: revision 2 failed here, so it is rolling back\n" in shown


def test_a_halt_keeps_its_cause_and_time_when_the_failed_node_is_paused(fleet):
    fleet.node("a", report_of(State.PAUSED, switch="pause", reason="podpatch changes nothing here until it is resumed"))
    at, cause = datetime(2026, 1, 2, 3, 4, tzinfo=UTC), "/healthz answers 503: [-]etcd failed"
    fleet.ledger(halted(failure_on("a", reason=cause, summary=("v: 2 -> 4",), at=at)))
    headline, *details = fleet.podpatch("status").stdout.splitlines()[:3]
    assert "Revision 2 failed at 2026-01-02 03:04 UTC" in headline
    assert details == ["    Change: v: 2 -> 4", f"    Cause: {cause}"]


def test_promote_opens_one_stage_at_a_time_and_warns_of_an_unfinished_one(fleet):
    add_stages(fleet)
    first, second, third = (fleet.podpatch("promote") for _ in range(3))
    assert (first.stdout.startswith("Opened stage 2 of 3 (pool=web)"), first.stderr) == (True, "")
    assert "stage 2 of 3 (pool=web) is not finished" in second.stderr
    assert (third.exit_code, third.stdout) == (0, "Every stage is open already.\n")
    assert [(order.stage, order.by) for order in read_commands(fleet.annotations(LEASE))] == [
        (1, "alice"),
        (2, "alice"),
    ]


def test_promote_refuses_without_stages_and_in_a_halted_rollout(fleet):
    assert "has no stages" in fleet.podpatch("promote").stderr
    add_stages(fleet)
    fleet.ledger(halted(failure_on("a")))
    assert "is halted" in fleet.podpatch("promote").stderr
    assert fleet.writes() == []


def test_rollback_skips_a_failed_revision_and_shows_in_status_until_retry(fleet):
    add_history(fleet, COMPLETE)
    fleet.node("a")
    fleet.node("b")
    result = fleet.podpatch("rollback", "--reason", "NodePorts are down", "--force")
    change = 'kube-proxy iptables-min-sync-period: 2s -> 5s (patch "sync")'
    assert result.stdout.startswith(f"From revision 3 to revision 1:\n    {change}\nAsked every node")
    rollback = status_json(fleet)["rollback"]
    assert (rollback["to"], rollback["toRevision"], rollback["force"]) == (EARLIER, 1, True)

    assert fleet.podpatch("status").exit_code == 1, "no node has gone back yet, and that is no success"
    fleet.report("a", BACK)
    shown = fleet.podpatch("status").stdout
    assert re.match(
        r"Rolled back by alice at .*: from revision 3 to revision 1\. 1 of 2 nodes back\.\n +Reason: No", shown
    )
    described = fleet.podpatch("describe", "a").stdout
    assert re.search(r"(?m)^Rolled back by alice at .* UTC: from revision 3 to revision 1\.$", described)
    assert described.count("$ podpatch retry") == 1

    fleet.podpatch("retry")
    assert "Rolled back" not in fleet.podpatch("status").stdout
    results = [entry["result"] for entry in json.loads(fleet.podpatch("history", "-o", "json").stdout)["revisions"]]
    assert results == ["passed", "failed", "in-progress"]


@pytest.mark.parametrize("phase", [Phase.PENDING, Phase.PROGRESSING, Phase.ROLLED_BACK])
def test_rollback_skips_a_revision_that_never_completed_and_a_second_one_changes_nothing(fleet, phase):
    add_history(fleet, COMPLETE, second=Rollout(digest=CRASHING, phase=phase))
    assert "changed" in fleet.podpatch("rollback", "--dry-run").stdout
    assert fleet.writes() == []
    for _ in range(2):
        assert fleet.podpatch("rollback").stdout.startswith("From revision 3 to revision 1:")
    assert len(fleet.writes()) == 1


def test_rollback_with_no_completed_revision_goes_to_the_providers_files(fleet):
    assert fleet.podpatch("rollback").stdout.startswith("From revision 2 to the provider's files, since no earlier")


def test_rollback_names_the_target_of_each_stage(fleet):
    add_stages(fleet, Rollout(digest=EARLIER, phase=Phase.PROGRESSING, stage=1, completed=(0,)))
    headings = [line for line in fleet.podpatch("rollback").stdout.splitlines() if line.startswith("From")]
    assert headings[0] == "From revision 2 to revision 1 in stage 1 of 3 (pool=canary):"
    assert headings[1].startswith("From revision 2 to the provider's files in stage 2 of 3 (pool=web), stage 3")


@pytest.mark.parametrize(
    ("words", "error"),
    [("9", "no revision 9"), ("0", "no revision 0"), ("3", "the very patches"), ("2 --force", "was halted")],
)
def test_rollback_refuses_a_revision_that_no_node_may_take(fleet, words, error):
    add_history(fleet, COMPLETE)
    result = fleet.podpatch("rollback", "--to-revision", *words.split())
    assert (result.exit_code, fleet.writes()) == (2, [])
    assert error in result.stderr
    assert "These have completed: 1." in result.stderr


def test_rollback_to_a_revision_that_did_not_complete_takes_force(fleet):
    add_history(fleet, COMPLETE, second=Rollout(digest=CRASHING))
    assert "add --force" in fleet.podpatch("rollback", "--to-revision", "2").stderr
    assert fleet.podpatch("rollback", "--to-revision", "2", "--force").stdout.startswith(
        "From revision 3 to revision 2"
    )
    assert fleet.podpatch("rollback").stdout.startswith("From revision 3 to revision 2")


@pytest.mark.parametrize(("command", "exit_code"), [("rollback", 0), ("status", 1)])
def test_wait_lasts_until_a_rollback_has_finished(fleet, command, exit_code):
    fleet.node("a")
    fleet.ledger(COMPLETED, COMPLETE)
    fleet.podpatch("rollback")
    fleet.between_reads(lambda: None, lambda: fleet.report("a", BACK))
    result = fleet.podpatch(command, "--wait", "1m")
    assert result.stderr.startswith("Waiting: 0 of 1 node back on revision 1")
    assert result.stdout.endswith("Rolled back to revision 1 on 1 node. The DaemonSet still has revision 2.\n")
    assert result.exit_code == exit_code


def test_a_paused_node_is_back_only_if_it_runs_the_earlier_patches(fleet):
    paused = {"state": State.PAUSED, "switch": "pause", "target": EARLIER, "change": "c0"}
    fleet.node("a", report_of(**paused))
    fleet.node("b", report_of(**paused, running_change="c1", running_digest=DIGEST))
    fleet.ledger(COMPLETED, COMPLETE)
    fleet.podpatch("rollback")
    fleet.podpatch("pause", "--all")
    assert "1 of 2 nodes back." in fleet.podpatch("status").stdout


def test_rollback_wait_fails_if_a_node_does_not_come_back(fleet):
    fleet.node("a")
    fleet.ledger(COMPLETED, COMPLETE)
    result = fleet.podpatch("rollback", "--wait", "0s")
    assert (result.exit_code, "Gave up waiting" in result.stderr) == (1, True)
    fleet.report("a", report_of(State.REFUSED, target=EARLIER, running_digest=DIGEST, reason="a one-way flag"))
    result = fleet.podpatch("rollback", "--wait", "1h")
    assert (result.exit_code, "repeat the command with --force" in result.stdout) == (1, True)


def test_failures_in_a_bake_show_as_a_halt_and_a_rollback(fleet):
    for name in "abc":
        fleet.node(name, BACK)
    failures = tuple(failure_on(name, after_passing=True) for name in "bc")
    fleet.ledger(COMPLETED, Rollout(digest=DIGEST, phase=Phase.ROLLED_BACK, failures=failures))
    shown = fleet.podpatch("status").stdout
    assert "on b after it had passed there. b is healthy now. It also failed on c. Revision 2 failed; 0 of 3" in shown
    assert "after failures on nodes that had passed: from revision 2 to revision 1. 3 of 3 nodes back." in shown
    assert [failure["result"] for failure in status_json(fleet)["condemned"][0]["failures"]] == ["failed-bake"] * 2


@pytest.mark.parametrize(
    ("metadata", "advice"),
    [
        ({}, "kubectl --context=fake -n podpatch rollout undo daemonset/podpatch --to-revision=1  #"),
        ({"annotations": HELM}, "podpatch rollback --context=fake  # to revision 1; then roll out a fixed patch"),
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "x"}},
            "podpatch rollback --context=fake  # to revision 1; then fix the commit that Argo",
        ),
        (
            {"annotations": HELM, "labels": {"helm.toolkit.fluxcd.io/name": "x"}},
            "podpatch rollback --context=fake  # to revision 1; then fix the commit that Flux",
        ),
    ],
)
def test_the_one_way_back_fits_how_podpatch_was_installed(fleet, metadata, advice):
    fleet.merge(DAEMONSET, {"metadata": metadata})
    add_history(fleet, halted(failure_on("a")))
    fleet.node("a", report_of(State.ROLLED_BACK))
    way_back, retry = commands(fleet, "--context", "fake")
    assert (way_back.startswith(advice), retry.startswith("podpatch retry")) == (True, True)


@pytest.mark.parametrize("metadata", [{}, {"annotations": HELM}])
def test_no_revision_is_recommended_that_the_ledger_does_not_record_as_completed(fleet, metadata):
    fleet.merge(DAEMONSET, {"metadata": metadata})
    fleet.node("a", report_of(State.ROLLED_BACK))
    fleet.ledger(Rollout(digest=EARLIER, phase=Phase.PROGRESSING), halted(failure_on("a")))
    assert commands(fleet)[0].startswith("podpatch rollback  # to the provider's files")
    fleet.podpatch("rollback", "--to-revision", "1", "--force")
    fleet.report("a", BACK)
    assert [command.split()[1] for command in commands(fleet)] == ["retry"]


def test_helm_rollback_is_advised_if_the_revision_before_has_completed(fleet):
    fleet.merge(DAEMONSET, {"metadata": {"annotations": HELM}})
    fleet.ledger(COMPLETED, halted(failure_on("a")))
    assert commands(fleet)[0].startswith("helm rollback patches -n kube-system  #")


def test_without_the_right_to_list_revisions_status_works_and_rollback_does_not_guess(fleet):
    fleet.node("a", BACK)
    fleet.ledger(COMPLETED, Rollout(digest=DIGEST, phase=Phase.ROLLED_BACK))
    fleet.hooks.append(lambda request: request.path == REVISIONS and failure(403))
    assert "Rolled back to an earlier revision on 1 node." in fleet.podpatch("status").stdout
    assert (fleet.podpatch("rollback").exit_code, fleet.writes()) == (2, [])


def test_each_paused_node_gets_the_command_that_ends_its_pause_and_no_wider_one(fleet):
    for name in "abc":
        fleet.node(name, report_of(State.PAUSED, switch="pause"))
    fleet.podpatch("pause", "a", "--reason", "one")
    fleet.podpatch("pause", "b", "--reason", "two")
    fleet.report("c", report_of(State.REVERTED, switch="revert"))  # by `podpatch revert` on the node
    assert commands(fleet) == ["podpatch resume a", "podpatch resume b", "podpatch resume c"]


def test_history_shows_each_revisions_flags_and_result(fleet):
    add_history(fleet, Rollout(digest=DIGEST, phase=Phase.PROGRESSING))
    fleet.revision(4, SOURCES, image="other:2")
    fleet.put(f"{REVISIONS}/foreign", {"metadata": {"labels": {"app.kubernetes.io/name": "podpatch"}}})
    change = 'kube-proxy iptables-min-sync-period: {} (patch "sync")'.format
    assert [re.split(r"   +", line) for line in fleet.podpatch("history").stdout.splitlines()] == [
        ["REVISION", "CREATED", "RESULT", "CHANGES"],
        ["1", "2026-01-01 12:00 UTC", "passed", change("(unset) -> 5s")],
        ["2", "2026-01-02 12:00 UTC", "failed", change("5s -> 4s")],
        ["", 'patch "sync" crashed kube-proxy on a'],
        ["3", "2026-01-03 12:00 UTC", "in-progress", change("4s -> 2s")],
        ["4 (current)", "2026-01-04 12:00 UTC", "in-progress", f"agent image: {IMAGE} -> other:2"],
    ]
    second = json.loads(fleet.podpatch("history", "-o", "json").stdout)["revisions"][1]
    where = {"pod": "kube-proxy", "patch": "sync", "field": "--iptables-min-sync-period"}
    assert second["changes"] == [where | {"before": "5s", "after": "4s", "sensitive": False}]
    assert fleet.writes() == []


def test_history_compares_the_revision_after_an_invalid_one_with_the_last_valid_one(fleet):
    for number, sources in enumerate([sync("5s"), (Source("typo.yaml", "{"),), SOURCES], 1):
        fleet.revision(number, sources)
    assert "iptables-min-sync-period: 5s -> 2s" in fleet.podpatch("history").stdout.splitlines()[-1]


def test_history_hides_secrets_escapes_text_and_survives_patches_that_cannot_be_read(fleet):
    for number in (1, 2):
        fleet.remove(f"{REVISIONS}/r{number}")
    flags = '{api-token: hunter2, name: "\\e[2J\\u202e"}'
    fleet.revision(7, (Source("odd.yaml", f"apiVersion: podpatch/v1\npod: other\nflags: {flags}\n"),))
    fleet.revision(8, (Source("broken.yaml", "{"),))
    shown = fleet.podpatch("history", color=True).stdout
    assert all(line.isprintable() for line in shown.split("\n"))
    for words in ("--api-token changed", "202e", "no earlier revision is left", "invalid   broken.yaml:1", "unknown"):
        assert words in shown
    assert "hunter2" not in shown + fleet.podpatch("history", "-o", "json").stdout


@pytest.mark.parametrize(("period", "changes"), [("2s", []), ("5s", [("5s", "2s", "sync")])])
def test_renaming_a_patch_changes_nothing(fleet, period, changes):
    fleet.revision(1, (sync(period)[0]._replace(name="old-name.yaml"),))
    second = json.loads(fleet.podpatch("history", "-o", "json").stdout)["revisions"][1]
    assert [(change["before"], change["after"], change["patch"]) for change in second["changes"]] == changes
