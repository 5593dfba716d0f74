"""Resolves paths as another process sees them.

Opening /proc/PID/root/a/b follows an absolute link from our own root, not from that process's, and a container may
hold any link. So each path component is opened separately, and links are resolved here, never leaving that root.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MAX_LINKS = 40
MAX_BYTES = 10 * 1024 * 1024  # as much of a manifest as the kubelet reads


class ResolvedPath(NamedTuple):
    path: PurePosixPath  # with no link in it
    status: os.stat_result


class ProcessRoot(NamedTuple):
    """A process's root folder, such as /proc/PID/root. Each method raises OSError as its system call would."""

    folder: Path

    def stat(self, path: str | PurePosixPath) -> ResolvedPath:
        with self._open(path) as (resolved, _, _):
            return resolved

    def read(self, path: str | PurePosixPath) -> bytes:
        with self._open(path) as (resolved, parent, _):
            if not stat.S_ISREG(resolved.status.st_mode):  # opening a device or a pipe could act, or hang
                raise OSError(errno.EINVAL, "Not a regular file")
            descriptor = os.open(resolved.path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            with os.fdopen(descriptor, "rb") as file:
                data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        return data

    def listdir(self, path: str | PurePosixPath) -> list[str]:
        with self._open(path) as (_, _, folder):
            descriptor = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
            try:
                return sorted(os.listdir(descriptor))  # noqa: PTH208 (a descriptor is no path)
            finally:
                os.close(descriptor)

    @contextmanager
    def _open(self, path: str | PurePosixPath) -> Iterator[tuple[ResolvedPath, int | None, int]]:
        """The resolved path, a descriptor of its parent folder, and one of the file itself."""
        with ExitStack() as stack:
            walked = [("/", os.open(self.folder, os.O_PATH | os.O_DIRECTORY))]
            stack.callback(os.close, walked[0][1])
            remaining, links = str(path).split("/"), 0
            while remaining:
                name = remaining.pop(0)
                if name == ".." and len(walked) > 1:
                    walked.pop()
                if name in ("", ".", ".."):
                    continue
                descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=walked[-1][1])
                stack.callback(os.close, descriptor)
                if not stat.S_ISLNK(os.fstat(descriptor).st_mode):
                    walked.append((name, descriptor))
                    continue
                if (links := links + 1) > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = os.readlink("", dir_fd=descriptor)
                remaining[:0] = target.split("/")
                if target.startswith("/"):
                    del walked[1:]
            resolved = ResolvedPath(PurePosixPath(*(name for name, _ in walked)), os.fstat(walked[-1][1]))
            yield resolved, walked[-2][1] if len(walked) > 1 else None, walked[-1][1]


class MountEntry(NamedTuple):
    device: str
    source: PurePosixPath  # the folder or file of that device which is mounted
    point: PurePosixPath


def parse_mounts(mountinfo: str) -> list[MountEntry]:
    def path(escaped: str) -> PurePosixPath:
        return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped))

    lines = [line.split(" ") for line in mountinfo.split("\n") if line]
    return [MountEntry(fields[2], path(fields[3]), path(fields[4])) for fields in lines]


def other_paths(path: PurePosixPath, mounts: list[MountEntry], other_mounts: list[MountEntry]) -> list[PurePosixPath]:
    """Where a process with `other_mounts` may find the file that one with `mounts` has at `path`.

    A later mount may hide an earlier one, so the caller compares inodes. The most familiar path comes first: the
    shortest, as /var/lib/x before /mnt/disk/var/lib/x, but a volume before the kubelet's own mount of its subPath.
    """
    found = []
    for mount in mounts:
        if not path.is_relative_to(mount.point):
            continue
        on_device = mount.source / path.relative_to(mount.point)
        for other in other_mounts:
            if other.device == mount.device and on_device.is_relative_to(other.source):
                found.append(other.point / on_device.relative_to(other.source))
    return sorted(found, key=lambda candidate: ("volume-subpaths" in candidate.parts, len(candidate.parts)))
