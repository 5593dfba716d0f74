"""The manifests of preflights in the kubelet's folder, none of which may outlast the process that wrote it.

That process holds a lock on the file, which the kernel releases however it ends. Any podpatch removes a file that has
no such lock.
"""

import fcntl
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from podpatch.manifest.pod import Manifest
from podpatch.names import PREFLIGHT_PREFIX
from podpatch.node.atomic import TEMPORARY

# It reads a pipe that closes when podpatch ends.
_JANITOR = """
import os, sys
sys.stdin.read()
if os.path.lexists(sys.argv[1]):
    os.unlink(sys.argv[1])
"""


def _open_private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


class PreflightFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, ExitStack] = {}

    def put(self, pod: Manifest, *, with_janitor: bool) -> None:
        """A janitor removes the file if this process is killed, for where no kubelet would start podpatch again."""
        path, temporary = self._folder / pod.file, self._folder / TEMPORARY
        with ExitStack() as stack:
            if with_janitor:
                command = [sys.executable, "-I", "-S", "-c", _JANITOR, str(path)]
                stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))
            temporary.unlink(missing_ok=True)
            try:
                file = stack.enter_context(open(temporary, "xb", 0, opener=_open_private))
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(pod.data)  # not synced, since it is better lost in a power cut
                temporary.rename(path)
            finally:
                temporary.unlink(missing_ok=True)
            self._held[pod.file] = stack.pop_all()

    def remove(self, name: str) -> None:
        """If that fails, the file has lost its lock, and `remove_orphans` keeps trying."""
        with self._held.pop(name, ExitStack()), suppress(OSError):
            (self._folder / name).unlink()

    def close(self) -> None:
        for name in list(self._held):
            self.remove(name)

    def remove_orphans(self) -> None:
        with suppress(OSError):
            for path in self._folder.glob(f"{PREFLIGHT_PREFIX}*.json"):
                with (
                    suppress(OSError),
                    open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file,
                ):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
