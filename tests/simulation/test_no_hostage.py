"""Invariant 5: no one node stops the others."""

import shutil

import pytest

from podpatch.cluster.agent.lock_client import LOCK_LEASE
from podpatch.cluster.agent.requests import LEADER_LEASE
from tests.runtime import control_plane_world
from tests.runtime.world import STOCK
from tests.simulation.patches import PROVIDERS, A, B, C, patch

NEEDS_A_PORT = patch(5, more="health: {checks: ['tcp://127.0.0.1:30080']}")


def cut_off(fleet, machine):
    fleet.cut_off(machine)


def lose_the_base(fleet, machine):
    machine.kill_agent()
    shutil.rmtree(machine.settings.state)


def keep_the_agent_from_starting(fleet, machine):
    machine.kill_agent()
    fleet.daemonset.broken_on.add(machine.name)


def close_the_port(fleet, machine):
    machine.kubelet.open_ports = set()


def break_the_pod(fleet, machine):
    machine.kubelet.node_is_broken = True


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fault", [cut_off, lose_the_base, keep_the_agent_from_starting, close_the_port, break_the_pod])
def test_a_rollout_with_defaults_ends_without_one_faulty_node_and_status_says_so(fleet, fault, victim):
    machines = fleet.with_nodes(3)
    fleet.roll_out(A)
    fault(fleet, faulty := machines.pop(victim))
    fleet.apply(NEEDS_A_PORT)
    fleet.until(lambda: fleet.rollout(NEEDS_A_PORT).phase == "Complete", limit=300)
    assert [machine.runs for machine in machines] == ["C", "C"]
    assert faulty.name in fleet.podpatch("status", expect=1).output


@pytest.mark.parametrize("lose", ["delete", "cut_off"])
def test_the_only_canary_node_vanishes_in_its_attempt(fleet, lose):
    canary, others = fleet.add("canary", first="yes"), fleet.with_nodes(2)
    fleet.apply(A, canary_nodes="first=yes")
    fleet.until(lambda: canary.runs == "A")
    getattr(fleet, lose)(canary)
    fleet.until(lambda: all(machine.runs == "A" for machine in others), limit=150)


def test_a_bake_whose_only_node_is_deleted_ends(fleet):
    first, others = fleet.add("first", pool="first"), fleet.with_nodes(2)
    fleet.apply(A, stages=("pool=first",), bake="2m")
    fleet.until(lambda: fleet.rollout(A).phase == "Baking")
    fleet.delete(first)
    fleet.until(lambda: all(machine.runs == "A" for machine in others), limit=150)


def test_a_node_that_waits_for_the_control_plane_lock_is_not_the_canary(fleet):
    master = fleet.add("master", is_control_plane=True)
    fleet.cut_off(fleet.add("holder"))
    fleet.api.put(LOCK_LEASE, {"spec": {"holderIdentity": "holder"}})
    for_api_server = control_plane_world.patch(
        control_plane_world.API, "nodes: kubernetes.io/hostname=master\nflags: {v: 3}"
    )
    fleet.apply(patch(3, more="nodes: pool=workers") + for_api_server)
    fleet.run(30)
    assert [pod.blocker for pod in master.report.pods] == ["control-plane-lock"]
    worker = fleet.add("worker", new=True, pool="workers")
    fleet.until(lambda: worker.runs == "A" and not fleet.is_tainted(worker), limit=60)
    fleet.api.remove(LOCK_LEASE)
    fleet.until(lambda: [pod.state for pod in master.report.pods] == ["patched"], limit=60)


def test_control_plane_nodes_take_turns_and_a_canary_node_goes_first(fleet):
    masters = [fleet.add(f"master-{number}", is_control_plane=True, number=str(number)) for number in range(3)]
    fleet.apply(
        control_plane_world.patch(control_plane_world.API, "flags: {v: 3}"), canary_nodes="number=2", max_unavailable=3
    )
    api_servers = [master.kubelets[control_plane_world.API] for master in masters]
    down = []
    fleet.run(1)
    fleet.after_tick = lambda: down.append(sum(not server.works for server in api_servers))
    fleet.until(lambda: all("--v=3" in server.command and server.works for server in api_servers), limit=200)
    assert max(down) == 1
    assert min(api_servers, key=lambda server: server.running.started) is api_servers[2]


def test_bad_machines_that_come_later_halt_nothing(fleet):
    fleet.with_nodes(1)
    fleet.roll_out(A)
    fleet.run(610)
    for name in ("bad-1", "bad-2"):
        bad = fleet.add(name, new=True)
        fleet.until(lambda bad=bad: bad.runs == "A")
        bad.kubelet.node_is_broken = True
        fleet.until(lambda bad=bad: bad.pod.outcome == "crashed")
        fleet.run(10)
        fleet.delete(bad)
    good = fleet.add("good", new=True)
    fleet.until(lambda: good.pod and good.pod.state == "patched", limit=10)
    assert fleet.rollout(A).phase == "Complete"


@pytest.mark.parametrize("laptop_is_ahead_by", [-3600, 0, 3600])
def test_a_new_node_in_a_freeze_gets_what_the_others_run_whatever_the_operators_clock(fleet, laptop_is_ahead_by):
    fleet.with_nodes(2)
    fleet.roll_out(A, spread="0s")
    fleet.scheduler.outside.clock_error = laptop_is_ahead_by
    fleet.podpatch("freeze", "--all")
    fleet.scheduler.outside.clock_error = 0
    fleet.apply(B)
    fleet.run(20)
    new = fleet.add("new", new=True)
    fleet.run(60)
    assert (new.started, fleet.all_run("A"), fleet.is_tainted(new)) == (["A"], True, False)


@pytest.mark.parametrize("after", [5, 15, 25, 32])
def test_another_agent_takes_over_from_a_coordinator_that_is_cut_off(fleet, after):
    fleet.with_nodes(4)
    fleet.apply(C)
    fleet.run(after)
    fleet.cut_off(coordinator := fleet.nodes[fleet.api.objects[LEADER_LEASE]["spec"]["holderIdentity"]])
    fleet.until(lambda: fleet.rollout(C).phase == "Complete", limit=150)
    assert {machine.runs for machine in fleet.nodes.values() if machine is not coordinator} == {"C"}


def test_a_rollout_that_waits_for_a_paused_node_names_it_and_the_command(fleet):
    first, second = fleet.add("first", pool="first"), fleet.add("second")
    fleet.apply(A, stages=("pool=first",), bake="5s")
    fleet.podpatch("pause", first.name)
    fleet.until(lambda: fleet.rollout(A).blocked)
    assert (second.manifest.read_bytes(), first.runs) == (STOCK, PROVIDERS)
    assert second.agent.client.rollout.blocked_by == first.name
    assert "podpatch resume first" in fleet.podpatch("status", expect=1).output
    fleet.podpatch("resume", first.name)
    fleet.until(lambda: fleet.all_run("A"))
