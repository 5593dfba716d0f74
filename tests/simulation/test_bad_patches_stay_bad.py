"""Invariants 1 and 2, through the commands that an operator reaches for in an incident."""

import pytest

from podpatch.cluster.transport.api import LEASE
from podpatch.patch.source import Source
from tests.runtime.world import STOCK
from tests.simulation.patches import CRASH, PROVIDERS, A, B, C, patch

SLOW_C = patch(5, more="health: {canarySoak: 5m}")


@pytest.fixture
def on_b(fleet):
    """Revision 1 is A, and revision 2 is B, which every node runs."""
    fleet.with_nodes(3)
    fleet.roll_out(A, spread="0s")
    fleet.roll_out(B)
    return fleet


@pytest.fixture
def rolled_back(on_b):
    on_b.podpatch("rollback")
    on_b.until(lambda: on_b.all_run("A"))
    return on_b


def halt(fleet):
    fleet.apply(CRASH)
    fleet.until(lambda: fleet.rollout(CRASH).phase == "Halted")
    fleet.run(10)


def stays_on(fleet, name, seconds=90):
    starts = [machine.started for machine in fleet.nodes.values()]
    fleet.run(seconds)
    return fleet.all_run(name) and starts == [machine.started for machine in fleet.nodes.values()]


@pytest.mark.parametrize("command", ["retry", "rollback"])
def test_agents_that_still_have_rolled_back_patches_never_run_them_again(rolled_back, command):
    fleet = rolled_back
    halt(fleet)
    assert any(machine.template.sources == B for machine in fleet.nodes.values())
    fleet.podpatch(command)
    fleet.run(90)
    assert (len(fleet.starts_of("B")), fleet.all_run("A")) == (3, True)


def test_retry_forgets_the_failure_of_no_other_revision(rolled_back):
    fleet = rolled_back
    halt(fleet)
    fleet.roll_out(C)
    fleet.podpatch("retry", expect=None)
    fleet.run(10)
    assert [fleet.rollout(it).phase for it in (A, B, CRASH)] == ["Complete", "RolledBack", "Halted"]
    history = fleet.podpatch("history").stdout
    assert ("unknown" not in history, "rolled back" in history.replace("-", " ")) == (True, True)
    fleet.podpatch("rollback")
    fleet.until(lambda: fleet.all_run("A"))
    assert (len(fleet.starts_of("B")), len(fleet.starts_of("crash"))) == (3, 1)


def test_rollback_skips_a_revision_that_never_ran(fleet):
    fleet.with_nodes(3)
    fleet.roll_out(A, spread="0s")
    fleet.podpatch("freeze", "--all")
    for sources in (CRASH, B):
        fleet.apply(sources)
        fleet.run(30)
    fleet.podpatch("resume", "--all")
    fleet.until(lambda: fleet.all_run("B"))
    assert "revision 1" in fleet.podpatch("rollback", "--wait", "5m").output
    assert (fleet.all_run("A"), fleet.starts_of("crash")) == (True, [])


@pytest.mark.parametrize(
    "same",
    [
        (Source("proxy.yaml", f"# only a comment\n{B[0].text}"),),
        (Source("renamed.yaml", B[0].text),),
        (Source("proxy.yaml", "pod: kube-proxy\napiVersion: podpatch/v1\nflags:\n  v: 4\n"),),
    ],
    ids=["comment", "name", "layout"],
)
def test_patches_are_known_by_what_they_do(rolled_back, same):
    rolled_back.apply(same)
    assert stays_on(rolled_back, "A")
    rolled_back.podpatch("status", expect=1)


def test_a_second_rollback_changes_nothing(rolled_back):
    fleet = rolled_back
    fleet.roll_out(C)
    fleet.podpatch("rollback")
    fleet.until(lambda: fleet.all_run("A"))
    fleet.podpatch("rollback", expect=None)
    assert stays_on(fleet, "A")


def test_nodes_leave_rolled_back_patches_while_a_fix_is_untried(on_b):
    on_b.podpatch("rollback")
    on_b.apply(SLOW_C)
    assert on_b.until(lambda: "B" not in on_b.running) < 60
    on_b.until(lambda: on_b.all_run("C"))


def test_rollback_of_a_first_install_goes_to_the_providers_file(fleet):
    fleet.with_nodes(3)
    fleet.roll_out(B, spread="0s")
    fleet.podpatch("rollback", "--wait", "5m")
    assert [machine.manifest.read_bytes() for machine in fleet.nodes.values()] == [STOCK] * 3


def test_retry_takes_rolled_back_patches_through_a_canary_again(rolled_back):
    fleet = rolled_back
    fleet.podpatch("retry")
    fleet.until(lambda: "B" in fleet.running)
    fleet.run(15)
    assert fleet.running.count("B") == 1
    fleet.until(lambda: fleet.all_run("B"))


def test_a_node_that_missed_the_rollback_does_not_apply_the_patches_again_when_it_boots(on_b):
    machine = on_b.nodes["node-1"]
    on_b.cut_off(machine)
    on_b.podpatch("rollback")
    on_b.until(lambda: on_b.running.count("A") == 2)
    on_b.reboot(machine)
    on_b.cut_off(machine, False)
    on_b.until(lambda: on_b.all_run("A"))
    assert machine.started == ["A", "B", PROVIDERS, "A"]


def test_a_node_that_has_heard_of_a_rollback_does_not_repair_the_patches_while_it_is_cut_off(on_b):
    on_b.podpatch("rollback")
    on_b.until(lambda: on_b.running.count("A") == 1)
    machine = next(machine for machine in on_b.nodes.values() if machine.runs == "B")
    on_b.cut_off(machine)
    machine.overwrite(STOCK)
    on_b.run(30)
    assert machine.runs == PROVIDERS


def delete_lease(fleet):
    fleet.api.remove(LEASE)


def delete_namespace_and_apply_again(fleet):
    sources = fleet.daemonset.template.sources
    fleet.delete_namespace()
    fleet.run(5)
    fleet.apply(sources)


LOSSES = pytest.mark.parametrize("lose", [delete_lease, delete_namespace_and_apply_again])


@LOSSES
def test_a_rollback_outlasts_the_lease(rolled_back, lose):
    lose(rolled_back)
    assert stays_on(rolled_back, "A")
    assert rolled_back.rollout(B).phase == "RolledBack"
    assert "Lease" in rolled_back.podpatch("status", expect=1).output


@LOSSES
def test_a_halt_outlasts_the_lease_and_the_node_that_found_it(on_b, lose):
    halt(on_b)
    on_b.delete(on_b.nodes[on_b.starts_of("crash")[0]])
    lose(on_b)
    assert stays_on(on_b, "B")


@LOSSES
def test_a_freeze_outlasts_the_lease_until_it_is_resumed(on_b, lose):
    on_b.podpatch("freeze", "--all")
    on_b.apply(C)
    on_b.run(20)
    lose(on_b)
    assert stays_on(on_b, "B")
    on_b.podpatch("resume", "--all")
    on_b.until(lambda: on_b.all_run("C"))


@LOSSES
def test_a_revert_outlasts_the_lease_until_it_is_resumed_and_holds_for_a_new_node(on_b, lose):
    on_b.podpatch("pause", "--all", "--revert")
    on_b.until(lambda: on_b.all_run(PROVIDERS))
    lose(on_b)
    on_b.add("new", new=True)
    assert stays_on(on_b, PROVIDERS)
    on_b.podpatch("resume", "--all")
    on_b.until(lambda: on_b.all_run("B"))


def test_resume_all_ends_only_one_stop_that_was_set_with_all(fleet):
    paused, frozen, reverted, other = fleet.with_nodes(4)
    fleet.roll_out(A, spread="0s")
    fleet.podpatch("pause", paused.name)
    fleet.podpatch("freeze", frozen.name, "--for", "72h")
    (reverted.settings.state / "reverted").touch()
    fleet.podpatch("freeze", "--all")
    fleet.podpatch("pause", "--all", "--revert")
    fleet.apply(C)
    fleet.until(lambda: fleet.all_run(PROVIDERS))

    assert "resume --all" in fleet.podpatch("resume", "--all").output
    assert stays_on(fleet, PROVIDERS, 30)
    fleet.podpatch("resume", "--all")
    fleet.until(lambda: other.runs == "C")
    fleet.run(60)
    assert [paused.runs, frozen.runs, reverted.runs] == [PROVIDERS] * 3
    fleet.podpatch("resume", "--all", "--force")
    fleet.until(lambda: fleet.all_run("C"))
