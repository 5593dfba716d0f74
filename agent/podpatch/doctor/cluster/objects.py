"""What doctor read from a cluster. Nodes and pods are summarized as they arrive, so that 5,000 of each stay small."""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

from msgspec import Struct, field

from podpatch.cluster.transport.objects import ApiStruct, Container, Node, ObjectMeta, OwnerReference, Pod, PodSpec
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.placement import AUTOPILOT_LABEL
from podpatch.doctor.finding import ReadFailure
from podpatch.names import CONDITION, NAME, RELAY_ONLY, REPORT_ANNOTATION, REVISION_ANNOTATION
from podpatch.patch.target import flags_of
from podpatch.programs.profiles import profile_of


def as_dict(container: Container) -> dict[str, Any]:
    command, args = list(container.command), list(container.args)
    return {"name": container.name, "image": container.image, "command": command, "args": args}


@lru_cache(maxsize=64)  # most nodes of a cluster have the same command
def container_flags(container: Container) -> dict[str, list[str]] | None:
    return flags_of(as_dict(container))


@lru_cache(maxsize=64)
def kube_proxy_in(containers: tuple[Container, ...]) -> Container | None:
    for container in containers:
        if not is_kubectl_proxy(container) and profile_of(as_dict(container)).program == "kube-proxy":
            return container
    return None


def is_kubectl_proxy(container: Container) -> bool:
    words = [word.strip("\"';").rpartition("/")[2] for word in " ".join(container.command + container.args).split()]
    if "kubectl" in words:
        return "proxy" in words[words.index("kubectl") :]
    image = container.image.rpartition("/")[2]
    return not container.command and "kubectl" in image and ("proxy" in words or "kubectl-proxy" in image)


class NodeSummary(NamedTuple):
    name: str
    created: datetime | None
    labels: dict[str, str]
    taint_keys: tuple[str, ...]
    k3s_args: str
    has_condition: bool  # podpatch's
    has_report: bool

    @classmethod
    def of(cls, node: Node) -> Self:
        meta, taints = node.metadata, tuple(taint.key for taint in node.spec.taints)
        k3s_args = meta.annotations.get("k3s.io/node-args", "")
        has_condition = node.condition(CONDITION) is not None
        has_report = REPORT_ANNOTATION in meta.annotations
        return cls(meta.name, meta.creation_timestamp, meta.labels, taints, k3s_args, has_condition, has_report)

    @property
    def is_autopilot(self) -> bool:
        return AUTOPILOT_LABEL in self.labels


class KubeProxyPod(NamedTuple):
    name: str
    node: str
    host_ip: str
    is_mirror: bool
    owners: tuple[OwnerReference, ...]
    container: Container
    has_sidecars: bool
    is_patched: bool

    @classmethod
    def of(cls, pod: Pod) -> Self | None:
        if not (container := kube_proxy_in(pod.spec.containers)):
            return None
        meta, node, sidecars = pod.metadata, pod.spec.node_name, len(pod.spec.containers) > 1
        is_patched = REVISION_ANNOTATION in meta.annotations
        is_mirror = "kubernetes.io/config.mirror" in meta.annotations
        return cls(
            meta.name, node, pod.status.host_ip, is_mirror, meta.owner_references, container, sidecars, is_patched
        )


class _ManagedFieldsEntry(ApiStruct, frozen=True):
    manager: str = ""
    fields_v1: dict[str, Any] = {}


class ManagedObjectMeta(ObjectMeta, frozen=True):
    managed_fields: tuple[_ManagedFieldsEntry, ...] = ()


class _EnvVar(ApiStruct, frozen=True):
    value: str = ""


class _VolumeMount(ApiStruct, frozen=True):
    name: str = ""
    mount_path: str = ""
    read_only: bool = False


class _SecurityContext(ApiStruct, frozen=True):
    privileged: bool = False


class _TemplateContainer(Container, frozen=True):
    env: tuple[_EnvVar, ...] = ()
    volume_mounts: tuple[_VolumeMount, ...] = ()
    security_context: _SecurityContext = _SecurityContext()


class _Volume(ApiStruct, frozen=True):
    name: str = ""
    host_path: dict[str, Any] = {}
    config_map: dict[str, Any] = {}


class TemplateSpec(PodSpec, frozen=True):
    containers: tuple[_TemplateContainer, ...] = ()
    init_containers: tuple[_TemplateContainer, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    node_selector: dict[str, str] = {}
    host_network: bool = False
    host_pid: bool = field(name="hostPID", default=False)
    service_account_name: str = "default"

    @property
    def config_maps(self) -> dict[str, str]:
        """The names of the mounted ConfigMaps, by volume."""
        return {volume.name: volume.config_map["name"] for volume in self.volumes if "name" in volume.config_map}


class _PodTemplate(ApiStruct, frozen=True):
    spec: TemplateSpec


class _WorkloadSpec(ApiStruct, frozen=True):
    template: _PodTemplate


class InspectedDaemonSet(ApiStruct, frozen=True):
    metadata: ManagedObjectMeta
    spec: _WorkloadSpec
    status: dict[str, Any] = {}

    def __str__(self) -> str:
        return f"DaemonSet {self.metadata.namespace}/{self.metadata.name}"

    @property
    def pod(self) -> TemplateSpec:
        return self.spec.template.spec

    @property
    def nodes(self) -> int:
        return int(self.status.get("desiredNumberScheduled", 0))

    @property
    def kube_proxy(self) -> Container | None:
        return kube_proxy_in(self.pod.containers)

    @property
    def is_agent(self) -> bool:
        """Whether it is podpatch's own, and not one that only relays metrics."""
        ours = self.metadata.namespace == self.metadata.name == NAME
        return ours and not any(RELAY_ONLY in container.args for container in self.pod.containers)


class ConfigMap(ApiStruct, frozen=True):
    metadata: ManagedObjectMeta
    data: dict[str, str] = {}

    def __str__(self) -> str:
        return f"ConfigMap {self.metadata.namespace}/{self.metadata.name}"


class ClusterSurvey(Struct, frozen=True, kw_only=True):
    now: datetime
    version: str = ""
    nodes: tuple[NodeSummary, ...] | None = None  # None, here and below: could not be read
    pods: tuple[KubeProxyPod, ...] | None = None
    daemonsets: tuple[InspectedDaemonSet, ...] | None = None
    all_namespaces: bool = True  # False: `daemonsets` holds only those of kube-system
    config_maps: dict[tuple[str, str], ConfigMap] = {}  # by namespace and name
    leases: tuple[str, ...] = ()  # in podpatch's namespace. Read only if it has no agent
    unseen: tuple[ReadFailure, ...] = ()
    suggest: Suggestions = Suggestions()

    @property
    def has_agent(self) -> bool | None:
        """Whether podpatch's agent is installed. None if the user's rights don't let doctor tell."""
        if self.daemonsets is None or not self.all_namespaces:
            return None
        return any(daemonset.is_agent for daemonset in self.daemonsets)
