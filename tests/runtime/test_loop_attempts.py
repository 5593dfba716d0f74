"""Changes, their verification and their rollback."""

import pytest

from podpatch.core.cluster_view import Switch
from podpatch.core.report import Outcome
from podpatch.errors import Refusal
from podpatch.runtime import reconciler
from tests.runtime.world import CRASH, FASTER, FASTEST, NO_IMAGE, NO_SYNC, STOCK, TIMEOUT, TOO_BIG, patch

TWO = "--iptables-min-sync-period=2s"
TEN = "--iptables-min-sync-period=10s"


def test_a_change_is_handed_over_and_ends_with_a_uid_and_no_nudge(patched):
    assert patched.runs(TWO)
    assert len(patched.kubelet.starts) == 2
    assert patched.pod.gap_seconds < 2
    assert f"uid: {patched.kubelet.running.uid} # set by podpatch" in patched.text.replace("  #", " #")
    assert "nudge" not in patched.text
    assert patched.loop.report.ready


def test_a_node_is_not_ready_before_the_soak_has_ended(world):
    world.sources = FASTER
    world.until(lambda: world.runs(TWO))
    world.run(0.5)
    assert (world.pod.state, world.loop.report.ready) == ("applying", False)


@pytest.mark.parametrize(
    ("bad", "outcome"),
    [(CRASH, "crashed"), (NO_SYNC, "unhealthy"), (NO_IMAGE, "unhealthy"), (TOO_BIG, "not-started")],
)
def test_a_bad_change_rolls_back_to_the_last_good_patches(patched, bad, outcome):
    assert patched.settle(bad) == "rolled-back"
    assert patched.pod.outcome == outcome
    assert patched.runs(TWO)
    assert (patched.pod.rollbacks, patched.loop.report.ready) == (1, False)


def test_the_loop_looks_most_often_while_a_first_restart_may_come(patched):
    patched.sources = NO_SYNC
    patched.until(lambda: len(patched.kubelet.starts) == 3)
    patched.tick()
    assert patched.loop.step(patched.sources, patched.cluster) == reconciler.REQUEUE_AT_ONCE
    patched.run(reconciler.FIRST_RESTART_SECONDS + 0.5)
    assert patched.loop.step(patched.sources, patched.cluster) == reconciler.REQUEUE_IN_ATTEMPT


def test_a_first_change_rolls_back_to_the_base_and_keeps_the_log_tail(world):
    assert world.settle(CRASH) == "rolled-back"
    assert world.runs(TEN)
    assert world.pod.log_tail == "stat /crash: no such file"


def test_a_pod_that_never_starts_gets_the_exact_previous_bytes_back(patched):
    before = patched.text
    patched.settle(TOO_BIG)
    assert patched.text == before


def test_a_failure_is_not_tried_again_after_drift_a_restart_or_a_reboot(patched):
    patched.settle(CRASH)
    for event in (lambda: patched.write(STOCK), patched.restart_agent, lambda: patched.reboot(new_etc=STOCK)):
        event()
        assert patched.settle() == "rolled-back"
        assert patched.runs(TWO)
    assert sum("/crash" in start.command for start in patched.kubelet.starts) == 1


@pytest.mark.parametrize("event", ["retry", "new base"])
def test_a_retry_or_a_new_base_is_a_new_attempt(patched, event):
    patched.settle(CRASH)
    patched.restart_agent(retry=True) if event == "retry" else patched.write(STOCK.replace(b"--v=2", b"--v=3"))
    assert patched.settle() == "rolled-back"
    assert sum("/crash" in start.command for start in patched.kubelet.starts) == 2


def test_going_back_to_proven_patches_does_not_wait_for_the_attempt(patched):
    patched.sources = NO_SYNC
    patched.run(2)
    patched.sources = FASTER
    assert patched.until(lambda: patched.pod.state == "patched") < 3


def test_a_renamed_patch_and_a_new_agent_write_nothing(patched):
    before = patched.manifest.stat().st_mtime_ns
    patched.restart_agent()
    assert patched.settle(patch("# why\nflags: {--iptables_min_sync_period: 2s}", "other.yaml")) == "patched"
    assert patched.manifest.stat().st_mtime_ns == before


def test_removing_the_last_patch_ends_on_the_exact_base_and_forgets_the_pod(patched):
    assert patched.settle(()) == "unpatched"
    assert patched.manifest.read_bytes() == STOCK
    assert patched.runs(TEN)
    assert patched.stored == {}


def test_a_manifest_with_a_uid_of_its_own_gets_it_back(world):
    own = STOCK.replace(b"  namespace:", b"  uid: the-providers\n  namespace:")
    world.write(own)
    assert world.settle(FASTER) == "patched"
    assert "the-providers" not in world.text
    world.order(switch=Switch.REVERT)
    assert world.settle() == "reverted"
    assert world.manifest.read_bytes() == own
    assert world.kubelet.running.uid == "the-providers"


def test_an_unhealthy_pod_gets_no_untried_change_and_no_blame(world):
    world.write(STOCK.replace(b"192.0.2.1", b"192.0.2.99"))
    assert world.settle(FASTER) == "sick"
    assert (world.pod.outcome, "podpatch" in world.text) == (None, False)


def test_retry_patches_an_unhealthy_pod(world):
    world.write(STOCK.replace(b"192.0.2.1", b"192.0.2.99"))
    world.restart_agent(retry=True)
    assert world.settle(patch("flags: {master: 'https://192.0.2.1'}")) == "patched"


def test_a_rollback_that_fails_too_is_not_called_a_success(world):
    world.sources = CRASH
    world.until(lambda: "/crash" in world.text)
    world.kubelet.api_is_away = world.now
    assert world.settle() == "failed"
    world.kubelet.api_is_away = False
    world.until(lambda: world.pod.state == "rolled-back")


def test_a_repair_with_the_api_server_away_is_unverified_and_no_failure(patched):
    patched.kubelet.api_is_away = patched.now
    patched.order(api_reachable=False)
    patched.write(STOCK)
    patched.run(3 * TIMEOUT)
    assert (patched.pod.state, patched.pod.outcome) == ("unverified", Outcome.PASSED)
    assert TWO in patched.text
    patched.kubelet.api_is_away = False
    assert patched.settle() == "patched"


def test_no_untried_change_starts_while_the_api_server_is_away(patched):
    patched.order(api_reachable=False)
    patched.sources = FASTEST
    patched.run(2)
    assert (patched.pod.state, TWO in patched.text) == ("waiting", True)


def test_the_old_instance_is_not_taken_for_the_new_while_the_kubelet_is_stopped(patched):
    patched.kubelet.stopped = True
    patched.sources = FASTEST
    for _ in range(10):
        patched.tick(10)
    assert patched.pod.state == "applying"
    patched.kubelet.stopped = False
    assert patched.settle() == "patched"


@pytest.mark.parametrize("new_etc", [None, STOCK])
@pytest.mark.parametrize(("sources", "state"), [(FASTER, "patched"), (NO_SYNC, "rolled-back")])
def test_a_reboot_in_mid_attempt_is_no_verdict(world, new_etc, sources, state):
    world.sources = sources
    world.until(lambda: len(world.kubelet.starts) == 2)
    world.tick()
    world.reboot(new_etc)
    assert world.settle() == state
    assert world.pod.outcome != "crashed"
    assert world.kubelet.works


def test_the_first_write_after_a_reboot_waits_for_the_pod(patched):
    patched.reboot(new_etc=STOCK)
    while len(patched.kubelet.starts) == 2:
        assert patched.manifest.read_bytes() == STOCK
        patched.tick()
    assert patched.settle() == "patched"


@pytest.mark.parametrize(
    "sources", [Refusal("a tab", file="patch.yaml"), patch("container: other\nflags: {v: 4}")], ids=["file", "base"]
)
def test_refused_patches_leave_the_last_good_ones_in_place_and_repaired(patched, sources):
    assert patched.settle(sources) == "refused"
    patched.write(STOCK)
    assert patched.settle() == "refused"
    assert patched.runs(TWO)


def test_versions_that_leave_no_patch_are_reported(world):
    assert world.settle(patch("versions: '<1.30'\nflags: {v: 4}")) == "skipped"
    assert "not 1.34" in world.pod.reason
    assert world.manifest.read_bytes() == STOCK


def test_a_mode_is_set_kept_and_given_back_with_no_restart(world):
    world.manifest.chmod(0o644)
    assert world.settle(patch("mode: '0600'")) == "patched"
    world.manifest.chmod(0o644)
    world.settle()
    assert world.manifest.stat().st_mode & 0o777 == 0o600
    world.settle(())
    assert world.manifest.stat().st_mode & 0o777 == 0o644
    assert len(world.kubelet.starts) == 1


def test_a_kubelet_that_sees_a_repair_only_at_its_next_listing_is_no_failure(patched):
    patched.write(STOCK)
    patched.kubelet.stopped = True
    for _ in range(35):
        patched.tick(1)
    patched.kubelet.stopped = False
    assert patched.settle() == "patched"


def test_a_repair_on_a_pod_that_was_crashing_anyway_is_not_held_against_the_patch(patched):
    patched.kubelet.node_is_broken = True
    patched.tick(10)
    patched.tick()
    patched.write(STOCK)
    assert (patched.settle(), patched.pod.outcome) == ("sick", None)
    patched.kubelet.node_is_broken = False
    patched.until(lambda: patched.pod.state == "patched")
    assert patched.runs(TWO)


def test_patches_that_worked_once_and_no_longer_do_are_rolled_back(patched, monkeypatch):
    patched.settle(FASTEST)
    monkeypatch.setattr("tests.runtime.kubelet.NEVER_SYNCS", TWO)
    assert patched.settle(FASTER) == "rolled-back"
    assert patched.runs("--masquerade-all=true")


def test_reverted_patches_do_not_come_back_before_new_ones(patched):
    patched.order(switch=Switch.REVERT)
    patched.kubelet.node_is_broken = True
    assert patched.settle() == "sick"
    patched.stop_agent()
    patched.kubelet.node_is_broken = False
    patched.edit("--v=2", "--v=5")
    patched.until(lambda: patched.runs("--v=5"))
    starts = len(patched.kubelet.starts)
    patched.order(switch=Switch.RUN)
    patched.restart_agent()
    assert patched.settle(FASTEST) == "patched"
    assert len(patched.kubelet.starts) == starts + 1


def test_new_patches_on_a_drifted_file_cost_one_restart(patched):
    patched.stop_agent()
    patched.write(STOCK)
    patched.until(lambda: patched.runs(TEN))
    starts = len(patched.kubelet.starts)
    patched.restart_agent()
    assert patched.settle(FASTEST) == "patched"
    assert len(patched.kubelet.starts) == starts + 1
