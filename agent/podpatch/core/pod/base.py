"""Whose file is on disk, and what that means for the base: the provider's, our own, or a hand edit of our own."""

from msgspec.structs import replace

from podpatch.core.pod.changes import parse, patches_in
from podpatch.core.pod.facts import File, Hold
from podpatch.core.pod.state import Output, PodState
from podpatch.core.report import State
from podpatch.errors import Refusal
from podpatch.manifest import stamp
from podpatch.patch.rebase import rebase

RESTORE_BY_HAND = "Put the provider's file back, or reboot a node whose /etc is made anew."


def learn(record: PodState | None, file: File) -> PodState | Hold:
    """The record, brought up to date with the file. Learning the same file twice changes nothing."""
    data = file.manifest.data
    if record is None:
        if file.mark:
            cause = f"{file.name} was written by podpatch, but the state that held the provider's file is gone"
            return Hold(State.ORPHANED, f"{cause}, so it is left alone. {RESTORE_BY_HAND}")
        return PodState(file=file.name, provider=data, base=data, mode=file.mode)

    record = replace(record, file=file.name)
    if file.mode != record.imposed_mode:
        record = replace(record, mode=file.mode, imposed_mode=None)
    if not is_ours(file, record):
        return replace(record, provider=data, base=data)
    try:
        return _with_edit(record, file)
    except Refusal as refusal:
        return Hold(State.UNREADABLE, f"an edit to {file.name} is left alone: {refusal}")


def is_ours(file: File, record: PodState) -> bool:
    # The uid counts too, or an edit that drops the mark would make our patches part of the base.
    return bool(file.mark) or has_our_uid(file, record)


def has_our_uid(file: File, record: PodState) -> bool:
    return bool(file.uid) and any(output.uid == file.uid for output in record.outputs)


def is_edited(file: File, record: PodState) -> bool:
    return is_ours(file, record) and file.mark != file.revision


def origin_of(file: File, record: PodState) -> Output | None:
    """The output that the file is, or was edited from."""
    if file.mark:
        return next((it for it in record.outputs if it.mark == file.mark), None)
    return next((it for it in record.outputs if file.uid and it.uid == file.uid), None)


def _with_edit(record: PodState, file: File) -> PodState:
    origin = origin_of(file, record)
    if origin is None:
        if file.mark == file.revision:
            return record  # an old output of ours, put back
        raise Refusal("it was made on a version that podpatch no longer has", RESTORE_BY_HAND)
    output = parse(origin.data, record.file)
    if stamp.revision(output.pod) == file.revision:
        return record

    base, provider = parse(record.base, record.file), parse(record.provider, record.file)
    if origin.mark == stamp.revision(provider.pod):
        base = provider  # an edit broke the base, we went back to this, and the person starts anew from it
    base = rebase(base, output, file.manifest, patches_in(record.applied))
    # A further edit is measured from this one, so that it can undo it.
    edited = replace(origin, data=file.manifest.data)
    return replace(record, base=base.data, outputs=tuple(edited if it is origin else it for it in record.outputs))
