"""The patch format, stated once. Each key has a reader, and the JSON Schema that `podpatch schema` gives to editors."""

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from podpatch.errors import Refusal, did_you_mean
from podpatch.patch.flags import FlagItems, FlagValue, check_flag
from podpatch.patch.health import Skip, parse_check, read_skip
from podpatch.patch.merges import OPERATIONS, POINTER, check_operation
from podpatch.patch.model import API_VERSION
from podpatch.patch.selector import parse_selector
from podpatch.patch.value import Value
from podpatch.patch.versions import parse_range
from podpatch.programs.command.invocation import flag_name
from podpatch.programs.flag_table import tables_of
from podpatch.programs.profiles import profile_named
from podpatch.programs.values import parse_duration

Schema = dict[str, Any]

_POD_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_MODE = r"(0o?)?[4-7][0145][0145]"  # the owner can read, and nobody else can write
_FILE_MODE = r"(0o?)?[4-7][0-7][0-7]"


class Key(NamedTuple):
    """One key of the patch format."""

    attribute: str  # of Patch, Health or FlagItems
    read: Callable[[Value], Any]  # a result of None leaves the attribute at its default
    schema: Schema
    description: str


def read_keys(value: Value, keys: Mapping[str, Key], example: str = "") -> dict[str, Any]:
    """Reads a mapping that may have only these keys. Returns the values by the attribute that each one sets."""
    given = value.mapping(example)
    for name, unknown in given.items():
        if name not in keys:
            fix = (keys is PATCH_KEYS and _misplaced_key_hint(name)) or did_you_mean(name, keys)
            fix = fix or f"The keys here are {', '.join(keys)}."
            raise unknown.refusal(f"unknown key {name!r}", fix)
    found = {key.attribute: given[name].read(key.read) for name, key in keys.items() if name in given}
    return {attribute: setting for attribute, setting in found.items() if setting is not None}


def patch_schema() -> Schema:
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "podpatch patch"}
    return {**heading, **_object(PATCH_KEYS), "required": ["apiVersion", "pod"]}


def read_operations(value: Value) -> tuple[dict[str, Any], ...]:
    if not isinstance(value.raw, list | None):
        raise Refusal("a JSON Patch must be a list", "Begin each operation with '- op: '.")
    return tuple(operation.read(lambda item: check_operation(item.parsed)) for operation in value.items())


def _misplaced_key_hint(key: str) -> str:
    if key in ("spec", "metadata", "env", "image", "resources", "labels", "annotations", "volumes", "volumeMounts"):
        return "A pod's fields go under 'merge'."
    if key in ("nodeSelector", "selector", "nodeName"):
        return "Choose nodes with a label selector, as in 'nodes: pool=web'."
    if key in ("args", "extraArgs", "command") or ("-" in key and not did_you_mean(key, PATCH_KEYS)):
        return "Flags go under 'flags', indented, one 'name: value' a line."
    return ""


def _optional_text(value: Value) -> str | None:
    return value.text() or None


def _pod(value: Value) -> str | None:
    if isinstance(value.raw, list) or re.search("[,*]", value.text()):
        raise Refusal("a patch is for one pod", "Write one document for each pod, with a line '---' between them.")
    if value.text() and not re.fullmatch(_POD_NAME, value.text()):
        raise Refusal(f"{value.text()!r} can't be a pod's name", "Use the manifest's metadata.name.")
    return value.text() or None


def _non_empty(parse: Callable[[str], object], example: str) -> Callable[[Value], object]:
    def read(value: Value) -> object:
        if value.raw is None:  # an empty template variable must not widen a patch to the whole fleet
            raise Refusal(f"{value.key!r} is empty", f"Write it as in '{value.key}: {example}', or leave it out.")
        return parse(value.text(example))

    return read


def _by_flag(read: Callable[[Value], FlagValue | FlagItems], example: str = "") -> Callable[[Value], object]:
    def read_all(value: Value) -> dict[str, FlagValue | FlagItems]:
        changes, spellings = {}, dict[str, str]()
        for key, child in value.mapping(example).items():
            if (first := spellings.setdefault(flag_name(key), key)) != key:
                raise child.refusal(f"{first!r} and {key!r} are the same flag", "Keep one.")
            changes[flag_name(key)] = change = child.read(read)
            child.read(lambda flag: check_flag(flag.key, change))  # noqa: B023
        return changes

    return read_all


def _flag(value: Value) -> FlagValue:
    if isinstance(value.raw, dict):
        _refuse_misplaced_mapping(value)
        return {key: None if part.raw is None else part.text() for key, part in value.mapping().items()}
    return (value.texts() or None) if isinstance(value.raw, list | None) else value.text()


def _refuse_misplaced_mapping(value: Value) -> None:
    """A mapping under a flag edits its k=v,k=v items. Refuse one that was meant as flagItems or as nested settings."""
    if value.raw and value.raw.keys() <= _ITEM_KEYS.keys():
        raise Refusal("'add' and 'remove' go under 'flagItems', not 'flags'", f"Move {value.key!r} there.")
    patch = value.document.raw_value
    program = profile_named(str(patch.get("program") or patch.get("container") or patch.get("pod"))).program
    known = {name for table in tables_of(program) for name in table.types}
    if flag_name(value.key) in known:
        return
    for key in value.raw:
        name = re.sub("(?<=[a-z])(?=[A-Z])", "-", f"{flag_name(value.key)}-{key}").lower()
        if name in known:
            raise Refusal(f"flags are not nested as in {program}'s configuration file", f"Did you mean '{name}'?")


def _flag_items(value: Value) -> FlagItems:
    return FlagItems(**read_keys(value, _ITEM_KEYS, "add: [AlwaysPullImages]"))


def _files(value: Value) -> dict[str, dict[str, Any]]:
    """Each file's text, and its mode if it has one."""
    files = {}
    for path, file in value.mapping().items():
        if not re.fullmatch(r"(/[^/:]+)+", path) or not path.isprintable() or posixpath.normpath(path) != path:
            fix = "Write the whole path in the container, as in /etc/audit/policy.yaml."
            raise file.refusal(f"{path!r} is not a file's plain, absolute path", fix)
        if isinstance(file.raw, str):
            files[path] = {"text": file.raw}
        elif isinstance(file.raw, dict) and isinstance(file.raw.get("text"), str):
            files[path] = read_keys(file, _FILE_KEYS)
        else:
            fix = "Put a | after the colon. With a mode, put the content under 'text: |'."
            raise file.refusal(f"the content of {path} must be text", fix)
    return files


def _file_mode(value: Value) -> int | None:
    if (text := value.text()) and not re.fullmatch(_FILE_MODE, text):
        raise Refusal(f"mode {text!r} is not an octal mode that lets the owner read", 'Write it as in "0755".')
    return int(text, 8) if text else None


def _mode(value: Value) -> int | None:
    if (text := value.text().lower()) in ("iptables", "ipvs", "nftables"):
        fix = f"For kube-proxy's mode, write 'flags: {{proxy-mode: {text}}}'."
        raise Refusal("'mode' is the manifest file's permissions", fix)
    if (text := value.text()) and not re.fullmatch(_MODE, text):
        cause = f"mode {text!r} is not an octal mode that lets the owner read and nobody else write"
        raise Refusal(cause, 'Write it as in "0600".')
    return int(text, 8) if text else None


def _url(value: Value) -> str | None:
    if value.raw is not None:
        # A node can have a link-local address, as for NodeLocal DNSCache, and `url` may check it.
        parse_check(value.text(), allow_link_local=value.key == "url")
    return _optional_text(value)


def _checks(value: Value) -> tuple[str, ...] | None:
    for check in value.items():
        check.read(_url)
    return value.texts() or None


def _threshold(value: Value) -> int | None:
    if value.raw is not None and not re.fullmatch("[1-9][0-9]?|100", value.text()):
        raise Refusal(f"{value.key} can't be {value.text()!r}", "Use a whole number from 1 to 100.")
    return int(value.text()) if value.raw else None


def _seconds(value: Value) -> float | None:
    if value.raw is None:
        return None
    if (seconds := parse_duration(value.text())) is None:
        raise Refusal(f"{value.key} {value.text()!r} is not a duration", "Give it a unit, as in 30s.")
    if not 0 <= seconds <= 24 * 3600 or (value.key == "timeout" and seconds == 0):
        raise Refusal(f"{value.key} can't be {value.text()}", "Use a time above 0 and up to 24h.")
    return float(seconds)


def _object(keys: Mapping[str, Key]) -> Schema:
    properties = {name: {"description": key.description, **key.schema} for name, key in keys.items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _map_of(*schemas: Schema) -> Schema:
    return {"type": "object", "additionalProperties": {"anyOf": list(schemas)}}


# An editor reads 0 and true as a number and a boolean. podpatch takes them as text.
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_SCALARS: Schema = {"anyOf": [{"type": "array", "items": _SCALAR}, _SCALAR]}
_NULL: Schema = {"type": "null"}
_TEXT: Schema = {"type": "string"}
_DURATION: Schema = {"type": ["string", "integer"], "pattern": r"^(0|([0-9.]+(ns|us|ms|s|m|h))+)$", "maximum": 0}
_SKIP: Schema = {"enum": list(map(str, Skip))}
_SKIPS: Schema = {"anyOf": [{"type": "array", "items": _SKIP}, _SKIP]}
_POINTER: Schema = {"type": "string", "pattern": f"^{POINTER}$"}
_OPERATION: Schema = {
    "type": "object",
    "properties": {"op": {"enum": list(OPERATIONS)}, "path": _POINTER, "from": _POINTER, "value": {}},
    "required": ["op", "path"],
    "allOf": [
        {"if": {"properties": {"op": {"const": op}}}, "then": {"required": [member]}}
        for op, member in OPERATIONS.items()
        if member
    ],
}

_ITEM_KEYS = {
    "add": Key("add", Value.texts, _SCALARS, "Items to add."),
    "remove": Key("remove", Value.texts, _SCALARS, "Items to remove."),
}
_FILE_KEYS = {
    "text": Key("text", Value.text, _SCALAR, "The file's content."),
    "mode": Key(
        "mode",
        _file_mode,
        {"type": ["string", "integer"], "pattern": f"^{_FILE_MODE}$"},
        "Its permissions. Default: 0644.",
    ),
}
_FILES: Schema = {**_map_of(_SCALAR, {**_object(_FILE_KEYS), "required": ["text"]}), "propertyNames": {"pattern": "^/"}}
HEALTH_KEYS = {
    "checks": Key("checks", _checks, _SCALARS, "http://, https:// or tcp:// addresses that must answer from the node."),
    "url": Key("url", _url, _TEXT, "One more check."),
    "failureThreshold": Key("failure_threshold", _threshold, _SCALAR, "Misses in a row that fail a pod. Default: 3."),
    "timeout": Key("timeout", _seconds, _DURATION, "How long the new pod has to turn healthy. Default: 60s."),
    "soak": Key("soak", _seconds, _DURATION, "How long it must then stay healthy. Default: 5s."),
    "canarySoak": Key("canary_soak", _seconds, _DURATION, "The same, on the canary. Default: 20s."),
    "skip": Key("skip", read_skip, _SKIPS, "Built-in checks that this patch means to break."),
}
PATCH_KEYS = {
    "apiVersion": Key("", lambda _: None, {"const": API_VERSION}, "Tells this format from kubeadm's."),
    "name": Key("name", _optional_text, _SCALAR, "For messages and 'overrides'. Default: from the file's name."),
    "pod": Key("pod", _pod, {**_TEXT, "pattern": f"^{_POD_NAME}$"}, "metadata.name in the manifest."),
    "container": Key("container", Value.text, _TEXT, "For flags and files. Default: the only one, or the pod's name."),
    "program": Key("program", _optional_text, _TEXT, "The command that takes the flags, where that is unclear."),
    "nodes": Key(
        "nodes", _non_empty(parse_selector, "pool in (web, api)"), _TEXT, "A label selector, as for kubectl -l."
    ),
    "versions": Key(
        "versions", _non_empty(parse_range, '">=1.30,<1.36"'), _SCALAR, "Image versions, as in >=1.30,<1.36."
    ),
    "overrides": Key("overrides", Value.texts, _SCALARS, "The patches that this one may contradict."),
    "flags": Key(
        "flags",
        _by_flag(_flag, "iptables-min-sync-period: 2s"),
        _map_of(_SCALARS, _NULL, _map_of(_SCALAR, _NULL)),
        "Text sets a flag, null removes it, a list repeats it, a mapping edits k=v,k=v.",
    ),
    "flagItems": Key("items", _by_flag(_flag_items), _map_of(_object(_ITEM_KEYS)), "Items of a,b,c flags."),
    "merge": Key(
        "merge", lambda value: value.parsed if value.mapping() else None, {"type": "object"}, "Strategic merge patch."
    ),
    "jsonPatch": Key("json_patch", read_operations, {"type": "array", "items": _OPERATION}, "A JSON Patch (RFC 6902)."),
    "files": Key("files", _files, _FILES, "Text, or text and mode, by path; no secret."),
    "mode": Key("mode", _mode, {"type": ["string", "integer"], "pattern": f"^{_MODE}$"}, "The manifest's permissions."),
    "health": Key(
        "health", lambda value: read_keys(value, HEALTH_KEYS, "timeout: 60s"), _object(HEALTH_KEYS), "How to verify it."
    ),
}
