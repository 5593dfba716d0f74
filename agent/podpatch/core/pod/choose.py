"""Which version belongs on disk now: the best candidate that has not failed and that no blocker holds back."""

from typing import NamedTuple

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.control_plane import LOCK_BLOCKER
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.gate import Restart, first_blocker, must_replace_file, restart_for
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.state import Failure
from podpatch.core.report import State


class Choice(NamedTuple):
    restart: Restart | None  # None: the file stays as it is
    blocker: Blocker | None  # what to report. None if the target goes ahead, or has failed


def choose(observed: Observed, desired: Desired) -> Choice:
    target, failed = desired.target, target_failure(observed, desired) is not None
    blocker = target if isinstance(target, Blocker) else None
    if isinstance(target, Candidate) and not failed:
        restart = restart_for(target, observed, desired)
        if (blocker := first_blocker(restart)) is None:
            return Choice(restart, None)

    # A blocked node keeps its last verified patches in force. They are given up only if they fail themselves.
    fallback = best_fallback(observed, desired)
    keeps_patches = bool(fallback.change) and not (blocker and blocker.brief)
    if not (keeps_patches or failed or must_replace_file(observed, desired.config)):
        return Choice(None, blocker)
    restart = restart_for(fallback, observed, desired)
    if (fallback_blocker := first_blocker(restart)) is None:
        return Choice(restart, blocker)
    if blocker and fallback_blocker.name == LOCK_BLOCKER:
        # A node requests the lock by reporting this blocker. Reporting the target's instead would make the repair
        # wait for the target's canary.
        return Choice(None, fallback_blocker._replace(asks=fallback_blocker.asks or blocker.asks))
    # Only one blocker is reported, and with it one request for approval. It is the target's, unless that asks for
    # nothing and the fallback only has to wait.
    if blocker and (blocker.asks or fallback_blocker.state is not State.WAITING):
        return Choice(None, blocker)
    return Choice(None, fallback_blocker)


def best_fallback(observed: Observed, desired: Desired) -> Candidate:
    return next((it for it in desired.fallbacks if not observed.failure_of(it)), desired.provider)


def target_failure(observed: Observed, desired: Desired) -> Failure | None:
    """The failure that keeps the target from being tried again. None holds back a revert that the operator ordered.

    It is matched by key and not by revision, so the same manifest with other checks gets a new attempt.
    """
    if isinstance(desired.target, Blocker) or desired.config.reverting:
        return None
    return observed.state.failure_by_key(desired.target.key)
