"""Stages, bakes, freezes and maintenance windows."""

import pytest

from podpatch.cluster.transport.api import LEASE
from tests.runtime.world import STOCK
from tests.simulation.patches import PROVIDERS, A, B, C, patch

TWO_STAGES = {"stages": ("pool=first", "pool=second"), "bake": "60s", "spread": "0s"}


@pytest.fixture
def pools(fleet):
    """Two nodes of the first stage, one of the second, and one that matches none."""
    return [*fleet.with_nodes(2, "first", pool="first"), fleet.add("second", pool="second"), fleet.add("rest")]


def crash_twice(fleet, *machines):
    for _ in range(2):
        for machine in machines:
            machine.kubelet.kill()
        fleet.run(11)  # the kubelet's back-off


def test_stages_go_in_order_and_each_but_the_last_bakes(fleet, pools):
    fleet.apply(A, **TWO_STAGES)
    fleet.until(lambda: fleet.running == ["A", "A", PROVIDERS, PROVIDERS])
    assert (pools[2].pod.blocker, pools[2].report.ready) == ("deferred", True)
    assert "stage 2 of 3 (pool=second)" in pools[2].pod.reason
    assert 60 <= fleet.until(lambda: pools[2].runs == "A") < 70
    assert 80 <= fleet.until(lambda: pools[3].runs == "A") < 90  # the canary's soak, and the bake
    assert fleet.until(lambda: fleet.rollout(A).phase == "Complete") < 30


def test_a_stage_with_no_node_or_no_change_does_not_bake(fleet):
    fleet.add("first", pool="first")
    rest = fleet.add("rest")
    fleet.apply(patch(3, more="nodes: '!pool'"), **TWO_STAGES)
    assert fleet.until(lambda: rest.runs == "A") < 15


def test_a_bake_outlasts_every_agent_and_the_lease(fleet, pools):
    fleet.apply(A, **TWO_STAGES)
    fleet.until(lambda: fleet.rollout(A).phase == "Baking")
    fleet.run(20)
    for machine in pools:
        machine.kill_agent()
    fleet.api.remove(LEASE)
    assert 38 < fleet.until(lambda: pools[2].runs == "A") < 70


def test_promote_opens_the_next_stage_only(fleet, pools):
    fleet.apply(A, **TWO_STAGES | {"bake": "1h"})
    fleet.until(lambda: fleet.rollout(A).phase == "Baking")
    fleet.podpatch("promote")
    fleet.run(120)
    assert fleet.running == ["A", "A", "A", PROVIDERS]


def test_two_failures_in_a_bake_take_every_stage_back_and_retry_goes_through_them_again(fleet, pools):
    fleet.roll_out(A, **TWO_STAGES)
    fleet.apply(B)
    fleet.until(lambda: (fleet.rollout(B).phase, fleet.rollout(B).stage) == ("Baking", 1))
    crash_twice(fleet, pools[0], pools[2])
    fleet.until(lambda: fleet.all_run("A"), limit=30)
    assert (fleet.rollout(B).phase, pools[3].started) == ("RolledBack", ["A"])
    fleet.podpatch("retry")
    fleet.until(lambda: fleet.running == ["B", "B", "A", "A"])
    fleet.until(lambda: fleet.all_run("B"))


def test_one_failure_in_a_bake_takes_only_that_node_back(fleet, pools):
    fleet.apply(A, **TWO_STAGES)
    fleet.until(lambda: fleet.rollout(A).phase == "Baking")
    crash_twice(fleet, pools[0])
    fleet.until(lambda: fleet.running == [PROVIDERS, "A", "A", "A"])


def test_a_failure_of_a_stages_only_node_in_the_last_seconds_keeps_the_next_stage_closed(fleet):
    first, rest = fleet.add("first", pool="first"), fleet.add("rest")
    fleet.apply(A, **TWO_STAGES)
    fleet.until(lambda: fleet.rollout(A).phase == "Baking")
    fleet.run(37)
    crash_twice(fleet, first)
    fleet.run(400)
    assert (rest.started, fleet.rollout(A).phase) == ([], "Halted")


def test_patches_that_fail_on_two_nodes_soon_after_a_rollout_are_rolled_back_everywhere(fleet):
    machines = fleet.with_nodes(3)
    fleet.roll_out(A, spread="0s")
    fleet.roll_out(B)
    crash_twice(fleet, *machines[:2])
    fleet.until(lambda: fleet.all_run("A"), limit=30)
    fleet.podpatch("status", expect=1)


def test_each_stage_goes_back_to_what_completed_that_stage(fleet, pools):
    fleet.roll_out(A, **TWO_STAGES)
    fleet.apply(B)
    fleet.until(lambda: fleet.rollout(B).stage == 1)
    fleet.podpatch("freeze", "-l", "pool!=first")
    fleet.apply(C)
    fleet.until(lambda: fleet.running[:2] == ["C", "C"])
    fleet.podpatch("rollback")
    fleet.until(lambda: fleet.running[:2] == ["B", "B"])
    assert fleet.running[3] == "A"


def test_a_freeze_holds_until_it_expires_and_then_a_canary_goes_first(fleet):
    fleet.with_nodes(3)
    fleet.apply(A, max_unavailable="100%")
    fleet.podpatch("freeze", "--all", "--for", "2m")
    assert 120 <= fleet.until(lambda: "A" in fleet.running) < 130
    fleet.run(15)
    assert fleet.running.count("A") == 1


def test_only_a_canary_node_goes_first_even_if_its_agent_is_replaced_last(fleet):
    fleet.with_nodes(3)
    canary = fleet.add("z", first="yes")
    fleet.roll_out(A, canary_nodes="first=yes", spread="0s")
    fleet.apply(B)
    fleet.until(lambda: fleet.starts_of("B"))
    assert fleet.starts_of("B") == [canary.name]
    fleet.until(lambda: fleet.all_run("B"))
    assert len(fleet.starts_of("B")) == 4


def test_a_change_starts_only_in_a_window_by_the_coordinators_clock(fleet):
    fleet.add("first")
    fleet.apply(A, windows=("Mon 13:05-13:06 Europe/Paris", "12:08-12:30"))
    fleet.run(20)
    ahead = fleet.add("ahead")
    ahead.clock_error = 290
    fleet.run(20)
    assert "12:05" in fleet.podpatch("status", expect=1).output
    fleet.until(lambda: "A" in fleet.running)
    assert 1300 <= fleet.now < 1305


def test_repairs_reboots_new_nodes_and_going_back_ignore_the_window(fleet):
    drifts, reboots = fleet.with_nodes(2)
    fleet.roll_out(A, spread="0s", windows=("12:00-12:02",))
    fleet.roll_out(B)
    fleet.run(120)
    fleet.apply(C)
    fleet.run(20)
    drifts.overwrite(STOCK)
    fleet.reboot(reboots)
    fleet.add("new", new=True)
    fleet.run(30)
    assert fleet.all_run("B")
    fleet.apply(B)
    fleet.podpatch("rollback")
    fleet.until(lambda: fleet.all_run("A"), limit=60)


def test_a_node_that_missed_its_window_waits_for_the_next_though_the_rollout_is_complete(fleet):
    late, _ = fleet.with_nodes(2)
    fleet.apply(A, windows=("12:00-12:01", "12:04-12:05"))
    fleet.podpatch("freeze", late.name)
    fleet.run(90)
    assert fleet.rollout(A).phase == "Complete"
    fleet.podpatch("resume", late.name)
    fleet.until(lambda: late.runs == "A")
    assert 1240 <= fleet.now < 1245
