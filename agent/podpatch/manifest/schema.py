"""The Pod's field names, types and merge keys, as tools/pod_schema.py took them from a real API server.

A type is the name of a struct ("Container"), a scalar ("string", "int32", "quantity"), "[]" or "{}" before the type of
a list's items or a map's values, or "any" for whatever the schema doesn't know.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

Structs = dict[str, dict[str, str]]

_SCHEMA = json.loads(Path(__file__).with_name("pod_schema.json").read_bytes())
# The fields that later minor versions add and remove. They are kept apart, since the tool overwrites pod_schema.json.
_CHANGES = {
    tuple(map(int, minor.split("."))): change
    for minor, change in json.loads(Path(__file__).with_name("pod_schema_changes.json").read_bytes()).items()
}

SCHEMA_VERSION: tuple[int, ...] = max([tuple(_SCHEMA["version"]), *_CHANGES])


@cache
def structs_of(minor: tuple[int, ...] | None) -> Structs:
    """The fields of one Kubernetes version. With None, those of every known version."""
    structs: Structs = {name: dict(fields) for name, fields in _SCHEMA["types"].items()}
    for version, change in _CHANGES.items():
        if minor is not None and version > minor:
            continue
        for name, fields in change["added"].items():
            structs.setdefault(name, {}).update(fields)
        if minor:
            for name, fields in change["removed"].items():
                structs[name] = {key: kind for key, kind in structs[name].items() if key not in fields}
    return structs


STRUCTS = structs_of(None)
BY_VALUE = "="  # the merge key of a list of scalars


class Field(NamedTuple):
    type: str
    merge_key: str = ""  # empty for a list that a strategic merge replaces

    def child(self, step: str | int) -> "Field":
        if self.type.startswith("[]" if isinstance(step, int) else "{}"):
            return Field(self.type[2:])
        return Field(*STRUCTS.get(self.type, {}).get(str(step), "any").split())


POD = Field("Pod")


def field_at(path: Iterable[str | int]) -> Field:
    field = POD
    for step in path:
        field = field.child(step)
    return field


def path_text(pod: Any, path: Iterable[str | int]) -> str:
    """For messages, with items named by their merge key where they have one: spec.containers[kube-proxy].args[0]."""
    text, value, field = "", pod, POD
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
            name = value.get(field.merge_key) if isinstance(value, dict) else None
            text += f"[{_printable(str(name if name and isinstance(name, str | int) else step))}]"
        else:
            value = value.get(step) if isinstance(value, dict) else None
            text += "." + _printable(step)
        field = field.child(step)
    return text.removeprefix(".")


def _printable(word: str) -> str:
    return word if word and word.isprintable() else repr(word)
