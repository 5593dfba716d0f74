"""An agent's settings, and the few fields that it keeps of its Node and of the Lease."""

import math
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from podpatch.core.rollout.annotations import Annotations, Verdicts, read_verdicts
from podpatch.names import CONDITION, STARTUP_TAINT
from podpatch.patch.source import Source

Json = Mapping[str, Any]


class AgentConfig(Struct, frozen=True):
    node: str
    sources: tuple[Source, ...] = ()  # the patch files in its pod template
    spread: float = 30
    startup_taint: str = STARTUP_TAINT


def _our_annotations(obj: Json) -> Annotations:
    annotations = obj["metadata"].get("annotations") or {}
    return {key: value for key, value in annotations.items() if key.startswith("podpatch/")}


class NodeView(Struct, frozen=True, kw_only=True):
    labels: Mapping[str, str] = {}
    annotations: Annotations = {}
    taints: tuple[Json, ...] = ()
    boot_id: str = ""
    condition: Json = {}
    startup_taint: str = STARTUP_TAINT  # the key that this agent was told to remove

    @classmethod
    def of(cls, node: Json, startup_taint: str = STARTUP_TAINT) -> Self:
        status = node.get("status") or {}
        return cls(
            labels=node["metadata"].get("labels") or {},
            annotations=_our_annotations(node),
            taints=tuple((node.get("spec") or {}).get("taints") or ()),
            boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
            condition=next((it for it in status.get("conditions") or () if it["type"] == CONDITION), {}),
            startup_taint=startup_taint,
        )

    @property
    def tainted(self) -> bool:
        return any(taint["key"] == self.startup_taint for taint in self.taints)


class LeaseView(Struct, frozen=True, kw_only=True):
    version: str = ""  # empty if there is no Lease
    annotations: Annotations = {}
    verdicts: Verdicts | None = {}  # None if a newer release wrote them
    read_at: float = -math.inf  # when the last successful GET began. A watch can stall unnoticed

    @classmethod
    def of(cls, lease: Json | None, read_at: float) -> Self:
        if lease is None:
            return cls(read_at=read_at)
        annotations = _our_annotations(lease)
        version = lease["metadata"]["resourceVersion"]
        return cls(version=version, annotations=annotations, verdicts=read_verdicts(annotations), read_at=read_at)
