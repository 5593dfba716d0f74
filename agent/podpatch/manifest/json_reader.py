"""Parses JSON into YamlNodes. A YAML parser is slower, and misreads escaped emoji, long keys and outer tabs."""

import json
import re
from collections.abc import Iterator

from podpatch.errors import Refusal
from podpatch.manifest.limits import MAX_DEPTH, SizeBudget
from podpatch.manifest.tree import Entry, YamlNode, check_characters, collection, line_number

_TOKEN = r'"(?:[^"\\]++|\\.)*+"|[\[\]{}:]|[^\s\[\]{}:,"]+'


def read_json(text: str, file: str) -> YamlNode:
    """Raises ValueError if the text is not JSON, and Refusal if it is past a limit."""
    try:
        json.loads(text, parse_constant=int)  # checks the syntax; int() rejects NaN and Infinity
    except RecursionError:
        raise Refusal(f"values are nested more than {MAX_DEPTH} deep", "Nest them less deeply.", file=file) from None
    reader = _JsonReader(re.finditer(_TOKEN, text))
    try:
        return reader.node(reader.take(), 0)
    except Refusal as refusal:
        raise Refusal(refusal.cause, refusal.fix, file=file, line=line_number(text, reader.position)) from None


class _JsonReader:
    def __init__(self, tokens: Iterator[re.Match[str]]) -> None:
        self.tokens = tokens
        self.budget = SizeBudget()
        self.position = 0

    def take(self) -> re.Match[str]:
        token = next(self.tokens)
        self.position = token.start()
        return token

    def node(self, first: re.Match[str], depth: int) -> YamlNode:
        self.budget.spend(depth)
        start, word = first.start(), first[0]
        if word not in ("{", "["):
            value = json.loads(word)
            style, raw_text = ('"', value) if isinstance(value, str) else ("", word)
            check_characters(raw_text)
            return YamlNode("scalar", style, start, start, first.end(), value, raw_text)
        entries = []
        while (token := self.take())[0] not in ("}", "]"):
            node = self.node(token, depth + 1)
            if word == "{":
                value_start = self.take().end()
                entries.append(Entry(node.start, value_start, self.node(self.take(), depth + 1), node, node.value))
            else:
                entries.append(Entry(node.start, node.start, node))
        return collection(word == "{", word, start, start, token.end(), entries)
