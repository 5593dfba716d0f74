"""Edits a manifest to describe a changed pod, and changes as little of its text as possible.

No YAML library writes a file back as it found it, so the old text is copied wherever the data is the same. The result
is parsed again and compared with the pod that was asked for: a wrong edit raises a Refusal, and is never written.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import FieldPath, differing_paths, origins, same
from podpatch.manifest.pod import Manifest, PodDict, check_is_pod, first_document
from podpatch.manifest.scalars import inline_scalar
from podpatch.manifest.style import Placement, YamlStyle, column_of, indent_before, style_of
from podpatch.manifest.text import encode
from podpatch.manifest.tree import Entry, YamlNode, line_end, merged_entries, skip_blank, walk
from podpatch.manifest.yaml import Document

_ATTEMPTS = 4


def rewrite(manifest: Manifest, pod: PodDict, comments: Mapping[FieldPath, str] = MappingProxyType({})) -> Manifest:
    """The manifest, edited to describe `pod`.

    `comments` has end-of-line comments for scalars that the edit writes, by path. One is left out inside brackets, in
    JSON, and where the line has a comment already.
    """
    if same(manifest.pod, pod):
        return manifest
    # The value of a block scalar (| or >) depends on what follows it, so an edit nearby can change it. If one reads
    # back wrong, the next attempt rewrites it, and the one after that quotes it. The last quotes all new text.
    misread = Counter[FieldPath]()
    try:
        for _ in range(_ATTEMPTS):
            text = _Splicer(manifest.document, style_of(manifest.document, comments, misread)).document(pod)
            data = encode(text, like=manifest.data)
            document = first_document(data, manifest.file)
            if not (wrong := list(differing_paths(pod, document.value))):
                check_is_pod(document, manifest.file)
                return Manifest(manifest.file, data, document)
            misread.update(wrong)
    except Refusal as refusal:
        cause = f"the changed manifest can't be used: {refusal.cause}"
        raise Refusal(cause, refusal.fix, file=manifest.file) from None
    cause = f"{'.'.join(map(str, wrong[0]))!r} can't be changed in the way that this file is written"
    line = manifest.document.line(*wrong[0])
    raise Refusal(cause, "Write that part of the manifest as ordinary YAML.", file=manifest.file, line=line)


class _Splicer:
    """Each method returns the new text of one part. Parts are written in the order of the new text."""

    def __init__(self, document: Document, style: YamlStyle) -> None:
        self.text = document.text
        self.root = document.root
        self.style = style
        self.anchors: dict[str, Any] = {}  # what each anchor means in the new text so far
        self.has_anchors = any(node.anchor for node in walk(document.root))
        self.to_rewrite = {path[:length] for path in style.misread for length in range(len(path) + 1)}

    def document(self, pod: PodDict) -> str:
        text, root = self.text, self.root
        if root.style:
            return text[: root.start] + self.flow_node(root, pod, Placement(in_flow=True)) + text[root.end :]
        entries = self.block_entries(root, root.body, pod, Placement())
        return text[: root.body] + entries.lstrip() + text[line_end(text, root.end) :]

    def can_copy(self, node: YamlNode, new: Any, place: Placement) -> bool:
        """Whether the node's text can be copied. An alias's can only if its anchor has the wanted value."""
        if node.kind == "alias":
            return node.anchor in self.anchors and same(self.anchors[node.anchor], new)
        may_hold_alias = bool(node.entries) and self.has_anchors
        if may_hold_alias or place.path in self.to_rewrite or not same(node.value, new):
            return False
        self.keep_anchor(node, new)
        return True

    def keep_anchor(self, node: YamlNode, new: Any) -> str:
        if not node.anchor or node.kind == "alias":
            return ""
        self.anchors[node.anchor] = new
        return f"&{node.anchor} "

    def block_entries(self, node: YamlNode, start: int, new: Any, place: Placement) -> str:
        self.keep_anchor(node, new)
        column = column_of(self.text, node.body)
        inner = place._replace(column=column).with_quotes_of(node.entries)
        written = [
            (origin, self.block_entry(None if origin is None else node.entries[origin], value, inner.child(step)))
            for origin, step, value in plan(node, new)
        ]
        return _join_block(self.text, node, start, written, self.style.newline + " " * column)

    def block_entry(self, entry: Entry | None, new: Any, place: Placement) -> str:
        """The entry's text, from its key or dash to the end of its value's last line."""
        if entry is None:
            return self.style.block_entry(new, place)
        text, node = self.text, entry.node
        if self.can_copy(node, new, place):
            return text[entry.start : line_end(text, node.end)]
        if entry.value_start is None:
            return self.style.block_entry(new, place)
        if _is_edited_inside(node, new):
            if node.style:
                flow = self.flow_node(node, new, place._replace(in_flow=True))
                return text[entry.start : node.start] + flow + text[node.end : line_end(text, node.end)]
            start = min(node.body, line_end(text, entry.value_start))  # the first entry may share the dash's line
            entries = self.block_entries(node, start, new, place)
            return text[entry.start : start] + (entries.lstrip() if start == node.body else entries)
        if node.kind == "scalar" and node.end > node.body and not isinstance(new, dict | list):
            return text[entry.start : node.start] + self.keep_anchor(node, new) + self.block_scalar(node, new, place)
        return text[entry.start : entry.value_start] + self.style.block_value(new, place, self.comment(entry))

    def block_scalar(self, node: YamlNode, new: Any, place: Placement) -> str:
        text = self.text
        header_end = node.body + len(text[node.body : node.end].split(maxsplit=1)[0].partition("#")[0])
        last = header_end if node.is_block_scalar else node.end
        comment = text[last : line_end(text, last)]
        if edited := self.edited_string(node, new, place):
            return edited if node.is_block_scalar else edited + self.style.comment(place, comment)
        if not node.is_block_scalar:
            return self.style.block_scalar(new, _with_own_quote(node, place), comment)
        lines = text[line_end(text, node.body) : node.end]
        first_word = node.end - len(lines.lstrip(" \r\n"))
        return self.style.block_scalar(
            new, place, comment, literal_indent=max(column_of(text, first_word) - place.column, 1)
        )

    def comment(self, entry: Entry) -> str:
        """The comment beside the key of a value that is replaced."""
        text, node = self.text, entry.node
        assert entry.value_start is not None
        after_key = text[entry.value_start : line_end(text, entry.value_start)]
        if skip_blank(after_key, 0) == len(after_key):
            return after_key if "#" in after_key else ""
        if node.is_block_collection or node.is_block_scalar:
            return ""
        return text[node.end : line_end(text, node.end)].rstrip()

    def edited_string(self, node: YamlNode, new: Any, place: Placement) -> str | None:
        """Edit inside a string that has its own line breaks or escapes, which rewriting it would lose."""
        if not (isinstance(node.value, str) and isinstance(new, str)) or place.path in self.style.misread:
            return None
        source = self.text[node.body : node.end]
        if source in (node.value, inline_scalar(node.value, node.style, in_flow=place.in_flow)):
            return None
        from podpatch.manifest.strings import edit_string, reads_as  # few manifests have such a string

        edited = edit_string(self.text, node, new, self.style.newline)
        if edited and (self.style.is_json or reads_as(edited, new, None if place.in_flow else place.column)):
            return edited
        return None

    def flow_entry(self, entry: Entry | None, new: Any, place: Placement) -> str:
        if entry is None:
            return self.style.flow_entry(new, place)
        if self.can_copy(entry.node, new, place):
            return self.text[entry.start : entry.node.end]
        if entry.value_start is None or entry.node.body == entry.node.end:
            return self.style.flow_entry(new, place)
        return self.text[entry.start : entry.node.start] + self.flow_node(entry.node, new, place)

    def flow_node(self, node: YamlNode, new: Any, place: Placement) -> str:
        if node.kind == "scalar":
            edited = self.edited_string(node, new, place)
            return self.keep_anchor(node, new) + (edited or self.style.flow_value(new, _with_own_quote(node, place)))
        if node.style == ":" and isinstance(new, dict) and list(new) == [node.entries[0].name]:
            pair = node.entries[0]
            return self.flow_entry(pair, new[pair.name], place.child(pair.name))
        if node.style == ":" or not _is_edited_inside(node, new):
            return self.style.flow_value(new, place)
        self.keep_anchor(node, new)
        line_indent = indent_before(self.text, node.entries[-1].start)
        inner = place._replace(line_indent=line_indent).with_quotes_of(node.entries)
        written = [
            (origin, self.flow_entry(None if origin is None else node.entries[origin], value, inner.child(step)))
            for origin, step, value in plan(node, new)
        ]
        return _join_flow(self.text, node, written, self.separator(node, line_indent))

    def separator(self, node: YamlNode, line_indent: str | None) -> str:
        if line_indent is not None:
            return self.style.newline + line_indent
        if len(node.entries) == 1:
            return self.style.comma[1:]
        return "" if self.text[node.entries[-1].start - 1] == "," else " "


def _is_edited_inside(node: YamlNode, new: Any) -> bool:
    return bool(node.entries and new) and isinstance(new, dict if node.kind == "mapping" else list)


def _with_own_quote(node: YamlNode, place: Placement) -> Placement:
    return place._replace(quote=node.style) if isinstance(node.value, str) else place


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
        if name in defined_by:
            previous = index
    ordered = list(added[-1])
    for index in range(len(node.entries)):
        ordered += [kept[index], *added[index]] if index in kept else added[index]
    return ordered


def _join_block(text: str, node: YamlNode, start: int, written: list[tuple[int | None, str]], line: str) -> str:
    """The text of a block collection from `start` on, with each entry below the comments that stood above it.

    `written` has each entry's old index (None if it is new) and its text. `line` is the line break and indentation
    that go before a new entry.
    """
    ends = [start, *(line_end(text, entry.node.end) for entry in node.entries)]
    gaps = [text[end : entry.start] or line for end, entry in zip(ends, node.entries, strict=False)]
    orphans = _orphaned_comments(gaps, written)
    parts = [(line if origin is None else orphans[origin] + gaps[origin]) + entry for origin, entry in written]
    return "".join(parts) + orphans[len(gaps)]


def _join_flow(text: str, node: YamlNode, written: list[tuple[int | None, str]], separator: str) -> str:
    """As _join_block, for a collection in brackets. `separator` is the white space between a comma and a new entry."""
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
            is_first, is_closing_bracket = previous == -1, origin == count
            comment = "" if previous is None else comments[previous + 1]
            space = "" if origin is None else orphans[origin] + above[origin]
            if not is_closing_bracket and not _last_line(space):
                after_bracket = _last_line(above[0]) or above[0]
                space = space.rstrip(" \t") + (after_bracket if is_first else separator)
            if "#" in comment + space and not _last_line(space):  # a comment runs to the end of its line
                space += next(filter(None, map(_last_line, above)))
            needs_comma = not is_first and (trailing_comma or not is_closing_bracket)
            comma = "," if needs_comma else ""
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
