"""The manual's pages, and the commands in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Command(NamedTuple):
    line: str
    output: str | None = None  # if the page shows it


def read(page):
    return (ROOT / page).read_text()


def prose(page):
    return _BLOCK.sub("", read(page))


def blocks(page, language):
    return [text for kind, text in _BLOCK.findall(read(page)) if kind == language]


def commands(page):
    """Those in `sh` blocks, and those after a prompt in `console` blocks, without their comments."""
    for kind, text in _BLOCK.findall(read(page)):
        text = re.sub(r" \\\n +", " ", text)
        if kind == "sh":
            yield from (Command(re.sub(r" +# .*", "", line)) for line in text.splitlines())
        elif kind == "console":
            for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                line, _, output = session.partition("\n")
                yield Command(line, output)


def command_that_starts(page, start):
    (line,) = [command.line for command in commands(page) if command.line.startswith(start)]
    return line
