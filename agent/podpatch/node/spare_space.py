"""A little room on the manifests' disk, kept so that a change can be undone if that disk fills up meanwhile."""

import os
from contextlib import suppress
from pathlib import Path

from podpatch.node.atomic import TEMPORARY

# Beyond the manifest's own size, this covers whole blocks, the nudges of a handover, and a busy writer's next lines.
MARGIN_BYTES = 128 * 1024


class SpareSpace:
    """The file has no name, so the space is free again whenever the process ends."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def reserve(self, folder: Path, size: int) -> None:
        """Keeps what it holds already if there is no room for more."""
        with suppress(OSError):
            if self._descriptor is None:
                # Not O_TMPFILE, which overlayfs has only from Linux 6.10. GKE's /etc is an overlay.
                self._descriptor = os.open(folder / TEMPORARY, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                (folder / TEMPORARY).unlink()
            os.posix_fallocate(self._descriptor, 0, size + MARGIN_BYTES)

    def release(self) -> bool:
        """Whether there was any."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is not None
