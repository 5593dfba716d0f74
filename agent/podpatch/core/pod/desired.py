"""What a pod should run: the target that its patches give, and what to fall back on while that is not possible."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, Switch
from podpatch.core.digest import digest_of
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import (
    Candidate,
    load,
    parse,
    patch_set_for,
    profiles_in,
    render_candidate,
    revert_target,
    unpatched,
)
from podpatch.core.pod.ids import NO_CHANGE, ChangeKey
from podpatch.core.pod.state import Owner, PatchSet, PodState
from podpatch.core.report import REVERT, State
from podpatch.errors import Refusal
from podpatch.manifest.pod import Manifest
from podpatch.patch.document import selects
from podpatch.patch.health import Health
from podpatch.patch.source import Source

NO_NODE_YET = Blocker(State.WAITING, "waiting for the API server to give this node's labels")
NO_LABELS = Blocker(State.REFUSED, "a patch has a `nodes` selector, and the node's labels are not known. Give --label.")


@dataclass(frozen=True, kw_only=True)
class NodeConfig:
    """What is asked of the whole node in one iteration: by the patches, the cluster and the command line."""

    owner: Owner
    sources: tuple[Source, ...] | Refusal
    labels: Mapping[str, str] | None = None
    cluster: ClusterView = ClusterView()  # noqa: RUF009
    rolled_back: tuple[str, ...] = ()  # the digests of patches that are no fallback any more
    switch: Switch = Switch.RUN
    force: bool = False
    verify: bool = True
    max_repairs: int = 10
    retry: bool = False

    @property
    def in_cluster(self) -> bool:
        return self.cluster.approvals is not None

    @property
    def reverting(self) -> bool:
        return self.switch in (Switch.REVERT, Switch.UNINSTALL)

    @property
    def is_rolled_back(self) -> bool:
        """Whether `sources` stand in for the DaemonSet's patches, which were rolled back."""
        return self.cluster.target is not None and self.cluster.target.rolled_back and not self.reverting

    @cached_property
    def pods(self) -> set[str]:
        """The names of the pods that a patch selects on this node."""
        if isinstance(self.sources, Refusal):
            return set()
        return {patch.pod for patch in load(self.sources) if selects(patch, self.labels)}

    def patches_for(self, pod: str) -> PatchSet | Blocker:
        """A Blocker if the patches are not known. That is never taken for "no patches", which would revert the pod."""
        if self.reverting:
            return PatchSet()
        if isinstance(self.sources, Refusal):
            return Blocker(State.REFUSED, str(self.sources))
        if self.labels is None and self.in_cluster:
            return NO_NODE_YET
        if self.labels is None and any(patch.needs_labels for patch in load(self.sources) if patch.pod == pod):
            return NO_LABELS
        return patch_set_for(pod, self.sources, self.labels)

    def previous_patches_for(self, pod: str) -> PatchSet:
        """The patches that last completed the node's stage, for a node that has no good ones of its own."""
        if self.cluster.previous_patches and not self.reverting:
            with suppress(Refusal):
                return patch_set_for(pod, self.cluster.previous_patches, self.labels)
        return PatchSet()

    def approval_of(self, candidate: Candidate) -> Approval | None:
        return (self.cluster.approvals or {}).get(candidate.change or REVERT)

    def approval_status(self, candidate: Candidate) -> ApprovalStatus | None:
        approval = self.approval_of(candidate)
        return approval.status if approval else None


@dataclass(frozen=True, kw_only=True)
class Desired:
    config: NodeConfig
    target: Candidate | Blocker  # a Blocker if the patches are not known, or don't apply to this base
    applied: Candidate | None  # the patches that were last written, on the present base
    # What to run when the target has failed or is blocked, best first.
    last_good: Candidate  # the last verified patches, else the cluster's previous ones, else `base` itself
    base: Candidate
    provider: Candidate  # the base without its hand edits
    verified_change: ChangeKey  # that of `last_good`, if this node has verified those patches itself

    def is_last_verified(self, candidate: Candidate) -> bool:
        return bool(candidate.change) and candidate.change == self.verified_change

    @property
    def fallbacks(self) -> tuple[Candidate, ...]:
        return self.last_good, self.base, self.provider

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return (self.target, *self.fallbacks) if isinstance(self.target, Candidate) else self.fallbacks


def desired_for(state: PodState, config: NodeConfig) -> Desired:
    base = parse(revert_target(state) if config.reverting else state.base, state.file)
    patches = config.patches_for(base.name)
    target = patches if isinstance(patches, Blocker) else render_candidate(base, patches)
    if isinstance(target, Refusal):
        target = Blocker(State.REFUSED, str(target))
    applied = _patched(base, state.applied)

    # The patches' timeouts hold for the unpatched pod too. Their checks don't, since they may need the patches.
    patched = target if isinstance(target, Candidate) and target.change else applied
    health = patched.health._replace(url="", checks=()) if patched else Health()
    if isinstance(target, Candidate) and not target.change:
        target = replace(target, restores_base=True, health=health)

    edited, provider = (
        replace(unpatched(parse(data, state.file)), health=health) for data in (state.base, state.provider)
    )
    last_good, is_own = _last_good(base, state, config)
    return Desired(
        config=config,
        target=target,
        applied=applied,
        last_good=last_good or edited,
        base=edited,
        provider=provider,
        verified_change=last_good.change if last_good and is_own else NO_CHANGE,
    )


def _last_good(base: Manifest, state: PodState, config: NodeConfig) -> tuple[Candidate | None, bool]:
    """The patches to fall back on, and whether they are the ones that this node has last verified."""
    previous = _patched(base, config.previous_patches_for(base.name))
    if state.good is None:
        return previous, False
    own = _patched(base, state.good)
    if own and previous and own.change == previous.change:
        return previous, True  # a later revision may have been halted for what it does to other pods or nodes
    # etcd and the API server may not work without their patches, so they keep them until a wave takes them back.
    may_need_them = any(profile.one_node_at_a_time for profile in profiles_in(base))
    if digest_of(state.good.sources) in config.rolled_back and not may_need_them:
        return previous, False
    return own, True


def _patched(base: Manifest, patch_set: PatchSet) -> Candidate | None:
    candidate = render_candidate(base, patch_set)
    return candidate if isinstance(candidate, Candidate) and candidate.change else None
