"""Each invariant of `make chaos` can fail, and accepts what podpatch is allowed to do."""

from itertools import islice

import pytest
from podpatch.core.rollout.verdicts import CanaryAttempt, Verdict

from tests.chaos import invariants, plan
from tests.chaos.invariants import KubeProxyFacts

GOOD, BAD = plan.Change(1, "good"), plan.Change(2, "crashes")
AFTER_GOOD = {GOOD.name: GOOD}
AFTER_BAD = {GOOD.name: GOOD, BAD.name: BAD}
RUNS_GOOD = KubeProxyFacts({GOOD.period}, {GOOD.period})


def status(state, runs, desired=None, ok=False):
    pod = {"state": state, "reason": "", "patches": [runs.name], "desiredPatches": [(desired or runs).name]}
    return {"ok": ok, "nodes": [{"name": "a", "state": state, "pods": [pod]}]}


@pytest.mark.parametrize(
    ("said", "proxy", "is_false"),
    [
        (status("patched", GOOD), RUNS_GOOD, False),
        (status("patched", GOOD), KubeProxyFacts(set(), {GOOD.period}), True),
        (status("patched", GOOD), KubeProxyFacts({plan.STOCK_PERIOD}, {GOOD.period}), True),
        (status("patched", GOOD), KubeProxyFacts(set(), {GOOD.period}, just_disturbed=True), False),
        (status("patched", GOOD), KubeProxyFacts(set(), set(), just_disturbed=True), True),
        (status("patched", BAD), KubeProxyFacts(set(), {BAD.period}, just_disturbed=True), True),
        (status("applying", GOOD), KubeProxyFacts(set(), set()), False),
        (status("rolled-back", GOOD, BAD), RUNS_GOOD, False),
        (status("rolled-back", GOOD, BAD), KubeProxyFacts(set(), {GOOD.period}), True),
        (status("patched", GOOD, ok=True), RUNS_GOOD, True),
    ],
)
def test_a_success_must_be_true(said, proxy, is_false):
    assert any(invariants.false_successes(said, AFTER_BAD, {"a": proxy})) == is_false


@pytest.mark.parametrize("state", ["rolled-back", "failed", "held"])
def test_a_node_may_blame_only_a_bad_change(state):
    assert any(invariants.blamed_good_changes(status(state, GOOD), {}, AFTER_BAD))
    assert not any(invariants.blamed_good_changes(status(state, GOOD, BAD), {}, AFTER_BAD))


@pytest.mark.parametrize(
    ("change", "results", "is_blame"),
    [
        (GOOD, ["lost", "passed"], False),
        (GOOD, ["lost", "lost"], True),
        (GOOD, ["passed", "not-started"], True),
        (BAD, ["crashed"], False),
    ],
)
def test_the_lease_may_blame_only_a_bad_change(change, results, is_blame):
    verdict = Verdict(names=(change.name,), attempts=tuple(CanaryAttempt(node="a", result=it) for it in results))
    assert any(invariants.blamed_good_changes({"nodes": []}, {"key": verdict}, AFTER_BAD)) == is_blame


@pytest.mark.parametrize(("nodes", "has_spread"), [("ab", False), ("abc", True)])
def test_a_bad_change_reaches_at_most_two_nodes(nodes, has_spread):
    proxies = dict.fromkeys("abc", RUNS_GOOD) | dict.fromkeys(nodes, KubeProxyFacts(set(), {GOOD.period, BAD.period}))
    assert any(invariants.bad_changes_that_spread(AFTER_BAD, proxies)) == has_spread


@pytest.mark.parametrize(
    ("changes", "working", "is_broken"),
    [
        (AFTER_GOOD, {GOOD.period}, False),
        (AFTER_GOOD, {plan.STOCK_PERIOD}, True),
        (AFTER_BAD, {GOOD.period}, False),
        (AFTER_BAD, {BAD.period}, True),
        (AFTER_BAD, set(), True),
    ],
)
def test_every_node_ends_with_a_working_pod(changes, working, is_broken):
    assert any(invariants.nodes_without_a_working_pod(changes, {"a": KubeProxyFacts(working, working)})) == is_broken


def test_a_seed_always_gives_the_same_changes_and_they_have_every_fault():
    first, again, other = (list(islice(plan.changes(seed), 30)) for seed in (1, 1, 2))
    assert first == again != other
    assert {fault.kind for change in first for fault in change.faults} == set(plan.FAULTS)
    assert {change.kind for change in first} == {"good", *plan.BAD_FLAGS}
