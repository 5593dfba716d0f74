"""A pod's state and reason as the node reports them, and the node's readiness, which follows from them."""

from datetime import UTC, datetime
from functools import lru_cache

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import digest_of
from podpatch.core.pod import base
from podpatch.core.pod.actions import Action
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import Candidate, image_of, parse
from podpatch.core.pod.choose import best_fallback, target_failure
from podpatch.core.pod.desired import Desired, NodeConfig
from podpatch.core.pod.late_failures import own_checks_count
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.overrides import change_summary, overrides_of
from podpatch.core.pod.phases import ActivePhase, Checking, Idle, Purpose, Soaking, Starting
from podpatch.core.pod.preflight import RUN_SECONDS
from podpatch.core.pod.preflight_pod import program_to_try
from podpatch.core.pod.state import Failure, PatchSet
from podpatch.core.pod.transitions import START_SECONDS, deadline_of, grace_seconds
from podpatch.core.report import IN_PROGRESS, LEFT_ALONE, UP_TO_DATE, NodeReport, Outcome, PodReport, State
from podpatch.patch.document import Patch, digest
from podpatch.patch.health import Health

_ACTIVITY = {
    Purpose.CHANGE: "applying {}",
    Purpose.REPAIR: "repairing drift of {}",
    Purpose.ROLLBACK: "rolling back to {}",
    Purpose.RESTORE: "restoring the provider's file",
    Purpose.EDIT: "restarting the pod for a hand edit",
    Purpose.CONFIRM: "checking {} with no restart",
}
_POD_WORKS = ", and the pod works"


def blocked_report(pod: str, blocker: Blocker, config: NodeConfig) -> PodReport:
    """For a pod that has no single, readable manifest, or that has another owner."""
    if blocker.state is State.MISSING and config.patches_for(pod) == PatchSet():
        state = State.REVERTED if config.reverting else State.UNPATCHED
        return PodReport(pod=pod, state=state, reason="its manifest is gone, and podpatch does not recreate it")
    state = State.PAUSED if config.switch is Switch.PAUSE else blocker.state
    return PodReport(pod=pod, state=state, reason=blocker.reason, blocker=blocker.name)


def pod_report(observed: Observed, desired: Desired, action: Action) -> PodReport:
    observed = replace(observed, state=action.state or replace(observed.state, phase=Idle()))
    state, attempt, target = observed.state, observed.state.attempt, desired.target
    status, running = _status(observed, desired, action), _running(observed, desired)
    if desired.config.is_rolled_back and status.state in UP_TO_DATE:
        status = Blocker(State.HELD, f"the rollout was rolled back, and the pod runs {_named(running)}")
    trying = attempt.change if attempt and attempt.purpose is not Purpose.ROLLBACK else ""
    # The canary's deadline must cover whatever the node may try: a fallback too, if the desired patches are refused.
    patched = [it for it in desired.candidates if it.change]
    tried = [it for it in patched if it.change in (status.asks, trying)] or patched
    longest = max((it.health.timeout + it.health.canary_soak for it in tried), default=0)
    longest *= 2 if attempt and attempt.restarts else 1  # a restart has begun the soak again
    longest += 2 * RUN_SECONDS if program_to_try(observed.file.manifest) else 0  # both runs of a preflight
    report = PodReport(
        pod=observed.file.manifest.name,
        state=status.state,
        reason=status.reason,
        until=datetime.fromtimestamp(int(observed.booted_at + status.until), UTC) if status.until else None,
        blocker=status.name,
        wait=status.wait,
        asks=status.asks,
        trying=trying,
        trial_seconds=grace_seconds(observed.file.manifest) + START_SECONDS + longest,
        revision=observed.file.revision,
        image=image_of(parse(state.base, state.file)),
        patches=running.names if running else (),
        running_change=running.change if running else "",
        running_digest=digest_of(running.patch_set.sources) if running else "",
        failed_changes=_other_failed_changes(observed, desired),
        overrides=overrides_of(state, observed.file, running),
        since=state.verified_at if state.verified else "",
        healthy=_healthy(observed, running, desired),
        restarts=_restarts(observed, desired),
        stable=not (attempt or action.write) and _is_stable(observed, desired),
    )
    if report.healthy is False and report.should_work:
        report = _with_failing_check(report, observed)
    elif report.healthy and observed.any_problem and _has_missed_enough(observed, running):
        report = replace(report, failing_check=observed.any_problem)
        if report.state is State.PATCHED:
            report = replace(report, reason=f"warning: a patch's own check fails now: {report.failing_check}")
    # The fallback is the target itself when the last verified patches are still the desired ones, as on a new image.
    fallback = desired.last_good
    if fallback.change and status.state is not State.PATCHED:
        report = replace(
            report,
            fallback=fallback.change,
            fallback_digest=digest_of(fallback.patch_set.sources),
            fallback_is_own=bool(desired.verified_change),
            fallback_outcome=_outcome(fallback, observed),
        )
    if not isinstance(target, Candidate):
        return report
    failure = target_failure(observed, desired)
    if failure and not failure.inconclusive:
        report = replace(report, failure=failure.reason, failed_after_passing=target.change in state.passed)
    return replace(
        report,
        desired_patches=target.names,
        changed_patches=_changed_patches(target, desired),
        change=target.change,
        change_summary=change_summary(desired.base if fallback.change == target.change else fallback, target),
        outcome=_outcome(target, observed),
        log_tail=failure.log_tail if failure else "",
    )


def node_report(pods: tuple[PodReport, ...], problem: str, config: NodeConfig, last: NodeReport) -> NodeReport:
    # A node that waits for its stage, or is frozen, would otherwise use up maxUnavailable for as long as that lasts.
    states = {pod.state for pod in pods if not (pod.blocker == "deferred" and pod.stable)}
    up_to_date = not problem and states <= UP_TO_DATE | LEFT_ALONE
    # Once Ready, the agent stays so through a repair, since a DaemonSet replaces unready pods outside its budget.
    failed = State.CONTESTED in states or any(pod.outcome not in (None, Outcome.PASSED) for pod in pods)
    # So that `kubectl rollout status` does not succeed, even if the nodes on which the change failed are gone.
    halted = config.cluster.agent_is_current and any(pod.blocker == "halted" for pod in pods)
    stays_ready = last.ready and last.switch is Switch.RUN and not failed and not halted
    return NodeReport(
        pods=pods,
        problem=problem,
        ready=config.switch is not Switch.RUN or up_to_date or stays_ready,
        settled=not states & (IN_PROGRESS | {State.MISSING}),
        switch=config.switch,
        target=config.cluster.target.digest if config.cluster.target else "",
        rolled_back=config.is_rolled_back,
    )


def _running(observed: Observed, desired: Desired) -> Candidate | None:
    """The patches that are in the manifest on disk."""
    applied = desired.applied
    if not (applied and observed.state.applied_change):
        return None
    on_disk = applied.revision == observed.file.revision or base.is_output(observed.file, observed.state)
    return applied if on_disk else None


def _other_failed_changes(observed: Observed, desired: Desired) -> tuple[tuple[str, Outcome], ...]:
    target = desired.target.change if isinstance(desired.target, Candidate) else ""
    failures = [failure for failure in observed.state.failures if not failure.inconclusive]
    return tuple((failure.change, failure.outcome) for failure in failures if failure.change not in ("", target))[-2:]


def _healthy(observed: Observed, running: Candidate | None, desired: Desired) -> bool | None:
    probe = observed.probe
    if probe is None or not probe.check:
        return None
    # Once a change has been judged, its own checks may fail for reasons that have nothing to do with the pod.
    is_being_judged = observed.state.attempt or (running and own_checks_count(observed.state, running, desired))
    problem = observed.any_problem if is_being_judged else observed.problem
    tolerated = bool(observed.state.verified) and probe.misses > 0 and not _has_missed_enough(observed, running)
    return not problem or tolerated


def _has_missed_enough(observed: Observed, running: Candidate | None) -> bool:
    """A pod that was verified turns unhealthy only after as many misses as would fail it in its soak."""
    threshold = (running.health if running else Health()).failure_threshold
    return observed.probe is not None and observed.probe.misses >= threshold


def _restarts(observed: Observed, desired: Desired) -> int:
    state, failure, instance = observed.state, target_failure(observed, desired), observed.instance
    if failure and failure.restarts:
        return failure.restarts
    if state.attempt:
        return 1 if state.attempt.restarts else 0
    return state.run.restarts if state.run and instance and state.run.uid == instance.uid else 0


def _with_failing_check(report: PodReport, observed: Observed) -> PodReport:
    """Put the failing check first in the reason, and drop the part that says that the pod works."""
    still_true = "" if report.state is State.PATCHED else report.reason.removesuffix(_POD_WORKS)
    return replace(report, reason=_joined(f"the pod fails its check now: {observed.any_problem}", still_true))


def _is_stable(observed: Observed, desired: Desired) -> bool:
    if isinstance(desired.target, Candidate) and observed.is_verified(desired.target):
        return True
    fallback = best_fallback(observed, desired)
    return observed.is_verified(fallback) if fallback.change else observed.problem == ""


def _outcome(candidate: Candidate, observed: Observed) -> Outcome | None:
    if failure := observed.state.failure_by_key(candidate.key):
        return None if failure.inconclusive else failure.outcome
    passed = candidate.change and observed.has_passed(candidate) and candidate.key in observed.state.passed
    return Outcome.PASSED if passed else None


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
        if config.reverting:
            return Blocker(State.REVERTED, "the provider's file is in place")
        skipped = target.skipped
        return Blocker(State.SKIPPED, skipped) if skipped else Blocker(State.UNPATCHED, "no patch selects it")
    if failure := target_failure(observed, desired):
        return _after_failure(failure, target, observed, desired)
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
    fallback = next((it for it in desired.fallbacks if observed.is_on_disk(it)), target)
    unhealthy = _stays_unhealthy(fallback, observed, desired.config)
    if failure.inconclusive:
        if unhealthy:
            return Blocker(State.SICK, f"the pod works neither with the patches nor without them: {failure.reason}")
        return Blocker(State.UNVERIFIED, f"{failure.reason}; the change is tried again once the pod works")
    blamed = _changed_patches(target, desired) or target.names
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
    rebooted = purpose is Purpose.REPAIR and observed.state.rebooted
    known = (*desired.candidates, desired.applied)
    candidate = next((it for it in known if it and it.change == observed.state.applied_change), None)
    return ("the node has rebooted, so applying {} again" if rebooted else _ACTIVITY[purpose]).format(_named(candidate))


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


def _changed_patches(target: Candidate, desired: Desired) -> tuple[str, ...]:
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
    return f"{'patches' if names[1:] else 'patch'} " + ", ".join(f'"{name}"' for name in names)


def _joined(*parts: str | None) -> str:
    return "; ".join(part for part in parts if part)
