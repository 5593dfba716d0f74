from datetime import UTC, datetime

import pytest

from podpatch.cluster.transport.api import LEASE, node_path
from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.ledger import (
    Rollout,
    read_ledger,
)
from podpatch.core.rollout.orders import Retry, order_patch, read_commands
from podpatch.core.rollout.stops import Freeze, Pause, Stops, read_resume, read_stops
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import COMPLETED, DIGEST, EARLIER, TAINT, failure_on, fleet_fixture, halted  # noqa: F401

THEIRS = {"key": "gpu", "effect": "NoSchedule"}


def just_before_the_first_write(fleet, meddle):
    due = [meddle]

    def hook(request):
        if due and request.method != "GET":
            due.pop()()

    fleet.hooks.append(hook)


def taints(fleet, name):
    return fleet.objects[node_path(name)]["spec"].get("taints", [])


def test_pause_and_resume_of_one_node_touch_only_that_node(fleet):
    fleet.node("a")
    assert fleet.podpatch("pause", "node/a").exit_code == 0
    assert read_stops(fleet.annotations(node_path("a"))).switch == "pause"
    assert fleet.podpatch("resume", "a").exit_code == 0
    assert read_stops(fleet.annotations(node_path("a"))).switch == "run"
    assert read_resume(fleet.annotations(node_path("a"))).by == "alice"
    assert {it.path for it in fleet.writes()} == {node_path("a")}


def test_pause_all_holds_even_if_an_agent_makes_the_lease_at_that_moment(fleet):
    just_before_the_first_write(fleet, lambda: fleet.ledger(COMPLETED))
    assert fleet.podpatch("pause", "--all", "--revert").exit_code == 0
    assert read_stops(fleet.annotations(LEASE)).switch == "revert"
    assert read_ledger(fleet.annotations(LEASE)).rollouts == (COMPLETED,)


def switches(fleet, *nodes):
    return [read_stops(fleet.annotations(path)).switch for path in (LEASE, *map(node_path, nodes))]


def test_resume_of_a_node_ends_its_own_pause_and_says_that_the_fleets_still_holds(fleet):
    fleet.node("a")
    fleet.podpatch("pause", "--all", "--revert")
    assert "takes precedence" in fleet.podpatch("pause", "a").stderr
    result = fleet.podpatch("resume", "a")
    assert (result.exit_code, switches(fleet, "a")) == (0, ["revert", "run"])
    assert "still reverted and paused: all nodes. To end that: podpatch resume --all" in result.stderr


def test_resume_all_ends_the_freeze_first_and_never_the_stop_of_a_single_node(fleet):
    fleet.node("a")
    for words in ("pause a", "pause --all --revert", "freeze --all"):
        fleet.podpatch(*words.split())
    first = fleet.podpatch("resume", "--all")
    assert (read_stops(fleet.annotations(LEASE)).freeze, switches(fleet, "a")) == (None, ["revert", "pause"])
    assert "Ended the freeze of all nodes, set by alice" in first.stdout
    assert "run this again: podpatch resume --all" in first.stderr
    second = fleet.podpatch("resume", "--all")
    assert switches(fleet, "a") == ["run", "pause"]
    assert second.stderr == "Warning: still paused: a. To end that: podpatch resume a\n"
    assert not read_resume(fleet.annotations(LEASE)).force, "that would end a `revert` that was run on a node"
    writes = len(fleet.writes())
    assert (fleet.podpatch("resume", "--all").exit_code, len(fleet.writes())) == (0, writes)


def test_resume_all_with_force_ends_every_stop_and_lists_them(fleet):
    fleet.node("a")
    for words in ("pause a --reason debugging", "freeze a", "pause --all", "freeze --all"):
        fleet.podpatch(*words.split())
    lines = fleet.podpatch("resume", "--all", "--force").stdout.splitlines()
    assert [line.partition(",")[0] for line in lines if line.startswith("Ended")] == [
        f"Ended the {kind} of {nodes}" for nodes in ("all nodes", "a") for kind in ("freeze", "pause")
    ]
    assert [read_stops(fleet.annotations(path)) for path in (LEASE, node_path("a"))] == [Stops(), Stops()]
    assert read_resume(fleet.annotations(LEASE)).force


def test_only_the_revert_of_a_single_node_skips_the_waves(fleet):
    for name in "abc":
        fleet.node(name)
    fleet.podpatch("pause", "a", "--revert")
    fleet.podpatch("pause", "b", "c", "--revert")
    assert [read_stops(fleet.annotations(node_path(name))).pause.one_node for name in "abc"] == [True, False, False]


def test_stops_inherited_from_a_lost_lease_are_explained_and_ended_one_by_one(fleet):
    fleet.node("a")
    inherited = Stops(switch=Switch.PAUSE, pause=Pause(by="bob", reason="incident"), freeze=Freeze())
    fleet.ledger(Rollout(digest=DIGEST), inherited=inherited, restored_at=datetime(2026, 1, 1, tzinfo=UTC))
    shown = fleet.podpatch("status").stdout
    assert shown.startswith("Paused: all nodes, by bob.\n    Reason: incident\n    $ podpatch resume --all")
    assert "restored its ledger at 2026-01-01 00:00 UTC" in shown
    assert "inherited the pause and the freeze" in shown
    fleet.podpatch("resume", "--all")
    assert "inherited the pause of" in fleet.podpatch("status").stdout
    fleet.podpatch("resume", "--all")
    result = fleet.podpatch("status")
    assert (result.exit_code, "Lease" in result.stdout) == (0, False)


@pytest.mark.parametrize("words", ["pause", "resume a --all", "pause b", "pause ..", "resume a/status", "ungate a b"])
def test_an_unclear_or_unknown_node_changes_nothing(fleet, words):
    fleet.node("a", taints=[TAINT])
    assert (fleet.podpatch(*words.split()).exit_code, fleet.writes()) == (2, [])


def test_retry_names_the_daemonsets_patches_and_keeps_an_order_that_is_written_meanwhile(fleet):
    fleet.ledger(COMPLETED, halted(failure_on("a")))
    other = order_patch(Retry(id="other", digest=EARLIER), {})
    just_before_the_first_write(fleet, lambda: fleet.merge(LEASE, {"metadata": {"annotations": other}}))
    assert "try revision 2 again" in fleet.podpatch("retry").stdout
    orders = read_commands(fleet.annotations(LEASE))
    assert [(order.digest, order.by) for order in orders] == [(EARLIER, ""), (DIGEST, "alice")]


def test_the_ledger_of_a_newer_release_is_a_sentence_and_does_not_keep_anyone_from_pausing(fleet):
    fleet.put(LEASE, {"metadata": {"annotations": {"podpatch/ledger": '{"version": 99}'}}})
    result = fleet.podpatch("status")
    assert (result.exit_code, "a newer podpatch wrote the ledger" in result.stderr) == (2, True)
    assert fleet.podpatch("pause", "--all").exit_code == 0


def test_ungate_keeps_a_taint_that_is_added_meanwhile(fleet):
    fleet.node("a", taints=[TAINT])
    fleet.node("b", taints=[TAINT])
    just_before_the_first_write(fleet, lambda: fleet.merge(node_path("a"), {"spec": {"taints": [THEIRS, TAINT]}}))
    assert fleet.podpatch("ungate", "a").stdout == "a ungated\n"
    assert (taints(fleet, "a"), taints(fleet, "b")) == ([THEIRS], [TAINT])


def test_ungate_spares_young_nodes_and_goes_on_past_a_failure(fleet):
    for name in ("broken", "old", "young"):
        fleet.node(name, taints=[TAINT])
    fleet.merge(node_path("young"), {"metadata": {"creationTimestamp": datetime.now(UTC).isoformat()}})
    fleet.hooks.append(lambda request: request.path == node_path("broken") and failure(500, "webhook is down"))
    result = fleet.podpatch("ungate", "--older-than", "10m")
    assert result.exit_code == 1
    assert "broken still has the taint" in result.stderr
    assert [taints(fleet, it) for it in ("broken", "old", "young")] == [[TAINT], [], [TAINT]]
