"""One node's pods restart one after another.

A scheduler, say, exits when its API server restarts. During the scheduler's own attempt, that would count as a crash.
"""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.pod.phases import Idle, Purpose
from podpatch.core.pod.transitions import OVERDUE_SECONDS, deadline_of
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    observed = restart.observed
    if not restart.config.verify or restart.resumes_attempt:
        return None
    if restart.kind is RestartKind.REPAIR and (observed.is_down or not is_one_node_at_a_time(observed.file.manifest)):
        return None
    for pod, state in observed.other_pods.items():
        phase = state.phase
        if isinstance(phase, Idle) or phase.attempt.purpose is Purpose.CONFIRM:
            continue
        # An attempt whose `apply` was killed stays in the state, with nobody to end it.
        if phase.attempt.boot == observed.state.boot and observed.now < deadline_of(phase) + OVERDUE_SECONDS:
            return Blocker(State.WAITING, f"waiting for {pod}: the pods of a node restart one after another")
    return None


RULE = BlockerRule(84, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR}, check)
