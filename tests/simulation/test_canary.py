"""What can happen to a canary in the middle of its attempt, and what the agents write meanwhile."""

import pytest

from podpatch.cluster.transport.api import LEASE, node_path
from podpatch.names import REPORT_ANNOTATION
from tests.runtime.world import STOCK
from tests.simulation.patches import CRASH, HANG, PROVIDERS, A, C, patch


def until_canary(fleet, reason):
    def canaries():
        return [machine for machine in fleet.nodes.values() if machine.pod and reason in machine.pod.reason]

    fleet.until(canaries)
    return canaries()[0]


def writes(fleet):
    return [request for request in fleet.api.agent_requests if request[2] != "GET"]


@pytest.mark.parametrize("bad", [CRASH, HANG], ids=["crash", "hang"])
def test_a_revert_of_all_nodes_frees_the_canary_at_once(fleet, bad):
    fleet.with_nodes(2)
    fleet.apply(bad)
    canary = until_canary(fleet, "applying")
    fleet.podpatch("pause", "--all", "--revert")
    assert fleet.until(lambda: canary.manifest.read_bytes() == STOCK) < 3


def test_another_writer_that_edits_faster_than_the_soak_meets_the_back_off(fleet):
    (machine,) = fleet.with_nodes(1)
    fleet.apply(A)
    for _ in range(11):
        fleet.until(
            lambda: machine.pod and ("must keep running" in machine.pod.reason or machine.pod.state == "contested")
        )
        machine.overwrite(machine.manifest.read_bytes().replace(b"--v=3", b"--v=8"))
        fleet.run(0.5)
    fleet.until(lambda: machine.pod.state == "contested" and machine.kubelet.works, limit=60)


def test_a_reboot_does_not_give_the_attempt_to_a_second_node(fleet):
    fleet.with_nodes(3)
    fleet.apply(A, max_unavailable="100%")
    canary = until_canary(fleet, "must keep running")
    fleet.reboot(canary)
    fleet.run(15)
    assert fleet.running.count("A") == 1
    fleet.until(lambda: fleet.all_run("A"))


def test_an_agent_that_is_killed_in_the_soak_leaves_the_attempt_to_the_next(fleet):
    fleet.with_nodes(3)
    fleet.apply(A, max_unavailable="100%")
    canary = until_canary(fleet, "must keep running")
    canary.kill_agent()
    fleet.run(15)
    assert fleet.starts_of("A") == [canary.name]
    fleet.until(lambda: fleet.all_run("A"), limit=60)


def test_an_outage_of_the_api_server_is_not_held_against_the_change_or_the_canary(fleet):
    machines = fleet.with_nodes(3)
    fleet.apply(A)
    until_canary(fleet, "applying")
    for is_away in (True, False):
        for machine in machines:
            machine.is_cut_off, machine.kubelet.api_hangs = is_away, is_away
        fleet.run(400 if is_away else 0)
    fleet.until(lambda: fleet.all_run("A") and fleet.rollout(A).phase == "Complete", limit=200)
    assert fleet.rollout(A).failures == ()


def test_outages_do_not_let_a_bad_change_reach_a_third_node(fleet):
    machines = fleet.with_nodes(4)
    fleet.apply(HANG)
    until_canary(fleet, "waiting for the pod to work")
    for is_away in (True, False):
        for machine in machines:
            machine.is_cut_off, machine.kubelet.api_hangs = is_away, is_away
        fleet.run(70 if is_away else 0)
    fleet.until(lambda: fleet.rollout(HANG).phase == "Halted" and fleet.all_run(PROVIDERS))
    assert len(set(fleet.starts_of("hang"))) == 2


@pytest.mark.parametrize("newer", [C, ()], ids=["other patches", "no patches"])
def test_a_long_soak_of_patches_that_are_no_longer_desired_is_given_up(fleet, newer):
    fleet.with_nodes(2)
    slow = patch(3, more="health: {canarySoak: 30m}")
    fleet.apply(slow, spread="0s")
    until_canary(fleet, "must keep running for 1800s")
    fleet.apply(newer)
    fleet.until(lambda: fleet.all_run("C" if newer else PROVIDERS) and fleet.daemonset.has_rolled_out, limit=90)
    assert (fleet.rollout(slow).passes, fleet.rollout(slow).failures) == ((), ())


def test_a_node_that_cannot_write_says_so_and_stops_no_other(fleet, monkeypatch):
    immutable, *others = fleet.with_nodes(3)
    replace = type(immutable.manifest).replace

    def replace_unless_immutable(source, target):
        if source.parent == immutable.manifest.parent:
            raise OSError(1, "Operation not permitted")  # as after `chattr +i`
        return replace(source, target)

    monkeypatch.setattr(type(immutable.manifest), "replace", replace_unless_immutable)
    fleet.apply(A, canary_nodes=f"kubernetes.io/hostname={immutable.name}")
    fleet.until(lambda: all(machine.runs == "A" for machine in others), limit=200)
    assert ("not permitted" in immutable.pod.reason, fleet.rollout(A).failures) == (True, ())
    monkeypatch.setattr(type(immutable.manifest), "replace", replace)
    fleet.until(lambda: fleet.all_run("A"), limit=70)


def test_an_idle_fleet_makes_no_request_and_an_agent_that_restarts_sends_no_event(fleet):
    machines = fleet.with_nodes(2)
    fleet.roll_out(A)
    fleet.run(620)
    fleet.api.agent_requests.clear()
    fleet.run(900)
    assert fleet.api.agent_requests == []
    machines[0].kill_agent()
    fleet.run(30)
    assert machines[0].pod.state == "patched"
    assert {request[3] for request in writes(fleet)} <= {f"{node_path(machines[0].name)}/status"}


def test_a_report_is_written_again_after_a_reboot_or_if_it_is_deleted(fleet):
    (machine,) = fleet.with_nodes(1)
    fleet.roll_out(A)
    path = node_path(machine.name)
    fleet.reboot(machine)
    fleet.run(15)
    assert '"bootID":"boot-1"' in fleet.api.objects[path]["metadata"]["annotations"][REPORT_ANNOTATION]
    fleet.api.merge(path, {"metadata": {"annotations": {REPORT_ANNOTATION: None}}})
    fleet.run(5)
    fleet.podpatch("status")


def test_a_flapping_pod_costs_two_writes_a_minute(fleet):
    (machine,) = fleet.with_nodes(1)
    fleet.roll_out(A)
    fleet.run(620)
    fleet.api.agent_requests.clear()
    works = machine.probe
    machine.probe = lambda *check: works(*check)._replace(works=int(fleet.now / 15) % 2 == 0)
    fleet.run(600)
    assert 5 < sum(request[2] == "PATCH" and request[3] != LEASE for request in writes(fleet)) <= 31


def test_an_agent_that_cannot_read_its_state_takes_back_the_nodes_success(fleet):
    (machine,) = fleet.with_nodes(1)
    fleet.roll_out(A)
    machine.kill_agent()
    (machine.settings.state / "state.json").write_text('{"version": 99}')
    fleet.run(15)
    assert "newer" in fleet.podpatch("status", expect=1).output
