"""Which version belongs on disk now: the best one that has not failed and that nothing holds back."""

from typing import NamedTuple

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.facts import Hold
from podpatch.core.pod.situation import Situation
from podpatch.core.report import REVERT, State

REPAIR_WINDOW = 3600
BACKOFF_SECONDS = 4 * 3600


class Choice(NamedTuple):
    target: Candidate | None  # None: the file stays as it is
    hold: Hold | None  # why the target is not the wanted version, unless that has failed


def choose(now: Situation) -> Choice:
    wanted = now.plan.wanted
    failed = isinstance(wanted, Candidate) and now.failure_of(wanted) is not None
    hold = wanted if isinstance(wanted, Hold) else None
    if isinstance(wanted, Candidate) and not failed and (hold := _hold_on(wanted, now)) is None:
        return Choice(wanted, None)

    # The last good patches are kept up while the wanted ones wait. They are given up only if they fail themselves.
    usable = [it for it in now.plan.fallbacks if not now.failure_of(it)] or now.plan.fallbacks[-1:]
    if not usable or not (usable[0].change or failed or now.file_has_failed or now.file_is_unproven):
        return Choice(None, hold)
    fallback_hold = _hold_on(usable[0], now)
    if fallback_hold is None:
        return Choice(usable[0], hold)
    # While the wanted change may yet come, the node asks for no other.
    wanted_may_come = hold is not None and hold.state is State.WAITING
    keeps_hold = wanted_may_come or (hold is not None and fallback_hold.state is not State.WAITING)
    return Choice(None, hold if keeps_hold else fallback_hold)


def _hold_on(candidate: Candidate, now: Situation) -> Hold | None:
    if now.holds(candidate) and not now.file_is_unproven:
        return None
    is_fallback = candidate is not now.plan.wanted
    escapes = now.file_has_failed or now.file_is_unproven
    if (escapes and (is_fallback or candidate.exact)) or (is_fallback and not candidate.change):
        return kubelet_hold(candidate, now)  # a rollback waits for nothing else
    return _fight_hold(candidate, now) or _untried_hold(candidate, now) or kubelet_hold(candidate, now)


def is_contested(now: Situation) -> bool:
    return now.seen.now < now.record.backoff_until


def _fight_hold(candidate: Candidate, now: Situation) -> Hold | None:
    if not (is_contested(now) and candidate.change in now.record.contested):
        return None
    return Hold(
        State.CONTESTED,
        f"another writer keeps undoing the patches in {now.file.name}, so repairs rest for "
        f"{BACKOFF_SECONDS // 3600} hours. Stop that writer, then retry.",
    )


def _untried_hold(candidate: Candidate, now: Situation) -> Hold | None:
    if candidate.change in now.record.proven:
        return None
    key, trial = candidate.change or REVERT, now.record.trial
    permit = now.permit(key)
    if permit and permit.status is ApprovalStatus.HALTED:
        return Hold(State.HELD, permit.reason)
    under_way = trial.change if trial else now.record.applied_change if now.file_is_unproven else None
    if candidate.change == under_way:
        return None
    if candidate.change and now.wanted.verify and (hold := _health_hold(candidate, now)):
        return hold
    return Hold(State.WAITING, permit.reason, key) if permit and permit.status is ApprovalStatus.WAIT else None


def _health_hold(candidate: Candidate, now: Situation) -> Hold | None:
    """A trial proves something only on a pod that worked before it."""
    if now.wanted.api_reachable is False:
        return Hold(State.WAITING, "the API server can't be reached, so no untried change starts")
    if now.complaint == "" or now.record.forced or now.has_passed(candidate):
        return None
    if now.is_sick(candidate):
        return Hold(State.SICK, f"the pod did not work before any change: {now.complaint}. Retry to patch it anyway.")
    return Hold(State.WAITING, f"the pod does not work yet: {now.complaint}" if now.complaint else "checking the pod")


def kubelet_hold(candidate: Candidate, now: Situation) -> Hold | None:
    """A write in the kubelet's first moments blocks the pod for two minutes."""
    seen, trial = now.seen, now.record.trial
    if not now.wanted.verify or seen.has_started or trial:
        return None
    if seen.now - seen.watched_since >= candidate.health.timeout:
        return None
    return Hold(State.WAITING, f"the pod has not started yet: {now.complaint}" if now.complaint else "checking the pod")
