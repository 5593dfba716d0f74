"""The files in the kubelet's folder, and which of them is a pod's manifest."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import content_hash_of
from podpatch.core.pod.ids import ContentHash, Uid
from podpatch.core.report import State
from podpatch.errors import did_you_mean
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest


@dataclass(frozen=True)
class ManifestFile:
    name: str
    manifest: Manifest
    mode: int
    modified: float  # by the wall clock, to compare with other files only

    @cached_property
    def content_hash(self) -> ContentHash:
        return content_hash_of(self.manifest)

    @property
    def stamped_hash(self) -> ContentHash:
        """Its podpatch/revision annotation. The provider's file has none, and an edit makes it differ from the hash."""
        return ContentHash(stamp.annotated_hash(self.manifest.pod))

    @property
    def uid(self) -> Uid:
        return Uid(stamp.uid(self.manifest.pod))


class UnreadableFile(NamedTuple):
    reason: str


BEING_WRITTEN = UnreadableFile("another process is still writing it")

FolderEntry = ManifestFile | UnreadableFile


def find_manifest(pod: str, entries: Mapping[str, FolderEntry], folder: str, known_file: str) -> ManifestFile | Blocker:
    """`known_file` is where the pod was last found, if anywhere."""
    files = [entry for entry in entries.values() if isinstance(entry, ManifestFile)]
    named = [file for file in files if file.manifest.name == pod]
    unreadable = {name: entry for name, entry in entries.items() if isinstance(entry, UnreadableFile)}
    if len(named) > 1:
        first = next((file.name for file in named if file.name == known_file), named[0].name)
        others = ", ".join(file.name for file in named if file.name != first)
        cause = f"{others} names the same pod as {first}, and the kubelet may run either"
        return Blocker(State.SHADOWED, f"{cause}. Move the copy out of {folder}, then touch {first}.")
    # While the real file can't be read, a backup beside it must not be taken for it.
    if named and known_file not in unreadable:
        return named[0]

    # The pod may be in a file that can't be read: where it was last found, or one that is named after it.
    named_after_the_pod = next((name for name in unreadable if name.split(".")[0] == pod), "")
    likely = known_file if known_file in unreadable else named_after_the_pod
    if likely and unreadable[likely] is BEING_WRITTEN:
        return Blocker(State.WAITING, f"{likely}: {BEING_WRITTEN.reason}")
    if likely:
        return Blocker(State.UNREADABLE, unreadable[likely].reason)
    hints = [did_you_mean(pod, [file.manifest.name for file in files])]
    hints += [f"Left out: {file.reason}" for file in unreadable.values() if file is not BEING_WRITTEN][:3]
    return Blocker(State.MISSING, " ".join([f"no manifest in {folder} names the pod '{pod}'.", *filter(None, hints)]))
