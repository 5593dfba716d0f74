"""Addresses of a pod's fields. A list item is named by its merge key, so an address survives changes to the list."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from podpatch.manifest.compare import Path
from podpatch.manifest.schema import field_at


class Item(NamedTuple):
    """An item of a list, by the value of its merge key, or by its whole content where the list has none."""

    label: str


Address = tuple[str | Item, ...]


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


def is_keyed(address: Address, items: list[Any]) -> bool:
    key = merge_key(address)
    return bool(key) and len({str(item[key]) for item in items if isinstance(item, dict) and key in item}) == len(items)


def merge_key(address: Address) -> str:
    return field_at(0 if isinstance(step, Item) else step for step in address).merge_key


def labels(address: Address, items: list[Any]) -> list[Item]:
    if is_keyed(address, items):
        key = merge_key(address)
        return [Item(str(item[key])) for item in items]
    return [Item(canonical(item)) for item in items]


def leaves(value: Any, address: Address = (), *, whole_lists: bool = False) -> Iterator[tuple[Address, Any]]:
    """Every scalar with its address. A list with no merge key gives each item, and with `whole_lists` itself too."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, (*address, key), whole_lists=whole_lists)
    elif not isinstance(value, list):
        yield address, value
    elif is_keyed(address, value):
        for label, item in zip(labels(address, value), value, strict=True):
            yield from leaves(item, (*address, label), whole_lists=whole_lists)
    else:
        if whole_lists:
            yield address, value
        yield from (((*address, label), True) for label in labels(address, value))


def address_of(root: Any, path: Sequence[str | int], known_labels: dict[int, list[Item]] | None = None) -> Address:
    """The address of the part of a path that exists. `known_labels` is a cache, for many calls on one root."""
    known_labels = {} if known_labels is None else known_labels
    address: Address = ()
    for step in path:
        if isinstance(root, list) and isinstance(step, int) and step < len(root):
            if id(root) not in known_labels:
                known_labels[id(root)] = labels(address, root)
            address += (known_labels[id(root)][step],)
        elif isinstance(root, dict) and isinstance(step, str) and step in root:
            address += (step,)
        else:
            break
        root = root[step]
    return address


def find(root: Any, address: Address) -> tuple[Path, Any]:
    """The part of the address that exists, as a path; and the value, which is None unless all of it exists."""
    path: Path = ()
    for depth, step in enumerate(address):
        if isinstance(root, list) and step in (items := labels(address[:depth], root)):
            path += (items.index(step),)
        elif isinstance(root, dict) and isinstance(step, str) and step in root:
            path += (step,)
        else:
            return path, None
        root = root[path[-1]]
    return path, root


def shown(address: Address) -> str:
    return "".join(f"[{step.label}]" if isinstance(step, Item) else f".{step}" for step in address).lstrip(".")
