"""How far a JSON Patch's copies grow a pod that is not at hand. Each copy into its own source doubles that source."""

from collections.abc import Sequence
from typing import Any

from podpatch.patch.merges import MAX_COPY, Operation

# A value, by as much of it as the operations show: its parts by key or index, and its own size under the key None.
Sketch = dict[str | None, Any]


def first_refused_copy(operations: Sequence[Operation], unknown_size: int) -> int | None:
    """The index of the copy that a node would refuse, if each of the manifest's values had `unknown_size` bytes."""
    if not any(operation["op"] == "copy" for operation in operations):
        return None
    pod: Sketch = {}
    size = 0
    for index, operation in enumerate(operations):
        if operation["op"] == "copy" and size > MAX_COPY:
            return index
        try:
            size += _apply(pod, operation, index, unknown_size)
        except RecursionError:
            return index
    return None


def _apply(pod: Sketch, operation: Operation, index: int, unknown_size: int) -> int:
    """Returns how many bytes the operation writes."""
    op = operation["op"]
    if op == "test":
        return 0
    if op in ("copy", "move"):
        parent, key = _place(pod, operation["from"])
        value = parent.setdefault(key, {})
        value.setdefault(None, unknown_size)
        value = _copy(value) if op == "copy" else parent.pop(key)
    else:
        value = _sketch(operation.get("value"))
    parent, key = _place(pod, operation["path"])
    if op == "remove":
        parent.pop(key, None)
        return 0
    if op != "replace" and (key == "-" or key.isdigit()) and key in parent:
        parent[f"-{index}"] = parent[key]  # an item that is added to a list takes no other's place
    parent[key] = value
    return 0 if op == "move" else _size(value)


def _place(pod: Sketch, pointer: str) -> tuple[Sketch, str]:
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


def _copy(value: Sketch) -> Sketch:
    return {key: part if key is None else _copy(part) for key, part in value.items()}


def _size(value: Sketch) -> int:
    return 2 + sum(part if key is None else _size(part) for key, part in value.items())
