"""What a node reports of each pod, and the node's readiness, which follows from that."""

from datetime import UTC, datetime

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
from podpatch.core.pod.phases import Idle, Purpose
from podpatch.core.pod.pod_status import changed_patches, pod_status, reason_with_failing_check
from podpatch.core.pod.preflight import RUN_SECONDS
from podpatch.core.pod.preflight_pod import program_to_try
from podpatch.core.pod.state import PatchSet
from podpatch.core.pod.transitions import START_SECONDS, grace_seconds
from podpatch.core.report import IN_PROGRESS, LEFT_ALONE, UP_TO_DATE, NodeReport, Outcome, PodReport, State
from podpatch.patch.health import Health


def blocked_report(pod: str, blocker: Blocker, config: NodeConfig) -> PodReport:
    """For a pod that has no single, readable manifest, or that has another owner."""
    if blocker.state is State.MISSING and config.patches_for(pod) == PatchSet():
        state = State.REVERTED if config.reverting else State.UNPATCHED
        return PodReport(pod=pod, state=state, reason="its manifest is gone, and podpatch does not recreate it")
    state = State.PAUSED if config.switch is Switch.PAUSE else blocker.state
    return PodReport(pod=pod, state=state, reason=blocker.reason, blocker=blocker.name)


def pod_report(observed: Observed, desired: Desired, action: Action) -> PodReport:
    """The pod as it is once the action is carried out."""
    observed = replace(observed, state=action.state or replace(observed.state, phase=Idle()))
    state, attempt = observed.state, observed.state.attempt
    running = _running(observed, desired)
    status = pod_status(observed, desired, action, running)
    trying = attempt.change if attempt and attempt.purpose is not Purpose.ROLLBACK else ""
    report = PodReport(
        pod=observed.file.manifest.name,
        state=status.state,
        reason=status.reason,
        until=datetime.fromtimestamp(int(observed.booted_at + status.until), UTC) if status.until else None,
        blocker=status.name,
        wait=status.wait,
        asks=status.asks,
        trying=trying,
        trial_seconds=_longest_attempt((status.asks, trying), observed, desired),
        revision=observed.file.content_hash,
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
    report = _with_failing_check(report, observed, running)
    report = _with_fallback(report, observed, desired)
    return _with_target(report, observed, desired)


def node_report(pods: tuple[PodReport, ...], problem: str, config: NodeConfig, last: NodeReport) -> NodeReport:
    # A node that waits for its stage, or is frozen, would otherwise use up maxUnavailable for as long as that lasts.
    states = {pod.state for pod in pods if not (pod.blocker == "deferred" and pod.stable)}
    is_up_to_date = not problem and states <= UP_TO_DATE | LEFT_ALONE
    return NodeReport(
        pods=pods,
        problem=problem,
        ready=config.switch is not Switch.RUN or is_up_to_date or _stays_ready(pods, config, last),
        settled=not states & (IN_PROGRESS | {State.MISSING}),
        switch=config.switch,
        target=config.cluster.target.digest if config.cluster.target else "",
        rolled_back=config.is_rolled_back,
    )


def _stays_ready(pods: tuple[PodReport, ...], config: NodeConfig, last: NodeReport) -> bool:
    """Once Ready, the agent stays so through a restart, since a DaemonSet replaces unready pods outside its budget."""
    if not last.ready or last.switch is not Switch.RUN:
        return False
    if any(pod.state is State.CONTESTED or pod.outcome not in (None, Outcome.PASSED) for pod in pods):
        return False
    # `kubectl rollout status` must not succeed on a halt, even if the nodes on which the change failed are gone.
    return not (config.cluster.agent_is_current and any(pod.blocker == "halted" for pod in pods))


def _longest_attempt(changes: tuple[str, ...], observed: Observed, desired: Desired) -> float:
    """In seconds. If the node asks for none of its candidates, it covers them all: it may yet try a fallback."""
    patched = [candidate for candidate in desired.candidates if candidate.change]
    tried = [candidate for candidate in patched if candidate.change in changes] or patched
    seconds = max((candidate.health.timeout + candidate.health.canary_soak for candidate in tried), default=0)
    if observed.state.attempt and observed.state.attempt.restarts:
        seconds *= 2  # a restart has begun the soak again
    if program_to_try(observed.file.manifest):
        seconds += 2 * RUN_SECONDS  # both runs of a preflight
    return grace_seconds(observed.file.manifest) + START_SECONDS + seconds


def _with_failing_check(report: PodReport, observed: Observed, running: Candidate | None) -> PodReport:
    problem = observed.any_problem
    if report.healthy is False and report.should_work:
        return replace(report, reason=reason_with_failing_check(report, problem))
    if not (report.healthy and problem and _has_missed_enough(observed, running)):
        return report
    if report.state is State.PATCHED:
        return replace(report, failing_check=problem, reason=f"warning: a patch's own check fails now: {problem}")
    return replace(report, failing_check=problem)


def _with_fallback(report: PodReport, observed: Observed, desired: Desired) -> PodReport:
    """The fallback is the target itself when the last verified patches are still desired, as on a new image."""
    fallback = desired.last_good
    if not fallback.change or report.state is State.PATCHED:
        return report
    return replace(
        report,
        fallback=fallback.change,
        fallback_digest=digest_of(fallback.patch_set.sources),
        fallback_is_own=bool(desired.verified_change),
        fallback_outcome=_outcome(fallback, observed),
    )


def _with_target(report: PodReport, observed: Observed, desired: Desired) -> PodReport:
    target = desired.target
    if not isinstance(target, Candidate):
        return report
    failure = target_failure(observed, desired)
    if failure and not failure.inconclusive:
        report = replace(
            report,
            failure=failure.reason,
            failed_after_passing=target.change in observed.state.passed,
            failed_in_preflight=failure.in_preflight,
        )
    before = desired.base if desired.last_good.change == target.change else desired.last_good
    return replace(
        report,
        desired_patches=target.names,
        changed_patches=changed_patches(target, desired),
        change=target.change,
        change_summary=change_summary(before, target),
        outcome=_outcome(target, observed),
        log_tail=failure.log_tail if failure else "",
    )


def _running(observed: Observed, desired: Desired) -> Candidate | None:
    """The patches that are in the manifest on disk."""
    applied = desired.applied
    if not (applied and observed.state.applied_change):
        return None
    on_disk = applied.content_hash == observed.file.content_hash or base.is_output(observed.file, observed.state)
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
