r"""Packs patch files into the environment variable that carries them in the pod template, and unpacks them.

Each file follows a line `--- # NAME` and keeps its lines, so that a pull request shows the changed line, and line
numbers in errors match the original file. Whatever a YAML literal block would lose is taken out of the text and noted
after the name, as in `--- # sync.yaml (crlf, no final newline)`.

Old ControllerRevisions hold this format, so it may be extended but never changed.
chart/templates/_patches.tpl writes the same format for Helm.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from podpatch.errors import Refusal
from podpatch.names import NAME, PATCHES_VARIABLE, RELAY_ONLY
from podpatch.patch.fields import get
from podpatch.patch.source import Source

# Linux limits a variable to 128 KiB, and `kubectl apply` keeps a copy in an annotation, which is limited to 256 KiB.
MAX_BYTES = 64 * 1024

_CRLF, _ESCAPED, _NO_FINAL_NEWLINE = "crlf", "escaped", "no final newline"
_NOTE = f"(?:{_CRLF}|{_ESCAPED}|{_NO_FINAL_NEWLINE})"
_SEPARATOR = re.compile(rf"^--- # (.*?)(?: \(({_NOTE}(?:, {_NOTE})*)\))?$\n?", re.MULTILINE)

# What YAML forbids in a block or takes for a line break. These are written as \uXXXX.
_UNPRINTABLE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]"
_LIKE_AN_ESCAPE = r"\\(?=u[0-9a-f]{4})"


def pack(sources: Sequence[Source]) -> str:
    """The variable's value in the pod template. Names lose their folders, so moving a file starts no rollout."""
    value = "".join(map(_pack_file, sources)).replace("$", "$$")  # the kubelet expands $(VAR), and turns $$ into $
    size = len(value.encode())
    if size > MAX_BYTES:
        largest = max(sources, key=lambda source: len(source.text))
        raise Refusal(
            f"the patches take {size:,} bytes, and a DaemonSet carries at most {MAX_BYTES:,}",
            "Shorten them, beginning with this file, the largest. Comments count, and each $ counts twice.",
            file=largest.name,
        )
    return value


def unpack(text: str) -> tuple[Source, ...]:
    """The files in the agent's environment, where the kubelet has already turned each $$ into $."""
    unnamed, *parts = _SEPARATOR.split(text)
    # After the text before the first separator come three parts for each file: its name, its notes and its text.
    sources = [_unpack_file(*parts[at : at + 3]) for at in range(0, len(parts), 3)]
    if unnamed.strip():  # typed into the DaemonSet by hand
        sources.insert(0, Source(PATCHES_VARIABLE, unnamed))
    return tuple(sources)


def sources_in(obj: Mapping[str, Any]) -> tuple[Source, ...] | None:
    """The patches in our DaemonSet, its Pod or ControllerRevision, or a List with one. None for any other object."""
    text = packed_in(obj)
    return None if text is None else unpack(text)


def packed_in(obj: Mapping[str, Any]) -> str | None:
    """Like `sources_in`, but returns the text that the agent finds in its environment."""
    for item in _items(obj, "items") or [obj]:
        # A ControllerRevision has the DaemonSet's spec under `data`. A Pod is its own template.
        holder = get(item, "data") or item
        template = get(holder, "spec", "template") or holder
        for container in _items(template, "spec", "containers"):
            if get(container, "name") != NAME:
                continue
            if RELAY_ONLY in _items(container, "args"):
                return ""
            for variable in _items(container, "env"):
                if get(variable, "name") == PATCHES_VARIABLE and "valueFrom" not in variable:
                    return str(variable.get("value") or "").replace("$$", "$")
    return None


def _pack_file(source: Source) -> str:
    text, notes = source.text, []
    if 0 < text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
        notes.append(_CRLF)
    if re.search(_UNPRINTABLE, text):
        text = _escape(f"{_UNPRINTABLE}|{_LIKE_AN_ESCAPE}", text)
        notes.append(_ESCAPED)
    if text and not text.endswith("\n"):
        text += "\n"
        notes.append(_NO_FINAL_NEWLINE)
    # One more space keeps a file's own `--- # comment` apart from a separator, and means the same in YAML.
    text = re.sub(r"(?m)^---( +#)", r"--- \1", text)
    name = _escape(rf"{_UNPRINTABLE}|{_LIKE_AN_ESCAPE}|[\n\t]| \Z|\((?={_NOTE})", PurePath(source.name).name)
    return f"--- # {name} ({', '.join(notes)})\n{text}" if notes else f"--- # {name}\n{text}"


def _unpack_file(name: str, noted: str | None, text: str) -> Source:
    notes = (noted or "").split(", ")
    text = re.sub(r"(?m)^--- ( +#)", r"---\1", text)
    if _NO_FINAL_NEWLINE in notes:
        text = text.removesuffix("\n")
    if _ESCAPED in notes:
        text = _unescape(text)
    if _CRLF in notes:
        text = text.replace("\n", "\r\n")
    return Source(_unescape(name), text)


def _escape(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda match: f"\\u{ord(match[0]):04x}", text)


def _unescape(text: str) -> str:
    return re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)


def _items(value: Any, *path: str) -> list[Any]:
    found = get(value, *path)
    return found if isinstance(found, list) else []
