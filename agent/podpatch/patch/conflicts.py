"""The flags and fields that each patch sets. Two patches that give one of them different values are in conflict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import FieldPath, changed_keys, same
from podpatch.manifest.strategic import is_directive
from podpatch.patch.fields import FieldAddress, ItemKey, address_of, address_text, canonical, leaves
from podpatch.patch.merges import follow
from podpatch.patch.model import Patch
from podpatch.patch.steps import Step, path_in_merge
from podpatch.patch.target import all_containers, flags_of, program_for
from podpatch.programs.command.words import COMMAND_FIELDS


class FlagPart(NamedTuple):
    """A container's flag, or one part of its value."""

    container: str
    name: str
    part: str = ""  # a key of a k=v,k=v flag or an item of an a,b,c one; empty for the whole flag


class Setting(NamedTuple):
    """One value that one patch sets."""

    subject: FlagPart | FieldAddress | str  # a flag, a field of the pod, a file, or the mode
    value: Any  # None: the patch removes it
    patch: Patch
    path: FieldPath | Callable[[], FieldPath]  # in the patch; a function where it is slow to find

    def resolved_path(self) -> FieldPath:
        return self.path() if callable(self.path) else self.path


class PatchConflict(NamedTuple):
    earlier: Setting
    later: Setting

    def refusal(self, hint: str = "") -> Refusal:
        one, other, subject = self.earlier.patch, self.later.patch, self.later.subject
        if isinstance(subject, FlagPart):
            subject = f"--{subject.name}" + (f" ({subject.part})" if subject.part else "")
        elif not isinstance(subject, str):
            subject = address_text(subject)
        place = one.place(*self.earlier.resolved_path())
        cause = f"{other.name!r} and {one.name!r} ({place}) give {subject} different values"
        ours, theirs = (one, other) if other.kubeadm else (other, one)
        fix = f"Keep one, or add 'overrides: [{theirs.name}]' to {ours.name!r}."
        for winner, loser in ((one, other), (other, one)):
            if PurePath(loser.source.name).name in (PurePath(name).name for name in winner.overrides):
                fix = f"'overrides' takes a patch's name, not its file's: write {loser.name!r} in {winner.name!r}."
        if one.name == other.name:
            fix = "Keep one, or give each a 'name' and let one list the other under 'overrides'."
        return other.refusal(cause, f"{fix} {hint}".strip(), *self.later.resolved_path())


def declared_settings(patch: Patch) -> Iterator[Setting]:
    """The settings that are known from the patch alone, without a manifest."""
    yield from _flag_settings(patch, patch.container or patch.pod)
    yield from _merge_settings(patch)
    yield from _file_settings(patch, patch.container or patch.pod)
    yield from mode_setting(patch)


def mode_setting(patch: Patch) -> Iterator[Setting]:
    if patch.mode is not None:
        yield Setting("mode", patch.mode, patch, ("mode",))


def applied_settings(steps: Sequence[Step]) -> Iterator[Setting]:
    """What the patches changed when they were applied, and what they set to the value that it already had."""
    patches = [step.patch for step in steps if step.patch.program]
    for step in steps:
        if step.path == ("flags",):
            yield from _flag_settings(step.patch, step.container)
        elif step.path == ("files",):
            yield from _file_settings(step.patch, step.container)
        else:
            yield from _merge_settings(step.patch) if step.path == ("merge",) else _operation_settings(step)
            yield from _changes(step, patches)


def conflicts(settings: Iterable[Setting]) -> Iterator[PatchConflict]:
    """Every pair of settings that disagree, unless one patch is allowed to win."""
    seen: dict[object, dict[str, dict[str, list[Setting]]]] = {}  # by flag or field, then by part, then by value
    for setting in settings:
        subject, patch = setting.subject, setting.patch
        whole, part = (subject[:2], subject.part) if isinstance(subject, FlagPart) else (subject, "")
        value, parts = canonical(setting.value), seen.setdefault(whole, {})
        for their_part in (part, "") if part else parts:  # a whole flag is also compared with its keys and items
            for their_value, earlier in parts.get(their_part, {}).items():
                if their_part != part or their_value != value:
                    yield from (
                        PatchConflict(other, setting) for other in earlier if not _may_differ(other.patch, patch)
                    )
        parts.setdefault(part, {}).setdefault(value, []).append(setting)


def _may_differ(earlier: Patch, later: Patch) -> bool:
    return earlier is later or earlier.name in later.overrides or bool(earlier.kubeadm and later.kubeadm)


def _flag_settings(patch: Patch, container: str) -> Iterator[Setting]:
    for name, value in patch.flags.items():
        key = patch.flag_path(name)
        if isinstance(value, Mapping):
            yield from (Setting(FlagPart(container, name, part), value[part], patch, (*key, part)) for part in value)
        else:
            yield Setting(FlagPart(container, name), (value,) if isinstance(value, str) else value, patch, key)
    for name, items in patch.items.items():
        wanted = dict.fromkeys(items.add, True) | dict.fromkeys(items.remove, None)
        for item, is_added in wanted.items():
            yield Setting(FlagPart(container, name, item), is_added, patch, patch.flag_path(name))
        for part, sign, text in (item.partition("=") for item in items.add):
            if sign:  # the item k=v is also the key k, which another patch may set by name
                yield Setting(FlagPart(container, name, part), text, patch, patch.flag_path(name))


def _file_settings(patch: Patch, container: str) -> Iterator[Setting]:
    for path, text in patch.files.items():
        yield Setting(f"the file {path} in {container}", text, patch, ("files", path))
    for path, mode in patch.file_modes.items():
        yield Setting(f"the mode of {path} in {container}", mode, patch, ("files", path, "mode"))


def _merge_settings(patch: Patch) -> Iterator[Setting]:
    for address, value in leaves(patch.merge, whole_lists=True):
        if not any(isinstance(step, str) and is_directive(step) for step in address):
            yield Setting(address, value, patch, partial(path_in_merge, patch, address))


def _operation_settings(step: Step) -> Iterator[Setting]:
    """What an `add` or `replace` has put at its path, if no later operation has moved or changed it."""
    item_cache: dict[int, list[ItemKey]] = {}
    for index in step.operations:
        operation = step.patch.json_patch[index]
        path, value = follow(step.after, operation["path"])
        is_there = len(path) == operation["path"].count("/") and same(value, operation.get("value"))
        if is_there and operation["op"] in ("add", "replace"):
            for address, leaf in leaves(value, address_of(step.after, path, item_cache), whole_lists=True):
                if not _is_command_item(address):
                    yield Setting(address, leaf, step.patch, ("jsonPatch", index))


def _changes(step: Step, patches: Sequence[Patch]) -> Iterator[Setting]:
    before, after = dict(leaves(step.before)), dict(leaves(step.after))
    for address in changed_keys(before, after):
        if not _is_command_item(address):
            yield Setting(address, after.get(address), step.patch, partial(step.path_for_field, address))
    earlier = all_containers(step.before)
    for name, container in all_containers(step.after).items():
        if name in earlier and not all(
            same(earlier[name].get(field), container.get(field)) for field in COMMAND_FIELDS
        ):
            program = program_for(name, patches)
            old, new = flags_of(earlier[name], program) or {}, flags_of(container, program) or {}
            for flag in changed_keys(old, new):
                # Where a patch appends a flag that is already there, it sets only that last value.
                values = new[flag][-1:] if flag in new and new[flag][:-1] == old.get(flag) else new.get(flag)
                yield Setting(FlagPart(name, flag), values, step.patch, partial(step.path_for_flag, flag))


def _is_command_item(address: FieldAddress) -> bool:
    """A container's command and args are compared as flags, since one word may be a whole shell line."""
    return len(address) == 5 and address[3] in COMMAND_FIELDS and isinstance(address[4], ItemKey)
