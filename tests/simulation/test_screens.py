"""What `status`, `describe` and Events say while the real agents go through a rollout."""

import json
import shlex

import pytest

from podpatch.cluster.transport.api import NODE_EVENTS
from tests.simulation.patches import CRASH, PROVIDERS, A, B, patch


def status(fleet):
    return json.loads(fleet.podpatch("status", "-o", "json", expect=None).stdout)


def suggested(fleet):
    lines = fleet.podpatch("status", expect=None).stdout.splitlines()
    return [shlex.split(line.removeprefix("    $ "), comments=True) for line in lines if line.startswith("    $ ")]


def events(fleet, reason):
    found = (obj for path, obj in fleet.api.objects.items() if path.startswith(NODE_EVENTS))
    return [event["message"] for event in found if event["reason"] == reason]


def halt(fleet):
    fleet.apply(CRASH, spread="0s")
    fleet.podpatch("status", "--wait", "10m", expect=1)
    fleet.run(15)
    return fleet.nodes[fleet.rollout(CRASH).failures[0].node]


@pytest.fixture
def on_a(fleet):
    fleet.with_nodes(3)
    fleet.roll_out(A, spread="0s")
    return fleet


def test_status_never_succeeds_early_and_ends_with_every_node_on_the_new_revision(on_a):
    fleet = on_a
    fleet.apply(B)

    def succeeds():
        is_ok = status(fleet)["ok"]
        assert not is_ok or fleet.all_run("B")
        return is_ok

    fleet.until(succeeds)
    assert [(node["runningRevision"], node["targetRevision"]) for node in status(fleet)["nodes"]] == [(2, 2)] * 3
    assert sum(message.startswith("On revision 2: ") for message in events(fleet, "Patched")) == 3


def test_a_good_canary_is_shown_in_its_soak_within_seconds(on_a):
    fleet = on_a
    fleet.apply(patch(5, more="health: {canarySoak: 2m}"))
    fleet.until(
        lambda: any("must keep running" in machine.pod.reason for machine in fleet.nodes.values() if machine.pod)
    )
    fleet.run(4)
    canary = status(fleet)["nodes"][0]
    assert (canary["state"], canary["runningRevision"], canary["pods"][0]["healthy"]) == ("applying", 2, True)
    assert "it works, and must keep running" in canary["reason"]


def test_a_crash_has_one_event_through_pauses_reboots_and_new_agents_and_another_after_retry(on_a):
    fleet = on_a
    canary = halt(fleet)
    (message,) = events(fleet, "RolledBack")
    assert message.startswith("On revision 1 instead of revision 2: ")
    assert 'rolled back to the earlier version of patch "proxy"' in message
    cause = status(fleet)["condemned"][0]["failures"][0]["cause"]
    assert "crashed" in cause
    for words in (["pause", canary.name], ["resume", canary.name], ["pause", "--all", "--revert"], ["resume", "--all"]):
        fleet.podpatch(*words)
        fleet.run(60)
        assert cause in " ".join(fleet.podpatch("status", expect=1).stdout.split())
    fleet.reboot(canary)
    fleet.run(60)
    fleet.apply((CRASH[0]._replace(text=f"# again\n{CRASH[0].text}"),))
    fleet.run(60)
    assert events(fleet, "RolledBack") == [message]

    for other in [machine for machine in fleet.nodes.values() if machine is not canary]:
        fleet.delete(other)
    fleet.podpatch("retry")
    fleet.run(60)
    assert len(events(fleet, "RolledBack")) == 2


def test_a_halt_names_itself_on_every_node_that_it_holds(on_a):
    halt(on_a)
    shown = status(on_a)
    assert shown["counts"] == {"rolled-back": 1, "held": 2}
    assert {node["runningRevision"] for node in shown["nodes"]} == {1}
    assert all("the rollout is halted" in node["reason"] for node in shown["nodes"][1:])


def test_the_way_back_from_a_first_install_does_not_hold_up_the_fix(fleet):
    fleet.with_nodes(2)
    halt(fleet)
    assert suggested(fleet) == [["podpatch", "rollback"], ["podpatch", "retry"]]
    fleet.podpatch("rollback", "--wait", "5m")
    assert fleet.all_run(PROVIDERS)
    fleet.apply(A)
    fleet.podpatch("status", "--wait", "10m")
    assert fleet.all_run("A")


@pytest.mark.parametrize(("command", "exit_code"), [("rollback", 0), ("status", 1)])
def test_wait_ends_when_the_last_node_is_back(on_a, command, exit_code):
    fleet = on_a
    fleet.roll_out(B)
    fleet.podpatch("rollback")
    result = fleet.podpatch(command, "--wait", "10m", expect=exit_code)
    assert (fleet.all_run("A"), "Gave up" in result.stderr) == (True, False)
    assert result.stdout.endswith("Rolled back to revision 1 on 3 nodes. The DaemonSet still has revision 2.\n")
    fleet.podpatch("retry")
    fleet.podpatch("status", "--wait", "10m")
    assert fleet.all_run("B")


def test_the_suggested_commands_end_every_stop(on_a):
    fleet = on_a
    for words in ("pause node-1", "pause node-2 --revert", "freeze node-2", "pause --all", "freeze --all"):
        fleet.podpatch(*words.split())
    for _ in ("freezes", "pauses"):
        fleet.run(20)
        for command in suggested(fleet):
            fleet.podpatch(*command[1:])
    fleet.podpatch("status", "--wait", "10m")
    assert suggested(fleet) == []
