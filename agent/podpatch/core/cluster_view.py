"""What the node's loop knows of the cluster. The loop works from the latest view, and never waits for a newer one."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from podpatch.core.network import NodeNetwork, ServicePort
from podpatch.patch.source import Source


class Switch(StrEnum):
    """The operator's off switch, weakest first."""

    RUN = "run"
    PAUSE = "pause"  # write nothing
    REVERT = "revert"  # restore the provider's files, then pause
    UNINSTALL = "uninstall"  # as REVERT, then delete the node's state


class ApprovalStatus(StrEnum):
    WAIT = "wait"  # for the canary or a wave
    DEFERRED = "deferred"  # by a freeze, a closed stage or a maintenance window. The agent is Ready meanwhile
    CANARY = "canary"  # this node is the first of its stage to try the change
    APPROVED = "approved"  # the change has passed elsewhere (or is a revert), and it is this node's turn
    HALTED = "halted"  # the rollout has failed


class WaitKind(StrEnum):
    """What in the cluster a node waits for. The details are in the ledger: see core/rollout/permits.py."""

    LEDGER = "ledger"
    FREEZE = "freeze"
    STAGE = "stage"
    WINDOW = "window"
    CANARY = "canary"
    WAVE = "wave"


class Approval(Struct, frozen=True):
    """The cluster's answer to whether this node may start one change now."""

    status: ApprovalStatus
    reason: str = ""
    wait: WaitKind | None = None


class Target(Struct, frozen=True):
    """The patches that the ledger assigns to the node. They take the place of those in the agent's own pod."""

    digest: str
    sources: tuple[Source, ...] | None  # None if no ControllerRevision has them any more, but the node's state does
    revision: int = 0  # the number of the newest ControllerRevision that has them
    rolled_back: bool = False  # they stand in for the DaemonSet's patches, which were rolled back


class RolloutSummary(Struct, frozen=True, kw_only=True):
    """The rollout of the DaemonSet's patches, for the agent's metrics."""

    revisions: Mapping[str, int]  # by digest
    desired: str
    phase: str
    stage: int  # counted from 1
    blocked_by: str  # a node


class LockView(Struct, frozen=True):
    """The control-plane lock, under which etcd and the API server restart."""

    granted: bool = False
    reason: str = "asking for the control-plane lock"  # why it is not


class ClusterView(Struct, frozen=True, kw_only=True):
    labels: Mapping[str, str] | None = None  # None until the Node has been read; the loop then uses its cache
    allocatable: Mapping[str, str] | None = None  # the Node's status.allocatable
    switch: Switch | None = None  # None until the Node and the Lease have been read; likewise cached
    force: bool = False  # the revert that `switch` asks for was ordered with --force
    api_reachable: bool | None = None  # False while it hangs, too. None: not known, or there is no cluster
    # By change key, or REVERT. A change that is not listed waits. None: there is no cluster, so nothing waits.
    approvals: Mapping[str, Approval] | None = None
    target: Target | None = None  # None until the ledger has been read
    # What a node with no good patches of its own runs while the target is blocked.
    previous_patches: tuple[Source, ...] | None = None
    rolled_back: tuple[str, ...] | None = None  # the digests of patches that are no fallback; cached like the labels
    remembered: str | None = None  # the ledger and the stops, for the node to store in case the Lease is lost
    agent_is_current: bool = True  # its pod has the DaemonSet's newest patch files
    rollout: RolloutSummary | None = None
    lock: LockView = LockView()
    baking: bool = False  # the rollout of the desired patches is in progress, or a stage of it bakes
    network: NodeNetwork = NodeNetwork()
    services: tuple[ServicePort, ...] | None = ()  # a few, on a canary only. None while they are being listed
    stop_by: float | None = None  # the agent was told to stop, and undoes a change that is unverified at this uptime
    retries: str | None = None  # when this changes, the node forgets its failures
    resumed: str | None = None  # when this changes, a `revert` that was run on the node ends
