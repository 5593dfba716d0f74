"""The state in which a pod is reported, and the sentence that explains it."""

from functools import lru_cache

from podpatch.core.pod.actions import Action
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.choose import target_failure
from podpatch.core.pod.desired import Desired, NodeConfig
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.phases import ActivePhase, Checking, Idle, Purpose, Soaking, Starting
from podpatch.core.pod.state import Failure
from podpatch.core.pod.transitions import deadline_of
from podpatch.core.report import UP_TO_DATE, PodReport, State
from podpatch.patch.document import Patch, digest

_ACTIVITY = {
    Purpose.CHANGE: "applying {}",
    Purpose.REPAIR: "repairing drift of {}",
    Purpose.ROLLBACK: "rolling back to {}",
    Purpose.RESTORE: "restoring the provider's file",
    Purpose.EDIT: "restarting the pod for a hand edit",
    Purpose.CONFIRM: "checking {} with no restart",
}
_POD_WORKS = ", and the pod works"


def pod_status(observed: Observed, desired: Desired, action: Action, running: Candidate | None) -> Blocker:
    status = _status(observed, desired, action)
    if desired.config.is_rolled_back and status.state in UP_TO_DATE:
        return Blocker(State.HELD, f"the rollout was rolled back, and the pod runs {_named(running)}")
    return status


def reason_with_failing_check(report: PodReport, problem: str | None) -> str:
    """Puts the failing check first, and drops the part that says that the pod works."""
    still_true = "" if report.state is State.PATCHED else report.reason.removesuffix(_POD_WORKS)
    return _joined(f"the pod fails its check now: {problem}", still_true)


def _status(observed: Observed, desired: Desired, action: Action) -> Blocker:
    phase, target, config = observed.state.phase, desired.target, desired.config
    if not isinstance(phase, Idle):
        state = State.UNVERIFIED if phase.attempt.purpose is Purpose.CONFIRM else State.APPLYING
        reason = f"{_activity(phase.attempt.purpose, observed, desired)}: {_waiting_for(phase, config)}"
        return Blocker(state, reason, until=deadline_of(phase))
    if action.write:
        return Blocker(State.APPLYING, _activity(action.begins, observed, desired))
    if action.blocker:
        return action.blocker
    if isinstance(target, Blocker):
        return Blocker(State.WAITING, "waiting for the patches")
    if action.state is None:
        return _without_patches(target, config)
    if failure := target_failure(observed, desired):
        return _after_failure(failure, target, observed, desired)
    return _on_the_target(target, observed, config)


def _without_patches(target: Candidate, config: NodeConfig) -> Blocker:
    if config.reverting:
        return Blocker(State.REVERTED, "the provider's file is in place")
    if target.skipped:
        return Blocker(State.SKIPPED, target.skipped)
    return Blocker(State.UNPATCHED, "no patch selects it")


def _on_the_target(target: Candidate, observed: Observed, config: NodeConfig) -> Blocker:
    if target.mode not in (None, observed.file.mode) and observed.is_contested:
        reason = f"another writer keeps changing the mode of {observed.file.name}. Stop it, then retry."
        return Blocker(State.CONTESTED, reason)
    if not config.verify:
        return Blocker(State.WRITTEN, _joined("not verified, as --no-verify asks", target.skipped))
    if observed.is_verified(target):
        return Blocker(State.PATCHED, _joined(observed.state.proof, target.skipped))
    if _stays_unhealthy(target, observed, config):
        return Blocker(State.SICK, f"the manifest is up to date, but the pod does not work: {observed.any_problem}")
    return Blocker(State.UNVERIFIED, _joined("waiting for the pod to work on its manifest", observed.any_problem))


def _after_failure(failure: Failure, target: Candidate, observed: Observed, desired: Desired) -> Blocker:
    fallback = next((candidate for candidate in desired.fallbacks if observed.is_on_disk(candidate)), target)
    unhealthy = _stays_unhealthy(fallback, observed, desired.config)
    if failure.inconclusive:
        if unhealthy:
            return Blocker(State.SICK, f"the pod works neither with the patches nor without them: {failure.reason}")
        return Blocker(State.UNVERIFIED, f"{failure.reason}; the change is tried again once the pod works")
    blamed = changed_patches(target, desired) or target.names
    why, where = f"with {_listed(blamed)}, {failure.reason}", _named(fallback)
    if fallback is not target and set(blamed) & set(fallback.names):  # the usual change edits one file
        where = f"the earlier version of {where}"
    if failure.in_preflight and not unhealthy:
        return Blocker(State.ROLLED_BACK, f"{why}; nothing was restarted, and the pod still runs {where}")
    if not desired.config.verify or observed.is_verified(fallback):
        return Blocker(State.ROLLED_BACK, f"{why}; rolled back to {where}{_POD_WORKS}")
    if unhealthy or observed.failure_of(fallback):
        return Blocker(State.FAILED, f"{why}; it fails with {where} too, so the cause may lie elsewhere")
    return Blocker(State.UNVERIFIED, f"{why}; rolled back to {where}, and waiting for the pod to work")


def _stays_unhealthy(candidate: Candidate, observed: Observed, config: NodeConfig) -> bool:
    return observed.is_unhealthy_for(candidate.health.timeout) and config.cluster.api_reachable is not False


def _activity(purpose: Purpose | None, observed: Observed, desired: Desired) -> str:
    if purpose is None:
        return "finishing the file"
    known = (*desired.candidates, desired.applied)
    candidate = next(
        (candidate for candidate in known if candidate and candidate.change == observed.state.applied_change), None
    )
    if purpose is Purpose.REPAIR and observed.state.rebooted:
        return f"the node has rebooted, so applying {_named(candidate)} again"
    return _ACTIVITY[purpose].format(_named(candidate))


def _waiting_for(phase: ActivePhase, config: NodeConfig) -> str:
    match phase:
        case Starting() if config.cluster.api_reachable is False:
            return "waiting for the kubelet to start the new pod, which it may not while the API server is unreachable"
        case Starting():
            return "waiting for the kubelet to start the new pod"
        case Checking(attempt):
            return f"waiting for the pod to work, for up to {attempt.timeout:g}s"
        case Soaking(attempt):
            return f"it works, and must keep running for {attempt.soak:g}s"


def changed_patches(target: Candidate, desired: Desired) -> tuple[str, ...]:
    return _new_or_edited(desired.last_good.patches, target.patches)


@lru_cache(maxsize=8)
def _new_or_edited(before: tuple[Patch, ...], after: tuple[Patch, ...]) -> tuple[str, ...]:
    """Patches are compared by what they do, so that one whose comment was edited is not blamed for a failure."""
    known = {digest([patch]) for patch in before}
    return tuple(dict.fromkeys(patch.name for patch in after if digest([patch]) not in known))


def _named(candidate: Candidate | None) -> str:
    return _listed(candidate.names if candidate else ())


def _listed(names: tuple[str, ...]) -> str:
    names = tuple(dict.fromkeys(names))
    if not names:
        return "the provider's file"
    quoted = ", ".join(f'"{name}"' for name in names)
    return f"patch {quoted}" if len(names) == 1 else f"patches {quoted}"


def _joined(*parts: str | None) -> str:
    return "; ".join(part for part in parts if part)
