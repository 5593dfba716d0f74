"""Finds where a patch replaces a whole command. That freezes the provider's flags as they were when it was written."""

import re
from collections.abc import Iterator
from typing import Any

from podpatch.manifest.compare import FieldPath
from podpatch.manifest.pod import PodDict
from podpatch.patch.fields import mappings
from podpatch.patch.merges import follow
from podpatch.patch.model import Patch
from podpatch.patch.risks import has_no_program
from podpatch.patch.target import CONTAINER_LISTS, all_containers
from podpatch.programs.command.words import COMMAND_FIELDS

_COMMAND_POINTER = r"/spec/(containers|initContainers)/[0-9]+/(command|args)(?P<item>/[0-9]+)?"
_FLAG = r"(?<!\S)--(\w[\w.-]*)"


def replaced_command_warnings(patch: Patch, pod: PodDict | None) -> Iterator[str]:
    """`pod` is the one that the patch is applied to. Without it, the old command is taken to be like the new one."""
    for path, old, new in (*_merged_commands(patch, pod), *_operation_commands(patch, pod)):
        if not (flags := _flags_in(old)):
            continue
        cause = "this replaces the whole command, and so freezes the provider's flags: it undoes later changes to them"
        if dropped := [flag for flag in flags if flag not in _flags_in(new)]:
            cause += f". Here it drops {', '.join(dropped)}"
        yield patch.warning(cause, "To set a flag, use 'flags'.", *path)


def _merged_commands(patch: Patch, pod: PodDict | None) -> Iterator[tuple[FieldPath, Any, Any]]:
    for kind in CONTAINER_LISTS:
        for index, container in enumerate(mappings(patch.merge, "spec", kind)):
            name = str(container.get("name"))
            if pod is not None:
                old = all_containers(pod).get(name, {})
            else:
                is_new = "image" in container and name not in (patch.pod, patch.container)
                old = {} if is_new else container
            for field in COMMAND_FIELDS:
                if container.get(field) and not has_no_program(container):  # that has a warning of its own
                    yield ("merge", "spec", kind, index, field), old.get(field), container[field]


def _operation_commands(patch: Patch, pod: PodDict | None) -> Iterator[tuple[FieldPath, Any, Any]]:
    for index, operation in enumerate(patch.json_patch):
        target = re.fullmatch(_COMMAND_POINTER, operation["path"])
        # `add` replaces a field, but inserts into a list.
        if not target or operation["op"] not in (("replace",) if target["item"] else ("replace", "add")):
            continue
        old = operation["value"]
        if pod is not None:
            found, old = follow(pod, operation["path"])
            if len(found) < operation["path"].count("/"):
                continue
        is_one_flag = isinstance(old, str) and old.startswith("-")
        if not is_one_flag:
            yield ("jsonPatch", index), old, operation["value"]


def _flags_in(command: Any) -> list[str]:
    """The names of the flags in a list of words, or in a shell's script."""
    words = command if isinstance(command, list) else [command]
    return list(dict.fromkeys(re.findall(_FLAG, " ".join(word for word in words if isinstance(word, str)))))
