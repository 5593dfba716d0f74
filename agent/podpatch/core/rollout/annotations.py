"""What the annotations that agents store have in common: a Node's report, and the Lease's verdicts and stages.

Agents and command lines of different releases read each other's annotations, and less privileged accounts can write
them. So each has a version and a bounded size, unknown fields are ignored, no reader raises, and its text is untrusted.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from podpatch.manifest.stamp import short_hash
from podpatch.patch.source import Source

VERSION = 1

Annotations = Mapping[str, str]
Time = Annotated[datetime, Meta(tz=True)]
_T = TypeVar("_T")


def rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of valid UTF-8. The middle goes, since a message may have its point at either end."""
    data = text.encode(errors="replace")
    if len(data) > limit:
        half = (limit - 5) // 2
        data = data[:half] + b" ... " + data[-half:]
    return data.decode(errors="ignore")


def decode_versioned(text: str | None) -> dict[str, Any] | None:
    """The fields of a JSON object that has a version. None for anything else."""
    try:
        fields = msgspec.json.decode(text or "")
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) and isinstance(fields.get("version"), int) else None


def sources_digest(sources: Sequence[Source]) -> str:
    """Tells whether a report answers the patch files that the DaemonSet has now."""
    return short_hash([list(source) for source in sources])


def read_table(text: str | None, name: str, kind: type[_T]) -> dict[str, _T] | None:
    """The entries under the key `name`, without any that can't be read. None if a newer release wrote them."""
    fields = decode_versioned(text) or {"version": VERSION}
    if fields["version"] > VERSION:
        return None
    stored, table = fields.get(name), {}
    for key, value in stored.items() if isinstance(stored, dict) else ():
        with suppress(msgspec.ValidationError):
            table[key] = msgspec.convert(value, kind)
    return table


def write_table(table: Mapping[str, Struct], name: str, max_bytes: int) -> str:
    """The first entries, which are the oldest, go when there is no room."""
    newest_first, room = [], max_bytes - 100
    for key, value in reversed(list(table.items())):
        size = len(msgspec.json.encode({key: value}))
        if size <= room:
            newest_first.append((key, value))
            room -= size
    return msgspec.json.encode({"version": VERSION, name: dict(reversed(newest_first))}).decode()
