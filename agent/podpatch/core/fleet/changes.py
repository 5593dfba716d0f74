"""What differs between two revisions, flag by flag."""

from functools import lru_cache

from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.rollout.revisions import Sources
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.patch.document import load_patches
from podpatch.patch.summary import Difference, patch_set_differences

MAX_CHANGES = 10  # in a list for people


@lru_cache(maxsize=16)
def changes_between(before: Sources, after: Sources) -> tuple[Difference, ...]:
    """Empty if either is invalid. A setting that only moves to a patch of another name has not changed."""
    try:
        differences = patch_set_differences(load_patches(before), load_patches(after))
    except Refusal:
        return ()
    removed = [change for change in differences if change.after is None]
    changes = []
    for change in differences:
        same_field = [old for old in removed if (old.pod, old.field) == (change.pod, change.field)]
        if change.before is None and same_field:
            moved = next((old for old in same_field if old.before == change.after), same_field[0])
            removed.remove(moved)
            changes.append(change._replace(before=moved.before))
        elif change.after is not None:
            changes.append(change)
    return tuple(change for change in (*changes, *removed) if change.before != change.after)


def change_text(change: Difference) -> str:
    """Without values that may be secret, since this is often pasted into a ticket."""
    what = f"{change.field} changed" if change.sensitive else str(change)
    return one_line(f'{change.pod} {what} (patch "{change.patch}")')


def change_lines(rollout: RolloutView, before: str, after: str, limit: int = MAX_CHANGES) -> tuple[str, ...]:
    """Between two digests. Empty if the DaemonSet no longer keeps the text of either."""
    old, new = rollout.sources_of(before), rollout.sources_of(after)
    changes = () if old is None or new is None else changes_between(old, new)
    more = [f"... and {len(changes) - limit:,} more"] if changes[limit:] else []
    return (*map(change_text, changes[:limit]), *more)
