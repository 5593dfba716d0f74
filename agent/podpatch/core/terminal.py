"""Text from a pod or a cluster, made safe for a terminal, where a control character could hide or forge a line."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime


def printable(text: str) -> str:
    """One line, with whatever can't be printed (escapes, line breaks, changes of direction) escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.replace("\t", " "))


def one_line(text: str, limit: int = 400) -> str:
    """Another program's message, as part of a sentence of ours."""
    line = printable(" ".join(text.split())).rstrip(".")
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some_of(names: list[str], limit: int = 5) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return printable(", ".join(names[:limit]) + rest)


def natural_key(name: str) -> str:
    """A sort key that puts node-2 before node-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


def duration(seconds: float) -> str:
    """Rounded up, as in 45s, 14m, 3h20m or 4d."""
    minutes = math.ceil(seconds / 60)
    if seconds < 60:
        return f"{max(0, math.ceil(seconds))}s"
    if minutes >= 48 * 60:
        return f"{math.ceil(minutes / (24 * 60))}d"
    return "".join(f"{count}{unit}" for count, unit in zip(divmod(minutes, 60), "hm", strict=True) if count)


def time_left(until: datetime | None, now: datetime) -> str:
    """To end a sentence: ", 14m left". Empty if the end is not known, or has passed."""
    return f", {duration((until - now).total_seconds())} left" if until and until > now else ""


def ago(time: datetime, now: datetime) -> str:
    """Rounded down, as kubectl's ages are."""
    seconds = (now - time).total_seconds()
    unit = 1 if seconds < 60 else 60 if seconds < 48 * 3600 else 24 * 3600
    return f"{duration(seconds // unit * unit)} ago"


def timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z").strip()


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Aligned columns, as kubectl prints them."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
