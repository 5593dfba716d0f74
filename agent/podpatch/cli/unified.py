"""A unified diff, as `diff` and `check` print it."""

import difflib
import os
import re
import sys

import click

from podpatch.core.terminal import printable
from podpatch.manifest.text import decode

_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


def unified_diff(before: bytes, after: bytes, before_name: str, after_name: str) -> str:
    # Only \n ends a line, as for diff(1).
    old, new = (re.findall(r".*\n|.+", decode(data, before_name)) for data in (before, after))
    lines = difflib.unified_diff(old, new, printable(before_name), printable(after_name))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def echo_diff(text: str) -> None:
    """Exact bytes into a pipe. On a terminal, colour unless NO_COLOR is set, and no control character."""
    if not sys.stdout.isatty():
        click.echo(text.encode(errors="backslashreplace"), nl=False)
        return
    for line in text.split("\n")[:-1]:
        line = "\t".join(map(printable, line.removesuffix("\r").split("\t")))
        is_heading = line.startswith(("--- ", "+++ ", "old mode ", "new mode "))
        styled = click.style(line, bold=True) if is_heading else click.style(line, fg=_COLOURS.get(line[:1]))
        click.echo(line if os.environ.get("NO_COLOR") else styled)
