from podpatch.node import boot
from podpatch.runtime.patches import QUIET_SECONDS, RESCAN_SECONDS, Patches


def test_patches_are_read_once_their_folder_is_quiet_or_at_the_rescan(tmp_path, monkeypatch):
    now = 100.0
    monkeypatch.setattr(boot, "uptime", lambda: now)
    patches = Patches([tmp_path])
    assert patches.current() == ()
    (tmp_path / "a.yaml").write_text("apiVersion: podpatch/v1\npod: kube-proxy\nflags: {v: 4}\n")
    while now < 100 + RESCAN_SECONDS:
        patches.mark_changed()
        assert patches.current() == ()
        now += QUIET_SECONDS / 2
    patches.mark_changed()
    assert len(patches.current()) == 1
