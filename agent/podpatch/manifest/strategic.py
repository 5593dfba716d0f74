"""Kubernetes' strategic merge patch, for Pods.

It gives what `kubectl patch` gives, down to the order of list items, with one exception. Where the pod has nothing to
merge with, or a list is replaced, kubectl drops a directive such as `$patch` or copies it into the pod. Here the
directive is carried out.
"""

from collections import deque
from collections.abc import Hashable
from typing import Any

from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.compare import FieldPath
from podpatch.manifest.pod import PodDict
from podpatch.manifest.schema import BY_VALUE, POD, Field, path_text

_PATCH = "$patch"
_RETAIN = "$retainKeys"
_DELETE_ITEMS = "$deleteFromPrimitiveList/"
_ORDER = "$setElementOrder/"


class BadMerge(Refusal):
    """`path` is the faulty part of the patch. The caller knows the file, and adds its name and the line."""

    def __init__(self, path: FieldPath, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.path = path


def is_directive(key: str) -> bool:
    return key in (_PATCH, _RETAIN) or key.startswith((_DELETE_ITEMS, _ORDER))


def strategic_merge(pod: PodDict, patch: dict[str, Any]) -> PodDict:
    """Neither argument is changed. The result shares with `pod` the parts that the patch leaves alone."""
    try:
        return _merge_mapping(pod, patch, POD, ())
    except BadMerge as error:
        raise BadMerge(error.path, f"{path_text(patch, error.path)} {error.cause}", error.fix) from None


def _merge(old: Any, patch: Any, field: Field, path: FieldPath) -> Any:
    if isinstance(patch, dict):
        return _merge_mapping(old if isinstance(old, dict) else {}, patch, field, path)
    if isinstance(patch, list):
        return _merge_list(old if isinstance(old, list) else [], patch, None, field, path)
    return patch


def _merge_mapping(old: dict[str, Any], patch: dict[str, Any], field: Field, path: FieldPath) -> dict[str, Any]:
    action = _action(patch, path)
    if action == "delete":
        return {}
    merged = {} if action == "replace" else _retained(old, patch, path)
    for key, value in patch.items():
        if is_directive(key) or _ORDER + key in patch:
            continue
        is_deletion = isinstance(value, dict) and value.get(_PATCH) == "delete"
        if value is None or (is_deletion and merged.get(key) is None):
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value, field.child(key), (*path, key))
    for key in patch:
        name = key.partition("/")[2]
        if key.startswith(_ORDER) and (name in merged or name in patch):
            items = _list_at(patch, name, path) if name in patch else []
            order = _list_at(patch, key, path)
            before = merged[name] if isinstance(merged.get(name), list) else []
            merged[name] = _merge_list(before, items, order, field.child(name), (*path, name))
    for key in patch:
        name = key.partition("/")[2]
        if key.startswith(_DELETE_ITEMS):
            unwanted = {_required_key(item, BY_VALUE, (*path, key)) for item in _list_at(patch, key, path)}
            if isinstance(merged.get(name), list):
                merged[name] = [item for item in merged[name] if _key_of(item, BY_VALUE) not in unwanted]
    return merged


def _action(patch: Any, path: FieldPath) -> str | None:
    if not isinstance(patch, dict) or _PATCH not in patch:
        return None
    if patch[_PATCH] not in ("delete", "replace"):
        fix = did_you_mean(str(patch[_PATCH]), ("delete", "replace")) or "Use delete or replace; merging needs none."
        raise BadMerge((*path, _PATCH), f"can't be {patch[_PATCH]!r}", fix)
    return str(patch[_PATCH])


def _retained(old: dict[str, Any], patch: dict[str, Any], path: FieldPath) -> dict[str, Any]:
    if _RETAIN not in patch:
        return dict(old)
    keys = _list_at(patch, _RETAIN, path)
    for key, value in patch.items():
        if value is not None and not is_directive(key) and key not in keys:
            raise BadMerge((*path, key), f"is set, but is not in {_RETAIN}", "Add it there.")
    return {key: value for key, value in old.items() if key in keys}


def _list_at(patch: dict[str, Any], key: str, path: FieldPath) -> list[Any]:
    if not isinstance(found := patch[key], list):
        raise BadMerge((*path, key), "must be a list", "Put its items in [brackets].")
    return found


def _merge_list(old: list[Any], patch: list[Any], order: list[Any] | None, field: Field, path: FieldPath) -> list[Any]:
    key = field.merge_key
    actions = [_action(item, (*path, index)) for index, item in enumerate(patch)]
    items = {index: item for index, item in enumerate(patch) if actions[index] is None}
    for index, action in enumerate(actions):
        if action == "delete" and key in ("", BY_VALUE):
            cause = "can't be deleted alone: this list has no merge key"
            raise BadMerge((*path, index), cause, "Give the whole list as it should be, or use jsonPatch.")
        if action == "replace" and len(patch[index]) > 1:  # kubectl would empty the list, and lose this item too
            fix = "To replace the list, make it an item of its own. To replace one item, use $retainKeys."
            raise BadMerge((*path, index), "has `$patch: replace` beside other keys", fix)
    if not key and order is not None:
        raise BadMerge(path, f"has no merge key, so {_ORDER[:-1]} can't be used", "Give the whole list in its order.")
    if not key:
        return [_merge(None, item, field.child(index), (*path, index)) for index, item in items.items()]

    names = {index: _required_key(item, key, (*path, index)) for index, item in items.items()}
    deleted = {_required_key(patch[i], key, (*path, i)) for i, action in enumerate(actions) if action == "delete"}
    merged = [] if "replace" in actions else [item for item in old if _key_of(item, key) not in deleted]
    old_count = len(merged)
    indexes = _first_indexes([_key_of(item, key) for item in merged])
    for index, item in items.items():
        # With nothing to merge into, items that share a key (a port for TCP and for UDP) all stay.
        if names[index] not in indexes or (not old or "replace" in actions):
            indexes[names[index]] = len(merged)
            merged.append(None)
        at = indexes[names[index]]
        merged[at] = _merge(merged[at], item, field.child(index), (*path, index))
    if order is None:
        return _ordered(merged, list(names.values()), merged[:old_count], key) if old_count else merged
    wanted = [_required_key(item, key, (*path[:-1], f"{_ORDER}{path[-1]}", index)) for index, item in enumerate(order)]
    remaining = iter(wanted)
    if wanted and not all(name in remaining for name in names.values()):
        raise BadMerge(path, f"has items that {_ORDER[:-1]} lacks, or has in another order", "Make the two agree.")
    in_patch_order = _ordered(merged, list(names.values()), merged[:old_count], key)
    # Kubernetes edits the old list in place, so as many new items as were deleted count as old ones here.
    return _ordered(in_patch_order, wanted, merged[: len(old)], key)


def _ordered(merged: list[Any], wanted: list[Hashable], old: list[Any], key: str) -> list[Any]:
    """Sorts the items that `wanted` names into its order. Any other item stays ahead of those it preceded in `old`."""
    rank, was = _first_indexes(wanted), _first_indexes([_key_of(item, key) for item in old])
    named = sorted((item for item in merged if _key_of(item, key) in rank), key=lambda item: rank[_key_of(item, key)])
    unnamed = (item for item in merged if _key_of(item, key) not in rank)
    others = deque(sorted(unnamed, key=lambda item: was.get(_key_of(item, key), -1)))
    result = []
    for item in named:
        while others and was.get(_key_of(others[0], key), len(old)) < was.get(_key_of(item, key), -1):
            result.append(others.popleft())
        result.append(item)
    return [*result, *others]


def _first_indexes(names: list[Hashable]) -> dict[Hashable, int]:
    return {name: at for at, name in reversed(list(enumerate(names)))}


def _key_of(item: Any, key: str) -> Hashable:
    name = item
    if key != BY_VALUE:
        name = item.get(key) if isinstance(item, dict) else None
    return name if isinstance(name, Hashable) else None


def _required_key(item: Any, key: str, path: FieldPath) -> Hashable:
    if (name := _key_of(item, key)) is not None:
        return name
    if key == BY_VALUE:
        raise BadMerge(path, "must be made of plain values", "Give strings only.")
    raise BadMerge(path, f"has no {key}", f"Items of this list are matched by their {key}: give each one.")
