"""Which version belongs on disk now: the best candidate that has not failed and that no blocker holds back."""

from typing import NamedTuple

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.gate import first_blocker
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.restart import Restart, must_replace_file, restart_for
from podpatch.core.pod.state import Failure
from podpatch.core.report import State


class Choice(NamedTuple):
    restart: Restart | None  # None: the file stays as it is
    blocker: Blocker | None  # what to report. None if the target goes ahead, or has failed


def choose(observed: Observed, desired: Desired) -> Choice:
    target = desired.target
    if isinstance(target, Blocker):
        return _instead_of_blocked_target(target, observed, desired)
    if target_failure(observed, desired):
        return _go_to(best_fallback(observed, desired), observed, desired)
    choice = _go_to(target, observed, desired)
    return _instead_of_blocked_target(choice.blocker, observed, desired) if choice.blocker else choice


def best_fallback(observed: Observed, desired: Desired) -> Candidate:
    not_failed = (fallback for fallback in desired.fallbacks if not observed.failure_of(fallback))
    return next(not_failed, desired.provider)


def target_failure(observed: Observed, desired: Desired) -> Failure | None:
    """The failure that keeps the target from being tried again. None holds back a revert that the operator ordered.

    It is matched by key and not by content hash, so the same manifest with other checks gets a new attempt.
    """
    if isinstance(desired.target, Blocker) or desired.config.reverting:
        return None
    return observed.state.failure_by_key(desired.target.key)


def _go_to(candidate: Candidate, observed: Observed, desired: Desired) -> Choice:
    restart = restart_for(candidate, observed, desired)
    blocker = first_blocker(restart)
    return Choice(None, blocker) if blocker else Choice(restart, None)


def _instead_of_blocked_target(blocker: Blocker, observed: Observed, desired: Desired) -> Choice:
    """A blocked node keeps its last good patches in force. They are given up only if they fail themselves."""
    fallback = best_fallback(observed, desired)
    keeps_patches = bool(fallback.change) and not blocker.brief
    if not keeps_patches and not must_replace_file(observed, desired.config):
        return Choice(None, blocker)
    restart, fallback_blocker = _go_to(fallback, observed, desired)
    if fallback_blocker is None:
        return Choice(restart, blocker)
    # A node asks for a wave or for the lock by the one blocker that it reports. The target's request comes first.
    fallback_asks = fallback_blocker.state is State.WAITING and not blocker.asks
    return Choice(None, fallback_blocker if fallback_asks else blocker)
