"""The start-up taint, which keeps workloads off a new node until its pods are patched, or podpatch has given up."""

from collections.abc import Mapping, Sequence
from typing import Any

from podpatch.names import STARTUP_TAINT

PATIENCE_SECONDS = 300  # nodes that stay under the taint can stop the autoscaler


def lifting(taints: Sequence[Mapping[str, Any]], key: str = STARTUP_TAINT) -> list[dict[str, str]]:
    """A JSON patch that removes our taint. If the list has shifted meanwhile, it fails and removes nothing."""
    ours = [f"/spec/taints/{index}" for index, taint in enumerate(taints) if taint["key"] == key]
    return [
        step
        for path in reversed(ours)
        for step in ({"op": "test", "path": f"{path}/key", "value": key}, {"op": "remove", "path": path})
    ]
