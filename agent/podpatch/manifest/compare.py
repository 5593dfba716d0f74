"""What differs between two versions of a pod's data, and which new list item corresponds to which old one."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

FieldPath = tuple[str | int, ...]  # keys and list indexes, as in ("spec", "containers", 0)
_K = TypeVar("_K")


def same(old: Any, new: Any) -> bool:
    """Like ==, but true is not 1."""
    return next(differing_paths(old, new), None) is None


def differing_paths(old: Any, new: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from differing_paths(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(old):
            yield from differing_paths(item, new[index], (*path, index))
    elif old is not new and (old != new or isinstance(old, bool) or isinstance(new, bool)):
        yield path


def changed_keys(old: Mapping[_K, object], new: Mapping[_K, object]) -> list[_K]:
    """The keys that were added, removed or given another value. A value of None counts as absent."""
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]


def _common_ends(old: Sequence[Any], new: Sequence[Any]) -> tuple[int, int]:
    """How many items at the start, and how many at the end, are the same in both."""
    shorter = min(len(old), len(new))
    head = tail = 0
    while head < shorter and same(old[head], new[head]):
        head += 1
    while head + tail < shorter and same(old[-1 - tail], new[-1 - tail]):
        tail += 1
    return head, tail


def changed_ranges(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[tuple[int, int, int, int]]:
    """Each run of items that differ: its start and end in `before`, then in `after`."""
    head, tail = _common_ends(before, after)
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    if min(len(old), len(new)) <= 1:
        return [(head, head + len(old), head, head + len(new))]
    import difflib  # slow to import, and most edits are in one place

    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [
        (head + old_start, head + old_end, head + new_start, head + new_end)
        for step, old_start, old_end, new_start, new_end in steps
        if step != "equal"
    ]


def origins(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """For each new item, the index of the old item that it was made from, or None."""
    found: list[int | None] = [None] * len(new)
    head, tail = _common_ends(old, new)
    found[:head] = range(head)
    found[len(new) - tail :] = range(len(old) - tail, len(old))
    free = set(range(head, len(old) - tail))

    def pair_by(identity: Callable[[Any], str | None]) -> None:
        waiting = defaultdict[str | None, deque[int]](deque)
        for index in sorted(free):
            waiting[identity(old[index])].append(index)
        for index, item in enumerate(new):
            if found[index] is None and (key := identity(item)) is not None and waiting[key]:
                found[index] = origin = waiting[key].popleft()
                free.remove(origin)

    pair_by(lambda item: json.dumps(item, sort_keys=True))
    pair_by(_name)
    # Pair the rest by position, but never one flag with another.
    following = 0  # the old item after the one that was paired last
    for index, item in enumerate(new):
        is_unpaired = found[index] is None and following in free
        if is_unpaired and not _is_flag(item) and not _is_flag(old[following]):
            found[index] = following
            free.remove(following)
        if (paired := found[index]) is not None:
            following = paired + 1
    return found


def _is_flag(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("-")


def _name(item: Any) -> str | None:
    """What identifies an item even after its value has changed: its merge key, or a flag's name."""
    if isinstance(item, dict):
        keys = ("mountPath", "name", "containerPort", "key")
        return next((f"{key}={item[key]}" for key in keys if key in item), None)
    return item.partition("=")[0] if isinstance(item, str) else None
