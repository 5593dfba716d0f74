"""An agent's settings, and the few fields that it keeps of its Node and of the Leases."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Self

from msgspec import Struct

from podpatch.core.network import NodeNetwork
from podpatch.core.rollout.annotations import Annotations, JsonView
from podpatch.core.rollout.strategy import Strategy
from podpatch.names import CONDITION, STARTUP_TAINT
from podpatch.patch.source import Source


class AgentConfig(Struct, frozen=True):
    node: str
    # What its own pod says. These are the desired ones only if no ControllerRevision has any patches.
    sources: tuple[Source, ...] = ()
    strategy: Strategy = Strategy()
    startup_taint: str = STARTUP_TAINT


def _our_annotations(obj: JsonView) -> Annotations:
    annotations = obj["metadata"].get("annotations") or {}
    return {key: value for key, value in annotations.items() if key.startswith("podpatch/")}


class NodeView(Struct, frozen=True, kw_only=True):
    version: int = 0
    labels: Mapping[str, str] = {}
    annotations: Annotations = {}
    taints: tuple[JsonView, ...] = ()
    boot_id: str = ""
    reachable_since: str | None = ""  # when its Ready condition last changed. None if its kubelet does not report
    condition: JsonView = {}
    allocatable: Mapping[str, str] | None = None
    network: NodeNetwork = NodeNetwork()
    created: datetime | None = None
    startup_taint: str = STARTUP_TAINT  # the key that this agent was told to remove

    @classmethod
    def of(cls, node: JsonView, startup_taint: str = STARTUP_TAINT) -> Self:
        status, created = node.get("status") or {}, node["metadata"].get("creationTimestamp")
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        ready = conditions.get("Ready", {"status": "Unknown"})
        return cls(
            version=int(node["metadata"]["resourceVersion"]),
            labels=node["metadata"].get("labels") or {},
            annotations=_our_annotations(node),
            taints=tuple((node.get("spec") or {}).get("taints") or ()),
            boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
            reachable_since=None if ready["status"] == "Unknown" else ready.get("lastTransitionTime") or "",
            condition=conditions.get(CONDITION, {}),
            allocatable=status.get("allocatable"),
            network=NodeNetwork.of(node),
            created=datetime.fromisoformat(created) if created else None,
            startup_taint=startup_taint,
        )

    @property
    def tainted(self) -> bool:
        return any(taint["key"] == self.startup_taint for taint in self.taints)


class LeaseView(Struct, frozen=True, kw_only=True):
    version: int = 0  # 0 if there is no Lease
    uid: str = ""
    annotations: Annotations = {}
    read_at: float = -math.inf  # when the last successful GET began. A watch can stall unnoticed

    @classmethod
    def of(cls, lease: JsonView | None, read_at: float = -math.inf) -> Self:
        if lease is None:
            return cls(read_at=read_at)
        metadata = lease["metadata"]
        version, uid = int(metadata["resourceVersion"]), metadata.get("uid", "")
        return cls(version=version, uid=uid, annotations=_our_annotations(lease), read_at=read_at)
