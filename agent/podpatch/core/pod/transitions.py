"""How an attempt moves from one phase to the next. Every phase ends by the loop's clock, whatever a probe does."""

from msgspec.structs import replace

from podpatch.core.pod import restore
from podpatch.core.pod.changes import parse
from podpatch.core.pod.checks import ANSWERS_HEALTHZ, ProbeResult, check_for, patch_target
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.observed import Observed, PodInstance
from podpatch.core.pod.phases import (
    ActivePhase,
    Attempt,
    Checking,
    Failed,
    FinalPhase,
    Inconclusive,
    Purpose,
    Soaking,
    Starting,
    Verified,
)
from podpatch.core.report import Outcome
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest

# The kubelet's longest back-off before it starts a replacement by itself.
START_SECONDS = 15
# A pod that has run here was admitted before, so it gets longer. A late start more likely means that the kubelet has
# lost its watch, as when its folder is replaced, and sees the file only when it lists the folder, every 20 s.
KNOWN_GOOD_START_SECONDS = 40
# An agent that takes over an attempt nudges for this long before it gives up on the kubelet.
TAKEOVER_SECONDS = 3
# How long to wait for a kubelet that is stopped, or that hangs on the API server.
STALLED_KUBELET_SECONDS = 600
# Probes have deadlines of their own. This long after a phase should have ended, it ends without them.
OVERDUE_SECONDS = 30
# The kernel counts a process's start in hundredths of a second.
CLOCK_TICK = 0.02
# A pod that was killed misses up to this many checks before the kubelet has restarted it.
RESTART_MISSES = 10

_CRASHED = Failed(Outcome.CRASHED, "the pod crashed")


def next_phase(phase: ActivePhase, observed: Observed, api_reachable: bool | None) -> ActivePhase | FinalPhase:
    if api_reachable is False:
        phase = replace(phase, attempt=replace(phase.attempt, api_outage=True))
    instance = _instance_of(phase.attempt, observed)
    match phase:
        case Starting():
            result = _while_starting(phase, observed, instance, api_reachable)
        case Checking():
            result = _while_checking(phase, observed, instance)
        case Soaking():
            result = _while_soaking(phase, observed, instance)
    return (
        _failed_or_inconclusive(result, phase.attempt, observed, api_reachable)
        if isinstance(result, Failed)
        else result
    )


def without_healthz(phase: ActivePhase) -> ActivePhase:
    """For a node that is being deleted, where kube-proxy answers 503 on purpose."""
    return replace(phase, attempt=replace(phase.attempt, baseline=phase.attempt.baseline - {ANSWERS_HEALTHZ}))


def grace_seconds(manifest: Manifest) -> float:
    seconds = manifest.pod["spec"].get("terminationGracePeriodSeconds")
    return seconds if isinstance(seconds, int) else 30


def deadline_of(phase: ActivePhase) -> float:
    match phase:
        case Starting(attempt) if restore.is_handover(attempt):
            return attempt.began + grace_seconds(parse(attempt.previous, "")) + START_SECONDS
        case Starting(attempt, None):
            return attempt.began + STALLED_KUBELET_SECONDS
        case Starting(attempt, old_stopped):
            return (old_stopped or 0) + (KNOWN_GOOD_START_SECONDS if attempt.worked_before else START_SECONDS)
        case Checking(attempt, since):
            return since + attempt.timeout
        case Soaking(attempt, since):
            return since + attempt.soak


def _while_starting(
    phase: Starting, observed: Observed, instance: PodInstance | None, api_reachable: bool | None
) -> ActivePhase | FinalPhase:
    attempt = phase.attempt
    if instance:
        return Checking(attempt, observed.now)
    if restore.is_handover(attempt):  # if the nudges don't help, the exact bytes are written all the same
        return Checking(attempt, observed.now) if observed.now >= deadline_of(phase) else phase
    may_cause_outage = _may_cause_outage(attempt, observed)
    known_good = attempt.worked_before or attempt.passed_elsewhere or not attempt.change
    if api_reachable is False and known_good and not may_cause_outage:
        # While the API server hangs the kubelet starts no pod at all, so a rollback would gain nothing.
        phase = Starting(attempt)
    elif phase.old_stopped is None:
        phase = Starting(attempt, _when_old_instance_stops(attempt, observed))
    elif may_cause_outage and not api_reachable:
        # An API server that has lost its etcd holds the kubelet up, so the deadline moves on. But this change may be
        # the cause, and then only a rollback ends the outage, so it moves by no more than the attempt's timeout.
        phase = Starting(attempt, max(phase.old_stopped, min(observed.now, attempt.began + attempt.timeout)))
    if observed.now < max(deadline_of(phase), observed.watched_since + TAKEOVER_SECONDS):
        return phase
    why = "the node may not admit it (its requests or node selector), or the kubelet is stopped"
    failed = Failed(Outcome.NOT_STARTED, f"the kubelet did not start the pod: {why}")
    return Inconclusive("the kubelet has not acted on the manifest", failed) if phase.old_stopped is None else failed


def _while_checking(phase: Checking, observed: Observed, instance: PodInstance | None) -> ActivePhase | FinalPhase:
    attempt, deadline = phase.attempt, deadline_of(phase)
    # A uid that was used before inherits its old restart count.
    if instance and (attempt.new_uid or attempt.restarts) and instance.restarts > attempt.restarts:
        return _CRASHED
    probe = observed.probe if observed.probe and observed.probe.at >= phase.since else None
    if probe and instance and instance.started and probe.passes and not _is_old_instance(attempt, probe):
        return Soaking(attempt, probe.at, instance.restarts) if attempt.soak else _verified(probe)
    if not (probe and probe.at >= deadline) and not _is_overdue(phase, observed):
        return phase
    if not (instance and instance.started):
        why = "the kubelet may be unable to pull its image or to mount a volume"
        return Failed(Outcome.UNHEALTHY, f"its containers did not start within {attempt.timeout:g}s: {why}")
    detail = "its check hangs"
    if probe:
        detail = "only the old instance answers" if probe.passes else probe.detail
    reason = f"the pod did not work within {attempt.timeout:g}s: {detail}"
    if probe and attempt.services and probe.traffic.lost:
        return Failed(Outcome.BROKE_CHECK, reason, probe.traffic.lost)
    return Failed(_outcome_of(probe, attempt), reason)


def _while_soaking(phase: Soaking, observed: Observed, instance: PodInstance | None) -> ActivePhase | FinalPhase:
    probe, attempt = observed.probe, phase.attempt
    # Anything can kill a process once. But a pod with no check was never seen to work: it has only this soak to show.
    may_restart = not attempt.restarts and bool(check_for(observed.file.manifest, attempt.checks))
    if instance and instance.restarts > phase.restarts:
        forgiven = may_restart and instance.restarts == phase.restarts + 1
        return Checking(replace(attempt, restarts=instance.restarts), observed.now) if forgiven else _CRASHED
    if probe and probe.passes and probe.at >= deadline_of(phase):
        return _verified(probe)
    if probe and not probe.passes and restore.is_handover(phase.attempt):
        # The kubelet may have derived another uid from the exact bytes, and be restarting the pod once more.
        return Checking(phase.attempt, phase.attempt.began or phase.since)
    is_gone = probe is not None and not probe.answers
    if probe and probe.misses >= attempt.failure_threshold + (RESTART_MISSES if is_gone and may_restart else 0):
        if is_gone and attempt.restarts:  # the kubelet's back-off delays the second restart
            return _CRASHED
        reason = f"the pod worked, then failed {probe.misses} checks in a row: {probe.detail}"
        return Failed(_outcome_of(probe, phase.attempt), reason)
    # Only a probe that has stopped returning counts as hung. One that keeps failing reaches the threshold above.
    if _is_overdue(phase, observed) and not (probe and probe.at > observed.now - OVERDUE_SECONDS):
        return Failed(Outcome.UNHEALTHY, "the pod worked, but then its check hung")
    return phase


def _verified(probe: ProbeResult) -> Verified:
    return Verified(probe.detail, probe.traffic.open)


def _outcome_of(probe: ProbeResult | None, attempt: Attempt) -> Outcome:
    passed_before = probe and any(patch_target(url) == probe.failed_check for url in attempt.passed_before)
    return Outcome.BROKE_CHECK if passed_before else Outcome.UNHEALTHY


def _failed_or_inconclusive(
    failed: Failed, attempt: Attempt, observed: Observed, api_reachable: bool | None
) -> FinalPhase:
    """A failure counts against the change only if nothing else, such as an API outage, may have caused it."""
    if attempt.change and attempt.change == observed.state.crashes_anyway:
        return Inconclusive("the pod fails without these patches too")
    if attempt.unhealthy_before:
        return Inconclusive("the pod was already unhealthy", failed)
    if failed.outcome is Outcome.CRASHED:
        return failed
    instance = _instance_of(attempt, observed)
    is_running = instance is not None and instance.started
    known_good = attempt.worked_before or not attempt.change
    first_time = observed.state.retried != attempt.key
    if attempt.api_outage and not _may_cause_outage(attempt, observed):
        if known_good and is_running:
            return Inconclusive("the API server was unreachable")
        # An untried change that runs may itself cut the node off, so it gets only one more attempt.
        if not is_running or attempt.passed_elsewhere or first_time:
            return Inconclusive("the API server was unreachable", failed)
    # With no cluster to ask, an outage is the likely cause when the same manifest worked until this write.
    worked_until_now = attempt.worked_before and attempt.purpose is not Purpose.CHANGE
    if api_reachable is None and worked_until_now and (is_running or first_time):
        return Inconclusive("the API server may be unreachable", None if is_running else failed)
    return failed


def _may_cause_outage(attempt: Attempt, observed: Observed) -> bool:
    """Whether it is a new change to etcd or the API server. An API outage may then be its effect, and is no excuse."""
    return bool(attempt.change) and not attempt.worked_before and is_one_node_at_a_time(observed.file.manifest)


def _is_overdue(phase: ActivePhase, observed: Observed) -> bool:
    return observed.now >= max(deadline_of(phase), observed.watched_since) + OVERDUE_SECONDS


def _when_old_instance_stops(attempt: Attempt, observed: Observed) -> float | None:
    """kube-proxy's metrics tell the old instance from the new. Any other pod is given its whole grace period.

    None while the old kube-proxy still answers: the kubelet has not acted, and there is nothing to undo.
    """
    if not any(target.protocol == "sync" for target in check_for(observed.file.manifest)):
        return max(observed.now, attempt.began + grace_seconds(parse(attempt.previous, observed.file.name)))
    probe = observed.probe
    stopped = probe and probe.at >= attempt.began and not (probe.answers and _is_old_instance(attempt, probe))
    return observed.now if stopped else None


def _is_old_instance(attempt: Attempt, probe: ProbeResult) -> bool:
    restarts_pod = attempt.new_uid or attempt.purpose is Purpose.RESTORE
    return restarts_pod and probe.process_started is not None and probe.process_started < attempt.began - CLOCK_TICK


def _instance_of(attempt: Attempt, observed: Observed) -> PodInstance | None:
    """The instance that the attempt is about, once the kubelet has made its log folder."""
    if attempt.purpose is not Purpose.RESTORE:
        return observed.instance_with(attempt.uid)
    # The base's uid is the kubelet's own hash, and may still have a log folder from before the patch.
    old_uid = stamp.uid(parse(attempt.previous, observed.file.name).pod)
    others = (instance for instance in observed.instances if instance.uid != old_uid or instance.uid == attempt.uid)
    if attempt.logged_before is None:
        return next((instance for instance in others if instance.logged >= observed.file.modified), None)
    return next((instance for instance in others if instance.logged > attempt.logged_before), None)
