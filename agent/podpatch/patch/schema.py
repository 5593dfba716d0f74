"""The patch format as a JSON Schema. It helps while typing; reading.py has the last word."""

from typing import Any

from podpatch.patch.merges import OPERATIONS, POINTER
from podpatch.patch.model import API_VERSION
from podpatch.patch.reading import MODE, POD_NAME

Schema = dict[str, Any]

# An editor reads 0 and true as a number and a boolean. podpatch takes them as typed.
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_SCALARS: Schema = {"anyOf": [{"type": "array", "items": _SCALAR}, _SCALAR]}
_NULL: Schema = {"type": "null"}
_TEXT: Schema = {"type": "string"}
_DURATION: Schema = {"type": ["string", "integer"], "pattern": r"^(0|([0-9.]+(ns|us|ms|s|m|h))+)$", "maximum": 0}
_POINTER: Schema = {"type": "string", "pattern": f"^{POINTER}$"}


def patch_schema() -> Schema:
    flag = {"anyOf": [_SCALARS, _NULL, _mapping({"anyOf": [_SCALAR, _NULL]})]}
    health = _closed(
        url=_about("One more check.", {**_TEXT, "pattern": "^https?://"}),
        timeout=_about("How long the new pod has to turn healthy. Default: 60s.", _DURATION),
        soak=_about("How long it must then stay healthy. Default: 5s.", _DURATION),
        canarySoak=_about("The same, on the first node of a cluster to try the change. Default: 20s.", _DURATION),
        checks=_about("http://, https:// or tcp:// addresses that must answer from the node.", _SCALARS),
        failureThreshold=_about("Misses in a row that fail a pod that has worked. Default: 3.", _SCALAR),
    )
    patch = _closed(
        apiVersion={"const": API_VERSION},
        name=_about("For messages and 'overrides'. Default: the file's name without its extension.", _SCALAR),
        pod=_about("metadata.name in the manifest.", {**_TEXT, "pattern": f"^{POD_NAME}$"}),
        container=_about("For flags and files. Default: the only one, or the one named as the pod.", _TEXT),
        program=_about("The command that takes the flags, where that is unclear.", _TEXT),
        nodes=_about("A label selector, as for kubectl -l.", _TEXT),
        versions=_about("A range of image versions, such as >=1.30,<1.36.", {"type": ["string", "number"]}),
        overrides=_about("The patches that this one may contradict.", _SCALARS),
        flags=_about("Text sets a flag, null removes it, a list repeats it, a mapping edits k=v,k=v.", _mapping(flag)),
        flagItems=_about("Items of a,b,c flags.", _mapping(_closed(add=_SCALARS, remove=_SCALARS))),
        merge=_about("A Kubernetes strategic merge patch of the pod.", {"type": "object"}),
        jsonPatch=_about("A JSON Patch (RFC 6902) of the pod.", {"type": "array", "items": _operation()}),
        files=_about(
            "Text for the container to read, by path. Not for secrets.",
            {**_mapping(_SCALAR), "propertyNames": {"pattern": "^/"}},
        ),
        mode=_about(
            'The manifest\'s permissions, as in "0600".', {"type": ["string", "integer"], "pattern": f"^{MODE}$"}
        ),
        health=_about("How the change is verified.", health),
    )
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "podpatch patch"}
    return {**heading, **patch, "required": ["apiVersion", "pod"]}


def _operation() -> Schema:
    return {
        "type": "object",
        "properties": {"op": {"enum": list(OPERATIONS)}, "path": _POINTER, "from": _POINTER, "value": {}},
        "required": ["op", "path"],
        "allOf": [
            {"if": {"properties": {"op": {"const": op}}}, "then": {"required": [member]}}
            for op, member in OPERATIONS.items()
            if member
        ],
    }


def _about(description: str, schema: Schema) -> Schema:
    return {"description": description, **schema}


def _mapping(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _closed(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}
