"""Replacing a file so that, whenever the power goes, it is the old one or the new one, whole."""

import os
from collections.abc import Callable
from pathlib import Path

# The kubelet reads every file in its folder whose name has no dot in front.
TEMPORARY = ".podpatch.tmp"


def replace_file(
    path: Path,
    data: bytes,
    mode: int,
    owner: tuple[int, int] | None = None,
    may_replace: Callable[[], bool] = lambda: True,
) -> bool:
    """Whether the file was replaced: it is not if `may_replace`, asked just before the rename, says no."""
    temporary = path.with_name(TEMPORARY)
    temporary.unlink(missing_ok=True)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), mode)
            if owner:
                os.fchown(file.fileno(), *owner)
            os.fsync(file.fileno())
        if not may_replace():
            return False
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    _sync_folder(path.parent)
    return True


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
