"""While the API server hangs, the kubelet stops the old pod and does not start the new one."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    if restart.config.cluster.api_reachable is False and not restart.resumes_attempt:
        return Blocker(State.WAITING, "waiting for the API server: no change starts while it is unreachable")
    return None


RULE = BlockerRule(70, {RestartKind.CHANGE}, check)
