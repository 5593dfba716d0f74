"""The back-off from another writer of the manifest."""

from msgspec.structs import replace

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.phases import Checking, Starting
from podpatch.core.pod.restart import Restart
from podpatch.core.pod.state import PodState
from podpatch.core.report import State

REPAIR_WINDOW = 3600
BACKOFF_SECONDS = 4 * 3600
# A writer that is faster than a restart keeps the pod down for as long as podpatch keeps repairing.
MAX_INTERRUPTED = 2
SHORT_BACKOFF_SECONDS = 300


def other_writer(restart: Restart) -> Blocker | None:
    """Another writer keeps undoing the patches, and each repair would restart the pod."""
    observed = restart.observed
    if not (observed.is_contested and restart.candidate.change in observed.state.contested):
        return None
    cause = f"another writer keeps overwriting {observed.file.name}"
    # The long back-off clears the list of repairs, and the short one does not.
    pause = f"{SHORT_BACKOFF_SECONDS // 60} minutes" if observed.state.repairs else f"{BACKOFF_SECONDS // 3600} hours"
    reason = f"{cause}. Stop that writer, then retry. Otherwise it is not repaired for {pause}"
    return Blocker(State.CONTESTED, reason, until=observed.state.backoff_until)


def count_repair(state: PodState, now: float, limit: int) -> PodState:
    """Record a repair, and back off after too many, or too many interrupted ones. A limit of 0 never backs off."""
    if not limit:
        return state
    repairs = (*(began for began in state.repairs if began > now - REPAIR_WINDOW), now)
    interrupted = state.interrupted_repairs + isinstance(state.phase, Starting | Checking)
    state = replace(state, repairs=repairs, interrupted_repairs=interrupted)
    if len(repairs) < limit and interrupted < MAX_INTERRUPTED:
        return state
    # A back-off that is under way keeps its change, so that the target and its fallback can't take turns.
    contested = (*(state.contested[-1:] if now < state.backoff_until else ()), state.applied_change)
    if len(repairs) < limit:
        return replace(state, backoff_until=now + SHORT_BACKOFF_SECONDS, contested=contested)
    return replace(state, repairs=(), backoff_until=now + BACKOFF_SECONDS, contested=contested)
