"""Each repair restarts the pod, so podpatch backs off from a writer that keeps undoing the patches."""

from msgspec.structs import replace

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.pod.state import PodState
from podpatch.core.report import State

REPAIR_WINDOW = 3600
BACKOFF_SECONDS = 4 * 3600


def check(restart: Restart) -> Blocker | None:
    observed = restart.observed
    if not (observed.is_contested and restart.candidate.change in observed.state.contested):
        return None
    cause = f"another writer keeps overwriting {observed.file.name}"
    fix = "Stop that writer, then retry."
    return Blocker(State.CONTESTED, f"{cause}, so it is not repaired for {BACKOFF_SECONDS // 3600} hours. {fix}")


def count_repair(state: PodState, now: float, limit: int) -> PodState:
    """A limit of 0 never backs off."""
    if not limit:
        return state
    repairs = (*(it for it in state.repairs if it > now - REPAIR_WINDOW), now)
    if len(repairs) < limit:
        return replace(state, repairs=repairs)
    earlier = state.contested[-1:] if now < state.backoff_until else ()
    return replace(state, repairs=(), backoff_until=now + BACKOFF_SECONDS, contested=(*earlier, state.applied_change))


RULE = BlockerRule(20, {RestartKind.CHANGE, RestartKind.REPAIR}, check)
