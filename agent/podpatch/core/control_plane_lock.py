"""The lock under which etcd and the API server restart: a Lease whose holder is a node.

It never expires. A holder that has gone silent may be in the middle of a restart, or down, and either way no other
node may begin one. The holder is the node and not the process, so the next agent there finishes and releases it.
"""

from collections.abc import Iterable, Mapping
from enum import Enum, auto

from podpatch.core.cluster_view import LockView
from podpatch.core.pod.control_plane import LOCK_BLOCKER
from podpatch.core.pod.gate import RULES
from podpatch.core.pod.phases import Purpose
from podpatch.core.pod.state import PodState
from podpatch.core.report import PodReport, State
from podpatch.names import CONTROL_PLANE_LEASE, NAME

# A node keeps the lock for this long after its pods work and its API server answers. Load balancers take the server
# back meanwhile, and a failure reaches the rollout's Lease before the next node can start.
SETTLE_SECONDS = 5.0


class LockNeed(Enum):
    ABSENT = auto()  # the node runs neither etcd nor an API server, so it never reads the Lease
    RELEASE = auto()  # nothing restarts here, and these pods work
    KEEP = auto()  # nothing restarts here, but one of them does not work: a holder keeps the lock
    ACQUIRE = auto()  # a restart is under way, or waits for the lock or for a blocker that comes after it


def lock_need(pods: Iterable[PodReport], states: Mapping[str, PodState], *, works: bool, granted: bool) -> LockNeed:
    """For a control-plane node. A restart that does not wait for the lock, such as a rollback, takes it if free."""
    blockers = [rule.name for rule in RULES]
    # A change that restarts nothing gets to these blockers without the lock, and has no need of it.
    under_the_lock = blockers[blockers.index(LOCK_BLOCKER) + 1 :] if granted else []
    for pod in pods:
        needs_lock = pod.blocker == LOCK_BLOCKER or (pod.one_node_at_a_time and pod.blocker in under_the_lock)
        if pod.state is State.WAITING and needs_lock:
            return LockNeed.ACQUIRE
        attempt = states[pod.pod].attempt if pod.one_node_at_a_time and pod.pod in states else None
        if attempt and attempt.purpose is not Purpose.CONFIRM:
            return LockNeed.ACQUIRE
    return LockNeed.RELEASE if works else LockNeed.KEEP


def next_holder(holder: str, node: str, need: LockNeed, *, settled: bool, holder_exists: bool) -> str:
    """Who should hold the lock, as `node` decides it: it only takes or releases it for itself. Empty is nobody."""
    if holder == node:
        return "" if need is LockNeed.RELEASE and settled else node
    return node if need is LockNeed.ACQUIRE and not (holder and holder_exists) else holder


def lock_view(holder: str, node: str, need: LockNeed, error: str) -> LockView:
    """It is granted only while the loop asks for it, so the loop never starts a restart during a release."""
    if need is not LockNeed.ACQUIRE:
        return LockView()
    if error:
        return LockView(reason=f"waiting for the control-plane lock: {error}")
    if holder in ("", node):
        return LockView(granted=holder == node)
    return LockView(
        reason=f"waiting for {holder}, which holds the control-plane lock until its etcd and API server work. "
        f"If it never will: kubectl -n {NAME} delete lease {CONTROL_PLANE_LEASE}"
    )
