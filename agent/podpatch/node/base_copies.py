"""A plain copy of each pod's base, for a person with nothing but `cp`, and for a revert after the state is lost."""

import hashlib
from pathlib import Path
from urllib.parse import quote

import msgspec

from podpatch.core.pod.changes import revert_target
from podpatch.core.pod.ids import Revision
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.state import Output, Owner, PodState
from podpatch.node.atomic import replace_file

PATTERNS = ("*.base", "*.base.json")


class _Record(msgspec.Struct, frozen=True):
    """Stored beside the copy. It shows that the copy is whole, and which manifests it is the base of."""

    sha256: str
    mode: int
    revisions: list[Revision]


class BaseCopies:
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
            data, record = copy.read_bytes(), msgspec.json.decode(record_path.read_bytes(), type=_Record)
        except (OSError, ValueError):
            return None
        is_unedited = file.stamped_revision == file.revision
        if not (is_unedited and file.revision in record.revisions and _sha256(data) == record.sha256):
            return None
        return PodState(
            owner=owner,
            file=file.name,
            provider=data,
            base=data,
            mode=record.mode,
            imposed_mode=None if file.mode == record.mode else file.mode,
            outputs=(Output(file.revision, file.uid, file.manifest.data),),
        )

    def _paths(self, pod: str) -> tuple[Path, Path]:
        stem = quote(pod, safe="")[:240]
        return self._folder / f"{stem}.base", self._folder / f"{stem}.base.json"


def _record_of(state: PodState) -> _Record:
    return _Record(_sha256(revert_target(state)), state.mode, sorted(output.revision for output in state.outputs))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
