"""Edits inside a string: a script or a folded command keeps its line breaks and escapes around the changed words."""

import re
from itertools import zip_longest
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import changed_ranges
from podpatch.manifest.scalars import escaped
from podpatch.manifest.tree import YamlNode, line_end
from podpatch.manifest.yaml_reader import read_yaml

_SPACE = " \t\r\n"
_WORD = re.compile(r"([ \t\r\n]*+)([^ \t\r\n]+)")
# Within double quotes, white space may be escaped, and a backslash may break a line in the middle of a word.
_LETTER = r"(?:[^ \t\r\n\\]|\\[^ \t\r\nnrt])"
_QUOTED_WORD = re.compile(rf"((?:[ \t\r\n]|\\[ \t\r\nnrt])*+)((?:(?:\\\r?\n[ \t]*)?{_LETTER})++)")
_LAST_BREAK = re.compile(r"(?:\r\n|\r|\n) *\Z")


class _Word(NamedTuple):
    gap: str  # the white space before it
    text: str


def edit_string(text: str, node: YamlNode, new: str, newline: str) -> str | None:
    """The scalar's source with the words of `new`, or None. Check the result with reads_as()."""
    old: str = node.value
    if not old.strip(_SPACE) or not new.strip(_SPACE) or _margins(old) != _margins(new):
        return None
    quoted = node.style in ("'", '"')
    start = line_end(text, node.body) if node.is_block_scalar else node.body + quoted
    pattern, position = _QUOTED_WORD if node.style == '"' else _WORD, start
    source = []
    while found := pattern.match(text, position, node.end - quoted):
        source.append(_Word(found[1], found[2]))
        position = found.end()
    before, after = _words(old), _words(new)
    if len(source) != len(before):
        return None
    margin, source[0] = source[0].gap, _Word("", source[0].text)
    line_break = _line_break([margin, *(word.gap for word in source)], node, old, newline)
    words = _edit_words(source, before, after, node.style, line_break)
    return text[node.body : start] + margin + "".join(gap + word for gap, word in words) + text[position : node.end]


def reads_as(source: str, value: str, column: int | None) -> bool:
    """Whether a scalar has that value under a key at `column`, or with None, in flow style."""
    snippet = f"{{k: {source}}}" if column is None else f"{' ' * column}k: {source}\n"
    try:
        return [root.value for root in read_yaml(snippet, "")] == [{"k": value}]
    except Refusal:
        return False


def _margins(value: str) -> tuple[str, str]:
    return value[: len(value) - len(value.lstrip(_SPACE))], value[len(value.rstrip(_SPACE)) :]


def _words(value: str) -> list[_Word]:
    return [_Word(*found) for found in _WORD.findall(value.strip(_SPACE))]


def _line_break(gaps: list[str], node: YamlNode, value: str, newline: str) -> tuple[str, str]:
    """The line ending and the indentation that start a new line of this scalar."""
    if node.is_block_scalar:
        first_line, own = (gap.replace("\r", "\n").rpartition("\n")[2] for gap in (gaps[0], _margins(value)[0]))
        return newline, first_line[: len(first_line) - len(own)]
    found = next(filter(None, map(_LAST_BREAK.search, gaps)), None)
    return newline, found[0].lstrip("\r\n") if found else ""


def _edit_words(
    source: list[_Word], before: list[_Word], after: list[_Word], style: str, line_break: tuple[str, str]
) -> list[_Word]:
    newline, indentation = line_break
    known_gaps = {old.gap: written.gap for old, written in zip(before, source, strict=True) if "\n" in old.gap}

    def new_gap(word: _Word, done: list[_Word]) -> str:
        if word.gap == " " and word.text.startswith("-") and done and done[-1].gap in folds and done[-1].text[0] == "-":
            return done[-1].gap  # one flag a line
        if word.gap in known_gaps:
            return known_gaps[word.gap]
        if style == '"' or "\n" not in word.gap:
            return escaped(word.gap, style)
        *ends, start = word.gap.split("\n")
        folded = style != "|" and not (style == ">" and start)  # there a single line break would read as a space
        return newline.join([*ends, *[""] * folded, indentation + start])

    folds = {written.gap for old, written in zip(before, source, strict=True) if old.gap == " " != written.gap}
    done: list[_Word] = []
    kept = 0
    for start, end, new_start, new_end in [*changed_ranges(before, after), (len(before),) * 2 + (len(after),) * 2]:
        done += source[kept:start]
        for index, word in zip_longest(range(start, end), after[new_start:new_end]):
            if word is not None:
                gap = source[index].gap if index is not None and before[index].gap == word.gap else new_gap(word, done)
                done.append(_Word(gap, escaped(word.text, style)))
            elif source[index].gap in folds and index + 1 < len(source) and source[index + 1].gap == " ":
                source[index + 1] = _Word(source[index].gap, source[index + 1].text)  # the next word starts the line
        kept = end
    return done
