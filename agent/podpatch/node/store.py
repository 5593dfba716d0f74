"""The state folder: one file that is replaced whole, a plain copy of each base, and the request to revert."""

import hashlib
from pathlib import Path
from urllib.parse import quote

import msgspec
import structlog

from podpatch.core.pod.changes import revert_target
from podpatch.core.pod.ids import ContentHash
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.migration import migrate
from podpatch.core.pod.state import FORMAT_VERSION, NodeState, Output, Owner, PodState
from podpatch.errors import Refusal
from podpatch.node.atomic import TEMPORARY, replace_file

log = structlog.get_logger()

STATE = "state.json"
CORRUPT = "state.json.corrupt"
# The file by which `podpatch revert` tells a running agent to revert. It lists the owners that it is meant for, and
# perhaps the word "force". If it lists no owner, it is meant for both.
REVERTED = "reverted"
FORCE = "force"
_BASE_COPY_PATTERNS = ("*.base", "*.base.json")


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
        copies = [path for pattern in _BASE_COPY_PATTERNS for path in self.path.glob(pattern)]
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


class _BaseRecord(msgspec.Struct, frozen=True):
    """Stored beside the copy. It shows that the copy is whole, and which manifests it is the base of."""

    sha256: str
    mode: int
    content_hashes: list[ContentHash]


class BaseCopies:
    """A plain copy of each pod's base, for a person with nothing but `cp`, and for a revert after the state is lost."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, pod: str, state: PodState, saved: PodState | None) -> None:
        copy, record = self._paths(pod)
        if saved is None or revert_target(state) != revert_target(saved):
            replace_file(copy, revert_target(state), 0o600)
        if saved is None or _record_of(state) != _record_of(saved) or not record.exists():
            replace_file(record, msgspec.json.encode(_record_of(state)), 0o600)

    def delete(self, pod: str) -> None:
        for path in self._paths(pod):
            path.unlink(missing_ok=True)

    def recover(self, file: ManifestFile, owner: Owner) -> PodState | None:
        """Enough state to revert the pod. None unless the copy is provably the base of this very manifest."""
        copy, record_path = self._paths(file.manifest.name)
        try:
            data, record = copy.read_bytes(), msgspec.json.decode(record_path.read_bytes(), type=_BaseRecord)
        except (OSError, ValueError):
            return None
        is_unedited = file.stamped_hash == file.content_hash
        if not (is_unedited and file.content_hash in record.content_hashes and _sha256(data) == record.sha256):
            return None
        return PodState(
            owner=owner,
            file=file.name,
            provider=data,
            base=data,
            mode=record.mode,
            imposed_mode=None if file.mode == record.mode else file.mode,
            outputs=(Output(file.content_hash, file.uid, file.manifest.data),),
        )

    def _paths(self, pod: str) -> tuple[Path, Path]:
        stem = quote(pod, safe="")[:240]
        return self._folder / f"{stem}.base", self._folder / f"{stem}.base.json"


def _record_of(state: PodState) -> _BaseRecord:
    return _BaseRecord(
        _sha256(revert_target(state)), state.mode, sorted(output.content_hash for output in state.outputs)
    )


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
