"""The state folder: one file that is replaced whole, a plain copy of each base, and the request to revert."""

from pathlib import Path

import msgspec
import structlog

from podpatch.core.pod.migration import migrate
from podpatch.core.pod.state import FORMAT_VERSION, NodeState, Owner
from podpatch.errors import Refusal
from podpatch.node.atomic import TEMPORARY, replace_file
from podpatch.node.base_copies import PATTERNS, BaseCopies

log = structlog.get_logger()

STATE = "state.json"
CORRUPT = "state.json.corrupt"
# The file by which `podpatch revert` tells a running agent to revert. It lists the owners that it is meant for, and
# perhaps the word "force". If it lists no owner, it is meant for both.
REVERTED = "reverted"
FORCE = "force"


class _StateHeader(msgspec.Struct):
    version: int


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.bases = BaseCopies(path)
        self.saved = NodeState()
        self._saved_data: bytes | None = None

    def read(self) -> NodeState:
        """Needs no lock. Raises ValueError if the file is corrupt."""
        return self._decode(self._read_bytes())

    def load(self) -> NodeState | None:
        """None unless someone else has written the file since this process last read or wrote it."""
        data = self._read_bytes()
        if data is None or data == self._saved_data:
            return None
        try:
            self.saved, self._saved_data = self._decode(data), data
        except ValueError as error:
            log.error("The state is corrupt, and was set aside", file=str(self.path / CORRUPT), error=str(error))
            (self.path / STATE).replace(self.path / CORRUPT)
            return None
        return self.saved

    def save(self, state: NodeState) -> None:
        if state != NodeState() and not (self.path / STATE).exists():
            self.saved = NodeState()  # someone has deleted it, so the copy in memory is the last one
        if state == self.saved:
            return
        for name, pod in state.pods.items():
            self.bases.save(name, pod, self.saved.pods.get(name))
        data = msgspec.json.encode(state)
        replace_file(self.path / STATE, data, 0o600)
        for name in self.saved.pods.keys() - state.pods.keys():
            self.bases.delete(name)
        self.saved, self._saved_data = state, data

    def delete(self) -> None:
        copies = [path for pattern in PATTERNS for path in self.path.glob(pattern)]
        for path in (*copies, *(self.path / name for name in (STATE, CORRUPT, REVERTED, TEMPORARY))):
            path.unlink(missing_ok=True)
        self.saved, self._saved_data = NodeState(), None

    def revert_request(self) -> set[str]:
        try:
            words = set((self.path / REVERTED).read_text(errors="replace").split())
        except FileNotFoundError:
            return set()
        return words if words & set(Owner) else words | set(Owner)

    def request_revert(self, owner: Owner, *, force: bool = False) -> None:
        self._write_revert_request(self.revert_request() | {owner} | ({FORCE} if force else set()))

    def end_revert(self, owner: Owner) -> None:
        if owner in (words := self.revert_request()):
            self._write_revert_request(words - {owner})

    def _write_revert_request(self, words: set[str]) -> None:
        if words & set(Owner):
            (self.path / REVERTED).write_text(" ".join(sorted(words)) + "\n")
        else:
            (self.path / REVERTED).unlink()

    def _read_bytes(self) -> bytes | None:
        try:
            return (self.path / STATE).read_bytes()
        except FileNotFoundError:
            return None

    def _decode(self, data: bytes | None) -> NodeState:
        if data is None:
            return NodeState()
        version = msgspec.json.decode(data, type=_StateHeader).version
        if version > FORMAT_VERSION:
            cause = f"a newer podpatch wrote this state (format {version}; this one knows {FORMAT_VERSION})"
            raise Refusal(cause, "Nothing is changed. Run that release.", file=str(self.path / STATE))
        try:
            return msgspec.convert(migrate(msgspec.json.decode(data)), NodeState)
        except (AttributeError, KeyError, TypeError, Refusal) as error:
            raise ValueError(f"it does not have the expected shape: {error!r}") from None
