"""etcd and the API server restart only on the node that holds the control-plane lock. See core/control_plane_lock.py.

A node asks for the lock only when it is ready to use it, and for a wave only once it has the lock. So a node that
waits for the lock keeps no other from being the canary.
"""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    observed, config, lock = restart.observed, restart.config, restart.config.cluster.lock
    if not (config.in_cluster and config.verify) or lock.granted or restart.resumes_attempt:
        return None
    if not (is_one_node_at_a_time(observed.file.manifest) or is_one_node_at_a_time(restart.candidate.manifest)):
        return None
    if restart.kind is RestartKind.REPAIR and observed.is_down:
        return None  # it may need its patches to work at all, and then there may be no API server to ask
    return Blocker(State.WAITING, lock.reason)


RULE = BlockerRule(300, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR}, check)
