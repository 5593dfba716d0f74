"""A wait whose end the node knows is reported with that end. It stands still, since a new report is a Node write."""

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.node import boot
from tests.runtime.world import BOOTED_AT, FASTER, NO_SYNC, STOCK


def seconds_left(world):
    return world.pod.until.timestamp() - BOOTED_AT - world.now


def assert_ends_as_reported(world, words):
    world.until(lambda: words in world.pod.reason)
    first, left = world.pod.until, seconds_left(world)
    assert left > 1
    waited = world.until(lambda: words not in world.pod.reason or world.pod.until != first, limit=left + 5)
    assert waited == pytest.approx(left, abs=1.5)


@pytest.mark.parametrize(("sources", "words"), [(FASTER, "must keep running"), (NO_SYNC, "for up to")])
def test_an_attempt_reports_when_its_phase_ends(node, sources, words):
    node.approve(ApprovalStatus.CANARY, sources)
    assert_ends_as_reported(node, words)
    node.settle()
    assert node.pod.until is None


def test_the_wait_for_a_pod_that_does_not_work_reports_its_end(world):
    world.write(STOCK.replace(b"--v=2", b"--v=2 --master=https://192.0.2.99"))
    world.run(20)
    world.sources = FASTER
    world.tick()
    assert_ends_as_reported(world, "before it is changed")


def contest(world):
    world.overwrite_faster_than_a_restart()
    assert world.pod.state == "contested"


def test_the_back_off_from_another_writer_reports_its_end(patched):
    contest(patched)
    assert_ends_as_reported(patched, "another writer")


def test_the_end_follows_a_clock_that_is_set_but_not_one_that_jitters(patched, monkeypatch):
    contest(patched)
    before = patched.pod.until
    for offset, moved in ((0.9, 0), (-0.4, 0), (3600, 3600)):
        monkeypatch.setattr(boot, "booted_at", lambda offset=offset: BOOTED_AT + offset)
        patched.tick()
        assert (patched.pod.until - before).total_seconds() == moved


def test_the_wait_for_the_first_start_of_a_pod_reports_its_end(patched):
    patched.kubelet.stopped = True
    patched.reboot(new_etc=STOCK)
    patched.tick()
    assert_ends_as_reported(patched, "first start")
