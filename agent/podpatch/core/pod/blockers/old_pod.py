"""What must be true of the old pod, or known about it, before it is replaced."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.checks import services_before, upcoming_checks
from podpatch.core.pod.control_plane import NOSPACE
from podpatch.core.pod.etcd_quota import quota_of
from podpatch.core.pod.restart import Restart
from podpatch.core.report import State


def already_unhealthy(restart: Restart) -> Blocker | None:
    """An attempt proves something only on a pod that worked before it."""
    observed, problem = restart.observed, restart.observed.problem
    # Removing the last patch may be just what fixes the pod.
    if not (restart.config.verify and restart.candidate.change) or restart.resumes_attempt:
        return None
    if problem is None:
        return Blocker(State.WAITING, "checking the pod", brief=True)
    if not problem or observed.state.forced or restart.is_known_good:
        return None
    if NOSPACE in problem and quota_of(restart.candidate.manifest) > quota_of(observed.file.manifest):
        return None  # a larger quota is the cure for etcd's alarm
    if observed.is_unhealthy_for(restart.candidate.health.timeout):
        return Blocker(State.SICK, f"the pod did not work before any change: {problem}. Retry to patch it anyway.")
    until = observed.unhealthy_since + restart.candidate.health.timeout
    return Blocker(State.WAITING, f"waiting for the pod to work before it is changed: {problem}", until=until)


def kubelet_starting(restart: Restart) -> Blocker | None:
    """A pod is stuck for two minutes if its manifest is replaced before a new kubelet has first started it."""
    observed = restart.observed
    if not restart.config.verify or observed.has_started or observed.state.attempt:
        return None
    until = observed.watched_since + restart.candidate.health.timeout
    if observed.now >= until:
        return None
    reason = f"waiting for the pod's first start: {observed.problem}" if observed.problem else "checking the pod"
    return Blocker(State.WAITING, reason, until=until)


def checks_not_run(restart: Restart) -> Blocker | None:
    """The canary runs a change's checks on the old pod first.

    If one passes there and fails on the new pod, the change has broken it, and no second node needs to try.
    """
    probe, candidate = restart.observed.probe, restart.candidate
    to_run = set(candidate.checks).intersection(upcoming_checks(restart.observed.state, restart.desired))
    if restart.config.verify and not to_run <= (probe.upcoming.keys() if probe else set()):
        return Blocker(State.WAITING, "running the change's checks on the old pod", candidate.change, brief=True)
    return None


def services_not_tried(restart: Restart) -> Blocker | None:
    """A canary first finds out which Services take a connection through the old kube-proxy."""
    probe, services = restart.observed.probe, services_before(restart.candidate, restart.desired)
    if services == () or not restart.config.verify or restart.resumes_attempt or restart.is_known_good:
        return None
    # A kube-proxy that does not work has no traffic to compare with.
    if probe and (probe.traffic.tried == services or not probe.works):
        return None
    return Blocker(State.WAITING, "trying a few Services through the old pod", restart.candidate.change, brief=True)
