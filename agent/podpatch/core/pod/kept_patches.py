"""`apply --keep`: the patches that are applied on this node already, as files that the new ones can be added to."""

import re
from collections.abc import Collection, Iterable
from itertools import groupby

from podpatch.core.pod.changes import load, patches_in
from podpatch.core.pod.state import PodState
from podpatch.patch.source import Source


def with_kept_patches(new: tuple[Source, ...], pods: Iterable[PodState]) -> tuple[Source, ...]:
    """A new patch replaces the applied patches that have its name and its pod."""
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
