"""What a scalar means to the kubelet, and how to write one so that the kubelet reads back the same value.

The kubelet's YAML library follows neither version 1.1 nor 1.2.
"""

import base64
import json
import math
import re

from podpatch.errors import Refusal

Scalar = None | bool | int | float | str

_KEYWORDS: dict[str, Scalar] = {
    spelling: value
    for value, spellings in (
        (True, "y Y yes Yes YES on On ON true True TRUE"),
        (False, "n N no No NO off Off OFF false False FALSE"),
        (None, "~ null Null NULL"),
        (math.nan, ".nan .NaN .NAN"),
        (math.inf, ".inf .Inf .INF +.inf +.Inf +.INF"),
        (-math.inf, "-.inf -.Inf -.INF"),
    )
    for spelling in spellings.split()
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE = r"(?<![0-9])_|_(?![0-9])"
_TAG = "tag:yaml.org,2002:"
_NEEDS_ESCAPE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]"
_NOT_PLAIN = re.compile(r"""^[\s,\[\]{}#&*!|>'"%@`?:]|^(-|---|\.\.\.)(\s|$)|:(\s|$)|\s#|\s$|[\t\n]""")
_NOT_PLAIN_IN_FLOW = re.compile(r"[,\[\]{}?:]")
# Text to the kubelet, but not to every tool that reads the file: times, dates, and numbers too large for it.
_AMBIGUOUS = re.compile(r"=|<<|[-+]?[0-9][0-9_]*((:[0-5]?[0-9])+|[eE][-+]?[0-9]+|-[0-9]+-[0-9]+([Tt ].*)?)?")


def resolve(text: str) -> Scalar:
    """The value of a plain scalar."""
    if not text:
        return None
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if text[0] not in "+-.0123456789" or (text[0] == "." and re.search(_STRAY_UNDERSCORE, text)):
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if integer["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # The kubelet converts YAML to JSON, where 1e3 becomes 1000 and so suits an integer field.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def resolve_tagged(text: str, tag: str) -> Scalar:
    if tag == _TAG + "binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise Refusal("this !!binary value is not base64", "Write the text itself, with no tag.") from None
    kinds = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}.get(tag.removeprefix(_TAG))
    if kinds is None:
        return text
    if type(value := resolve(text)) not in kinds:
        raise Refusal(f"{text!r} is not a !!{tag.removeprefix(_TAG)}", "Remove the tag.")
    return value


def key_name(value: object) -> str:
    """Keys are resolved like values and then turned back into text: `on:` is the key "true"."""
    if not isinstance(value, str | int | float):
        raise Refusal("a key must be text, not null, a list or a mapping", "Fill in any template, or quote the text.")
    return str(value).lower() if isinstance(value, bool) else str(value)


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
    if text.endswith("\n\n"):
        ending = "+"  # keeps every line break at the end
    elif text.endswith("\n"):
        ending = ""  # keeps one
    else:
        ending = "-"  # keeps none
    width = str(indent) if text.lstrip("\n").startswith((" ", "\t")) else ""
    margin = " " * (column + indent)
    lines = [margin + line if line else "" for line in text.removesuffix("\n").split("\n")]
    return f"|{width}{ending}", "".join(newline + line for line in lines)
