"""What doctor saw of a cluster. Only the fields named here are parsed, so that 5,000 nodes stay small."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct, field

from podpatch.cluster.transport.parts import Owner, Part
from podpatch.core.fleet.daemonset import startup_taint
from podpatch.core.fleet.placement import AUTOPILOT_LABEL, Taint
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.doctor.finding import Unseen
from podpatch.errors import Refusal
from podpatch.names import NAME, RELAY_ONLY, STARTUP_TAINT
from podpatch.patch.flags import read_flags
from podpatch.programs.kube_proxy import is_kube_proxy

POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
    "karpenter.sh/nodepool",
)


class Named(Part, frozen=True):
    name: str = ""


class Manager(Part, frozen=True):
    manager: str = ""
    fields_v1: dict[str, Any] = {}


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    managed_fields: tuple[Manager, ...] = ()


class Variable(Part, frozen=True):
    name: str = ""
    value: str = ""


class Mount(Part, frozen=True):
    name: str = ""
    mount_path: str = ""
    read_only: bool = False


class Security(Part, frozen=True):
    privileged: bool = False


class Container(Part, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    security_context: Security = Security()

    def plain(self) -> dict[str, Any]:
        return {"name": self.name, "image": self.image, "command": list(self.command), "args": list(self.args)}


@lru_cache(maxsize=64)  # most nodes of a cluster have the same command
def flags_of(container: Container, program: str | None = None) -> dict[str, list[str]] | None:
    """None if it is unclear which words are the flags."""
    try:
        return read_flags(container.plain(), program)
    except Refusal:
        return None


class HostPath(Part, frozen=True):
    path: str = ""


class Volume(Part, frozen=True):
    name: str = ""
    host_path: HostPath | None = None
    config_map: Named | None = None


class PodSpec(Part, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = {}
    host_network: bool = False
    host_pid: bool = field(name="hostPID", default=False)
    service_account_name: str = "default"

    @property
    def kubectl_proxy(self) -> Container | None:
        return next((container for container in self.containers if _is_kubectl_proxy(container)), None)

    @property
    def kube_proxy(self) -> Container | None:
        return next((it for it in self.containers if not _is_kubectl_proxy(it) and is_kube_proxy(it.plain())), None)


def _is_kubectl_proxy(container: Container) -> bool:
    words = [word.strip("\"';").rpartition("/")[2] for word in " ".join(container.command + container.args).split()]
    if "kubectl" in words:
        return "proxy" in words[words.index("kubectl") :]
    image = container.image.rpartition("/")[2]
    return not container.command and "kubectl" in image and ("proxy" in words or "kubectl-proxy" in image)


class _PodMetadata(Part, frozen=True):
    name: str = ""
    owner_references: tuple[Owner, ...] = ()
    annotations: dict[str, str] = {}


class _PodStatus(Part, frozen=True):
    host_ip: str = field(name="hostIP", default="")


class Pod(Part, frozen=True):
    metadata: _PodMetadata
    spec: PodSpec
    status: _PodStatus = _PodStatus()

    @property
    def is_mirror(self) -> bool:
        return "kubernetes.io/config.mirror" in self.metadata.annotations


class _NodeAnnotations(Part, frozen=True):
    k3s_args: str = field(name="k3s.io/node-args", default="")


class _NodeMetadata(Part, frozen=True):
    name: str
    creation_timestamp: datetime
    labels: dict[str, str] = {}
    annotations: _NodeAnnotations = _NodeAnnotations()


class _NodeSpec(Part, frozen=True):
    taints: tuple[Taint, ...] = ()


class Node(Part, frozen=True):
    metadata: _NodeMetadata
    spec: _NodeSpec = _NodeSpec()

    @property
    def pool(self) -> tuple[str, str] | None:
        """The label that names its pool, and that name."""
        return next(((key, self.metadata.labels[key]) for key in POOL_LABELS if key in self.metadata.labels), None)

    @property
    def is_autopilot(self) -> bool:
        return AUTOPILOT_LABEL in self.metadata.labels


class _Template(Part, frozen=True):
    spec: PodSpec


class _DaemonSetSpec(Part, frozen=True):
    template: _Template


class _DaemonSetStatus(Part, frozen=True):
    desired_number_scheduled: int = 0


class DaemonSet(Part, frozen=True):
    metadata: Metadata
    spec: _DaemonSetSpec
    status: _DaemonSetStatus = _DaemonSetStatus()

    def __str__(self) -> str:
        return f"DaemonSet {self.metadata.namespace}/{self.metadata.name}"

    @property
    def pod(self) -> PodSpec:
        return self.spec.template.spec

    @property
    def nodes(self) -> int:
        return self.status.desired_number_scheduled

    @property
    def is_agent(self) -> bool:
        """Whether it is podpatch's own, and patches."""
        ours = self.metadata.namespace == self.metadata.name == NAME
        return ours and not any(RELAY_ONLY in container.args for container in self.pod.containers)


class ConfigMap(Part, frozen=True):
    metadata: Metadata
    data: dict[str, str] = {}

    def __str__(self) -> str:
        return f"ConfigMap {self.metadata.namespace}/{self.metadata.name}"


class Cluster(Struct, frozen=True, kw_only=True):
    now: datetime
    version: str = ""
    nodes: tuple[Node, ...] | None = None  # None, here and below: could not be seen
    pods: tuple[Pod, ...] | None = None  # kube-proxy's
    daemonsets: tuple[DaemonSet, ...] | None = None
    all_namespaces: bool = True  # False: `daemonsets` holds only those of kube-system
    config_maps: dict[tuple[str, str], ConfigMap] = {}  # by namespace and name
    unseen: tuple[Unseen, ...] = ()
    suggest: Suggestions = Suggestions()

    @property
    def has_agent(self) -> bool | None:
        if self.daemonsets is None or not self.all_namespaces:
            return None
        return any(daemonset.is_agent for daemonset in self.daemonsets)

    @property
    def startup_taint(self) -> str:
        """The key that the installed agents remove."""
        agent = next((it for it in self.daemonsets or () if it.is_agent), None)
        return startup_taint({"containers": [it.plain() for it in agent.pod.containers]}) if agent else STARTUP_TAINT
