"""An agent's settings, and the few fields that it keeps of its Node and of the Lease."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.network import NodeNetwork
from podpatch.core.rollout.annotations import Annotations
from podpatch.core.rollout.spread import share
from podpatch.core.rollout.stage_progress import Rollouts, read_rollouts
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import Verdicts, read_verdicts
from podpatch.names import CONDITION, RETRIES_ANNOTATION, STARTUP_TAINT
from podpatch.patch.source import Source

JsonView = Mapping[str, Any]  # a decoded API object, or part of one, that is only read


class AgentConfig(Struct, frozen=True):
    node: str
    sources: tuple[Source, ...] = ()  # the patch files in its pod template
    spread: float = 30
    startup_taint: str = STARTUP_TAINT
    strategy: Strategy = Strategy()

    @property
    def turn(self) -> float:
        """How long into the spread this node acts."""
        return share(self.node) * self.spread


def _our_annotations(obj: JsonView) -> Annotations:
    annotations = obj["metadata"].get("annotations") or {}
    return {key: value for key, value in annotations.items() if key.startswith("podpatch/")}


class NodeView(Struct, frozen=True, kw_only=True):
    labels: Mapping[str, str] = {}
    annotations: Annotations = {}
    taints: tuple[JsonView, ...] = ()
    boot_id: str = ""
    condition: JsonView = {}
    allocatable: Mapping[str, str] | None = None
    network: NodeNetwork = NodeNetwork()
    created: datetime | None = None
    startup_taint: str = STARTUP_TAINT  # the key that this agent was told to remove

    @classmethod
    def of(cls, node: JsonView, startup_taint: str = STARTUP_TAINT) -> Self:
        status, created = node.get("status") or {}, node["metadata"].get("creationTimestamp")
        return cls(
            labels=node["metadata"].get("labels") or {},
            annotations=_our_annotations(node),
            taints=tuple((node.get("spec") or {}).get("taints") or ()),
            boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
            condition=next((it for it in status.get("conditions") or () if it["type"] == CONDITION), {}),
            allocatable=status.get("allocatable"),
            network=NodeNetwork.of(node),
            created=datetime.fromisoformat(created) if created else None,
            startup_taint=startup_taint,
        )

    @property
    def tainted(self) -> bool:
        return any(taint["key"] == self.startup_taint for taint in self.taints)


class LeaseView(Struct, frozen=True, kw_only=True):
    version: str = ""  # empty if there is no Lease
    uid: str = ""
    annotations: Annotations = {}
    verdicts: Verdicts | None = {}  # None if a newer release wrote them
    rollouts: Rollouts = {}
    read_at: float = -math.inf  # when the last successful GET began. A watch can stall unnoticed

    @classmethod
    def of(cls, lease: JsonView | None, read_at: float) -> Self:
        if lease is None:
            return cls(read_at=read_at)
        metadata = lease["metadata"]
        view = cls.from_annotations(_our_annotations(lease))
        return replace(view, version=metadata["resourceVersion"], uid=metadata.get("uid", ""), read_at=read_at)

    @classmethod
    def from_annotations(cls, annotations: Annotations) -> Self:
        return cls(annotations=annotations, verdicts=read_verdicts(annotations), rollouts=read_rollouts(annotations))

    @property
    def retries(self) -> str:
        return self.annotations.get(RETRIES_ANNOTATION, "")
