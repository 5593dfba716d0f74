"""What `apply` or `revert` would do to a pod, worked out before anything is written."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from podpatch.core.pod import base
from podpatch.core.pod.actions import mode_of
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import Candidate, load, patches_in
from podpatch.core.pod.desired import NodeConfig, desired_for
from podpatch.core.pod.etcd_status import EtcdStatus
from podpatch.core.pod.gate import blockers_of
from podpatch.core.pod.ids import Uid
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.restart import restart_for
from podpatch.core.pod.state import PodState
from podpatch.core.report import State
from podpatch.patch.source import Source


class Preview(NamedTuple):
    file: ManifestFile
    current: bytes  # the file without the uid of its handover
    target: Candidate
    mode: int
    restarts: bool
    removed: tuple[str, ...]  # the patches that are applied now, and would not be any more


def preview(
    state: PodState | None, file: ManifestFile, config: NodeConfig, etcd: Mapping[str, EtcdStatus]
) -> Preview | Blocker:
    """A blocker is returned only if it refuses the change. The others pass with time, and the command waits."""
    refreshed = base.refresh(state, file, config, state.boot if state else "")
    if isinstance(refreshed, Blocker):
        return refreshed
    desired = desired_for(refreshed, config)
    target = desired.target
    if isinstance(target, Blocker):
        return target
    observed = Observed(now=0, state=refreshed, file=file, unused_uid=Uid(""), etcd=etcd)
    blockers = blockers_of(restart_for(target, observed, desired))
    if refusal := next((blocker for blocker in blockers if blocker.state is State.REFUSED), None):
        return refusal
    applied = desired.applied.names if desired.applied and refreshed.applied_change else ()
    removed = tuple(name for name in dict.fromkeys(applied) if name not in target.names)
    origin = None if observed.file_is_edited else base.origin_of(file, refreshed)
    current = origin.data if origin else file.manifest.data
    return Preview(file, current, target, mode_of(target, refreshed), not observed.is_on_disk(target), removed)


def with_kept_patches(new: tuple[Source, ...], pods: Iterable[PodState]) -> tuple[Source, ...]:
    """For `apply --keep`. A new patch replaces the applied patches that have its name and its pod."""
    replaced = {(patch.pod, patch.name) for patch in load(new)}
    applied = (patch for pod in pods if pod.good and pod.applied_change for patch in patches_in(pod.good))
    kept = [patch for patch in applied if (patch.pod, patch.name) not in replaced]
    files = (
        (source, {patch.line() for patch in patches}) for source, patches in groupby(kept, lambda patch: patch.source)
    )
    return (*(_only_documents_at(source, lines) for source, lines in files), *new)


def _only_documents_at(source: Source, lines: Collection[int]) -> Source:
    """The other documents become blank lines, so that messages still give the right line."""
    text, first = "", 1
    for document in re.split(r"(?m)^(?=---(?:\s|$))", source.text):
        count = document.count("\n")
        is_kept = any(first <= line < first + count + (not document.endswith("\n")) for line in lines)
        text += document if is_kept else "\n" * count
        first += count
    return Source(source.name, text)
