"""If a manifest is replaced before a newly started kubelet has started its pod, that pod is stuck for two minutes."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    observed = restart.observed
    if not restart.config.verify or observed.has_started or observed.state.attempt:
        return None
    until = observed.watched_since + restart.candidate.health.timeout
    if observed.now >= until:
        return None
    reason = f"waiting for the pod's first start: {observed.problem}" if observed.problem else "checking the pod"
    return Blocker(State.WAITING, reason, until=until)


RULE = BlockerRule(200, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR, RestartKind.ROLLBACK}, check)
