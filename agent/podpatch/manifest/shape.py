"""Field names and types. The kubelet drops a field that it doesn't know, and refuses a file for one wrong type."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from podpatch.errors import did_you_mean
from podpatch.manifest.compare import FieldPath
from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.schema import POD, SCHEMA_VERSION, STRUCTS, Field, structs_of
from podpatch.manifest.strategic import is_directive

_TIME = r"\d{4}-\d\d-\d\dT\d\d?:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)"


class Problem(NamedTuple):
    """What is wrong with one value. validate.py puts the value's path in front of the cause."""

    path: FieldPath
    cause: str
    fix: str
    unknown_field: bool = False  # the kubelet drops it rather than refuse the file, and a newer one may know it


class _Type(NamedTuple):
    name: str
    fits: Callable[[Any], bool]
    zero: Any  # Go's zero value, which stands in for a null or a value of the wrong type


def _is_integer(value: Any, bits: int) -> bool:
    limit: int = 2 ** (bits - 1)
    return type(value) is int and -limit <= value < limit


_MAPPING = _Type("a mapping", lambda value: isinstance(value, dict), {})
_LIST = _Type("a list", lambda value: isinstance(value, list), [])
_SCALARS = {
    "string": _Type("a string", lambda value: isinstance(value, str), ""),
    "boolean": _Type("true or false", lambda value: isinstance(value, bool), False),
    "int32": _Type("a whole number of 32 bits", lambda value: _is_integer(value, 32), 0),
    "int64": _Type("a whole number", lambda value: _is_integer(value, 64), 0),
    "int-or-string": _Type("a number or a name", lambda value: isinstance(value, str) or _is_integer(value, 32), 0),
    "quantity": _Type("a quantity", lambda value: parse_quantity(value) is not None, 0),
    "time": _Type("an RFC 3339 time", lambda value: isinstance(value, str) and bool(re.fullmatch(_TIME, value)), ""),
    "any": _Type("anything", lambda value: True, None),
}


def check_shape(pod: Any, minor: tuple[int, ...] | None = None, *, is_patch: bool = False) -> tuple[Any, list[Problem]]:
    """The pod without its unknown and mistyped fields, for the other rules to work on, and a Problem for each."""
    found: list[Problem] = []

    def checked(value: Any, field: Field, path: FieldPath) -> Any:
        kind = _LIST if field.type.startswith("[]") else _SCALARS.get(field.type, _MAPPING)
        if is_patch and kind is not _LIST and _has_only_directives(value):
            return kind.zero
        if value is None:
            return kind.zero
        if not kind.fits(value):
            found.append(Problem(path, f"must be {kind.name}, not {describe_value(value)}", _fix(value, field, kind)))
            return kind.zero
        if kind is _LIST:
            return [checked(item, field.child(index), (*path, index)) for index, item in enumerate(value)]
        if kind is not _MAPPING:
            return value
        known = structs_of(minor).get(field.type)
        result = {}
        for key, item in value.items():
            if is_patch and is_directive(key):
                continue
            if known is not None and key not in known:
                if item is not None:
                    fix = _unknown_fix(key, field, minor)
                    found.append(Problem((*path, key), "is not a field of a Pod", fix, unknown_field=True))
            elif item is not None or known is None:
                result[key] = checked(item, field.child(key), (*path, key))
        return result

    return checked(pod, POD, ()), found


def _has_only_directives(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(is_directive, value))


def describe_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if isinstance(value, str):
        return repr(value if len(value) <= 70 else value[:67] + "...")
    return json.dumps(value)


def _fix(value: Any, field: Field, kind: _Type) -> str:
    if field.type == "quantity":
        return "Write it like 100m, 0.5, 128Mi or 1G."
    if field.type == "string" and isinstance(value, bool):
        return "Put it in quotes: without them yes, no, on, off, y and n are booleans too."
    if field.type == "string" and isinstance(value, dict):
        return "If it is text with a colon or braces in it, put it in quotes."
    if field.type == "string" and not isinstance(value, list):
        return "Put it in quotes."
    if kind is _LIST:
        return "Start each item with a dash, or put the items in [brackets]."
    if isinstance(value, str) and field.type in ("boolean", "int32", "int64"):
        return "Write it with no quotes and no unit."
    return "`kubectl explain pod --recursive` lists each field's type."


def _unknown_fix(key: str, field: Field, minor: tuple[int, ...] | None) -> str:
    known = STRUCTS[field.type]
    version = ".".join(map(str, min(minor or SCHEMA_VERSION, SCHEMA_VERSION)))
    if key in known:
        return f"Kubernetes {version} does not have it: keep the patch to other versions with `versions`."
    parents = [name for name in known if key in STRUCTS.get(field.child(name).type.removeprefix("[]"), ())]
    ignored = f"The kubelet of Kubernetes {version} would ignore it: check its indentation."
    guess = f"Does it belong under '{parents[0]}'?" if parents else ignored
    directives = ("$patch", "$retainKeys") if key.startswith("$") else ()
    return did_you_mean(key, [*known, *directives]) or guess
