"""The canary's promises, for whole fleets."""

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.report import Outcome, State
from podpatch.core.rollout.canary import TERM_SECONDS
from podpatch.core.rollout.spread import share, volunteer_delay
from podpatch.core.rollout.verdicts import ChangeStatus, after_retry
from tests.core.rollout.simulation import CUT_OFF, HANDOVER, KEY, SOAK, Fleet

SEEDS = range(3)


def always(effect):
    return lambda started: effect


def first(effect, then):
    return lambda started: then if started else effect


def test_good_change_costs_three_lease_writes_and_restarts_are_spread():
    fleet = Fleet(500, always(Outcome.PASSED)).run()
    (tried_at, _, status), *rest = fleet.starts
    assert (status, fleet.states) == (ApprovalStatus.CANARY, {State.PATCHED: 500})
    assert all(status == ApprovalStatus.APPROVED and SOAK < when - tried_at < SOAK + 31 for when, _, status in rest)
    assert max(sum(0 <= other - when < HANDOVER for other, _, _ in rest) for when, _, _ in rest) < 60
    assert fleet.requests["lease write"] == 3  # the claim, one renewal and the verdict
    assert fleet.requests["conflict"] < 5
    assert fleet.requests["lease read"] < 500 + SOAK
    assert fleet.requests["node write"] <= 2 * 500


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("latency", [0.1, 5])
def test_crash_stops_at_one_node_however_slow_the_api_server(seed, latency):
    fleet = Fleet(40, always(Outcome.CRASHED), seed=seed, latency=latency).run()
    assert (len(fleet.starts), fleet.status) == (1, ChangeStatus.FAILED)
    assert fleet.states == {State.ROLLED_BACK: 1, State.HELD: 39}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("effect", [CUT_OFF, Outcome.UNHEALTHY, Outcome.NOT_STARTED])
def test_two_attempts_with_no_pass_halt_the_rollout(seed, effect):
    fleet = Fleet(40, always(effect), seed=seed).run()
    assert (len(fleet.starts), fleet.status, fleet.states[State.HELD]) == (2, ChangeStatus.FAILED, 38)


@pytest.mark.parametrize("seed", SEEDS)
def test_canary_that_vanishes_blocks_for_under_a_minute_however_long_its_soak(seed):
    fleet = Fleet(40, first(CUT_OFF, then=Outcome.PASSED), seed=seed, soak=1800).run()
    assert TERM_SECONDS < fleet.starts[1][0] - fleet.starts[0][0] < 60
    assert fleet.states[State.PATCHED] == 39


def test_two_later_failures_overturn_a_pass_and_no_more_are_written():
    fleet = Fleet(200, first(Outcome.PASSED, then=Outcome.CRASHED)).run()
    assert (fleet.status, fleet.requests["lease write"]) == (ChangeStatus.FAILED, 5)
    assert fleet.states[State.PATCHED] == 1
    assert fleet.states[State.HELD] > 160


def test_one_later_failure_stops_nobody():
    fleet = Fleet(20, lambda started: Outcome.CRASHED if started == 3 else Outcome.PASSED).run()
    assert fleet.states == {State.PATCHED: 19, State.ROLLED_BACK: 1}


@pytest.mark.parametrize("size", [1, 20])
def test_retry_stages_the_change_again(size):
    fleet = Fleet(size, first(Outcome.CRASHED, then=Outcome.PASSED)).run()
    fleet.annotate(after_retry(fleet.lease.annotations))
    fleet.run()
    assert [status for _, _, status in fleet.starts] == [ApprovalStatus.CANARY] * 2 + [ApprovalStatus.APPROVED] * (
        size - 1
    )
    assert fleet.states == {State.PATCHED: size}


@pytest.mark.parametrize("size", [10, 1000, 15_000])
def test_few_volunteer_right_after_the_first_in_a_fleet_of_any_size(size):
    delays = sorted(volunteer_delay(3, f"gke-pool-{index}", "change") for index in range(size))
    assert delays[-1] <= 3
    assert sum(delay < delays[0] + 0.25 for delay in delays) <= 10


def test_share_is_fixed_by_the_name():
    assert share("node-1") == pytest.approx(0.2937858)


@pytest.mark.parametrize(("effect", "tries"), [(Outcome.CRASHED, 1), (Outcome.BROKE_CHECK, 1), (Outcome.UNHEALTHY, 2)])
def test_failure_stops_every_untried_change_of_the_rollout(effect, tries):
    fleet = Fleet(30, always(effect), key=lambda index: f"pool-{index % 5}").run()
    assert (len(fleet.starts), fleet.states[State.HELD], fleet.state.halted) == (tries, 30 - tries, True)


def test_canary_keeps_the_lease_through_a_long_soak():
    fleet = Fleet(10, always(Outcome.PASSED), soak=1800).run()
    assert [it.result for it in fleet.lease.verdicts[KEY].attempts] == ["passed"]
    assert fleet.starts[1][0] > 1800


@pytest.mark.parametrize("agents_restart", [False, True])
def test_deleted_lease_gets_its_verdict_back(agents_restart):
    fleet = Fleet(20, always(Outcome.CRASHED)).run()
    fleet.delete_lease()
    for node in fleet.nodes if agents_restart else ():
        fleet.after(1, node.start_agent)
        node.planner = None
    assert (len(fleet.run().starts), fleet.status, fleet.states[State.HELD]) == (1, ChangeStatus.FAILED, 19)


def test_deleted_lease_gets_the_verdict_back_of_a_node_that_is_gone():
    fleet = Fleet(20, always(CUT_OFF)).run()
    fleet.delete_lease()
    assert (len(fleet.run().starts), fleet.status) == (2, ChangeStatus.FAILED)
