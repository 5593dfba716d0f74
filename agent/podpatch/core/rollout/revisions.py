"""The DaemonSet's earlier patches, and which of them have passed.

Patch text only ever comes from a ControllerRevision. The Lease holds nothing but hashes of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from podpatch.core.pod.changes import change_key
from podpatch.core.report import PodReport
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.state import rollout_state
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import ChangeStatus
from podpatch.core.rollout.views import LeaseView, NodeView
from podpatch.errors import Refusal
from podpatch.patch.document import Patch, load_patches, selects
from podpatch.patch.source import Source
from podpatch.programs.images import image_version

Sources = tuple[Source, ...]


class ParsedRevision(NamedTuple):
    sources: Sources
    patches: tuple[Patch, ...]
    digest: str


class RevisionList(NamedTuple):
    earlier: tuple[ParsedRevision, ...]  # those before the agent's own, newest first, without any that can't be read
    by_digest: Mapping[str, Sources]  # all of them
    read_at: float = 0


def parse_revision(sources: Sources) -> ParsedRevision | None:
    try:
        return ParsedRevision(sources, load_patches(sources), sources_digest(sources))
    except Refusal:
        return None


def list_revisions(history: Mapping[int, Sources], own: Sources, read_at: float = 0) -> RevisionList:
    """`history` has the patch files of each ControllerRevision, by its number."""
    own_number = max((number for number, sources in history.items() if sources == own), default=float("inf"))
    earlier = dict.fromkeys(history[number] for number in sorted(history, reverse=True) if number < own_number)
    parsed = (parse_revision(sources) for sources in earlier if sources != own)
    by_digest = {sources_digest(sources): sources for sources in ((), *history.values())}
    return RevisionList(tuple(filter(None, parsed)), by_digest, read_at)


def reached(
    revisions: Sequence[ParsedRevision], lease: LeaseView, strategy: Strategy, stage: int
) -> Iterator[ParsedRevision]:
    """The revisions whose rollout got as far as this stage, and was not rolled back."""
    for revision in revisions:
        state, progress = rollout_state(lease, revision.digest, strategy), lease.rollouts.get(revision.digest)
        if not state.rolled_back and (state.stage >= stage or not (progress and progress.changed)):
            yield revision


def rollback_target(
    history: Mapping[int, Sources], own: Sources, lease: LeaseView, strategy: Strategy
) -> Sources | None:
    """For `podpatch rollback`: the newest earlier patches that all stages ran. None if no revision is left that did."""
    for revision in reached(list_revisions(history, own).earlier, lease, strategy, strategy.last_stage):
        verdicts = [it for it in (lease.verdicts or {}).values() if it.patches == revision.digest]
        if all(it.status == ChangeStatus.PASSED for it in verdicts):
            return revision.sources
    return None


def key_of(revision: ParsedRevision, pod: str, image: str, node: NodeView) -> str:
    """The key that the node's loop would report, worked out without its manifest. Empty if no patch applies."""
    version = image_version(image)
    chosen = (patch for patch in revision.patches if patch.pod == pod and selects(patch, node.labels))
    applied = [it for it in chosen if it.versions is None or (version is not None and it.versions.holds(version))]
    return change_key(pod, image, applied) if applied else ""


def status_of(revision: ParsedRevision, pod: PodReport, node: NodeView, lease: LeaseView) -> ChangeStatus:
    """The verdict on this revision for the pod's image. One with no patch for the pod counts as passed."""
    if not (key := key_of(revision, pod.pod, pod.image, node)):
        return ChangeStatus.PASSED
    verdict = (lease.verdicts or {}).get(key)
    return verdict.status if verdict else ChangeStatus.UNTRIED


def has_passed(revision: ParsedRevision, pod: PodReport, node: NodeView, lease: LeaseView) -> bool:
    """Whether the revision has passed on the pod's image or, if there is no verdict for that image, on another."""
    if (status := status_of(revision, pod, node, lease)) in (ChangeStatus.PASSED, ChangeStatus.FAILED):
        return status == ChangeStatus.PASSED
    passed = {key: it.image for key, it in (lease.verdicts or {}).items() if it.status == ChangeStatus.PASSED}
    return any(key_of(revision, pod.pod, image, node) in passed for image in set(passed.values()))
