import os
from pathlib import Path

import pytest

from podpatch.core.pod.actions import FileWrite
from podpatch.core.pod.listing import BEING_WRITTEN
from podpatch.node.folder import Folder

STOCK = (Path(__file__).parents[1] / "fixtures/kube-proxy.manifest").read_bytes()
OURS, THEIRS = STOCK.replace(b"--v=2", b"--v=3"), STOCK.replace(b"--v=2", b"--v=44")


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "proxy").write_bytes(STOCK)
    return tmp_path / "proxy"


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    yield folder
    folder.close()


def test_only_what_the_kubelet_reads_is_listed(folder, manifest):
    (folder.path / ".hidden").write_bytes(STOCK)
    (folder.path / "folder").mkdir()
    os.mkfifo(folder.path / "pipe")
    (folder.path / "link").symlink_to("nowhere")
    entries = folder.scan()
    assert list(entries) == ["link", "proxy"]
    assert "No such file" in entries["link"].reason


def test_a_write_keeps_the_owner_and_shows_no_file_without_a_dot(folder, manifest, monkeypatch):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    os.chown(manifest, *owner)
    listings = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: listings.append(sorted(os.listdir(folder.path))))  # noqa: PTH208
    assert folder.write(folder.scan()["proxy"], FileWrite(OURS, 0o640))
    assert listings == [[".podpatch.tmp", "proxy"], ["proxy"]]
    status = manifest.stat()
    assert (manifest.read_bytes(), status.st_mode & 0o777, status.st_uid, status.st_gid) == (OURS, 0o640, *owner)


@pytest.mark.parametrize("writer", ["in place", "rename", "delete"])
def test_a_change_before_the_last_look_is_not_overwritten(folder, manifest, monkeypatch, writer):
    def interfere(descriptor):
        if writer != "in place":
            manifest.unlink()
        if writer != "delete":
            manifest.write_bytes(THEIRS)

    seen = folder.scan()["proxy"]
    monkeypatch.setattr(os, "fsync", interfere)
    assert not folder.write(seen, FileWrite(OURS, 0o644))
    assert [path.read_bytes() for path in folder.path.iterdir()] == ([] if writer == "delete" else [THEIRS])


def test_a_copy_that_begins_between_the_last_look_and_the_rename_is_not_lost(folder, manifest, monkeypatch):
    copies = []

    def rename_after_a_copy_has_begun(source, target):
        monkeypatch.undo()
        copies.append(target.open("wb", buffering=0))
        source.replace(target)

    seen = folder.scan()["proxy"]
    monkeypatch.setattr(Path, "replace", rename_after_a_copy_has_begun)
    assert folder.write(seen, FileWrite(OURS, 0o644))
    with copies[0] as copy:
        copy.write(THEIRS[:300])
        assert folder.scan()["proxy"] is BEING_WRITTEN
        copy.write(THEIRS[300:])
    assert folder.scan()["proxy"].manifest.data == THEIRS == manifest.read_bytes()
