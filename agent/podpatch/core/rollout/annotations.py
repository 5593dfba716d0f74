"""What the annotations that agents store have in common: a Node's report, and the Lease's ledger.

Agents and command lines of different releases read each other's annotations, and less privileged accounts can write
them. So each has a version and a bounded size, unknown fields are ignored, no reader raises, and its text is untrusted.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from podpatch.manifest.stamp import short_hash
from podpatch.patch.source import Source

VERSION = 1

Annotations = Mapping[str, str]
Time = Annotated[datetime, Meta(tz=True)]
JsonView = Mapping[str, Any]  # a decoded API object, or part of one, that is only read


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
    """A hash of the files' names and text, which tells whether an agent's pod has the DaemonSet's patch files."""
    return short_hash([list(source) for source in sources])
