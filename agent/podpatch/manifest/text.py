"""Bytes to text and back, so that a file keeps the encoding and byte order mark that it was saved with."""

import codecs
import json

from podpatch.errors import Refusal
from podpatch.manifest.limits import check_size


def decode(data: bytes, file: str) -> str:
    check_size(len(data), file)
    try:
        return data.decode(json.detect_encoding(data))  # YAML tells its encodings apart just as JSON does
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"this is not {error.encoding.upper()} text", "Save it as UTF-8.", file=file, line=line) from None


def encode(text: str, like: bytes) -> bytes:
    """Encodes the text in the same way as the file `like`."""
    if like.startswith(codecs.BOM_UTF16_BE):  # Python's "utf-16" reads both byte orders, but writes only one
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(json.detect_encoding(like))
