"""Each invariant of `make chaos` can fail, and accepts what podpatch is allowed to do."""

from itertools import islice

import pytest

from tests.chaos import invariants, plan
from tests.chaos.invariants import KubeProxyFacts, Story

OLDER, GOOD, BAD = plan.Change(1, "good"), plan.Change(2, "good"), plan.Change(3, "crashes")
RUNS_GOOD = KubeProxyFacts({GOOD.period}, {GOOD.period}, GOOD.period)


def story_of(*changes):
    story = Story()
    for change in changes:
        story.known_good = story.heading_for if story.changes else story.known_good
        story.begin(change)
    return story


def status(state, runs, desired=None, **fields):
    pod = {"state": state, "reason": "", "patches": [runs.name], "desiredPatches": [(desired or runs).name]}
    nodes = [{"name": "a", "state": state, "pods": [pod]}]
    return {"ok": False, "phase": "Progressing", "nodesBack": 0, "nodes": nodes} | fields


def starting(change, **facts):
    return KubeProxyFacts(set(), {change.period}, change.period, **facts)


def broken(violations):
    return [int(violation[0]) for violation in violations]


@pytest.mark.parametrize(("now", "expected"), [(101, []), (110, [1])])
def test_no_node_moves_to_a_halted_change_until_retry(now, expected):
    story = story_of(GOOD, BAD)
    story.bad_since[BAD.period] = 100
    assert broken(invariants.wrong_moves(story, [("a", BAD.period)], now)) == expected
    story.begin(BAD)
    assert not any(invariants.wrong_moves(story, [("a", BAD.period)], now))


@pytest.mark.parametrize(("change", "expected"), [(GOOD, []), (OLDER, [2])])
def test_back_means_the_last_good_change(change, expected):
    assert broken(invariants.wrong_moves(story_of(OLDER, GOOD, BAD), [("a", change.period)], 0)) == expected


@pytest.mark.parametrize(("stopped", "expected"), [("a", [4]), ("--all", [4]), ("b", [])])
def test_a_stopped_node_takes_no_change(stopped, expected):
    story = story_of(GOOD)
    story.stopped_since[stopped] = 0
    assert broken(invariants.wrong_moves(story, [("a", GOOD.period)], 10)) == expected


@pytest.mark.parametrize(("disturbed", "moves"), [(5, []), (500, [("a", GOOD.period)])])
def test_a_repair_is_no_move(disturbed, moves):
    story = story_of(GOOD)
    assert story.moves({"a": RUNS_GOOD}) == [("a", GOOD.period)]
    assert story.moves({"a": RUNS_GOOD}) == story.moves({"a": KubeProxyFacts(set(), set())}) == []
    assert story.moves({"a": starting(GOOD, disturbed=disturbed)}) == moves


@pytest.mark.parametrize(("nodes", "expected"), [("ab", []), ("abc", [3])])
def test_a_bad_change_reaches_at_most_two_nodes(nodes, expected):
    story = story_of(GOOD, BAD)
    for node in nodes:
        story.moves({node: starting(BAD)})
    assert broken(invariants.too_much_harm(story, dict.fromkeys("abc", RUNS_GOOD))) == expected


@pytest.mark.parametrize(
    ("budget", "third", "expected"), [(2, RUNS_GOOD, []), (1, RUNS_GOOD, [3]), (2, KubeProxyFacts(set(), set()), [3])]
)
def test_two_nodes_change_together_only_after_a_pass_and_within_the_budget(budget, third, expected):
    story = story_of(GOOD._replace(max_unavailable=budget))
    proxies = {"a": starting(GOOD), "b": starting(GOOD), "c": third}
    story.moves(proxies)
    assert broken(invariants.too_much_harm(story, proxies)) == expected


@pytest.mark.parametrize(
    ("changes", "said", "proxy", "expected"),
    [
        ([GOOD], status("patched", GOOD, phase="Complete"), RUNS_GOOD, []),
        ([GOOD], status("patched", GOOD), RUNS_GOOD, [5]),
        ([GOOD], status("patched", GOOD, phase="Complete"), starting(GOOD), [5]),
        ([GOOD, BAD], status("held", GOOD, BAD, phase="Halted"), RUNS_GOOD, []),
        ([GOOD, BAD], status("outdated", GOOD, phase="Halted"), RUNS_GOOD, [6]),
        ([GOOD, BAD], status("held", GOOD, BAD, phase="Halted"), starting(BAD), [5]),
    ],
)
def test_every_rollout_settles_with_a_working_pod_on_every_node(changes, said, proxy, expected):
    assert broken(invariants.unsettled(story_of(*changes), said, {"a": proxy})) == expected


@pytest.mark.parametrize(
    ("said", "proxy", "is_false"),
    [
        (status("patched", GOOD), RUNS_GOOD, False),
        (status("patched", GOOD), starting(GOOD), True),
        (status("patched", GOOD), KubeProxyFacts({plan.STOCK_PERIOD}, {GOOD.period}), True),
        (status("patched", GOOD), starting(GOOD, disturbed=5), False),
        (status("patched", GOOD), KubeProxyFacts(set(), set(), disturbed=5), True),
        (status("patched", BAD), starting(BAD, disturbed=5), True),
        (status("applying", GOOD), KubeProxyFacts(set(), set()), False),
        (status("rolled-back", GOOD, BAD), RUNS_GOOD, False),
        (status("rolled-back", GOOD, BAD), starting(GOOD), True),
        (status("patched", GOOD, ok=True), RUNS_GOOD, True),
    ],
)
def test_a_success_must_be_true(said, proxy, is_false):
    assert any(invariants.false_successes(story_of(GOOD, BAD), said, {"a": proxy})) == is_false


@pytest.mark.parametrize("state", ["rolled-back", "failed"])
def test_a_node_may_blame_only_a_bad_change(state):
    assert any(invariants.false_failures(story_of(GOOD, BAD), status(state, GOOD)))
    assert not any(invariants.false_failures(story_of(GOOD, BAD), status(state, GOOD, BAD)))


def test_the_ledger_may_halt_only_a_bad_change():
    assert any(invariants.false_failures(story_of(GOOD), status("held", GOOD, phase="Halted")))
    assert not any(invariants.false_failures(story_of(GOOD, BAD), status("held", GOOD, phase="Halted")))


def test_a_seed_always_gives_the_same_changes_and_they_have_every_command_and_fault():
    first, again, other = (list(islice(plan.changes(seed), 30)) for seed in (1, 1, 2))
    assert first == again != other
    assert {change.command for change in first[: len(plan.COMMANDS)]} == set(plan.COMMANDS)
    assert {fault.kind for change in first for fault in change.faults} == set(plan.FAULTS)
    assert {change.kind for change in first} == {"good", *plan.BAD_FLAGS}
