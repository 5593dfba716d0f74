"""What an unquoted scalar means to the kubelet, whose YAML library follows neither version 1.1 nor 1.2."""

import base64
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
