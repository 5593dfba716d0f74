"""What a node with no verified patches of its own runs during a halted rollout: the DaemonSet's earlier ones."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from podpatch.core.pod.changes import change_key
from podpatch.core.report import PodReport
from podpatch.core.rollout.annotations import ChangeStatus, Verdict, Verdicts
from podpatch.errors import Refusal
from podpatch.patch.document import Patch, load_patches, selects
from podpatch.patch.source import Source
from podpatch.programs.images import image_version


class Revision(NamedTuple):
    sources: tuple[Source, ...]
    patches: tuple[Patch, ...]


def earlier_revisions(history: Mapping[int, tuple[Source, ...]], own: tuple[Source, ...]) -> tuple[Revision, ...]:
    """Those before this agent's own, newest first, without any whose patches can't be read."""
    own_number = max((number for number, sources in history.items() if sources == own), default=float("inf"))
    earlier = dict.fromkeys(history[number] for number in sorted(history, reverse=True) if number < own_number)
    revisions = []
    for sources in earlier:
        try:
            revisions.append(Revision(sources, load_patches(sources)))
        except Refusal:
            continue
    return tuple(revisions)


def newest_not_failed(
    revisions: Iterable[Revision], held: Sequence[PodReport], labels: Mapping[str, str], verdicts: Verdicts
) -> tuple[Source, ...] | None:
    for revision in revisions:
        keys = (_key(pod, revision.patches, labels) for pod in held)
        if all(verdicts.get(key, Verdict()).status != ChangeStatus.FAILED for key in keys):
            return revision.sources
    return None


def _key(pod: PodReport, patches: Sequence[Patch], labels: Mapping[str, str]) -> str:
    """The key that the node's loop will ask for, worked out without its manifest."""
    version = image_version(pod.image)
    chosen = (patch for patch in patches if patch.pod == pod.pod and selects(patch, labels))
    applied = [it for it in chosen if it.versions is None or (version is not None and it.versions.holds(version))]
    return change_key(pod.pod, pod.image, applied)
