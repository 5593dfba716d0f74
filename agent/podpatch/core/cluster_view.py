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
    WAIT = "wait"  # for the canary or the spread. The agent is not Ready, which holds the rolling update back
    DEFERRED = "deferred"  # by a freeze or a closed stage. The agent is Ready on its last verified patches
    CANARY = "canary"  # this node is the canary, and its attempt is on the Lease
    APPROVED = "approved"  # the change has passed elsewhere (or is a revert), and it is this node's turn
    HALTED = "halted"  # the rollout has failed


class Approval(Struct, frozen=True):
    """The cluster's answer to whether this node may start one change now."""

    status: ApprovalStatus
    reason: str = ""
    until: float = 0  # as Blocker.until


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
    # What a node with no verified patches of its own runs while the desired ones are blocked.
    previous_patches: tuple[Source, ...] | None = None
    # Set while the rollout is rolled back: these replace the agent's own patches. Empty means no patches at all.
    rollback_patches: tuple[Source, ...] | None = None
    lock: LockView = LockView()
    baking: bool = False  # the rollout of the desired patches is in progress, or a stage of it bakes
    network: NodeNetwork = NodeNetwork()
    services: tuple[ServicePort, ...] | None = ()  # a few, on a canary only. None while they are being listed
    stop_by: float | None = None  # the agent was told to stop, and undoes a change that is unverified at this uptime
    retries: str | None = None  # when this changes, the node forgets its failures
    resumed: str | None = None  # when this changes, a `revert` that was run on the node ends
