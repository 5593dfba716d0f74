"""What a node says about itself. Endpoints, metrics, the Node's annotation and `status` are all views of this."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

from podpatch.core.cluster_view import Switch, WaitKind
from podpatch.core.digest import NO_PATCHES


class State(StrEnum):
    # Up to date.
    PATCHED = "patched"  # the pod was seen to work with every patch
    WRITTEN = "written"  # on disk, and not checked since --no-verify said so
    UNPATCHED = "unpatched"  # no patch selects the pod any more, and the provider's file is back
    # In progress.
    WAITING = "waiting"  # for the pod's first start, the node's labels, the canary, the spread or the API server
    APPLYING = "applying"
    UNVERIFIED = "unverified"  # on disk, but not yet seen to work
    # Left alone on purpose.
    SKIPPED = "skipped"  # `versions` leaves the pod with no patch at all
    PAUSED = "paused"
    REVERTED = "reverted"  # paused, on the provider's file
    # Failures.
    ROLLED_BACK = "rolled-back"  # the change failed here, and the pod works without it
    FAILED = "failed"  # the change failed here, and what replaced it has not been seen to work either
    HELD = "held"  # the change failed on another node
    SICK = "sick"  # the pod failed its check before any change
    REFUSED = "refused"  # the patches can't be read, or can't be applied to this node's base
    MISSING = "missing"  # no manifest names the pod
    UNREADABLE = "unreadable"  # the manifest, or an edit to it, can't be understood
    SHADOWED = "shadowed"  # a second file names the pod
    ORPHANED = "orphaned"  # the manifest is podpatch's output, but its base is lost
    CONTESTED = "contested"  # another writer keeps undoing the patches
    BLOCKED = "blocked"  # the manifest or the state can't be written


UP_TO_DATE = frozenset({State.PATCHED, State.WRITTEN, State.UNPATCHED})
IN_PROGRESS = frozenset({State.WAITING, State.APPLYING, State.UNVERIFIED})
LEFT_ALONE = frozenset({State.SKIPPED, State.PAUSED, State.REVERTED})
FAILURES = frozenset(State) - UP_TO_DATE - IN_PROGRESS - LEFT_ALONE


class Outcome(StrEnum):
    """How a change ended on this node."""

    PASSED = "passed"
    CRASHED = "crashed"
    UNHEALTHY = "unhealthy"  # it did not pass its check in time
    BROKE_CHECK = "broke-check"  # the same, and that check had passed on the old pod
    NOT_STARTED = "not-started"  # the kubelet refused it, or was stuck


# What a node asks approval for in place of a change's key, when it only goes back to the provider's file.
REVERT = "revert"


class Override(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One flag or field in which the manifest on disk differs from the provider's. None means that it is not set."""

    field: str  # "--v" for a flag, else a path such as "spec.containers[kube-proxy].resources.requests.cpu"
    provider: str | None = None
    running: str | None = None
    patch: str = ""
    provider_changed: bool = False  # since the patch first overrode it on this node
    provider_was: str | None = None


class PodReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pod: str
    state: State
    reason: str = ""  # may quote a manifest or a patch: never served on the agent's port
    log_tail: str = field(default="", name="last_words")  # likewise
    revision: str = ""  # the content hash of the manifest on disk, as in its podpatch/revision annotation
    image: str = ""
    patches: tuple[str, ...] = ()  # names of the patches that are in the manifest on disk
    desired_patches: tuple[str, ...] = ()  # names of those that the DaemonSet asks for on this node
    changed_patches: tuple[str, ...] = ()  # those of them that are new or edited since the last verified ones
    change_summary: tuple[str, ...] = ()  # how `change` differs from what ran before it: "--v: 2 -> 4"
    overrides: tuple[Override, ...] = ()
    since: str = ""  # when the manifest on disk was verified, in RFC 3339; for people only
    until: Annotated[datetime, Meta(tz=True)] | None = None  # the latest end of the wait in `reason`; for people only
    blocker: str = ""  # the name of the blocker that `reason` comes from
    wait: WaitKind | None = None  # set if that blocker is the rollout
    one_node_at_a_time: bool = False  # it runs etcd or an API server
    warning: str = ""  # what the restart under way costs the cluster
    stable: bool = False  # no attempt is under way, and the pod works on the best patches that it may run now
    healthy: bool | None = None  # right now; None: not known yet, or the pod has no check
    change: str = ""  # the canary's key for the desired patches on this pod and image
    outcome: Outcome | None = None  # of `change` on this node; None until an attempt has ended
    failure: str = ""  # what went wrong in that attempt. Unlike `reason`, it stays through a pause
    failed_after_passing: bool = False  # `change` had passed on this node before it failed
    failed_in_preflight: bool = False  # so nothing was restarted
    failed_changes: tuple[tuple[str, Outcome], ...] = ()  # the latest other changes that have failed on this node
    running_change: str = ""  # the key of the patches in the manifest on disk
    running_digest: str = ""  # the digest of the revision that they come from
    fallback: str = ""  # the key of the earlier patches that stand in for a failed `change`
    fallback_digest: str = ""
    fallback_is_own: bool = False  # this node has verified those patches itself, perhaps on an earlier image
    fallback_outcome: Outcome | None = None
    asks: str = ""  # the change key (or REVERT) that the node is ready to start, once ClusterView.approvals lets it
    trying: str = ""  # the change key of the attempt under way, unless that is a rollback
    trial_seconds: float = 0  # the longest that an attempt at `asks` or `trying` can take
    restarts: int = 0  # of the pod's containers since podpatch started it, or of the `change` that failed by them
    failing_check: str = ""  # a patch's own check that fails now. The change has been judged, so this is only a warning
    repairs: int = 0  # since the agent started
    repair_cause: str = ""  # of the last repair: "reboot" or "drift"
    rollbacks: int = 0  # since the agent started
    gap_seconds: float | None = None  # in the last handover, from the first write until the new instance worked

    @property
    def attempted_patches(self) -> tuple[str, ...]:
        """The patches to name in a message about the change: the new or edited ones, or else all that remain."""
        return self.changed_patches or self.desired_patches

    @property
    def should_work(self) -> bool:
        """Whether its state alone suggests a working pod. A "deferred" one is frozen, or its stage is not open."""
        not_changing = UP_TO_DATE | LEFT_ALONE | {State.HELD, State.ROLLED_BACK}
        return self.state in not_changing or self.blocker == "deferred"


class NodeReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pods: tuple[PodReport, ...] = ()
    problem: str = ""  # what stops the whole node, such as unreadable patches, state of a newer release, or the lock
    ready: bool = False  # what /readyz says
    settled: bool = False  # every pod has reached a final state, good or bad
    switch: Switch = Switch.RUN  # the one that the agent was following, which may be a local `revert`
    target: str = ""  # the digest of the patches that the pods' `change` is about. Empty until the ledger is read
    rolled_back: bool = False  # those stand in for the DaemonSet's patches, which were rolled back
    state_deleted: bool = False  # under Switch.UNINSTALL: podpatch keeps nothing about the node's pods

    def digest_in(self, pod: PodReport) -> str:
        """Of the patches that the pod runs, or "" if unknown. If the target would leave it as it is, it runs that."""
        is_done = pod.state in UP_TO_DATE | {State.SKIPPED} or (pod.state is State.HELD and not pod.blocker)
        if pod.running_change == pod.change and (pod.change or is_done):
            return self.target
        return pod.running_digest or ("" if pod.patches else NO_PATCHES)
