"""A parsed document with each node's position in the text, so that one node can be edited without the others."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from podpatch.errors import Refusal

_BLANK = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*+")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class YamlNode(NamedTuple):
    kind: Literal["scalar", "mapping", "list", "alias"]
    style: str  # a scalar's quote or block indicator, a flow collection's opening bracket, else empty
    start: int  # offset in the file's text, including any &anchor or !tag
    body: int  # offset of the value itself, after any anchor and tag
    end: int
    value: Any
    raw_text: str = ""  # a scalar's text before it is converted: "010" where the value is 8
    entries: tuple["Entry", ...] = ()
    anchor: str = ""  # the anchor that this node defines, or that an alias refers to
    target: "YamlNode | None" = None  # the node that an alias refers to

    @property
    def resolved(self) -> "YamlNode":
        return self.target or self

    @property
    def is_block_collection(self) -> bool:
        return bool(self.entries) and not self.style

    @property
    def is_block_scalar(self) -> bool:
        return self.style in ("|", ">")


class Entry(NamedTuple):
    """A key with its value, or an item of a list."""

    start: int  # offset of the key or the dash
    value_start: int | None  # just past the colon or the dash; None for a key with no colon
    node: YamlNode
    key: YamlNode | None = None
    name: str = ""  # the key as the kubelet reads it
    is_merge: bool = False  # the key is <<, with which YAML includes another mapping's keys


def walk(node: YamlNode) -> Iterator[YamlNode]:
    """The node and all below it, in the order of the text. Aliases are not followed."""
    yield node
    for entry in node.entries:
        yield from walk(entry.node)


def entries_by_key(entries: Iterable[Entry]) -> dict[str, Entry]:
    """The entry that gives each key its value. The last one wins, even where `<<` brings it in."""
    found: dict[str, Entry] = {}
    for entry in entries:
        found.update(merged_entries(entry) if entry.is_merge else {entry.name: entry})
    return found


def merged_entries(merge: Entry) -> dict[str, Entry]:
    """The entries that a `<<` entry brings in."""
    sources = [item.node for item in merge.node.entries] if merge.node.kind == "list" else [merge.node]
    if any(source.resolved.kind != "mapping" for source in sources):
        raise Refusal("<< takes a mapping, or a list of mappings", "Give it an alias of one.")
    return entries_by_key(entry for source in reversed(sources) for entry in source.resolved.entries)


def plain_value(node: YamlNode, *, raw: bool = False) -> Any:
    """New dicts and lists, so that an alias shares nothing with its anchor. With `raw`, scalars stay text."""
    node = node.resolved
    if node.kind == "list":
        return [plain_value(entry.node, raw=raw) for entry in node.entries]
    if node.kind == "mapping":
        return {
            entry.key.resolved.raw_text if raw and entry.key else name: plain_value(entry.node, raw=raw)
            for name, entry in entries_by_key(node.entries).items()
        }
    return node.raw_text if raw and node.value is not None else node.value


def collection(is_mapping: bool, style: str, start: int, body: int, end: int, entries: list[Entry]) -> YamlNode:
    if is_mapping:
        mapping = {entry.name: entry.node.value for entry in entries}
        node = YamlNode("mapping", style, start, body, end, mapping, entries=tuple(entries))
        return node._replace(value=plain_value(node)) if any(entry.is_merge for entry in entries) else node
    return YamlNode("list", style, start, body, end, [entry.node.value for entry in entries], entries=tuple(entries))


def check_characters(text: str) -> None:
    if not text.isascii() and re.search(r"[\ud800-\udfff]", text):
        raise Refusal("a \\u escape names half a character", "Type the character itself.")


def skip_blank(text: str, position: int) -> int:
    """The next position that is neither white space nor part of a comment."""
    found = _BLANK.match(text, position)
    return found.end() if found else position


def line_end(text: str, position: int) -> int:
    found = _REST_OF_LINE.match(text, position)
    return found.end() if found else position


def line_start(text: str, position: int) -> int:
    after_newline = text.rfind("\n", 0, position) + 1
    return max(after_newline, text.rfind("\r", after_newline, position) + 1)


def line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + text.count("\r", 0, position) - text.count("\r\n", 0, position) + 1
