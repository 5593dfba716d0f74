"""Invariant 3: one canary in each stage, two failures at most, and never more restarts at once than the budget."""

import pytest

from tests.simulation.patches import CRASH, HANG, PROVIDERS, A, B, C, patch

NEEDS_A_PORT = patch(4, more="health: {checks: ['tcp://127.0.0.1:30080']}")


def test_a_crash_stops_at_one_node_however_slow_the_api_server(fleet):
    fleet.with_nodes(5)
    fleet.api.slow_share = 0.5
    fleet.apply(CRASH, max_unavailable="100%")
    fleet.run(120)
    assert (len(fleet.starts_of("crash")), fleet.rollout(CRASH).phase) == (1, "Halted")
    assert (fleet.all_run(PROVIDERS), fleet.daemonset.has_rolled_out) == (True, False)


def test_a_failure_that_may_be_the_nodes_own_gets_a_second_node_and_no_third(fleet):
    fleet.with_nodes(4)
    fleet.apply(HANG, max_unavailable="100%")
    fleet.until(lambda: fleet.rollout(HANG).phase == "Halted")
    fleet.run(30)
    assert (len(set(fleet.starts_of("hang"))), fleet.most_changing, fleet.all_run(PROVIDERS)) == (2, 1, True)


def test_each_stage_has_its_own_canary(fleet):
    fleet.with_nodes(1, "b", pool="b")
    pool_a = fleet.with_nodes(4, "a", pool="a")
    for machine in pool_a:
        machine.kubelet.open_ports = set()
    fleet.apply(NEEDS_A_PORT, stages=("pool=b", "pool=a"), bake="10s", max_unavailable="100%")
    fleet.until(lambda: fleet.rollout(NEEDS_A_PORT).phase == "Halted")
    fleet.run(30)
    assert (sum("B" in machine.started for machine in pool_a), fleet.most_changing) == (2, 1)


def test_waves_double_up_to_the_budget_and_take_at_least_the_spread(fleet):
    fleet.with_nodes(10)
    sizes = {}
    fleet.after_tick = lambda: sizes.update({wave.number: wave.size for wave in fleet.ledger.open_waves})
    fleet.apply(A, max_unavailable=3, spread="60s")
    fleet.until(lambda: "A" in fleet.running)
    assert fleet.until(lambda: fleet.all_run("A")) >= 60
    assert (list(sizes.values()), fleet.most_changing) == ([1, 2, 3, 3, 1], 3)


@pytest.mark.parametrize("targets", [["-l", "pool=web"], ["--all"]], ids=" ".join)
def test_a_revert_of_several_nodes_and_its_resume_keep_the_budget(fleet, targets):
    fleet.with_nodes(5, pool="web")
    fleet.roll_out(A, max_unavailable=2, spread="0s")
    fleet.podpatch("pause", "--revert", *targets)
    fleet.until(lambda: fleet.all_run(PROVIDERS))
    fleet.podpatch("resume", *targets)
    fleet.until(lambda: fleet.all_run("A"))
    assert fleet.most_changing == 2


def test_patches_that_every_node_has_run_before_keep_the_budget_after_a_pause(fleet):
    fleet.with_nodes(4)
    fleet.roll_out(A, spread="0s")
    fleet.roll_out(B)
    fleet.podpatch("pause", "--all")
    fleet.apply(A)  # as `kubectl rollout undo` does
    fleet.until(lambda: fleet.daemonset.has_rolled_out)
    assert fleet.all_run("B")
    fleet.podpatch("resume", "--all")
    fleet.until(lambda: fleet.all_run("A"))
    assert fleet.most_changing == 1


def test_a_rollback_starts_at_the_full_budget_and_keeps_it(fleet):
    fleet.with_nodes(6)
    fleet.roll_out(A, max_unavailable=3, spread="0s")
    fleet.roll_out(B)
    fleet.most_changing = 0
    fleet.podpatch("rollback")
    assert fleet.until(lambda: fleet.all_run("A")) < 15
    assert fleet.most_changing in (2, 3)


def test_a_revert_of_one_node_waits_for_no_wave(fleet):
    reverted, canary = fleet.with_nodes(2)
    fleet.roll_out(A, spread="0s", canary_nodes=f"kubernetes.io/hostname={canary.name}")
    fleet.apply(patch(5, more="health: {canarySoak: 30m}"))
    fleet.until(lambda: canary.runs == "C")
    fleet.podpatch("pause", "--revert", reverted.name)
    assert fleet.until(lambda: reverted.runs == PROVIDERS) < 2


def test_a_bake_counts_only_while_the_patches_run(fleet):
    first, second = fleet.add("first", pool="first"), fleet.add("second")
    fleet.apply(C, stages=("pool=first",), bake="2m")
    fleet.until(lambda: fleet.rollout(C).phase == "Baking")
    fleet.run(30)
    fleet.podpatch("pause", "--all", "--revert")
    fleet.run(180)
    fleet.podpatch("resume", "--all")
    fleet.until(lambda: first.runs == "C")
    assert 85 < fleet.until(lambda: second.runs == "C") < 110
