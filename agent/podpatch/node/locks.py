"""Locks on the state folder itself, which leave no file behind and end with their process.

Each owner has a lock, which its process holds for life. A third lock, held for one iteration, guards the state file.
A folder can't be opened for writing, so it allows only shared (read) locks. To make one exclusive, a process locks a
byte, and gives it up again if another process has a lock on that byte too.
"""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from podpatch.core.pod.state import Owner

_FLOCK = struct.Struct("hhqqi4x")
_STATE_FILE_BYTE = 0
_OWNER_BYTES = {Owner.DAEMONSET: 1, Owner.LOCAL: 2}


class StateLocks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def lock(self, owner: Owner) -> bool:
        """Take the owner's lock; False if another process has it. If the folder was replaced, it is taken anew."""
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), self._folder.stat()):
                    return True
            self.close()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        if self._take(_OWNER_BYTES[owner]):
            return True
        self.close()
        return False

    def is_taken(self, owner: Owner) -> bool:
        """Whether another process works for the owner. Changes nothing."""
        try:
            self._descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
            return self._others_hold(_OWNER_BYTES[owner])
        except OSError:
            return False
        finally:
            self.close()

    def try_lock_state_file(self) -> bool:
        return self._take(_STATE_FILE_BYTE)

    def unlock_state_file(self) -> None:
        self._request(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _STATE_FILE_BYTE)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _take(self, byte: int) -> bool:
        # Lock first and check second, so that two processes that race never both succeed.
        self._request(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)
        if taken := self._others_hold(byte):
            self._request(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)
        return not taken

    def _others_hold(self, byte: int) -> bool:
        return self._request(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK

    def _request(self, command: int, kind: int, byte: int) -> int:
        assert self._descriptor is not None
        return int(_FLOCK.unpack(fcntl.fcntl(self._descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0)))[0])
