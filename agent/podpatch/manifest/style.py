"""Writes new YAML in the style of the file around it: its line endings, indentation, quotes and spacing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from podpatch.manifest.compare import FieldPath
from podpatch.manifest.scalars import can_be_literal, can_be_plain, inline_scalar, literal
from podpatch.manifest.tree import Entry, YamlNode, line_start
from podpatch.manifest.yaml import Document


class Placement(NamedTuple):
    """Where a value goes, and what its neighbours look like."""

    path: FieldPath = ()
    column: int = 0  # of its key or dash
    in_flow: bool = False
    line_indent: str | None = None  # in flow style only; None where entries share a line
    quote: str = ""  # the quotation mark that neighbouring values use
    key_quote: str = ""

    def child(self, step: str | int) -> "Placement":
        return self._replace(path=(*self.path, step))

    def with_quotes_of(self, entries: tuple[Entry, ...]) -> "Placement":
        quote = _usual_quote((entry.node for entry in entries), self.quote, self.in_flow)
        key_quote = _usual_quote((entry.key for entry in entries if entry.key), self.key_quote, self.in_flow)
        return self._replace(quote=quote, key_quote=key_quote)


class YamlStyle(NamedTuple):
    """A file's formatting. Flow style is YAML's term for [brackets] and {braces}, and block style for indentation."""

    is_json: bool
    newline: str
    indent: int  # how far a mapping is indented under its key
    list_indent: int
    flow_indent: str
    colon: str  # in flow style, with or without a space after it
    comma: str  # likewise
    comments: Mapping[FieldPath, str]
    misread: Counter[FieldPath]  # for each value, in how many of rewrite()'s attempts it read back wrong

    def block_entry(self, value: Any, place: Placement) -> str:
        """A key or a dash with its value, from the key or dash to the end of its last line."""
        step = place.path[-1]
        lead = "-" if isinstance(step, int) else inline_scalar(step, place.key_quote, in_flow=False) + ":"
        return lead + self.block_value(value, place)

    def block_value(self, value: Any, place: Placement, comment: str = "") -> str:
        """All that follows the colon or the dash. `comment` is the comment that the line already has."""
        if not (value and isinstance(value, dict | list)):
            return " " + self.block_scalar(value, place, comment)
        under_key = isinstance(place.path[-1], str)
        indent = len("- ")
        if under_key:
            indent = self.indent if isinstance(value, dict) else self.list_indent
        inner = place._replace(column=place.column + indent)
        line = self.newline + " " * inner.column
        lines = line.join(self.block_entry(item, inner.child(key)) for key, item in _items(value))
        if under_key or comment.strip():
            return _spaced(comment) + line + lines
        return " " + lines

    def block_scalar(self, value: Any, place: Placement, comment: str, *, literal_indent: int = 0) -> str:
        comment = self.comment(place, comment)
        must_quote = self.misread[place.path] > 1 or max(self.misread.values(), default=0) > 2
        suits_literal = isinstance(value, str) and can_be_literal(value) and (literal_indent or "\n" in value)
        if suits_literal and not must_quote:
            header, lines = literal(value, place.column, min(literal_indent or self.indent, 9), self.newline)
            return header + comment.replace("\t", " ") + lines
        return self.flow_value(value, place) + comment

    def comment(self, place: Placement, existing: str) -> str:
        """The comment to put after a scalar that is written. An existing comment is kept."""
        comment = self.comments.get(place.path)
        if comment and not existing.strip():
            return "  # " + " ".join(comment.split())
        return _spaced(existing)

    def flow_entry(self, value: Any, place: Placement) -> str:
        step = place.path[-1]
        key = "" if isinstance(step, int) else self.flow_value(step, place._replace(quote=place.key_quote)) + self.colon
        return key + self.flow_value(value, place)

    def flow_value(self, value: Any, place: Placement) -> str:
        if not isinstance(value, dict | list):
            return inline_scalar(value, '"' if self.is_json else place.quote, in_flow=place.in_flow)
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        if place.line_indent is None or not value:
            return opening + self.comma.join(self.flow_entry(v, place.child(k)) for k, v in _items(value)) + closing
        inner = place._replace(line_indent=place.line_indent + self.flow_indent)
        lines = (f"{self.newline}{inner.line_indent}{self.flow_entry(v, inner.child(k))}" for k, v in _items(value))
        return opening + ",".join(lines) + self.newline + place.line_indent + closing


def style_of(document: Document, comments: Mapping[FieldPath, str], misread: Counter[FieldPath]) -> YamlStyle:
    text, root = document.text, document.root
    ending = re.search(r"\r\n|\r|\n", text)
    first = root.entries[0]
    colon = text[first.key.end : first.node.start] if document.is_json and first.key else ": "
    return YamlStyle(
        is_json=document.is_json,
        newline=ending[0] if ending else "\n",
        indent=next(_indents(text, root, "mapping"), 2),
        list_indent=next(_indents(text, root, "list"), 0),
        flow_indent=(root.style and indent_before(text, first.start)) or "  ",
        colon=colon,
        comma="," if colon == ":" else ", ",
        comments=comments,
        misread=misread,
    )


def column_of(text: str, position: int) -> int:
    return position - line_start(text, position)


def indent_before(text: str, position: int) -> str | None:
    """The indentation before `position`, or None if something else stands there."""
    before = text[line_start(text, position) : position]
    return None if before.strip(" \t") else before


def _spaced(comment: str) -> str:
    """A comment needs no space after a bracket or a quote, but it does after a plain scalar that replaces them."""
    return " " + comment if comment.startswith("#") else comment


def _items(value: dict[str, Any] | list[Any]) -> Iterable[tuple[str | int, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value)


def _indents(text: str, node: YamlNode, kind: str) -> Iterator[int]:
    for entry in node.entries:
        if entry.key and entry.node.kind == kind and entry.node.is_block_collection:
            yield column_of(text, entry.node.body) - column_of(text, entry.start)
        yield from _indents(text, entry.node, kind)


def _usual_quote(nodes: Iterable[YamlNode], default: str, in_flow: bool) -> str:
    """The most common quote among the strings that need none, since only those show a preference."""
    strings = (node for node in nodes if node.kind == "scalar" and isinstance(node.value, str))
    counts = Counter(n.style for n in strings if not n.is_block_scalar and can_be_plain(n.value, in_flow=in_flow))
    return counts.most_common(1)[0][0] if counts else default
