"""Edits inside a YAML string, so that a script or a long command keeps its line breaks and escapes.

The string's old value, its new value and its text in the file are each split at white space into tokens. Only the
tokens that differ between the two values are replaced in the file's text.
"""

import re
from itertools import zip_longest
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import changed_ranges
from podpatch.manifest.scalars import escaped
from podpatch.manifest.tree import YamlNode, line_end
from podpatch.manifest.yaml_reader import read_yaml

_SPACE = " \t\r\n"
_TOKEN = re.compile(r"([ \t\r\n]*+)([^ \t\r\n]+)")
# Within double quotes, white space may be escaped, and a backslash may break a line in the middle of a word.
_LETTER = r"(?:[^ \t\r\n\\]|\\[^ \t\r\nnrt])"
_QUOTED_TOKEN = re.compile(rf"((?:[ \t\r\n]|\\[ \t\r\nnrt])*+)((?:(?:\\\r?\n[ \t]*)?{_LETTER})++)")
_LAST_BREAK = re.compile(r"(?:\r\n|\r|\n) *\Z")


class _Token(NamedTuple):
    gap: str  # the white space before it
    text: str


def edit_string(text: str, node: YamlNode, new: str, newline: str) -> str | None:
    """The scalar's text in the file, edited to hold `new`, or None if it can't be. Check it with reads_as()."""
    old: str = node.value
    if not old.strip(_SPACE) or not new.strip(_SPACE) or _outer_space(old) != _outer_space(new):
        return None
    quoted = node.style in ("'", '"')
    start = line_end(text, node.body) if node.is_block_scalar else node.body + quoted
    pattern, position = _QUOTED_TOKEN if node.style == '"' else _TOKEN, start
    source = []
    while found := pattern.match(text, position, node.end - quoted):
        source.append(_Token(found[1], found[2]))
        position = found.end()
    before, after = _tokens(old), _tokens(new)
    if len(source) != len(before):
        return None
    leading, source[0] = source[0].gap, _Token("", source[0].text)
    line_break = _line_break([leading, *(token.gap for token in source)], node, old, newline)
    tokens = _edit_tokens(source, before, after, node.style, line_break)
    return text[node.body : start] + leading + "".join(gap + token for gap, token in tokens) + text[position : node.end]


def reads_as(source: str, value: str, column: int | None) -> bool:
    """Whether a scalar has that value under a key at `column`, or with None, in flow style."""
    snippet = f"{{k: {source}}}" if column is None else f"{' ' * column}k: {source}\n"
    try:
        return [root.value for root in read_yaml(snippet, "")] == [{"k": value}]
    except Refusal:
        return False


def _outer_space(value: str) -> tuple[str, str]:
    return value[: len(value) - len(value.lstrip(_SPACE))], value[len(value.rstrip(_SPACE)) :]


def _tokens(value: str) -> list[_Token]:
    return [_Token(*found) for found in _TOKEN.findall(value.strip(_SPACE))]


def _line_break(gaps: list[str], node: YamlNode, value: str, newline: str) -> tuple[str, str]:
    """The line ending and the indentation that start a new line of this scalar."""
    if node.is_block_scalar:
        first_line, own = (gap.replace("\r", "\n").rpartition("\n")[2] for gap in (gaps[0], _outer_space(value)[0]))
        return newline, first_line[: len(first_line) - len(own)]
    found = next(filter(None, map(_LAST_BREAK.search, gaps)), None)
    return newline, found[0].lstrip("\r\n") if found else ""


def _edit_tokens(
    source: list[_Token], before: list[_Token], after: list[_Token], style: str, line_break: tuple[str, str]
) -> list[_Token]:
    newline, indentation = line_break
    known_gaps = {old.gap: written.gap for old, written in zip(before, source, strict=True) if "\n" in old.gap}
    # The line breaks in the file that YAML reads as a single space.
    folds = {written.gap for old, written in zip(before, source, strict=True) if old.gap == " " != written.gap}
    done: list[_Token] = []

    def new_gap(token: _Token) -> str:
        follows_flag_on_own_line = done and done[-1].gap in folds and done[-1].text[0] == "-"
        if follows_flag_on_own_line and token.gap == " " and token.text.startswith("-"):
            return done[-1].gap  # this flag gets a line of its own too
        if token.gap in known_gaps:
            return known_gaps[token.gap]
        if style == '"' or "\n" not in token.gap:
            return escaped(token.gap, style)
        *ends, start = token.gap.split("\n")
        keeps_line_break = style == "|" or (style == ">" and start)
        if not keeps_line_break:
            ends.append("")  # a single line break would read as a space
        return newline.join([*ends, indentation + start])

    kept = 0
    for start, end, new_start, new_end in changed_ranges(before, after):
        done += source[kept:start]
        for index, token in zip_longest(range(start, end), after[new_start:new_end]):
            if token is not None:
                gap = source[index].gap if index is not None and before[index].gap == token.gap else new_gap(token)
                done.append(_Token(gap, escaped(token.text, style)))
            elif source[index].gap in folds and index + 1 < len(source) and source[index + 1].gap == " ":
                source[index + 1] = _Token(source[index].gap, source[index + 1].text)  # it now starts the line
        kept = end
    return done + source[kept:]
