import os

import pytest

from podpatch.doctor.local.process_root import ProcessRoot


def test_an_absolute_link_is_followed_from_the_process_root(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/file").write_text("inside")
    (tmp_path / "link").symlink_to("/real")
    assert ProcessRoot(tmp_path).read("/link/../link/./file") == b"inside"


def test_a_loop_of_links_and_a_pipe_are_errors_and_not_a_hang(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="levels of symbolic links"):
        ProcessRoot(tmp_path).read("/loop")
    with pytest.raises(OSError, match="Not a regular file"):
        ProcessRoot(tmp_path).read("/pipe")
