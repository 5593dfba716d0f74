"""A write in the kubelet's first moments blocks the pod for two minutes."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    observed = restart.observed
    if not restart.config.verify or observed.has_started or observed.state.attempt:
        return None
    if observed.now - observed.watched_since >= restart.candidate.health.timeout:
        return None
    problem = observed.problem
    return Blocker(State.WAITING, f"waiting for the pod's first start: {problem}" if problem else "checking the pod")


RULE = BlockerRule(200, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR, RestartKind.ROLLBACK}, check)
