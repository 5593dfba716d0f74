from datetime import UTC, datetime

import pytest
from podpatch.core.rollout.switch import read_switch
from podpatch.core.rollout.verdicts import CanaryAttempt, Verdict, read_verdicts

from podpatch.cluster.transport.api import LEASE, node_path
from podpatch.names import RESUMED_ANNOTATION, RETRIES_ANNOTATION, VERDICTS_ANNOTATION
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import TAINT, fleet_fixture  # noqa: F401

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
    assert read_switch(fleet.annotations(node_path("a"))) == "pause"
    assert fleet.podpatch("resume", "a").exit_code == 0
    assert read_switch(fleet.annotations(node_path("a"))) == "run"
    assert RESUMED_ANNOTATION in fleet.annotations(node_path("a"))
    assert {it.path for it in fleet.writes()} == {node_path("a")}


def test_pause_all_holds_even_if_an_agent_makes_the_lease_at_that_moment(fleet):
    just_before_the_first_write(fleet, lambda: fleet.verdicts(c1=Verdict(pod="p")))
    assert fleet.podpatch("pause", "--all", "--revert").exit_code == 0
    assert read_switch(fleet.annotations(LEASE)) == "revert"
    assert list(read_verdicts(fleet.annotations(LEASE))) == ["c1"]


def test_only_resume_all_ends_a_pause_of_the_fleet_and_it_ends_those_of_nodes_too(fleet):
    fleet.node("a")
    fleet.podpatch("pause", "--all", "--revert")
    assert "takes precedence" in fleet.podpatch("pause", "a").stderr
    refused = fleet.podpatch("resume", "a")
    assert refused.exit_code == 2
    assert "podpatch resume --all" in refused.stderr
    assert "Asked a in context 'fake' to end a pause" in fleet.podpatch("resume", "--all").stdout
    assert [read_switch(fleet.annotations(it)) for it in (LEASE, node_path("a"))] == ["run", "run"]


@pytest.mark.parametrize("words", ["pause", "resume a --all", "pause b", "pause ..", "resume a/status", "ungate a b"])
def test_an_unclear_or_unknown_node_changes_nothing(fleet, words):
    fleet.node("a", taints=[TAINT])
    assert (fleet.podpatch(*words.split()).exit_code, fleet.writes()) == (2, [])


def test_retry_drops_failures_and_keeps_a_pass_that_is_recorded_meanwhile(fleet):
    crashed, passed = (Verdict(attempts=(CanaryAttempt(node="a", result=it),)) for it in ("crashed", "passed"))
    fleet.verdicts(bad=crashed)
    just_before_the_first_write(fleet, lambda: fleet.verdicts(bad=crashed, good=passed))
    assert fleet.podpatch("retry").exit_code == 0
    assert read_verdicts(fleet.annotations(LEASE)) == {"good": passed}
    assert fleet.annotations(LEASE)[RETRIES_ANNOTATION] == "1"


def test_retry_frees_agents_from_the_verdicts_of_a_newer_release(fleet):
    fleet.put(LEASE, {"metadata": {"annotations": {VERDICTS_ANNOTATION: '{"version": 99}'}}})
    assert "its passes were dropped too" in fleet.podpatch("retry").stderr
    assert read_verdicts(fleet.annotations(LEASE)) == {}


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
