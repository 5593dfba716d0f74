"""etcd and the API server restart only on the node that holds the control-plane lock. See core/control_plane_lock.py.

This comes after the other blockers, so that a node asks for the lock only when it is ready to use it.
"""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import REVERT, State


def check(restart: Restart) -> Blocker | None:
    observed, config, lock = restart.observed, restart.config, restart.config.cluster.lock
    if not (config.in_cluster and config.verify) or lock.granted or restart.resumes_attempt:
        return None
    if not (is_one_node_at_a_time(observed.file.manifest) or is_one_node_at_a_time(restart.candidate.manifest)):
        return None
    if restart.kind is RestartKind.REPAIR:
        # A pod that is down may need its patches to work at all, and then there may be no API server to ask.
        return None if observed.is_down else Blocker(State.WAITING, lock.reason)
    return Blocker(State.WAITING, lock.reason, restart.candidate.change or REVERT)


RULE = BlockerRule(300, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR}, check)
