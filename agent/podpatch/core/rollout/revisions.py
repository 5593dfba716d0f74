"""The DaemonSet's revisions. The newest is what is desired, for old and new agent pods alike.

A patch's text only ever comes from a pod spec or a ControllerRevision. The Lease holds nothing but digests.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from podpatch.core.digest import digest_of
from podpatch.core.rollout.annotations import Annotations, JsonView
from podpatch.core.rollout.orders import Orders, read_commands
from podpatch.core.rollout.removal import read_removal
from podpatch.core.rollout.stops import read_resume, read_stops
from podpatch.core.rollout.strategy import Strategy
from podpatch.patch.source import Source

Sources = tuple[Source, ...]


class Revision(Struct, frozen=True, kw_only=True):
    number: int
    sources: Sources
    digest: str
    strategy: Strategy = Strategy()
    placement: JsonView = {}  # the pod spec's node selector, affinity and tolerations
    image: str = ""  # the agent's
    created: datetime | None = None
    daemonset_uid: str = ""


def revision_of(number: int, sources: Sources, strategy: Strategy) -> Revision:
    return Revision(number=number, sources=sources, digest=digest_of(sources), strategy=strategy)


def newest_with(revisions: Sequence[Revision], digest: str) -> Revision | None:
    """Several have the same digest if only comments, the image or an option differ. `revisions` are oldest first."""
    return next((revision for revision in reversed(revisions) if revision.digest == digest), None)


def orders_of(revisions: Sequence[Revision], lease: Annotations) -> Orders:
    """`revisions` are oldest first, and there is at least one."""
    return Orders(
        desired=revisions[-1].digest,
        available=frozenset(revision.digest for revision in revisions),
        strategy=revisions[-1].strategy,
        commands=read_commands(lease),
        stops=read_stops(lease),
        resume=read_resume(lease),
        removal=read_removal(lease, revisions[-1].daemonset_uid),
    )
