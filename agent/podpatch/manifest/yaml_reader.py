"""Parses YAML into YamlNodes. ruamel.yaml reads the syntax; scalars, aliases and `<<` are read as by the kubelet."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from podpatch.errors import Refusal
from podpatch.manifest.limits import SizeBudget
from podpatch.manifest.scalars import key_name, resolve, resolve_tagged
from podpatch.manifest.tree import (
    Entry,
    YamlNode,
    check_characters,
    collection,
    line_end,
    line_number,
    line_start,
    plain_value,
    skip_blank,
)

_ANCHOR_OR_TAG = re.compile(r"&[^\s,\[\]{}]*|!\S*")
_UNICODE_SPACE = r"(?m)^[ -]*+(?:[\w./-]+:)?([\xa0\u2000-\u200b\u202f\u3000])"
# Unicode's own line breaks, and a byte order mark in mid-file: we could not be sure to read them as the kubelet does.
_READ_DIFFERENTLY = r"[\x85\u2028\u2029\ufeff]"
# Values that begin or end with a YAML indicator: >=1.30, [::]:10249, ::, *,-ttl, @daily and sso:.
_NEEDS_QUOTES = r": +((?:>=|>[0-9]+\.|\[[0-9a-fA-F]*:[0-9a-fA-F:]*\]|::(?!\S)|\*(?![\w-])|[@%`])\S*|\S+:(?=\s*$|\s+#))"
_KEEPS_BLANK_LINES = r"[|>][1-9]?\+"


def read_yaml(text: str, file: str) -> Iterator[YamlNode]:
    """The root node of each document. A document is parsed only when it is asked for."""
    if not text.isascii() and (found := re.search(_READ_DIFFERENTLY, text)):
        raise _character_refusal(text, found.start(), file)
    parser = _Parser(typ="safe", pure=True)
    parser.Scanner = _Scanner
    reader = _YamlReader(text, parser.parse(text))
    try:
        yield from reader.documents()
    except Refusal as refusal:
        raise Refusal(refusal.cause, refusal.fix, file=file, line=line_number(text, reader.position)) from None
    except ReaderError as error:
        raise _character_refusal(text, error.position, file) from None
    except MarkedYAMLError as error:
        raise _syntax_refusal(error, text, file) from None
    except (AssertionError, OverflowError, ValueError):  # what ruamel.yaml raises for `%YAML 1.3` and "\UFFFFFFFF"
        cause = "this is not valid YAML: a directive, tag or escape is out of range"
        raise Refusal(cause, "Correct or remove it.", file=file, line=line_number(text, reader.position)) from None


def unicode_space_refusal(text: str, start: int, end: int, file: str) -> Refusal | None:
    """Text that is copied from a web page often has no-break spaces, which YAML takes for part of a key."""
    if not (found := re.compile(_UNICODE_SPACE).search(text, start, end)):
        return None
    cause = f"this line has U+{ord(found[1]):04X}, which only looks like a space"
    return Refusal(cause, "Type an ordinary space in its place.", file=file, line=line_number(text, found.end()))


def _character_refusal(text: str, position: int, file: str) -> Refusal:
    cause = f"the invisible character U+{ord(text[position]):04X} is not allowed in YAML"
    fix = "Remove it, or write it as a \\u escape within double quotes."
    return Refusal(cause, fix, file=file, line=line_number(text, position))


def _syntax_refusal(error: MarkedYAMLError, text: str, file: str) -> Refusal:
    # An open quote or bracket, or a key with no colon, is noticed only later: its start is the place to look.
    unfinished = re.search("quoted scalar|simple key", error.context or "") or "stream end" in (error.problem or "")
    position = (error.context_mark if unfinished and error.context_mark else error.problem_mark).index
    line = text[line_start(text, position) : line_end(text, position)]
    if refusal := unicode_space_refusal(text, 0, line_end(text, position), file):
        return refusal
    if found := re.compile(r"(?m)^[ \t]*(//|```)").search(text, 0, line_end(text, position)):
        cause, fix, position = f"{found[1]} is not part of YAML or JSON", "Remove that line.", found.end()
    elif line.lstrip(" ").startswith("\t") or text[position : position + 1] == "\t":
        cause, fix = "YAML does not allow a tab here", "Indent with spaces."
    elif found := re.search(_NEEDS_QUOTES, line):
        cause, fix = f"YAML can't read {found[1]!r} as it stands", "Put the whole value in quotes."
    elif (found := re.search(r": +(\S.*: +\S.*)", line)) and "mapping values" in (error.problem or ""):
        cause = f"YAML can't read {found[1]!r}, which has a colon and a space in it"
        fix = "Put the whole value in quotes, or move it to an indented line of its own."
    else:
        cause = f"this is not valid YAML: {' '.join(filter(None, (error.problem, error.context)))}"
        fix = "Check the indentation, quotes and brackets here and just above."
    return Refusal(cause, fix, file=file, line=line_number(text, position))


class _Parser(YAML):
    def official_plug_ins(self) -> list[str]:
        return []  # the library would search its folder for them on every parse


class _Scanner(Scanner):
    """Accepts a tab wherever the kubelet does: after a key or a value, and between words."""

    scanner_processing_version = (1, 1)

    def need_more_tokens(self) -> bool:
        """Called ten times a token. This skips the library's searches when there is no pending key to search for."""
        return super().need_more_tokens() if self.possible_simple_keys else not (self.done or self.tokens)

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t" and not self.allow_simple_key:
            self.reader.forward()
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        length = 0
        while self.reader.peek(length) in " \t":
            length += 1
        spaces = self.reader.prefix(length)
        self.reader.forward(length)
        if self.reader.peek() in "\r\n":
            return super().scan_plain_spaces(indent, start_mark)
        return [spaces] if spaces else []


class _YamlReader:
    def __init__(self, text: str, stream: Iterator[Any]) -> None:
        self.text = text
        self.stream = stream
        self.budget = SizeBudget()
        self.anchors: dict[str, YamlNode] = {}
        self.position = 0

    def documents(self) -> Iterator[YamlNode]:
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                self.anchors = {}
                root = self.node(next(self.stream), 0)
                next(self.stream)  # the document's end
                yield root

    def node(self, event: Any, depth: int) -> YamlNode:
        self.position = event.start_mark.index
        if isinstance(event, events.AliasEvent):
            return self.alias(event, depth)
        self.anchors.pop(event.anchor, None)  # a value can't hold itself
        node = self.scalar(event, depth) if isinstance(event, events.ScalarEvent) else self.collection(event, depth)
        if event.anchor:
            node = node._replace(anchor=event.anchor)
            self.anchors.setdefault(event.anchor, node)
        return node

    def alias(self, event: Any, depth: int) -> YamlNode:
        target = self.anchors.get(event.anchor)
        if target is None:
            raise Refusal(f"the alias {'*' + event.anchor!r} has no anchor before it", "If it is text, quote it.")
        self.count_expanded(target, depth)
        start, end = event.start_mark.index, event.end_mark.index
        return YamlNode("alias", "", start, start, end, plain_value(target), anchor=event.anchor, target=target)

    def count_expanded(self, node: YamlNode, depth: int) -> None:
        self.budget.spend(depth, len(node.raw_text))
        for entry in node.entries:
            for part in filter(None, (entry.key, entry.node)):
                self.count_expanded(part.resolved, depth + 1)

    def scalar(self, event: Any, depth: int) -> YamlNode:
        raw_text, style, start, end = event.value, event.style or "", event.start_mark.index, event.end_mark.index
        self.budget.spend(depth, len(raw_text))
        check_characters(raw_text)
        body = min(self.past_anchor_and_tag(start), end) if event.anchor or event.tag else start
        if style in ("|", ">"):  # the parser's end is past the blank lines that follow
            source = self.text[body:end]
            if re.match(_KEEPS_BLANK_LINES, source):
                end = body + len(source.removesuffix("\n").removesuffix("\r"))
            else:
                end = line_end(self.text, body + len(source.rstrip(" \r\n")))
        if event.tag:
            value = resolve_tagged(raw_text, event.tag)
        elif style:
            value = raw_text
        else:
            value = resolve(raw_text)
        return YamlNode("scalar", style, start, body, end, value, raw_text)

    def collection(self, event: Any, depth: int) -> YamlNode:
        self.budget.spend(depth)
        is_mapping, start = isinstance(event, events.MappingStartEvent), event.start_mark.index
        if event.flow_style:
            body = event.end_mark.index - 1
            bracketed = body >= start and self.text[body] in "[{"
            style, body = (self.text[body], body) if bracketed else (":", start)  # the pair in [a: b] has no braces
        else:
            style, body = "", event.end_mark.index if is_mapping else self.past_anchor_and_tag(start)
        entries: list[Entry] = []
        position = body + (style in ("[", "{"))
        while not isinstance(first := next(self.stream), events.CollectionEndEvent):
            position = skip_blank(self.text, position)
            if style and self.text.startswith(",", position):
                position = skip_blank(self.text, position + 1)
            node = self.node(first, depth + 1)
            if is_mapping:
                entries.append(self.pair(position, node, depth))
            else:
                value_start = position if style else position + 1
                entries.append(Entry(position, value_start, _placed(node, value_start)))
            position = entries[-1].node.end
        end = first.end_mark.index if style in ("[", "{") else position
        return collection(is_mapping, style, start, body, end, entries)

    def pair(self, start: int, key: YamlNode, depth: int) -> Entry:
        name = key_name(key.value)
        colon = skip_blank(self.text, key.end)
        node = self.node(next(self.stream), depth + 1)
        is_merge = name == "<<" and key.kind == "scalar" and not key.style
        has_colon = self.text.startswith(":", colon) and colon < node.start  # else it starts the next key
        value_start = colon + 1 if has_colon else None
        return Entry(start, value_start, _placed(node, value_start or key.end), key, name, is_merge)

    def past_anchor_and_tag(self, position: int) -> int:
        while found := _ANCHOR_OR_TAG.match(self.text, position):
            position = skip_blank(self.text, found.end())
        return position


def _placed(node: YamlNode, value_start: int) -> YamlNode:
    """Moves an empty value to just after its colon or dash. The parser puts it at the next token instead."""
    return node._replace(start=value_start, body=value_start, end=value_start) if node.start == node.end else node
