"""Stages, the bake, freezes and rollbacks, for whole fleets."""

from datetime import timedelta

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.report import Outcome, State
from podpatch.core.rollout import operator_annotations as operator
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import after_retry
from tests.core.rollout.simulation import CUT_OFF, KEY, NEW, OLD, OLD_KEY, Fleet

STAGES = ("--stage=pool=a", "--stage=pool=b", "--bake=30m")
BAKE = 1800
DIGEST = sources_digest(NEW)


def passes(started):
    return Outcome.PASSED


def pools(index):
    return {"pool": "abc"[index % 3]}


def staged(size=12, effect=passes, *more, **options):
    return Fleet(size, effect, *STAGES, *more, **{"labels": pools, **options})


def pool(fleet, name):
    return [node for node in fleet.nodes if node.inputs.node.labels["pool"] == name]


def started(fleet, name):
    names = {node.name for node in pool(fleet, name)}
    return [when for when, node, _ in fleet.starts if node in names]


def baking(fleet):
    return fleet.run(lambda: fleet.state.baking)


def most_at_once(times):
    return max(sum(0 <= other - when < 1.5 for other in times) for when in times)


def test_strategy_is_read_from_the_containers_args():
    strategy = Strategy.from_args(["run", "--stage=a in (x, y)", "--stage", "b=z", "--bake=1h", "--canary-nodes=!spot"])
    assert [strategy.stage_of(it) for it in ({"a": "y", "b": "z"}, {"b": "z"}, {})] == [0, 1, 2]
    assert (strategy.bake, strategy.may_be_canary({"spot": ""})) == (3600, False)
    assert strategy.stage_name(1) == "stage 2 of 3 (b=z)"


@pytest.mark.parametrize("joins_at", [None, lambda index: 20 * index, lambda index: 300 - 20 * index])
def test_stages_go_in_order_and_bake_whatever_order_the_agents_are_replaced_in(joins_at):
    fleet = staged(joins_at=joins_at).run()
    a, b, c = (started(fleet, name) for name in "abc")
    assert BAKE < min(b) - max(a) < BAKE + 120
    assert BAKE < min(c) - max(b) < BAKE + 120
    assert fleet.states == {State.PATCHED: 12}


def test_node_that_waits_for_its_stage_is_settled_and_says_for_what():
    fleet = baking(staged())
    assert {(it.report.settled, it.pod.reason) for it in pool(fleet, "c")} == {
        (True, "waiting for stage 3 of 3 (all other nodes) to open")
    }
    assert abs(fleet.state.bake_until - fleet.wall_time - timedelta(seconds=BAKE)) < timedelta(seconds=2)


def test_stage_with_no_node_or_no_change_does_not_bake():
    fleet = staged(labels=lambda index: {"pool": "bc"[index % 2]}, key=lambda index: KEY if index % 2 else OLD_KEY)
    assert max(started(fleet.run(), "c")) < 120
    assert fleet.states == {State.PATCHED: 12}


def test_bake_outlasts_the_agents_that_time_it():
    fleet = baking(staged())
    began = fleet.now
    for node in fleet.run_for(1300).nodes:
        node.start_agent()
    assert BAKE < min(started(fleet.run(), "b")) - began < BAKE + 200


def test_promote_opens_the_next_stage_only_and_retry_does_not_close_it():
    fleet = baking(staged())
    fleet.annotate(operator.promotion_patch(operator.Promotion(stage=1), fleet.lease.annotations, DIGEST))
    fleet.run_for(60).annotate(after_retry(fleet.lease.annotations))
    fleet.run_for(60)
    assert (len(started(fleet, "b")), started(fleet, "c"), fleet.state.stage) == (4, [], 1)


def test_one_node_that_fails_or_is_preempted_does_not_stall_its_stage():
    effects = {0: CUT_OFF, 2: Outcome.CRASHED}
    fleet = staged(effect=lambda started: effects.get(started, Outcome.PASSED)).run()
    assert fleet.states[State.PATCHED] == 10


def test_stage_in_which_no_node_took_the_change_is_not_passed_over():
    fleet = staged()
    for node in pool(fleet, "a"):
        node.annotate(operator.freeze_patch(operator.Freeze()))
    assert fleet.run_for(2 * BAKE).starts == []
    assert fleet.requests["lease write"] < 80


def fail_in_the_bake(fleet, nodes):
    for node in nodes:
        node.unhealthy = True
        node.step()


def test_two_failures_in_a_bake_bring_every_stage_back_and_retry_goes_through_them_again():
    fleet = staged(60)
    fleet.run(lambda: fleet.state.baking and fleet.state.stage == 1)
    fail_in_the_bake(fleet, pool(fleet, "b"))
    fleet.run()
    assert (fleet.state.rolled_back, len(fleet.state.failures), started(fleet, "c")) == (True, 2, [])
    assert {(node.running, node.report.rolled_back) for node in fleet.nodes} == {(OLD_KEY, True)}
    assert most_at_once([node.changed_at for node in pool(fleet, "a")]) < 8

    for node in fleet.nodes:
        node.unhealthy = False
    fleet.starts.clear()
    fleet.annotate(after_retry(fleet.lease.annotations))
    fleet.run()
    assert [status for _, _, status in fleet.starts] == [ApprovalStatus.CANARY] + [ApprovalStatus.APPROVED] * 59
    assert min(started(fleet, "b")) - max(started(fleet, "a")) > BAKE


def test_one_failure_in_a_bake_takes_only_that_node_back():
    fleet = baking(staged())
    fail_in_the_bake(fleet, fleet.nodes[:1])
    fleet.run()
    assert (fleet.state.halted, fleet.nodes[0].running, fleet.states[State.PATCHED]) == (False, OLD_KEY, 11)


def test_failure_of_a_stages_only_node_keeps_the_next_stage_closed():
    fleet = baking(staged(3))
    fail_in_the_bake(fleet, fleet.nodes[:1])
    fleet.run_for(2 * BAKE)
    assert (len(fleet.starts), fleet.nodes[0].running) == (1, OLD_KEY)


def test_failure_in_the_last_seconds_of_a_bake_still_counts():
    fleet = baking(staged()).run_for(BAKE - 2)
    fail_in_the_bake(fleet, pool(fleet, "a")[:2])
    assert (fleet.run().state.rolled_back, started(fleet, "b")) == (True, [])


def test_failures_after_the_rollout_has_ended_revert_nothing():
    fleet = staged().run()
    fail_in_the_bake(fleet, fleet.nodes)
    assert {node.running for node in fleet.run().nodes} == {KEY}


def test_rollback_and_the_retry_that_ends_it_are_both_spread():
    fleet = Fleet(100, passes).run()
    rollback = operator.Rollback(to=sources_digest(OLD))
    for annotations, key in [
        (operator.rollback_patch(rollback, fleet.lease.annotations, DIGEST), OLD_KEY),
        (after_retry(fleet.lease.annotations), KEY),
    ]:
        fleet.annotate(annotations)
        assert {node.running for node in fleet.run().nodes} == {key}
        assert most_at_once([node.changed_at for node in fleet.nodes]) < 20


def test_rollback_to_a_revision_that_is_gone_keeps_what_runs():
    fleet = Fleet(5, passes).run()
    fleet.annotate(operator.rollback_patch(operator.Rollback(to="gone"), fleet.lease.annotations, DIGEST))
    assert {node.running for node in fleet.run().nodes} == {KEY}


def test_freeze_holds_until_it_expires_and_then_the_canary_goes_first():
    fleet = Fleet(10, passes, joins_at=lambda index: 1)
    fleet.annotate(operator.freeze_patch(operator.Freeze(until=fleet.wall_time + timedelta(hours=1))))
    fleet.run_for(3590)
    assert {(it.report.settled, it.pod.reason) for it in fleet.nodes} == {
        (True, "frozen until 2026-01-01 01:00 UTC or `podpatch resume`")
    }
    assert [status for _, _, status in fleet.run().starts] == [ApprovalStatus.CANARY] + [ApprovalStatus.APPROVED] * 9


def test_only_a_canary_node_goes_first_even_if_its_agent_comes_last():
    fleet = Fleet(
        10,
        passes,
        "--canary-nodes=!spot",
        labels=lambda index: {"spot": "true"} if index else {},
        joins_at=lambda index: 0 if index else 900,
    ).run()
    assert (fleet.starts[0][1], fleet.states) == (fleet.nodes[0].name, {State.PATCHED: 10})


@pytest.mark.parametrize("canaries", ["pool=none", "pool=c"], ids=["no such node", "in a later stage"])
def test_canary_nodes_that_cannot_try_the_change_do_not_stall_it(canaries):
    fleet = staged(12, passes, f"--canary-nodes={canaries}").run()
    assert (fleet.starts[0][0] < 30, fleet.states) == (True, {State.PATCHED: 12})


def test_deleted_lease_keeps_its_stage_and_its_bake():
    fleet = baking(staged())
    began = fleet.now
    fleet.run_for(700).delete_lease()
    assert BAKE < min(started(fleet.run(), "b")) - began < BAKE + 120
