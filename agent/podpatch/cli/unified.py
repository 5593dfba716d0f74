"""A unified diff and a summary of one, as `diff` and `check` print them."""

import difflib
import os
import re
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

import click

from podpatch.core.terminal import printable
from podpatch.manifest.compare import changed_ranges
from podpatch.manifest.text import decode

if TYPE_CHECKING:
    from podpatch.patch.summary import Difference

_WORD = r"[^\s=,]+|[\s=,]"  # a flag's value, and each item of it, is a word of its own
_MAX_WORDS = 4000  # a longer change gets no highlighted words, since finding them can take quadratic time


def unified_diff(before: bytes, after: bytes, before_name: str, after_name: str) -> str:
    # Only \n ends a line, as for diff(1).
    old, new = (re.findall(r".*\n|.+", decode(data, before_name)) for data in (before, after))
    lines = difflib.unified_diff(old, new, printable(before_name), printable(after_name))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def echo_diff(text: str) -> None:
    """A pipe gets the exact bytes. A terminal gets control characters escaped, and colour unless NO_COLOR is set."""
    if not sys.stdout.isatty():
        click.echo(text.encode(errors="backslashreplace"), nl=False)
        return
    lines = ["\t".join(map(printable, line.removesuffix("\r").split("\t"))) for line in text.split("\n")[:-1]]
    for line in lines if os.environ.get("NO_COLOR") else _coloured(lines):
        click.echo(line)


def _coloured(lines: list[str]) -> Iterator[str]:
    for kind, block in groupby(lines, key=_kind):
        if kind == "change":
            yield from _with_changed_words(list(block))
        else:
            yield from (click.style(line, fg="cyan" if kind == "@" else None, bold=kind == "heading") for line in block)


def _kind(line: str) -> str:
    if line.startswith(("--- ", "+++ ", "old mode ", "new mode ")):
        return "heading"
    return "change" if line.startswith(("-", "+")) else line[:1]


def _with_changed_words(block: list[str]) -> Iterator[str]:
    """Colours a run of removed and added lines, with the words that differ in reverse video."""
    old, new = (re.findall(_WORD, "".join(f"{line[1:]}\n" for line in block if line[0] == sign)) for sign in "-+")
    ranges = changed_ranges(old, new) if old and new and len(old) + len(new) <= _MAX_WORDS else []
    # Each range is (old start, old end, new start, new end), and `side` picks the old or the new pair.
    for sign, colour, words, side in (("-", "red", old, 0), ("+", "green", new, 2)):
        changed = {
            index for span in ranges for index in range(span[side], span[side + 1]) if not words[index].isspace()
        }
        parts = [(False, sign)]
        for index, word in enumerate(words):
            if word != "\n":
                parts.append((index in changed, word))
                continue
            runs = (
                (marked, "".join(text for _, text in run)) for marked, run in groupby(parts, key=lambda entry: entry[0])
            )
            yield "".join(click.style(text, fg=colour, reverse=marked or None) for marked, text in runs)
            parts = [(False, sign)]


def summary_line(difference: "Difference", suffix: str = "") -> str:
    """One changed flag or field, as `--summary` prints it."""
    cause = f'by patch "{difference.patch}"' if difference.patch else "no longer patched"
    return printable(f"  {difference}, {cause}{suffix}") + "\n"
