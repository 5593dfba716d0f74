"""How to write a scalar so that the kubelet reads back the very same value."""

import json
import re

from podpatch.manifest.dialect import Scalar, resolve

_NEEDS_ESCAPE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]"
_NOT_PLAIN = re.compile(r"""^[\s,\[\]{}#&*!|>'"%@`?:]|^(-|---|\.\.\.)(\s|$)|:(\s|$)|\s#|\s$|[\t\n]""")
_NOT_PLAIN_IN_FLOW = re.compile(r"[,\[\]{}?:]")
# Text to the kubelet, but not to every tool that reads the file: times, dates, and numbers too large for it.
_AMBIGUOUS = re.compile(r"=|<<|[-+]?[0-9][0-9_]*((:[0-5]?[0-9])+|[eE][-+]?[0-9]+|-[0-9]+-[0-9]+([Tt ].*)?)?")


def _needs_escape(text: str) -> bool:
    return not text.isprintable() and bool(re.search(_NEEDS_ESCAPE, text))  # the pattern is slow to compile


def can_be_plain(text: str, *, in_flow: bool) -> bool:
    return not (
        resolve(text) is not text
        or _NOT_PLAIN.search(text)
        or _needs_escape(text)
        or _AMBIGUOUS.fullmatch(text)
        or (in_flow and _NOT_PLAIN_IN_FLOW.search(text))
    )


def can_be_literal(text: str) -> bool:
    return bool(text.strip()) and not _needs_escape(text)


def inline_scalar(value: Scalar, quote: str, *, in_flow: bool) -> str:
    """The value on one line, in `quote` ("" for none), or in double quotes if it can't be written that way."""
    if not isinstance(value, str):
        return json.dumps(value)
    if not quote and can_be_plain(value, in_flow=in_flow):
        return value
    if quote != "'" or "\n" in value or _needs_escape(value):
        quote = '"'
    return quote + escaped(value, quote) + quote


def escaped(text: str, style: str) -> str:
    """The text as it stands inside a scalar of that style. Within double quotes it is valid as JSON too."""
    if style == '"':
        quoted = json.dumps(text, ensure_ascii=False)[1:-1]
        return re.sub(_NEEDS_ESCAPE, lambda found: f"\\u{ord(found[0]):04x}", quoted)
    return text.replace("'", "''") if style == "'" else text


def literal(text: str, column: int, indent: int, newline: str) -> tuple[str, str]:
    """The header and the lines of a literal block, for a key or dash that stands at `column`."""
    ending = "+" if text.endswith("\n\n") else "" if text.endswith("\n") else "-"
    width = str(indent) if text.lstrip("\n").startswith((" ", "\t")) else ""
    lines = text.removesuffix("\n").split("\n")
    return f"|{width}{ending}", "".join(newline + (line and " " * (column + indent) + line) for line in lines)
