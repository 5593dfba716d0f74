"""Nodes that the autoscaler adds, nodes that reboot, and new images."""

from podpatch.cluster.agent.requests import LEADER_LEASE
from podpatch.cluster.transport.api import LEASE
from tests.runtime.world import STOCK
from tests.simulation.patches import CRASH, PROVIDERS, A, B, patch

NEW_IMAGE = STOCK.replace(b"v1.34.0", b"v1.34.9")


def until_untainted(fleet, machine):
    return fleet.until(lambda: not fleet.is_tainted(machine))


def test_new_and_rebooted_nodes_take_completed_patches_at_once_and_need_no_coordinator(fleet):
    (old,) = fleet.with_nodes(1)
    fleet.roll_out(A)
    fleet.run(620)
    fleet.api.agent_requests.clear()
    fleet.reboot(old)
    new = [fleet.add(f"new-{number}", new=True) for number in range(3)]
    assert fleet.until(lambda: fleet.all_run("A") and not any(map(fleet.is_tainted, new))) < 8
    assert [it for it in fleet.api.agent_requests if it[3] == LEADER_LEASE or it[2:] == ("PATCH", LEASE)] == []


def test_a_node_that_joins_a_halted_rollout_gets_the_last_completed_patches(fleet):
    fleet.with_nodes(2)
    fleet.roll_out(A, spread="0s")
    fleet.apply(CRASH)
    fleet.until(lambda: fleet.rollout(CRASH).phase == "Halted")
    new = fleet.add("new", new=True)
    assert until_untainted(fleet, new) < 8
    assert (new.started, new.kubelet.works, new.pod.state) == (["A"], True, "held")


def test_a_node_that_joins_during_a_long_soak_opens_on_the_last_completed_patches(fleet):
    fleet.with_nodes(1)
    fleet.roll_out(A)
    fleet.apply(patch(4, more="health: {canarySoak: 4m}"))
    fleet.until(lambda: "B" in fleet.running)
    new = fleet.add("new", new=True)
    assert (until_untainted(fleet, new) < 8, new.runs) == (True, "A")
    fleet.until(lambda: fleet.all_run("B"))


def test_on_a_first_install_a_new_node_sits_out_a_short_soak(fleet):
    fleet.with_nodes(1)
    fleet.apply(A)
    fleet.until(lambda: "A" in fleet.running)
    new = fleet.add("new", new=True)
    until_untainted(fleet, new)
    assert (new.runs, new.kubelet.works) == ("A", True)


def test_on_a_first_install_a_new_node_does_not_sit_out_a_long_soak(fleet):
    fleet.with_nodes(1)
    fleet.apply(patch(3, more="health: {canarySoak: 30m}"))
    fleet.until(lambda: "A" in fleet.running)
    new = fleet.add("new", new=True)
    assert (until_untainted(fleet, new) < 8, new.runs) == (True, PROVIDERS)


def test_a_new_image_is_a_new_change_with_a_canary_of_its_own(fleet):
    fleet.with_nodes(1)
    fleet.roll_out(A, max_unavailable="100%")
    new = [fleet.add(f"new-{number}", new=True) for number in range(3)]
    for machine in new:
        machine.overwrite(NEW_IMAGE)
    fleet.run(20)
    assert sorted(machine.runs for machine in new) == ["A", PROVIDERS, PROVIDERS]
    assert fleet.until(lambda: fleet.all_run("A")) < 20


def test_a_node_keeps_its_patches_on_a_new_image_while_a_rollout_that_does_not_concern_it_is_halted(fleet):
    upgraded, _ = fleet.add("upgraded", pool="a"), fleet.add("other", pool="b")
    for_a = patch(3, more="nodes: pool=a")
    crash_b = (CRASH[0]._replace(name="b.yaml", text=f"{CRASH[0].text}nodes: pool=b\n"),)
    fleet.roll_out(for_a)
    fleet.apply(for_a + crash_b)
    fleet.until(lambda: fleet.rollout(for_a + crash_b).phase == "Halted")
    upgraded.overwrite(NEW_IMAGE)
    fleet.until(lambda: upgraded.runs == "A" and upgraded.kubelet.works, limit=30)


def test_good_patches_go_on_a_new_image_while_the_desired_ones_are_refused(fleet):
    (machine,) = fleet.with_nodes(1)
    fleet.roll_out(A)
    fleet.apply(patch(4, "iptables-min-sync-perod: 2s"))
    fleet.run(20)
    machine.overwrite(NEW_IMAGE)
    fleet.run(60)
    assert (fleet.all_run("A"), machine.pod.state, len(fleet.rollout(A).passes)) == (True, "refused", 2)


def test_a_rollback_leaves_alone_the_nodes_that_the_patches_did_not_change(fleet):
    untouched, changed = fleet.add("untouched", pool="a"), fleet.add("changed", pool="b")
    for_a, for_b = patch(3, more="nodes: pool=a"), (B[0]._replace(name="b.yaml", text=f"{B[0].text}nodes: pool=b\n"),)
    fleet.roll_out(for_a)
    fleet.roll_out(for_a + for_b)
    fleet.podpatch("rollback", "--wait", "2m")
    assert (untouched.started, changed.runs) == (["A"], PROVIDERS)
