"""Failures that show after a change has passed. A node finds and undoes them by itself.

On probation, which is for 10 minutes and for as long as the rollout bakes, a second restart or a check that keeps
failing takes the node back to its earlier patches. After that only a crash loop does, and if the earlier patches fail
too, the node returns to the desired ones. A patch's own checks count only until its rollout is complete.

Nothing counts while the API server is away or another pod of the node restarts, which can take a healthy pod down.
"""

from msgspec.structs import replace

from podpatch.core.pod.blockers.control_plane import one_way_flag
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.choose import best_fallback, target_failure
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.desired import Desired, desired_for
from podpatch.core.pod.ids import NO_CHANGE, ContentHash
from podpatch.core.pod.observed import Observed, PodInstance
from podpatch.core.pod.phases import Attempt, Purpose
from podpatch.core.pod.restart import Restart, RestartKind
from podpatch.core.pod.results import explain_crash
from podpatch.core.pod.state import KEPT_FAILURES, PROBATION_SECONDS, Failure, PodState, Run
from podpatch.core.report import Outcome

# How long checks must go on failing after `failureThreshold` misses, and how long a disturbance excuses a failure.
GRACE_SECONDS = 20
# A crash loop. The kubelet's back-off grows to 5 minutes, so one that has gone on for long still fits.
LOOP_RESTARTS, LOOP_SECONDS = 3, 15 * 60


def follow(observed: Observed, desired: Desired) -> PodState:
    """The state after one more look at a pod with no attempt under way. `choose` then acts on any failure in it."""
    running, instance = _running(observed, desired), observed.instance
    if running is None or instance is None or desired.config.reverting or not desired.config.verify:
        return observed.state
    run = _updated_run(observed, desired, instance)
    state = _updated_probation(replace(observed.state, run=run), observed, desired)
    observed = replace(observed, state=state)

    if state.crashes_anyway and state.crashes_anyway == running.change:
        recovered = not observed.problem and observed.now > max((run.since, *run.recent)) + LOOP_SECONDS
        return replace(state, crashes_anyway=NO_CHANGE) if recovered else state
    if is_on_probation(state, running):
        if len(run.recent) > 1:
            return _go_back(running, observed, desired, Outcome.CRASHED, "the pod passed, and then crashed twice")
        if _keeps_failing_checks(running, run, observed, desired):
            reason = f"the pod passed, and then kept failing its check: {observed.any_problem}"
            return _go_back(running, observed, desired, Outcome.UNHEALTHY, reason)
    elif len(run.recent) == LOOP_RESTARTS and run.recent[0] > observed.now - LOOP_SECONDS:
        if _is_trying_earlier_patches(observed, desired):
            return _return_to_target(state, desired)
        if running.change:
            reason = f"the pod is in a crash loop, with {LOOP_RESTARTS} restarts in {LOOP_SECONDS // 60} minutes"
            return _go_back(running, observed, desired, Outcome.CRASHED, reason, crash_loop=True)
    return state


def after_failed_attempt(attempt: Attempt, observed: Observed, desired: Desired) -> PodState:
    """If the earlier patches, tried for a crash loop, have failed too, the loop was not the desired patches' doing."""
    state = observed.state
    if attempt.purpose is not Purpose.ROLLBACK or not _is_trying_earlier_patches(observed, desired):
        return state
    return _return_to_target(state.without_failure(attempt.key), desired)


def is_on_probation(state: PodState, running: Candidate) -> bool:
    return state.probation is not None and state.probation.key == running.key


def own_checks_count(state: PodState, running: Candidate, desired: Desired) -> bool:
    """Once a change has passed everywhere, a check of its own that fails more likely means that a Service is gone."""
    return desired.config.cluster.baking and is_on_probation(state, running)


def _running(observed: Observed, desired: Desired) -> Candidate | None:
    """The version on disk, if it has passed here. The unpatched pod is followed only while it stands in for a loop."""
    applied, state = desired.applied, observed.state
    if applied and observed.is_on_disk(applied):
        return applied if applied.key in state.passed and not observed.failure_of(applied) else None
    stands_in = _is_trying_earlier_patches(observed, desired) and observed.is_on_disk(desired.base)
    return desired.base if stands_in else None


def _updated_run(observed: Observed, desired: Desired, instance: PodInstance) -> Run:
    state, now, run = observed.state, observed.now, observed.state.run
    if run is None or (run.uid, run.boot) != (instance.uid, state.boot):
        run = Run(uid=instance.uid, boot=state.boot, since=now, last_log=instance.restarts, quiet_since=now)
    other_pod_restarts = any(other.attempt for other in observed.other_pods.values())
    if other_pod_restarts or desired.config.cluster.api_reachable is False:
        run = replace(run, quiet_since=None)
    elif run.quiet_since is None:
        run = replace(run, quiet_since=now, excused_until=now + GRACE_SECONDS)
    if instance.restarts <= run.last_log:
        return run
    # An API outage does not excuse a crash of etcd or the API server, since it may be the effect.
    causes_outage = is_one_node_at_a_time(observed.file.manifest) and not other_pod_restarts
    counts = causes_outage or (run.quiet_since is not None and now >= run.excused_until)
    # Restarts that are seen together count once, since they may have been days apart while no agent ran.
    recent = (*run.recent, now)[-LOOP_RESTARTS:] if counts else run.recent
    return replace(
        run, last_log=instance.restarts, restarts=run.restarts + instance.restarts - run.last_log, recent=recent
    )


def _updated_probation(state: PodState, observed: Observed, desired: Desired) -> PodState:
    probation, config = state.probation, desired.config
    if probation is None:
        return state
    # As in a soak, one restart begins the time again.
    since = max((probation.since, *(state.run.recent if state.run else ())))
    time_is_left = probation.boot == state.boot and observed.now < since + PROBATION_SECONDS
    may_be_baking = config.cluster.baking or (config.in_cluster and not config.cluster.api_reachable)
    return state if time_is_left or may_be_baking else replace(state, probation=None)


def _is_quiet_for(seconds: float, run: Run, observed: Observed) -> bool:
    return run.quiet_since is not None and observed.now >= run.quiet_since + seconds


def _keeps_failing_checks(running: Candidate, run: Run, observed: Observed, desired: Desired) -> bool:
    probe, seconds = observed.probe, running.health.failure_threshold + GRACE_SECONDS
    # Until the pod is verified in this boot, it may only be starting.
    if probe is None or not observed.state.verified or not _is_quiet_for(seconds, run, observed):
        return False
    if not own_checks_count(observed.state, running, desired):
        return probe.built_in_misses >= seconds  # at most one is counted in a second
    return probe.misses >= running.health.failure_threshold and observed.is_unhealthy_for(seconds)


def _go_back(
    running: Candidate, observed: Observed, desired: Desired, outcome: Outcome, reason: str, *, crash_loop: bool = False
) -> PodState:
    state, log, crashed = observed.state, observed.log_tail, outcome is Outcome.CRASHED
    # A manifest that crashed comes off the disk at once. etcd and the API server take their turns, as in a repair.
    at_once = crashed and not is_one_node_at_a_time(running.manifest)
    failure = Failure(
        key=running.key,
        change=running.change,
        content_hash=running.content_hash if at_once else ContentHash(""),
        outcome=outcome,
        reason=explain_crash(reason, state, running.content_hash, log) if crashed else reason,
        log_tail=log.exit_line if crashed else "",
        restarts=state.run.restarts if state.run else 0,
        crash_loop=crash_loop,
    )
    failed = replace(
        state,
        failures=(*state.failures, failure)[-KEPT_FAILURES:],
        good=state.earlier,
        probation=None,
        verified="",
    )
    # The pod has been at work with its flags, so dropping a one-way flag now could do more harm than the failure.
    fallback = best_fallback(replace(observed, state=failed), desired_for(failed, desired.config))
    return state if one_way_flag(Restart(RestartKind.CHANGE, fallback, observed, desired)) else failed


def _is_trying_earlier_patches(observed: Observed, desired: Desired) -> bool:
    failure = target_failure(observed, desired)
    return failure is not None and failure.crash_loop


def _return_to_target(state: PodState, desired: Desired) -> PodState:
    target = desired.target
    assert isinstance(target, Candidate)  # it has a failure
    return replace(state.without_failure(target.key), good=target.patch_set, crashes_anyway=target.change)
