"""Other writers of the manifest."""

import pytest

from podpatch.core.cluster_view import Switch
from tests.runtime.world import FASTER, FASTEST, NO_SYNC, STOCK, TOO_BIG

TWO = "--iptables-min-sync-period=2s"


def reverted(world):
    world.order(switch=Switch.REVERT)
    assert world.settle() == "reverted"
    return world.manifest.read_bytes()


def test_drift_is_repaired_with_a_fresh_uid_and_the_node_stays_ready(patched):
    patched.after_pass = lambda: readiness.append(patched.loop.report.ready)
    readiness = []
    for _ in range(5):
        patched.write(STOCK)
        assert patched.until(lambda: patched.runs(TWO)) < 2
        patched.settle()
    assert len({start.uid for start in patched.kubelet.starts}) == 7
    assert (patched.pod.repairs, set(readiness)) == (5, {True})


def test_provider_upgrade_becomes_the_new_base(patched):
    upgraded = STOCK.replace(b"v1.34.0", b"v1.34.9")
    patched.write(upgraded)
    assert patched.settle() == "patched"
    assert "v1.34.9" in patched.text
    assert reverted(patched) == upgraded


def test_an_earlier_output_put_back_is_drift_and_no_base(patched):
    earlier = patched.manifest.read_bytes()
    patched.settle(FASTEST)
    patched.write(earlier)
    assert patched.settle() == "patched"
    assert patched.runs("--masquerade-all=true")
    assert reverted(patched) == STOCK


def test_a_hand_edit_keeps_what_lies_outside_the_patches_and_takes_effect(patched):
    patched.write(patched.text.replace("--v=2", "--v=5").replace("=2s", "=7s").encode())
    assert patched.settle() == "patched"
    assert patched.runs("--v=5")
    assert patched.runs(TWO)
    assert reverted(patched) == STOCK.replace(b"--v=2", b"--v=5")


def test_an_edit_that_drops_the_revision_does_not_make_the_patches_part_of_the_base(patched):
    patched.edit(f"  annotations:\n    podpatch/revision: {patched.pod.revision}\n", "")
    patched.settle()
    assert reverted(patched) == STOCK


def test_a_hand_edit_takes_effect_even_when_paused_and_can_be_undone(patched):
    patched.order(switch=Switch.PAUSE)
    for old, new in (("--v=2", "--v=5"), (TWO, "--iptables-min-sync-period=7s"), ("--v=5", "--v=2")):
        patched.edit(old, new)
        assert patched.settle() == "paused"
        assert patched.runs(new)
    patched.order(switch=Switch.RUN)
    assert patched.settle() == "patched"
    assert patched.runs(TWO)
    assert reverted(patched) == STOCK


def test_a_hand_edit_that_breaks_the_pod_ends_on_the_providers_file_and_can_be_fixed(patched):
    patched.edit("--kubeconfig=/var/lib/kube-proxy/kubeconfig", "--kubeconfig=/crash")
    assert patched.settle() == "rolled-back"
    assert patched.runs("--iptables-min-sync-period=10s")
    patched.edit("--v=2", "--v=5")
    assert patched.settle() == "patched"
    assert patched.runs("--v=5")


def test_a_file_that_sed_has_changed_already_is_adopted_with_no_restart(world):
    world.edit("min-sync-period=10s", "min-sync-period=2s")
    world.until(lambda: world.runs(TWO))
    before = world.text
    assert world.settle(FASTER) == "patched"
    assert (world.text, len(world.kubelet.starts)) == (before, 2)


def test_a_writer_that_undoes_us_once_a_minute_meets_a_back_off_of_hours(patched):
    for _ in range(12):
        patched.tick(60)
        patched.write(STOCK)
        patched.settle()
    assert (patched.pod.state, patched.pod.repairs, patched.loop.report.ready) == ("contested", 10, False)
    patched.restart_agent()
    patched.tick(3 * 3600)
    assert patched.settle() == "contested"
    patched.tick(3600)
    assert patched.settle() == "patched"


def test_a_backup_that_shadows_the_manifest_is_named_and_kept(patched):
    backup = patched.manifest.with_name("kube-proxy.manifest.bak")
    backup.write_bytes(STOCK.replace(b"--v=2", b"--v=9"))
    assert patched.settle() == "shadowed"
    assert patched.pod.reason.startswith("kube-proxy.manifest.bak names the same pod")
    backup.unlink()
    assert patched.settle() == "patched"
    assert reverted(patched) == STOCK


def test_a_deleted_manifest_stays_deleted(patched):
    patched.manifest.unlink()
    assert patched.settle() == "missing"
    assert not patched.loop.report.settled
    assert list(patched.manifest.parent.iterdir()) == []


def test_an_unreadable_manifest_is_reported_and_left_alone(patched):
    patched.write(b"kind: Pod\n\tspec: 1\n")
    assert patched.settle() == "unreadable"
    assert patched.pod.reason.startswith("kube-proxy.manifest:2:")
    assert patched.text == "kind: Pod\n\tspec: 1\n"


def test_a_slow_copy_is_not_read_half_way(patched):
    half = STOCK.index(b"    securityContext")
    with patched.manifest.open("wb", buffering=0) as copy:
        copy.write(STOCK[:half])
        patched.run(2)
        assert (patched.pod.state, patched.manifest.read_bytes()) == ("waiting", STOCK[:half])
        copy.write(STOCK[half:])
    assert patched.settle() == "patched"
    assert reverted(patched) == STOCK


def test_a_symlinked_manifest_stays_a_link(world, tmp_path):
    (tmp_path / "real").mkdir()
    world.manifest.rename(tmp_path / "real/proxy.yaml")
    world.manifest.symlink_to("../real/proxy.yaml")
    assert world.settle(FASTER) == "patched"
    assert world.manifest.is_symlink()
    assert TWO in (tmp_path / "real/proxy.yaml").read_text()


@pytest.mark.parametrize("switch", [Switch.RUN, Switch.PAUSE])
@pytest.mark.parametrize("bad", [NO_SYNC, TOO_BIG])
def test_a_hand_edit_in_mid_attempt_is_kept_and_does_not_let_a_bad_patch_stay(world, bad, switch):
    world.sources = bad
    world.until(lambda: "nudge" in world.text)
    world.order(switch=switch)
    world.edit("--v=2", "--v=5")
    world.settle()
    assert world.runs("--v=5")
    assert reverted(world) == STOCK.replace(b"--v=2", b"--v=5")


def test_an_edit_that_cannot_be_expressed_is_left_alone_until_a_revert(patched):
    patched.edit("exec kube-proxy", "sleep 1; exec kube-proxy")
    edited = patched.text
    assert patched.settle() == "unreadable"
    assert patched.text == edited
    assert reverted(patched) == STOCK


def test_a_revert_does_not_bring_back_a_hand_edit_that_broke_the_pod(patched):
    patched.edit("--kubeconfig=/var/lib/kube-proxy/kubeconfig", "--kubeconfig=/crash")
    patched.settle()
    assert (patched.settings["state"] / "kube-proxy.base").read_bytes() == STOCK
    assert reverted(patched) == STOCK


def test_an_env_that_is_written_as_a_map_is_named_and_left_alone(patched):
    patched.edit("    command:", "    env: {A: b}\n    command:")
    patched.settle()
    assert "env must be a list" in patched.pod.reason
    assert "env: {A: b}" in patched.text


def test_a_writer_that_is_faster_than_a_restart_meets_a_short_back_off_after_three_repairs(patched):
    patched.overwrite_faster_than_a_restart()
    assert (patched.pod.state, patched.pod.repairs, "5 minutes" in patched.pod.reason) == ("contested", 3, True)
    patched.tick(300)
    assert patched.settle() == "patched"
