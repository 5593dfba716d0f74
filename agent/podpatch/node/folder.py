"""The kubelet's folder of manifests, which other programs write to at any moment."""

import errno
import fcntl
import os
import signal
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from podpatch.core.pod.actions import FileWrite
from podpatch.core.pod.changes import parse
from podpatch.core.pod.listing import BEING_WRITTEN, FolderEntry, ManifestFile, UnreadableFile
from podpatch.errors import Refusal
from podpatch.manifest.pod import Manifest
from podpatch.names import PREFLIGHT_PREFIX
from podpatch.node.atomic import TEMPORARY, replace_file
from podpatch.node.preflight_files import PreflightFiles

KUBELET_LIMIT = 10 * 1024 * 1024
# How long to keep a replaced file open, in case a writer had opened it just before.
LATE_WRITER_SECONDS = 0.5
# Beyond the manifest's own size, this covers whole blocks, the nudges of a handover, and a busy writer's next lines.
MARGIN_BYTES = 128 * 1024


def list_manifests(folder: Path) -> list[Path]:
    """The files that the kubelet would read: all without a dot in front, whatever their extension. No preflight's."""
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith((".", PREFLIGHT_PREFIX)) and not path.is_dir()
    )


class ReplacedFile(NamedTuple):
    name: str
    file: BinaryIO
    data: bytes
    at: float


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, FolderEntry] = {}  # as of the last scan
        self.link_folders: set[Path] = set()  # where symlinked manifests really are
        self.preflights = PreflightFiles(path)
        self._spare = SpareSpace()
        self._replaced: list[ReplacedFile] = []
        self._refused: dict[str, tuple[bytes, UnreadableFile]] = {}  # so that an invalid file is parsed only once

    @property
    def manifests(self) -> list[Manifest]:
        """Those that the last scan could read."""
        return [entry.manifest for entry in self.entries.values() if isinstance(entry, ManifestFile)]

    def scan(self) -> dict[str, FolderEntry]:
        """Each file by name. Raises OSError if the folder can't be listed."""
        late = self._rescue_late_writes()
        paths = list_manifests(self.path)
        self.link_folders = {Path(os.path.realpath(path)).parent for path in paths if path.is_symlink()}
        entries = {path.name: BEING_WRITTEN if path.name in late else self._read(path) for path in paths}
        self._refused = {name: refused for name, refused in self._refused.items() if name in entries}
        self.entries = {name: entry for name, entry in entries.items() if entry}
        return self.entries

    def write(self, seen: ManifestFile, write: FileWrite) -> bool:
        """Replaces a manifest, unless it is no longer what was seen."""
        link = self.path / seen.name
        path = Path(os.path.realpath(link))
        try:
            original = _open(path)
        except FileNotFoundError:
            return False
        # It stays open, since a `cp` that begins just before the rename writes to it, and not to the new file.
        self._replaced.append(ReplacedFile(seen.name, original, seen.manifest.data, time.monotonic()))
        status = os.fstat(original.fileno())

        def is_untouched() -> bool:
            with suppress(FileNotFoundError):
                return os.path.samestat(path.stat(), status) and _contents(original) == seen.manifest.data
            return False

        if not replace_file(path, write.data, write.mode, (status.st_uid, status.st_gid), is_untouched):
            self._replaced.pop().file.close()
            return False
        if link.is_symlink():
            os.utime(link, follow_symlinks=False)  # the kubelet watches only its own folder
        return True

    def keep_room_for(self, seen: ManifestFile) -> None:
        """Before a change, so that `write_back` works on a disk that has filled up since."""
        self._spare.reserve(Path(os.path.realpath(self.path / seen.name)).parent, len(seen.manifest.data))

    def write_back(self, seen: ManifestFile, write: FileWrite) -> bool:
        """As `write`, for a rollback or a revert, which may use the room that was kept."""
        try:
            return self.write(seen, write)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._spare.release():
                raise
        return self.write(seen, write)

    def check_writable(self, seen: ManifestFile) -> None:
        """Does all of a write but its rename, to raise the OSError that the write would."""
        path = Path(os.path.realpath(self.path / seen.name))
        with suppress(FileNotFoundError):  # the next scan sees that
            status = path.stat()
            replace_file(path, seen.manifest.data, seen.mode, (status.st_uid, status.st_gid), may_replace=lambda: False)

    def close(self) -> None:
        self.preflights.close()
        self._spare.release()
        while self._replaced:
            self._replaced.pop().file.close()

    def _read(self, path: Path) -> FolderEntry | None:
        try:
            with _open(path) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    return None
                data = _contents(file)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not path.is_symlink():
                return None
            return UnreadableFile(f"{path} can't be read: {error.strerror}")
        if data is None:
            return BEING_WRITTEN
        if path.name in self._refused and self._refused[path.name][0] == data:
            return self._refused[path.name][1]
        try:
            return ManifestFile(path.name, parse(data, path.name), stat.S_IMODE(status.st_mode), status.st_mtime)
        except Refusal as refusal:
            self._refused[path.name] = (data, UnreadableFile(str(refusal)))
            return self._refused[path.name][1]

    def _rescue_late_writes(self) -> set[str]:
        """A writer that opened a manifest just before our rename has written to the old, unlinked file.

        This copies what it wrote to the manifest, and returns the names of the files that are still being written.
        """
        busy = set()
        for replaced in list(self._replaced):
            status = os.fstat(replaced.file.fileno())
            # A file that still has a name was not replaced after all, or is somebody's hard link.
            data = replaced.data if status.st_nlink else _contents(replaced.file)
            if data is None:
                busy.add(replaced.name)
                continue
            if data != replaced.data:
                path = Path(os.path.realpath(self.path / replaced.name))
                replace_file(path, data, stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid), path.exists)
            if data != replaced.data or time.monotonic() > replaced.at + LATE_WRITER_SECONDS:
                self._replaced.remove(replaced)
                replaced.file.close()
        return busy


def _open(path: Path) -> BinaryIO:
    # A named pipe among the manifests must not stop the loop.
    return open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _contents(file: BinaryIO) -> bytes | None:
    """None while another process has the file open for writing: the first half of a manifest may well parse."""
    # The kernel refuses a read lease on a file that is open for writing. A writer that comes while we hold the lease
    # waits, and we get a signal. That would be SIGIO, which kills the process, so ask for SIGURG, which is ignored.
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return None
    except OSError:
        pass  # another user's file, or a file system without leases
    try:
        return os.pread(file.fileno(), min(os.fstat(file.fileno()).st_size, KUBELET_LIMIT), 0)
    finally:
        with suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


class SpareSpace:
    """A little room on the manifests' disk, kept so that a change can be undone if that disk fills up meanwhile.

    The file has no name, so the space is free again whenever the process ends.
    """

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
