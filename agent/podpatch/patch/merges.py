"""JSON Patch (RFC 6902) and JSON Merge Patch (RFC 7386). Neither changes what it is given."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.limits import MAX_DEPTH
from podpatch.manifest.strategic import BadMerge

Operation = dict[str, Any]

# What each operation needs beside `op` and `path`.
OPERATIONS = {"add": "value", "remove": "", "replace": "value", "move": "from", "copy": "from", "test": "value"}
POINTER = r"(/([^/~]|~[01])*)*"
MAX_COPY = 256 * 1024  # each copy can double the pod
# A value, by as much of it as the operations show: its parts by key or index, and its own size under the key None.
Sketch = dict[str | None, Any]


def json_merge(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = json_merge(merged.get(key), value)
    return merged


def check_operation(operation: Any) -> Operation:
    """Refuse what could not be applied to any document."""
    if not isinstance(operation, dict) or not isinstance(operation.get("op"), str):
        raise Refusal("a JSON Patch operation needs an 'op'", "Write it as in {op: add, path: /a/b, value: c}.")
    op = operation["op"]
    if op not in OPERATIONS:
        raise Refusal(f"unknown op {op!r}", did_you_mean(op, OPERATIONS) or f"Use one of {', '.join(OPERATIONS)}.")
    for member in filter(None, ("path", OPERATIONS[op])):
        if member not in operation:
            raise Refusal(f"the operation '{op}' has no '{member}'", "Add it.")
        value = operation[member]
        if member != "value" and not (isinstance(value, str) and re.fullmatch(POINTER, value)):
            raise Refusal(
                f"{member} {value!r} is not a JSON Pointer",
                "Write it as in /spec/containers/0/image, with ~1 for a / in a key and ~0 for a ~.",
            )
    return operation


def apply_operations(document: Any, operations: Mapping[int, Operation], *, kubeadm: bool = False) -> Any:
    """`operations` are keyed by their index in the patch. A BadMerge has the index of the failed one as its path."""
    import jsonpatch  # slow to import, and most patches have no JSON Patch

    # Copied through JSON, since the library edits in place, and two places that share a value would both change.
    text = json.dumps(document)
    result, size, index = json.loads(text), len(text), 0
    try:
        for index, operation in operations.items():
            if operation["op"] == "copy" and size > MAX_COPY:
                raise BadMerge((index,), f"the pod is past {MAX_COPY:,} bytes, where 'copy' is refused", "Copy less.")
            own = json.dumps(_with_kubeadm_replace(result, operation) if kubeadm else operation)
            size += len(json.dumps(follow(result, operation["from"])[1]) if operation["op"] == "copy" else own)
            result = jsonpatch.apply_patch(result, [json.loads(own)], in_place=True)
        _check_depth(result, MAX_DEPTH)
    except RecursionError:
        raise BadMerge((index,), f"'{operations[index]['op']}' nests the pod too deeply", "Check its path.") from None
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError, LookupError, ValueError):
        earlier = {number: operation for number, operation in operations.items() if number < index}
        refusal = _explain(apply_operations(document, earlier, kubeadm=kubeadm), operations[index])
        raise BadMerge((index,), refusal.cause, refusal.fix) from None
    return result


def _check_depth(value: Any, depth: int) -> None:
    if depth < 0:
        raise RecursionError
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth - 1)


def follow(document: Any, pointer: str) -> tuple[tuple[str | int, ...], Any]:
    """The part of the pointer that exists, and the value there."""
    path: list[str | int] = []
    for part in _parts(pointer):
        if isinstance(document, list) and re.fullmatch("0|[1-9][0-9]{0,8}", part) and int(part) < len(document):
            path.append(int(part))
        elif isinstance(document, dict) and part in document:
            path.append(part)
        else:
            break
        document = document[path[-1]]
    return tuple(path), document


def _with_kubeadm_replace(document: Any, operation: Operation) -> Operation:
    """kubeadm lets `replace` set a key that is not there yet."""
    path, found = follow(document, operation["path"])
    if operation["op"] == "replace" and isinstance(found, dict) and len(path) == operation["path"].count("/") - 1:
        return {**operation, "op": "add"}
    return operation


def appends_already_present(base: Any, operations: Sequence[Operation]) -> set[int]:
    """The operations that append something that the base already has, as after kubeadm has applied the same file.

    A flag and its separate value are looked for together, since a value such as `true` may follow another flag too.
    """
    runs: list[list[int]] = []
    for index, operation in enumerate(operations):
        if operation["op"] == "add" and operation["path"].endswith("/-"):
            follows = runs and runs[-1][-1] == index - 1 and operations[index - 1]["path"] == operation["path"]
            if follows and _is_value_of(operations[runs[-1][0]]["value"], operation["value"]):
                runs[-1].append(index)
            else:
                runs.append([index])
    present = set()
    for run in runs:
        pointer, values = operations[run[0]]["path"], [operations[index]["value"] for index in run]
        path, items = follow(base, pointer)
        is_list = isinstance(items, list) and len(path) == pointer.count("/") - 1
        if is_list and any(items[at : at + len(run)] == values for at in range(len(items))):
            present.update(run)
    return present


def _is_value_of(flag: Any, word: Any) -> bool:
    is_bare_flag = isinstance(flag, str) and flag.startswith("-") and "=" not in flag
    return is_bare_flag and isinstance(word, str) and not word.startswith("-")


def _parts(pointer: str) -> list[str]:
    return [part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:]]


def _explain(document: Any, operation: Operation) -> Refusal:
    """Why an operation failed. The library's own messages are no use, since they quote the whole document."""
    op, target = operation["op"], operation["path"]
    for member in ("from", "path") if OPERATIONS[op] == "from" else ("path",):
        parts, (path, found) = _parts(operation[member]), follow(document, operation[member])
        sets_a_key = member == "path" and op in ("add", "move", "copy") and isinstance(found, dict)
        must_exist = len(parts) - 1 if sets_a_key else len(parts)
        if len(path) >= must_exist:
            continue
        missing = "/".join(operation[member].split("/")[: len(path) + 2])
        if isinstance(found, list):
            fix = f"That list has {len(found)} items, counted from 0."
        else:
            near = did_you_mean(parts[len(path)], found) if isinstance(found, dict) else ""
            fix = near or ("Check the path." if op in ("remove", "test") else "'merge' adds what is missing.")
        return Refusal(f"can't {op} {target!r}: the pod has no {missing!r}", fix)
    if op == "test":
        return Refusal(f"the test fails: {target!r} has another value", "Check the patch against this manifest.")
    return Refusal(f"can't {op} {target!r}", "Check the path.")


def first_refused_copy(operations: Sequence[Operation], unknown_size: int) -> int | None:
    """The index of the copy that a node would refuse, if each of the manifest's values had `unknown_size` bytes.

    This estimates how far a pod that is not at hand would grow. Each copy into its own source doubles that source.
    """
    if not any(operation["op"] == "copy" for operation in operations):
        return None
    pod: Sketch = {}
    size = 0
    for index, operation in enumerate(operations):
        if operation["op"] == "copy" and size > MAX_COPY:
            return index
        try:
            size += _apply_to_sketch(pod, operation, index, unknown_size)
        except RecursionError:
            return index
    return None


def _apply_to_sketch(pod: Sketch, operation: Operation, index: int, unknown_size: int) -> int:
    """Returns how many bytes the operation writes."""
    op = operation["op"]
    if op == "test":
        return 0
    if op in ("copy", "move"):
        parent, key = _place_in_sketch(pod, operation["from"])
        value = parent.setdefault(key, {})
        value.setdefault(None, unknown_size)
        value = _copy_sketch(value) if op == "copy" else parent.pop(key)
    else:
        value = _sketch(operation.get("value"))
    parent, key = _place_in_sketch(pod, operation["path"])
    if op == "remove":
        parent.pop(key, None)
        return 0
    if op != "replace" and (key == "-" or key.isdigit()) and key in parent:
        parent[f"-{index}"] = parent[key]  # an item that is added to a list takes no other's place
    parent[key] = value
    return 0 if op == "move" else _sketch_size(value)


def _place_in_sketch(pod: Sketch, pointer: str) -> tuple[Sketch, str]:
    *parents, key = pointer.split("/")
    for part in parents:
        pod = pod.setdefault(part, {})
    return pod, key


def _sketch(value: Any) -> Sketch:
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return {None: len(str(value))}
    return {None: 0, **{key: _sketch(item) for key, item in value.items()}}


def _copy_sketch(value: Sketch) -> Sketch:
    return {key: part if key is None else _copy_sketch(part) for key, part in value.items()}


def _sketch_size(value: Sketch) -> int:
    return 2 + sum(part if key is None else _sketch_size(part) for key, part in value.items())
