"""Which entries of a mapping or list are kept, removed or added, and the commas and comments between them."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from podpatch.manifest.compare import origins, same
from podpatch.manifest.tree import YamlNode, line_end, merged_entries, skip_blank


class PlannedEntry(NamedTuple):
    origin: int | None  # the index of the old entry, if there is one
    step: str | int  # the key, or the new index
    value: Any


def plan(node: YamlNode, new: Any) -> list[PlannedEntry]:
    """The entries that make the collection read as `new`, in their new order."""
    if node.kind == "list":
        return [PlannedEntry(origin, index, new[index]) for index, origin in enumerate(origins(node.value, new))]
    kept: dict[int, PlannedEntry] = {}
    defined_by: dict[str, int] = {}  # the last entry that sets each key
    for index, entry in enumerate(node.entries):
        names = merged_entries(entry) if entry.is_merge else [entry.name]
        defined_by.update(dict.fromkeys(names, index))
        if all(name in new for name in names):  # a << entry must go if any key that it brings is removed
            kept[index] = PlannedEntry(index, entry.name, entry.node.value)
    added = defaultdict[int, list[PlannedEntry]](list)
    previous = -1
    for name, value in new.items():
        index = defined_by.get(name, -1)
        if index in kept and not node.entries[index].is_merge:
            kept[index] = PlannedEntry(index, name, value)
        elif index not in kept or not same(node.value[name], value):
            added[max(previous, index)].append(PlannedEntry(None, name, value))
        previous = index if name in defined_by else previous
    ordered = list(added[-1])
    for index in range(len(node.entries)):
        ordered += [kept[index], *added[index]] if index in kept else added[index]
    return ordered


def join_block(text: str, node: YamlNode, start: int, written: list[tuple[int | None, str]], line: str) -> str:
    """The text of a block collection from `start` on, with each entry below the comments that stood above it.

    `written` has each entry's old index (None if it is new) and its text. `line` is the line break and indentation
    that go before a new entry.
    """
    ends = [start, *(line_end(text, entry.node.end) for entry in node.entries)]
    gaps = [text[end : entry.start] or line for end, entry in zip(ends, node.entries, strict=False)]
    orphans = _orphaned_comments(gaps, written)
    parts = [(line if origin is None else orphans[origin] + gaps[origin]) + entry for origin, entry in written]
    return "".join(parts) + orphans[len(gaps)]


def join_flow(text: str, node: YamlNode, written: list[tuple[int | None, str]], separator: str) -> str:
    """As join_block, for a collection in brackets. `separator` is the white space between a comma and a new entry."""
    count = len(node.entries)
    ends = [node.body + 1, *(entry.node.end for entry in node.entries)]
    starts = [*(entry.start for entry in node.entries), node.end - 1]
    gaps = [text[end:start] for end, start in zip(ends, starts, strict=True)]
    comments, above = zip(*map(_split_gap, gaps), strict=True)  # the first belongs to the entry before the gap
    orphans = _orphaned_comments(list(above[:count]), written)
    trailing_comma = gaps[count].startswith(",", skip_blank(gaps[count], 0))
    parts = [text[node.start : node.body + 1]]
    previous: int | None = -1
    for origin, entry in [*written, (count, text[node.end - 1])]:
        if previous is not None and origin == previous + 1:
            parts.append(gaps[previous + 1])
        else:
            first, last = previous == -1, origin == count
            comment = "" if previous is None else comments[previous + 1]
            own = "" if origin is None else orphans[origin] + above[origin]
            usual = (_last_line(above[0]) or above[0]) if first else separator
            space = own if last or _last_line(own) else (own.rstrip(" \t") + usual)
            if "#" in comment + space and not _last_line(space):  # a comment runs to the end of its line
                space += next(filter(None, map(_last_line, above)))
            comma = "" if first or (last and not trailing_comma) else ","
            after_empty_value = " " if parts[-1].endswith(":") else ""
            parts.append(after_empty_value + comma + comment + space)
        parts.append(entry)
        previous = origin
    return "".join(parts)


def _last_line(gap: str) -> str:
    """The line break and indentation with which the text between two entries ends, if it does."""
    found = re.search(r"(?:\r\n|\r|\n)[ \t]*\Z", gap)
    return found[0] if found else ""


def _split_gap(gap: str) -> tuple[str, str]:
    """Drops the comma between two entries. Returns the rest of the first one's line, and all that follows it."""
    comma = skip_blank(gap, 0)
    if gap.startswith(",", comma):
        gap = gap[:comma] + gap[comma + 1 :]
    end = line_end(gap, 0)
    return (gap[:end], gap[end:]) if end < len(gap) else ("", gap)


def _orphaned_comments(gaps: list[str], written: list[tuple[int | None, str]]) -> defaultdict[int, str]:
    """A comment above a removed entry may describe later ones too, so it moves to the next entry that is kept."""
    staying = {origin for origin, _ in written}
    orphans = defaultdict[int, str](str)
    for index, gap in enumerate(gaps):
        if index not in staying:
            orphans[index + 1] = orphans.pop(index, "") + (gap.removesuffix(_last_line(gap)) if "#" in gap else "")
    return orphans
