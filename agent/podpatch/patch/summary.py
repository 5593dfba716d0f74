"""How two pods, or two sets of patches, differ: flag by flag and field by field."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import changed_keys, same
from podpatch.manifest.pod import PodDict
from podpatch.manifest.stamp import without_identity
from podpatch.patch.fields import FieldAddress, ItemKey, address_text, is_keyed, item_keys, merge_key
from podpatch.patch.files import without_files
from podpatch.patch.flags import FlagValue, read_flags, words_around_flags
from podpatch.patch.model import Patch
from podpatch.patch.steps import apply_patches
from podpatch.patch.target import CONTAINER_LISTS, program_for
from podpatch.programs.command.words import COMMAND_FIELDS, without_command

REMOVED = "(removed)"

_LONG = 200
_SENSITIVE_FIELD = re.compile(
    r"^files\[|^jsonPatch|^metadata\.annotations|\.(env\[.*\]\.value|env|command|args|httpHeaders)$"
    r"|--\S*(token|password|secret|secret-key|api-key)$"
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*@")


class Difference(NamedTuple):
    field: str  # --v, spec.containers[kube-proxy].image, files[/etc/policy.yaml], spec.containers[sidecar] --v
    before: str | None  # None: not set
    after: str | None
    patch: str = ""  # the name of the patch behind it, where that is known
    pod: str = ""  # only from patch_set_differences

    def __str__(self) -> str:
        return f"{self.field.removeprefix('--')}: {_brief(self.before)} -> {_brief(self.after)}"

    @property
    def sensitive(self) -> bool:
        """Whether the values may hold a secret or long text, and so must stay out of Nodes, Events and logs."""
        values = (self.before or "", self.after or "")
        return bool(_SENSITIVE_FIELD.search(self.field)) or any(
            len(value) > _LONG or "\n" in value or _URL_WITH_PASSWORD.search(value) for value in values
        )


def differences(before: PodDict, after: PodDict, patches: Sequence[Patch] = ()) -> tuple[Difference, ...]:
    """Flags first, then other fields. The uid and podpatch's annotations don't count.

    `patches` are used only for their `program`, to find a container's flags.
    """
    (old, old_files), (new, new_files) = without_files(without_identity(before)), without_files(without_identity(after))
    found = list(_changed(old_files, new_files))
    containers = [str(container.get("name")) for container in new["spec"]["containers"]]
    main = next((name for name in containers if name == new["metadata"]["name"]), containers[0])
    commands: dict[FieldAddress, tuple[dict[str, Any], dict[str, Any]]] = {}
    found += _field_differences((), old, new, commands)
    for address, (one, other) in commands.items():
        name = str(other.get("name"))
        prefix = "" if name == main else f"{address_text(address)} "
        found += _command_differences(address, one, other, prefix, program_for(name, patches))
    return tuple(sorted(found, key=lambda difference: not difference.field.startswith("--")))


def patch_differences(base: PodDict, applied: Sequence[Patch]) -> tuple[Difference, ...]:
    """What `Rendered.applied` changes in the base, each with the last patch that changed it."""
    steps = apply_patches(base, applied)
    patch_by_field: dict[str, str] = {}
    if len(applied) > 1:
        for patch, group in groupby(steps, key=lambda step: step.patch):
            own = list(group)
            for difference in differences(own[0].before, own[-1].after, applied):
                patch_by_field[difference.field] = patch.name
    total = differences(base, steps[-1].after, applied) if steps else ()
    return tuple(
        difference._replace(patch=patch_by_field.get(difference.field, steps[-1].patch.name)) for difference in total
    )


def pending_differences(running: PodDict, base: PodDict, applied: Sequence[Patch]) -> tuple[Difference, ...]:
    """What `applied` would change in the running pod. A value that only returns to the base's names no patch."""
    steps = apply_patches(base, applied)
    patch_by_field = {difference.field: difference.patch for difference in patch_differences(base, applied)}
    found = differences(running, steps[-1].after if steps else base, applied)
    return tuple(difference._replace(patch=patch_by_field.get(difference.field, "")) for difference in found)


def mode_difference(before: int | None, applied: Sequence[Patch]) -> tuple[Difference, ...]:
    """The change to the manifest's permissions, if there is one. `before` is None where they are not known."""
    last = next((patch for patch in reversed(applied) if patch.mode is not None), None)
    if last is None or last.mode == before:
        return ()
    return (Difference("file mode", "(unknown)" if before is None else f"{before:04o}", f"{last.mode:04o}", last.name),)


def patch_set_differences(before: Sequence[Patch], after: Sequence[Patch]) -> tuple[Difference, ...]:
    """How two sets of patches differ, without a manifest. A value of None means that a patch leaves the field alone."""
    old, new = _settings_by_patch(before), _settings_by_patch(after)
    return tuple(
        difference._replace(pod=key[0], patch=key[1])
        for key in old | new
        for difference in _changed(old.get(key, {}), new.get(key, {}))
    )


def _changed(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Difference]:
    return (Difference(key, old.get(key), new.get(key)) for key in changed_keys(old, new))


def _brief(value: str | None) -> str:
    if value is not None and "\n" in value:
        return f"(text of {len(value):,} characters)"
    return "(unset)" if value is None else value or '""'


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _field_differences(
    address: FieldAddress, old: Any, new: Any, commands: dict[FieldAddress, Any]
) -> Iterator[Difference]:
    """A container whose command or args changed is put into `commands`, to be compared by its flags."""
    if same(old, new):
        return
    old_parts, new_parts = _parts(address, old), _parts(address, new)
    if old_parts is None or new_parts is None or not (old_parts or new_parts):
        yield Difference(address_text(address), _text(old), _text(new))
        return
    if len(address) == 3 and address[1] in CONTAINER_LISTS and old and new:
        commands[address] = (old, new)
        old_parts, new_parts = without_command(old), without_command(new)
    for key in old_parts | new_parts:
        yield from _field_differences((*address, key), old_parts.get(key), new_parts.get(key), commands)
    old_order = [item.key for item in old_parts if isinstance(item, ItemKey) and item in new_parts]
    new_order = [item.key for item in new_parts if isinstance(item, ItemKey) and item in old_parts]
    if old_order != new_order:
        yield Difference(f"{address_text(address)} (order)", ", ".join(old_order), ", ".join(new_order))


def _parts(address: FieldAddress, value: Any) -> dict[Any, Any] | None:
    """A mapping's fields, or a list's items by their merge key. None for a value that is shown whole."""
    if isinstance(value, dict):
        is_item = address and isinstance(address[-1], ItemKey)
        in_address = merge_key(address[:-1]) if is_item and len(value) > 1 else None  # so it need not be shown again
        return {key: child for key, child in value.items() if key != in_address}
    if isinstance(value, list) and is_keyed(address, value):
        return dict(zip(item_keys(address, value), value, strict=True))
    return {} if value is None else None


def _command_differences(
    address: FieldAddress, old: dict[str, Any], new: dict[str, Any], prefix: str, program: str | None
) -> list[Difference]:
    """The flags that changed; and the whole command or args, if the flags don't account for the change."""
    whole = [
        Difference(address_text((*address, key)), _text(old.get(key)), _text(new.get(key)))
        for key in COMMAND_FIELDS
        if not same(old.get(key), new.get(key))
    ]
    flags: list[Difference] = []
    with suppress(Refusal):  # it is unclear which words are flags
        if whole:
            changed = _changed(_flag_texts(old, program), _flag_texts(new, program))
            flags = [flag._replace(field=f"{prefix}--{flag.field}") for flag in changed]
        if flags and words_around_flags(old, program) == words_around_flags(new, program):
            return flags
    return flags + whole


def _flag_texts(container: dict[str, Any], program: str | None) -> dict[str, str]:
    return {name: ", ".join(values) for name, values in read_flags(container, program).items()}


def _settings_by_patch(patches: Sequence[Patch]) -> dict[tuple[str, str, int], dict[str, str]]:
    """The documents of one file share its name, so they are also numbered."""
    count = Counter[tuple[str, str]]()
    settings = {}
    for patch in patches:
        count[patch.pod, patch.name] += 1
        settings[patch.pod, patch.name, count[patch.pod, patch.name]] = dict(_settings(patch))
    return settings


def _settings(patch: Patch) -> Iterator[tuple[str, str]]:
    for name, value in patch.flags.items():
        yield f"--{name}", _flag_value_text(value)
    for name, items in patch.items.items():
        signed = [f"+{item}" for item in items.add] + [f"-{item}" for item in items.remove]
        yield f"--{name} (items)", ", ".join(signed)
    if patch.merge:
        yield from _merge_settings((), patch.merge)
    for index, operation in enumerate(patch.json_patch):
        yield f"jsonPatch[{index}]", json.dumps(operation, sort_keys=True)
    for path, text in patch.files.items():
        yield f"files[{path}]", text
    for path, mode in patch.file_modes.items():
        yield f"mode of files[{path}]", f"{mode:04o}"
    if patch.mode is not None:
        yield "mode", f"{patch.mode:04o}"
    raw = patch.document.raw_value if not patch.kubeadm else {}
    others = {key: raw.get(key) for key in ("container", "program", "nodes", "versions", "overrides")}
    others |= {f"health.{key}": value for key, value in (raw.get("health") or {}).items()}
    for key, written in others.items():
        if written is not None:
            yield key, written if isinstance(written, str) else ", ".join(written)


def _flag_value_text(value: FlagValue) -> str:
    if value is None:
        return REMOVED
    if isinstance(value, Mapping):
        return ",".join(f"{key}={REMOVED if text is None else text}" for key, text in value.items())
    return value if isinstance(value, str) else ", ".join(value)


def _merge_settings(address: FieldAddress, value: Any) -> Iterator[tuple[str, str]]:
    if parts := _parts(address, value):
        for key, child in parts.items():
            yield from _merge_settings((*address, key), child)
    else:
        yield address_text(address), REMOVED if value is None else str(_text(value))
