"""Applies a manual edit of a patched manifest to its base, except for the flags and fields that patches set."""

from collections.abc import Sequence
from typing import Any

from podpatch.errors import Refusal
from podpatch.manifest.compare import changed_keys, same
from podpatch.manifest.pod import Manifest, PodDict
from podpatch.manifest.splice import rewrite
from podpatch.manifest.stamp import with_identity_of, without_identity
from podpatch.manifest.validate import new_problems
from podpatch.patch.conflicts import FlagPart, applied_settings
from podpatch.patch.fields import FieldAddress, ItemKey, address_text, is_keyed, item_keys, leaves
from podpatch.patch.flags import FlagItems, FlagValue, edit_flags, read_flags, words_around_flags
from podpatch.patch.model import Patch
from podpatch.patch.spelling import ShellText
from podpatch.patch.steps import OWN_ANNOTATION_PREFIX, apply_patches
from podpatch.patch.target import CONTAINER_LISTS, program_for
from podpatch.programs.command.words import COMMAND_FIELDS, ContainerDict, without_command

_FIX = "Run `podpatch revert`, make the edit in the provider's file, and apply the patches again."


def rebase(base: Manifest, output: Manifest, edited: Manifest, patches: Sequence[Patch]) -> Manifest:
    """`patches` turned `base` into `output`, and someone turned that into `edited`. Returns the base with that edit."""
    original, patched, changed = (without_identity(manifest.pod) for manifest in (base, output, edited))
    try:
        pod = _ThreeWayMerge(base.pod, patches).merge((), original, patched, changed)
        if same(pod, original):
            return base
        # `revert` gives the base, so it must not depend on what only the patches add, such as a volume.
        from_edit = {problem.cause for problem in new_problems(patched, changed)}
        for problem in new_problems(original, pod):
            if problem.cause not in from_edit:
                raise Refusal(f"without the patches, {problem.cause}")
        return rewrite(base, with_identity_of(base.pod, pod))
    except Refusal as refusal:
        cause = f"this edit can't be told apart from the patches: {refusal.cause}"
        raise Refusal(cause, _FIX, file=edited.file) from None


class _ThreeWayMerge:
    """Each method takes one part of the pod in three versions, and returns the new base's. None means it is not set.

    `base` is the provider's version, `ours` is that with the patches, and `edited` is `ours` after the manual edit.
    """

    def __init__(self, base: PodDict, patches: Sequence[Patch]) -> None:
        self.patches = patches
        self.patched = {setting.subject for setting in applied_settings(apply_patches(base, patches))}

    def merge(self, address: FieldAddress, base: Any, ours: Any, edited: Any) -> Any:
        if same(ours, edited) or self.is_patched(address):
            return base
        if address and isinstance(address[-1], ItemKey) and isinstance(ours, dict):
            return self.item(address, base, ours, edited)
        if isinstance(ours, dict) and isinstance(edited, dict | None):
            merged: Any = self.mapping(address, base if isinstance(base, dict) else {}, ours, edited or {})
        elif isinstance(ours, list) and isinstance(edited, list | None):
            merged = self.sequence(address, base if isinstance(base, list) else [], ours, edited or [])
        else:
            return edited if ours is None or same(base, ours) else base
        # What is left empty goes if the edit removed it, or if only a patch had made it.
        return None if not merged and (edited is None or base is None) else merged

    def is_patched(self, address: FieldAddress) -> bool:
        is_file = address[:2] == ("metadata", "annotations") and str(address[-1]).startswith(OWN_ANNOTATION_PREFIX)
        return is_file or address in self.patched

    def mapping(self, address: FieldAddress, base: dict[str, Any], ours: dict[str, Any], edited: dict[str, Any]) -> Any:
        merged = dict(base)
        for key in ours | edited:
            value = self.merge((*address, key), base.get(key), ours.get(key), edited.get(key))
            if value is not None:
                merged[key] = value
            elif base.get(key) is not None:
                del merged[key]
        return merged

    def item(self, address: FieldAddress, base: Any, ours: dict[str, Any], edited: Any) -> Any:
        """A list item with a merge key. Edits to one that a patch added are dropped."""
        if base is None:
            return None
        if edited is None:
            return base if all(leaf in self.patched for leaf, _ in leaves(ours, address)) else None
        if len(address) != 3 or address[1] not in CONTAINER_LISTS:
            return self.mapping(address, base, ours, edited)
        command = self.command(address, base, ours, edited)
        merged = self.mapping(address, base, without_command(ours), without_command(edited))
        merged |= _command_fields(command)
        return {key: value for key, value in merged.items() if key not in COMMAND_FIELDS or key in command}

    def sequence(self, address: FieldAddress, base: list[Any], ours: list[Any], edited: list[Any]) -> list[Any]:
        keyed = {is_keyed(address, items) for items in (base, ours, edited) if items}
        if False in keyed and same(base, ours):
            return edited
        if len(keyed) > 1:
            raise Refusal(f"{address_text(address)} has two items of one name")
        old, patched, new = (dict(zip(item_keys(address, items), items, strict=True)) for items in (base, ours, edited))
        kept = {key: self.merge((*address, key), old.get(key), patched.get(key), new.get(key)) for key in old | new}
        # The base's order, unless the edit changed it. Any other item stays behind the one that it followed.
        reordered = [key for key in new if key in patched] != [key for key in patched if key in new]
        order, others = (list(new), list(old)) if reordered else (list(old), list(new))
        for index, key in enumerate(others):
            if key not in order:
                order.insert(order.index(others[index - 1]) + 1 if index else 0, key)
        return [kept[key] for key in order if kept[key] is not None]

    def command(
        self, address: FieldAddress, base: ContainerDict, ours: ContainerDict, edited: ContainerDict
    ) -> ContainerDict:
        """The base container with the edit's command and args."""
        name = base["name"]
        replaced = [key for key in COMMAND_FIELDS if (*address, key) in self.patched]
        edited = {key: value for key, value in edited.items() if key not in replaced}
        edited |= {key: ours[key] for key in replaced if key in ours}
        if same(_command_fields(ours), _command_fields(edited)):
            return base
        patched = [flag for flag in self.patched if isinstance(flag, FlagPart) and flag.container == name]
        if not patched and same(_command_fields(base), _command_fields(ours)):
            return edited
        program = program_for(name, self.patches)
        was, before, after = (read_flags(container, program) for container in (base, ours, edited))
        if words_around_flags(ours, program) != words_around_flags(edited, program):
            raise Refusal(f"it changes more than flags in the command of {name!r}, which a patch changes too")
        changes: dict[str, FlagValue | FlagItems] = {}
        for flag in changed_keys(before, after):
            old, new = before.get(flag, []), after.get(flag, [])
            parts = {subject.part for subject in patched if subject.name == flag}
            if "" not in parts:
                changes[flag] = _merge_items(flag, was.get(flag, []), old, new, parts) if parts else tuple(new)
        flags = {flag: change for flag, change in changes.items() if not isinstance(change, FlagItems)}
        items = {flag: change for flag, change in changes.items() if isinstance(change, FlagItems)}
        # The edit may have added a variable that its flag refers to.
        return edit_flags({**base, "env": edited.get("env")}, flags, items, program)


def _command_fields(container: ContainerDict) -> ContainerDict:
    return {key: container[key] for key in COMMAND_FIELDS if key in container}


def _merge_items(
    flag: str, base: list[str], ours: list[str], edited: list[str], patched: set[str]
) -> FlagValue | FlagItems:
    """What the edit changes in a list flag, other than the items that patches set."""
    if any(isinstance(value, ShellText) for value in (*base, *edited)):
        raise Refusal(f"the items of flag '{flag}' come from a variable or a command")

    def items(values: list[str]) -> list[str]:
        return [item for item in ",".join(values).split(",") if item]

    def is_patched(item: str) -> bool:
        return bool(patched & {item, item.partition("=")[0]})

    def only_in(these: list[str], those: list[str]) -> list[str]:
        return [value for value in these if value not in those]

    gone, added = only_in(ours, edited), only_in(edited, ours)
    touches_patched = any(map(is_patched, items(gone + added)))
    if base and not touches_patched and set(gone) <= set(base):
        # Whole repetitions of the flag, whose values may hold commas of their own.
        return (*only_in(base, gone), *added)
    old = [item for item in items(ours) if not is_patched(item)]
    new = [item for item in items(edited) if not is_patched(item)]
    return FlagItems(add=tuple(only_in(new, old)), remove=tuple(only_in(old, new)))
