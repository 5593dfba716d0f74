"""Finds fields in a pod.

A FieldAddress is like a FieldPath, but names a list item by its merge key and not by its index: containers[kube-proxy]
rather than containers[0]. So it means the same field before and after a patch adds or removes other items.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from podpatch.manifest.compare import FieldPath
from podpatch.manifest.schema import field_at


class ItemKey(NamedTuple):
    """Names an item of a list by the value of its merge key, or by its whole content where the list has none."""

    key: str


FieldAddress = tuple[str | ItemKey, ...]


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def get(value: Any, *keys: str) -> Any:
    """A field of something that may have any shape, since the provider's file is not validated."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mappings(value: Any, *keys: str) -> list[dict[str, Any]]:
    found = get(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def is_keyed(address: FieldAddress, items: list[Any]) -> bool:
    """Whether the list has a merge key, and each item a different value of it."""
    key = merge_key(address)
    return bool(key) and len({str(item[key]) for item in items if isinstance(item, dict) and key in item}) == len(items)


def merge_key(address: FieldAddress) -> str:
    return field_at(0 if isinstance(step, ItemKey) else step for step in address).merge_key


def item_keys(address: FieldAddress, items: list[Any]) -> list[ItemKey]:
    if is_keyed(address, items):
        key = merge_key(address)
        return [ItemKey(str(item[key])) for item in items]
    return [ItemKey(canonical(item)) for item in items]


def leaves(value: Any, address: FieldAddress = (), *, whole_lists: bool = False) -> Iterator[tuple[FieldAddress, Any]]:
    """Every scalar with its address. A list with no merge key yields its items, and itself too with `whole_lists`."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, (*address, key), whole_lists=whole_lists)
    elif not isinstance(value, list):
        yield address, value
    elif is_keyed(address, value):
        for key, item in zip(item_keys(address, value), value, strict=True):
            yield from leaves(item, (*address, key), whole_lists=whole_lists)
    else:
        if whole_lists:
            yield address, value
        yield from (((*address, key), True) for key in item_keys(address, value))


def address_of(
    root: Any, path: Sequence[str | int], item_cache: dict[int, list[ItemKey]] | None = None
) -> FieldAddress:
    """The address of the part of a path that exists. Many calls on one root should share an `item_cache`."""
    item_cache = {} if item_cache is None else item_cache
    address: FieldAddress = ()
    for step in path:
        if isinstance(root, list) and isinstance(step, int) and step < len(root):
            if id(root) not in item_cache:
                item_cache[id(root)] = item_keys(address, root)
            address += (item_cache[id(root)][step],)
        elif isinstance(root, dict) and isinstance(step, str) and step in root:
            address += (step,)
        else:
            break
        root = root[step]
    return address


def find(root: Any, address: FieldAddress) -> tuple[FieldPath, Any]:
    """The path to as much of the address as exists, and the value there, or None if not all of it exists."""
    path: FieldPath = ()
    for depth, step in enumerate(address):
        if isinstance(root, list) and step in (items := item_keys(address[:depth], root)):
            path += (items.index(step),)
        elif isinstance(root, dict) and isinstance(step, str) and step in root:
            path += (step,)
        else:
            return path, None
        root = root[path[-1]]
    return path, root


def value_at(root: Any, address: FieldAddress) -> Any:
    return find(root, address)[1]


def address_text(address: FieldAddress) -> str:
    return "".join(f"[{step.key}]" if isinstance(step, ItemKey) else f".{step}" for step in address).lstrip(".")
