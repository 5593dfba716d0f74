"""An attempt proves something only on a pod that worked before it."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.control_plane import NOSPACE
from podpatch.core.pod.etcd_quota import quota_of
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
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


RULE = BlockerRule(80, {RestartKind.CHANGE, RestartKind.IN_PLACE}, check)
