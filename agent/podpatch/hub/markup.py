"""Builds HTML that is safe from injection: every string is escaped, unless `tag` made it."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from podpatch.core.terminal import printable


class Html(str):
    """Finished markup. Any string operation on it gives a plain `str` again, which would be escaped."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: str | bool | None) -> Html:
    """`class_="a"` becomes class="a" and `data_age` data-age. An attribute that is None or False is left out."""
    start = name
    for key, value in attributes.items():
        if value is not None and value is not False:
            start += f" {key.rstrip('_').replace('_', '-')}" + ("" if value is True else f'="{_text(value)}"')
    return Html(f"<{start}>" if name == "input" else f"<{start}>{render(content)}</{name}>")


def render(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    return Html(_text(content) if isinstance(content, str) else "".join(map(render, content or ())))


def _text(text: str) -> str:
    """Terminal escapes and direction overrides are spelt out as on the command line, so they can't disguise text."""
    return escape(text if text.isprintable() else printable(text))
