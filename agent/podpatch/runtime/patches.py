"""The patches that a node's loop works from: read again when their files change, and refused whole if one is bad."""

from collections.abc import Sequence
from pathlib import Path

from podpatch.core.pod.changes import load
from podpatch.errors import Refusal
from podpatch.install.packing import unpack
from podpatch.node import boot
from podpatch.node.patch_files import STDIN, read_sources
from podpatch.patch.source import Source

# An editor saves in several steps, and between them a patch is gone or half there.
QUIET_SECONDS = 0.2
RESCAN_SECONDS = 10


class Patches:
    def __init__(self, paths: Sequence[Path], packed: str = "") -> None:
        self._paths = paths
        self._packed = packed
        self._sources: tuple[Source, ...] | Refusal = ()
        self.as_read: tuple[Source, ...] = ()  # even if they are invalid
        self._rescan_at = 0.0
        self.reread_at = 0.0  # when to read them again, by the time since boot

    @classmethod
    def fixed(cls, sources: tuple[Source, ...]) -> "Patches":
        """Patches that were read and previewed already, and so must not be read again."""
        patches = cls(())
        patches._sources, patches.reread_at = sources, float("inf")
        return patches

    @property
    def folders(self) -> set[Path]:
        """The folders to watch. For a symlink, as in a mounted ConfigMap, both its own and its target's."""
        places = {place for path in self._paths if path != STDIN for place in (path.absolute(), path.resolve())}
        return {path if path.is_dir() else path.parent for path in places}

    def mark_changed(self) -> None:
        """Read the files once they have been quiet for a moment, but no later than the next periodic rescan."""
        self.reread_at = min(boot.uptime() + QUIET_SECONDS, self._rescan_at)

    def current(self) -> tuple[Source, ...] | Refusal:
        if boot.uptime() >= self.reread_at:
            self.reread_at = self._rescan_at = boot.uptime() + RESCAN_SECONDS if self._paths else float("inf")
            try:
                self.as_read = read_sources(self._paths) if self._paths else unpack(self._packed)
                load(self.as_read)
                self._sources = self.as_read
            except Refusal as refusal:
                self._sources = refusal.with_traceback(None)
        return self._sources
