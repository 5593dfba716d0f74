"""Locks on the state folder itself, which leave no file behind and end with their process.

One process works for each owner, and the two owners take turns at the state file. A folder can't be opened for
writing, so it takes only read locks: each lock here is a read lock on one byte that nobody else has a lock on.
"""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from podpatch.core.pod.state import Owner

_FLOCK = struct.Struct("hhqqi4x")
_TURN_BYTE = 0
_OWNER_BYTES = {Owner.DAEMONSET: 1, Owner.LOCAL: 2}


class StateLocks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def lock(self, owner: Owner) -> bool:
        """Whether this process is the one that works for the owner. Asking again notices a replaced folder."""
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), self._folder.stat()):
                    return True
            self.close()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(BlockingIOError):
            # Release 0.1 knows no owners, and takes this lock exclusively.
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if self._take(_OWNER_BYTES[owner]):
                return True
        self.close()
        return False

    def is_taken(self, owner: Owner) -> bool:
        """Whether another process works for the owner. Changes nothing."""
        try:
            self._descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return self._others_hold(_OWNER_BYTES[owner])
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self.close()

    def take_turn(self) -> bool:
        return self._take(_TURN_BYTE)

    def end_turn(self) -> None:
        self._request(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _TURN_BYTE)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _take(self, byte: int) -> bool:
        # Locking first and looking second means that two who race never both succeed.
        self._request(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)
        if taken := self._others_hold(byte):
            self._request(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)
        return not taken

    def _others_hold(self, byte: int) -> bool:
        return self._request(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK

    def _request(self, command: int, kind: int, byte: int) -> int:
        assert self._descriptor is not None
        return int(_FLOCK.unpack(fcntl.fcntl(self._descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0)))[0])
