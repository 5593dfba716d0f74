"""Kubernetes objects, reduced to the fields that podpatch reads. Pass one to `Api.get`, `find` or `list`.

The decoder skips every other field, which keeps a list of thousands of objects fast and small. A large field that only
one command needs, such as a container's `env`, belongs in a subclass next to that command.
"""

import re
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from podpatch.core.placement import Taint

OBJECT_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


class ApiStruct(Struct, frozen=True, rename="camel"):
    pass


class OwnerReference(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""


class ObjectMeta(ApiStruct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class StatusCondition(ApiStruct, frozen=True):
    type: str = ""
    status: str = ""
    last_heartbeat_time: datetime | None = None  # only a Node's conditions have one


class NodeSpec(ApiStruct, frozen=True):
    taints: tuple[Taint, ...] = ()


class NodeSystemInfo(ApiStruct, frozen=True):
    boot_id: str = field(default="", name="bootID")


class _NodeStatusField(ApiStruct, frozen=True):
    conditions: tuple[StatusCondition, ...] = ()
    node_info: NodeSystemInfo = NodeSystemInfo()


class Node(ApiStruct, frozen=True):
    metadata: ObjectMeta
    spec: NodeSpec = NodeSpec()
    status: _NodeStatusField = _NodeStatusField()

    def tainted(self, key: str) -> bool:
        return any(taint.key == key for taint in self.spec.taints)

    def condition(self, kind: str) -> StatusCondition | None:
        return next((condition for condition in self.status.conditions if condition.type == kind), None)

    @property
    def reachable(self) -> bool:
        """Whether its kubelet still reports to the API server, which a NotReady one does too."""
        return any(condition.type == "Ready" and condition.status != "Unknown" for condition in self.status.conditions)


class ContainerPort(ApiStruct, frozen=True):
    container_port: int
    name: str = ""
    protocol: str = "TCP"


class HttpGetAction(ApiStruct, frozen=True):
    port: int | str = 0


class ContainerProbe(ApiStruct, frozen=True):
    http_get: HttpGetAction = HttpGetAction()


class Container(ApiStruct, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    ports: tuple[ContainerPort, ...] = ()
    readiness_probe: ContainerProbe = ContainerProbe()


class PodSpec(ApiStruct, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()


class ContainerStatus(ApiStruct, frozen=True):
    name: str
    ready: bool = False
    state: dict[str, dict[str, Any]] = {}
    last_state: dict[str, Any] = {}


class _PodStatusField(ApiStruct, frozen=True):
    phase: str = ""
    reason: str = ""
    host_ip: str = field(default="", name="hostIP")
    conditions: tuple[StatusCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(ApiStruct, frozen=True):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: PodSpec = PodSpec()
    status: _PodStatusField = _PodStatusField()

    @property
    def ready(self) -> bool:
        return StatusCondition("Ready", "True") in self.status.conditions and not self.metadata.deletion_timestamp


class LabelSelector(ApiStruct, frozen=True):
    match_labels: dict[str, str] | None = None


class DaemonSetSpec(ApiStruct, frozen=True):
    selector: LabelSelector = LabelSelector()
    template: Pod = field(default_factory=Pod)


class DaemonSet(ApiStruct, frozen=True):
    spec: DaemonSetSpec = field(default_factory=DaemonSetSpec)
