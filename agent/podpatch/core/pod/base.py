"""Keeping a pod's base up to date. The file on disk is the provider's, podpatch's output, or a hand edit of that."""

from msgspec.structs import replace

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import content_hash_of, parse, patches_in, revert_target
from podpatch.core.pod.desired import NodeConfig
from podpatch.core.pod.handover import is_nudged
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.phases import Idle
from podpatch.core.pod.state import Output, Owner, PodState
from podpatch.core.report import State
from podpatch.errors import Refusal
from podpatch.patch.rebase import rebase

RESTORE_BY_HAND = "Put the provider's file back, or reboot a node whose /etc is recreated at boot."
_RECOVER = "A revert restores POD.base from the state folder, if that is intact and the file has no hand edit. If not:"
_OWNED_BY = {
    Owner.LOCAL: "`podpatch apply` or `podpatch run` on this node. To hand it over, run `podpatch revert` there.",
    Owner.DAEMONSET: "the podpatch DaemonSet. Change its patches there, or take the pod over with `apply --force`.",
}


def refresh(state: PodState | None, file: ManifestFile, config: NodeConfig, boot: str) -> PodState | Blocker:
    """The pod's state, brought up to date with the file on disk and with a reboot. It is idempotent."""
    if state and state.owner is not config.owner:
        if not (config.force and config.owner is Owner.LOCAL):
            reason = f"{file.manifest.name} is managed by {_OWNED_BY[state.owner]}"
            return Blocker(State.REFUSED, reason, name="other-owner")
        state = replace(state, owner=config.owner)
    updated = update_base(state, file, config.owner)
    if isinstance(updated, Blocker):
        if not (state and config.reverting):
            return updated
        updated = replace(state, file=file.name)  # a revert works even after an edit that podpatch can't merge
    if state is None and config.retry:
        updated = updated.after_retry()
    if updated.boot != boot:
        updated = replace(updated, repairs=(), interrupted_repairs=0, backoff_until=0)
        return replace(updated, boot=boot, rebooted=bool(updated.boot), verified="")
    return updated


def update_base(state: PodState | None, file: ManifestFile, owner: Owner) -> PodState | Blocker:
    data = file.manifest.data
    if state is None:
        if file.stamped_hash or is_nudged(file.manifest):
            cause = f"{file.name} was written by podpatch, but the state that held the provider's file is gone"
            return Blocker(State.ORPHANED, f"{cause}, so it is left alone. {_RECOVER} {RESTORE_BY_HAND}")
        return PodState(owner=owner, file=file.name, provider=data, base=data, mode=file.mode)

    state = replace(state, file=file.name)
    if file.mode != state.imposed_mode:
        state = replace(state, mode=file.mode, imposed_mode=None)
    if not is_output(file, state):
        # The provider's file from before the first patch is kept, to report what the provider has changed since.
        first = state.first_provider or (state.provider if state.outputs else data)
        return replace(state, provider=data, base=data, first_provider=b"" if first == data else first)
    try:
        return _with_hand_edit(state, file)
    except Refusal as refusal:
        return Blocker(State.UNREADABLE, f"an edit to {file.name} is left alone: {refusal}")


def without_manifest(state: PodState) -> PodState:
    """The kubelet stops a pod whose file is gone. If the file comes back, that start is no crash."""
    return replace(state, verified="", phase=Idle())


def is_output(file: ManifestFile, state: PodState) -> bool:
    """Whether podpatch wrote the file, perhaps before a hand edit."""
    # The uid counts too, or an edit that drops the annotation would make the patches part of the base.
    return bool(file.stamped_hash) or has_generated_uid(file, state) or is_nudged(file.manifest)


def has_generated_uid(file: ManifestFile, state: PodState) -> bool:
    return bool(file.uid) and any(output.uid == file.uid for output in state.outputs)


def is_edited(file: ManifestFile, state: PodState) -> bool:
    """Whether podpatch wrote the file, and its content no longer matches its podpatch/revision annotation."""
    return is_output(file, state) and file.stamped_hash != file.content_hash


def origin_of(file: ManifestFile, state: PodState) -> Output | None:
    """The output that the file is, or was edited from."""
    if file.stamped_hash:
        return state.output_by_hash(file.stamped_hash)
    return next((output for output in state.outputs if file.uid and output.uid == file.uid), None)


def _with_hand_edit(state: PodState, file: ManifestFile) -> PodState:
    """If someone has edited podpatch's output, make the same edit in the base, so that it outlasts the patches."""
    origin = origin_of(file, state)
    if origin is None:
        if file.stamped_hash == file.content_hash:
            return state  # someone has put an old output back
        if is_nudged(file.manifest):  # perhaps in the handover back to the provider's file, which saves no output
            restored = parse(revert_target(state), state.file)
            if file.content_hash == content_hash_of(restored):
                return state
            # podpatch's last write had no patches and no podpatch/revision annotation, so all that differs is an edit.
            if not state.applied_change and not file.stamped_hash:
                return replace(state, base=rebase(restored, restored, file.manifest, ()).data)
        raise Refusal("it was made on a version that podpatch no longer has", RESTORE_BY_HAND)
    output = parse(origin.data, state.file)
    if content_hash_of(output) == file.content_hash:
        return state

    base, provider = parse(state.base, state.file), parse(state.provider, state.file)
    if origin.content_hash == content_hash_of(provider):
        base = provider  # an earlier edit broke the base and was rolled back, so this edit starts from scratch
    base = rebase(base, output, file.manifest, patches_in(state.applied))
    # The next edit is compared with this one, so that it can undo it.
    edited = replace(origin, data=file.manifest.data)
    return replace(
        state, base=base.data, outputs=tuple(edited if output is origin else output for output in state.outputs)
    )
