"""The state folder: one file that is replaced whole, a plain copy of each base, and the lock."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
import structlog

from podpatch.core.pod.changes import way_back
from podpatch.core.pod.state import FORMAT_VERSION, NodeState
from podpatch.errors import Refusal
from podpatch.node.atomic import TEMPORARY, replace_file

log = structlog.get_logger()

STATE = "state.json"
CORRUPT = "state.json.corrupt"
# Left by a local `revert` for the agent that holds the lock.
REVERTED = "reverted"


class _Header(msgspec.Struct):
    version: int


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved = NodeState()
        self._lock: int | None = None

    def lock(self) -> bool:
        """Whether this process is the only one at work here. The lock is on the folder, and so leaves no file."""
        if self._lock is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._lock), self.path.stat()):
                    return True
            self.close()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
        return self._lock is not None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def read(self) -> NodeState:
        """Needs no lock. Raises msgspec.DecodeError if the file is corrupt."""
        try:
            data = (self.path / STATE).read_bytes()
        except FileNotFoundError:
            return NodeState()
        version = msgspec.json.decode(data, type=_Header).version
        if version > FORMAT_VERSION:
            cause = f"a newer podpatch wrote this state (format {version}; this one knows {FORMAT_VERSION})"
            raise Refusal(cause, "Nothing is changed. Run that release.", file=str(self.path / STATE))
        return msgspec.json.decode(data, type=NodeState)

    def load(self) -> NodeState:
        try:
            self.saved = self.read()
        except (msgspec.DecodeError, UnicodeError) as error:
            log.error("The state is corrupt, and was set aside", file=str(self.path / CORRUPT), error=str(error))
            (self.path / STATE).replace(self.path / CORRUPT)
            self.saved = NodeState()
        return self.saved

    def save(self, memory: NodeState) -> None:
        if memory != NodeState() and not (self.path / STATE).exists():
            self.saved = NodeState()  # deleted under us, perhaps: the copy in memory is the last one
        if memory == self.saved:
            return
        for pod, record in memory.pods.items():
            if pod not in self.saved.pods or way_back(record) != way_back(self.saved.pods[pod]):
                replace_file(self._copy_of_base(pod), way_back(record), 0o600)
        replace_file(self.path / STATE, msgspec.json.encode(memory), 0o600)
        for pod in self.saved.pods.keys() - memory.pods.keys():
            self._copy_of_base(pod).unlink(missing_ok=True)
        self.saved = memory

    def delete(self) -> None:
        for path in (*self.path.glob("*.base"), *(self.path / name for name in (STATE, CORRUPT, REVERTED, TEMPORARY))):
            path.unlink(missing_ok=True)
        self.saved = NodeState()

    @property
    def reverted(self) -> bool:
        return (self.path / REVERTED).exists()

    def set_reverted(self, reverted: bool) -> None:
        if reverted:
            (self.path / REVERTED).touch(mode=0o600)
        elif self.reverted:
            (self.path / REVERTED).unlink()

    def _copy_of_base(self, pod: str) -> Path:
        """For a person who has to recover the node with nothing but `cp`."""
        return self.path / f"{quote(pod, safe='')[:240]}.base"
