"""Kills, power losses, full disks and damaged state."""

import json

import pytest

from podpatch.core.cluster_view import Switch
from podpatch.manifest.limits import MAX_BYTES
from podpatch.runtime.loop import Loop
from podpatch.runtime.settings import AgentSettings
from tests.runtime.world import CRASH, FASTER, FASTEST, STOCK, Killed, World, patch

TWO = "--iptables-min-sync-period=2s"


@pytest.mark.parametrize("power_loss", [False, True])
@pytest.mark.parametrize(("sources", "state"), [(FASTER, "patched"), (CRASH, "rolled-back")])
def test_a_kill_at_every_file_operation_is_finished_or_undone(tmp_path, monkeypatch, sources, state, power_loss):
    for operation in range(100):
        (tmp_path / str(operation)).mkdir()
        with monkeypatch.context() as patches:
            world = World(tmp_path / str(operation), patches)
            world.disk.operations_left = operation
            try:
                world.settle(sources)
            except Killed:
                world.reboot() if power_loss else world.restart_agent()
            else:
                world.stop_agent()
                break
            assert world.settle() == state, operation
            assert world.kubelet.works
            assert "nudge" not in world.text
            assert world.stored["kube-proxy"].base == STOCK
            world.stop_agent()
    assert 15 < operation < 99


@pytest.mark.parametrize("operation", range(8))
def test_a_kill_in_a_repair_which_writes_before_it_saves_is_finished(patched, operation):
    patched.write(STOCK)
    patched.disk.operations_left = operation
    with pytest.raises(Killed):
        patched.settle()
    patched.restart_agent()
    assert patched.settle() == "patched"
    assert patched.runs(TWO)
    assert "nudge" not in patched.text
    assert patched.stored["kube-proxy"].base == STOCK


def test_nothing_is_patched_while_the_base_cannot_be_saved(world):
    world.disk.full.add(world.settings["state"])
    assert world.settle(FASTER) == "blocked"
    assert "No space left" in world.pod.reason
    assert world.manifest.read_bytes() == STOCK
    world.disk.full.clear()
    assert world.settle() == "patched"


def test_a_full_state_disk_does_not_stop_a_rollback(patched):
    patched.sources = CRASH
    patched.until(lambda: "/crash" in patched.text)
    patched.disk.full.add(patched.settings["state"])
    assert patched.settle() == "rolled-back"
    assert patched.runs(TWO)
    assert "No space left" in patched.loop.report.problem


def test_a_full_manifest_disk_leaves_the_file_whole_and_is_no_other_writer(patched):
    patched.disk.full.add(patched.manifest.parent)
    patched.write(STOCK)
    patched.run(5)
    assert patched.pod.state == "blocked"
    assert [path.read_bytes() for path in patched.manifest.parent.iterdir()] == [STOCK]
    patched.disk.full.clear()
    assert (patched.settle(), patched.pod.repairs) == ("patched", 1)


def test_our_output_is_left_alone_when_the_state_is_lost(patched):
    before = patched.text
    patched.lose_state()
    assert patched.settle(FASTEST) == "orphaned"
    assert patched.text == before
    patched.write(STOCK)
    assert patched.settle() == "patched"


def test_state_that_is_deleted_under_the_agent_is_written_again(patched):
    for path in patched.settings["state"].iterdir():
        path.unlink()
    patched.tick()
    patched.restart_agent()
    assert patched.settle() == "patched"


@pytest.mark.parametrize("damage", [b"", b'{"version": 1, "pods": {"kube-', b"[]", b"\xff\0"])
def test_corrupt_state_is_set_aside_and_the_copy_of_the_base_is_kept(patched, damage):
    state = patched.settings["state"]
    (state / "state.json").write_bytes(damage)
    patched.restart_agent()
    assert patched.settle() == "orphaned"
    assert (state / "state.json.corrupt").read_bytes() == damage
    assert (state / "kube-proxy.base").read_bytes() == STOCK


def test_state_of_a_newer_release_is_not_touched(patched):
    state, before = patched.settings["state"] / "state.json", patched.text
    state.write_text('{"version": 2, "pods": 7}')
    patched.restart_agent()
    patched.settle(FASTEST)
    assert "newer podpatch" in patched.loop.report.problem
    assert not patched.loop.report.ready
    assert (patched.text, state.read_text()) == (before, '{"version": 2, "pods": 7}')


def test_state_that_cannot_be_read_is_reported_as_that_and_nothing_is_changed(patched):
    file, before = patched.settings["state"] / "state.json", patched.text
    file.unlink()
    file.mkdir()  # permissions don't stop root, who runs these tests in CI
    patched.sources = FASTEST
    patched.run(2)
    assert patched.loop.report.problem.startswith(f"{file}: the state can't be read: Is a directory")
    assert patched.text == before


def test_a_second_agent_waits_for_the_lock(patched):
    second, before = Loop(AgentSettings(**patched.settings), lambda: None), patched.text
    second.step(FASTEST, patched.cluster)
    assert "holds the lock" in second.report.problem
    assert patched.text == before
    patched.stop_agent()
    patched.loop = second
    assert patched.settle(FASTEST) == "patched"


def test_state_is_private_and_bounded(world):
    state = world.settings["state"] / "state.json"
    for number in range(20):
        world.settle(patch(f"flags: {{v: {number + 10}}}"))
    record = json.loads(state.read_text())["pods"]["kube-proxy"]
    assert (len(record["outputs"]), len(record["proven"])) == (3, 32)
    assert {path.stat().st_mode & 0o777 for path in state.parent.iterdir()} == {0o600}


def test_uninstall_leaves_no_file(patched):
    patched.order(switch=Switch.UNINSTALL)
    patched.settle()
    assert patched.loop.report.state_deleted
    assert patched.manifest.read_bytes() == STOCK
    assert list(patched.settings["state"].iterdir()) == []


def test_a_manifest_with_no_room_for_a_uid_is_reported_and_left_alone(world):
    nearly_too_large = STOCK + b"#" * (MAX_BYTES - len(STOCK) - 80)
    world.write(nearly_too_large)
    world.restart_agent(retry=True)
    assert world.settle(FASTER) == "unreadable"
    assert world.manifest.read_bytes() == nearly_too_large


def test_a_fault_of_ours_on_one_manifest_is_reported_and_does_not_end_the_loop(world, monkeypatch):
    monkeypatch.setattr("podpatch.runtime.reconciler.desired_for", lambda *_: 1 / 0)
    assert world.settle(FASTER) == "unreadable"
    assert "ZeroDivisionError" in world.pod.reason
    assert world.loop.report.settled
