"""Reads the fleet: the DaemonSet, the Lease, and of every Node and agent only the few fields that count."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from msgspec import field

from podpatch.cluster.transport.api import DAEMONSET, LEASE, NODES, PODS, Api, Json, node_path
from podpatch.cluster.transport.errors import NoRights, NotInstalled
from podpatch.cluster.transport.parts import OBJECT_NAME, Condition, Part
from podpatch.core.fleet.daemonset import startup_taint
from podpatch.core.fleet.placement import Taint, belongs_on
from podpatch.core.fleet.status import AgentPod, DaemonSetStatus, Fleet, ObservedNode, fleet_status
from podpatch.core.rollout.annotations import read_report, read_switch, read_verdicts, sources_digest, switch_for
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.install.packing import sources_in
from podpatch.names import NAME, RELAY_ONLY, STARTUP_TAINT

AGENTS = f"app.kubernetes.io/name={NAME}"
SCALING_DOWN = "ToBeDeletedByClusterAutoscaler"
PODS_A_PAGE = 250  # each carries up to 64 KiB of patches


class _ObjectMeta(Part, frozen=True):
    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class _NodeTaints(Part, frozen=True):
    taints: list[Taint] = []


class _NodeInfo(Part, frozen=True):
    boot_id: str = field(default="", name="bootID")


class _NodeConditions(Part, frozen=True):
    conditions: list[Condition] = []
    node_info: _NodeInfo = _NodeInfo()


class NodeObject(Part, frozen=True):
    metadata: _ObjectMeta
    spec: _NodeTaints = _NodeTaints()
    status: _NodeConditions = _NodeConditions()

    def tainted(self, key: str) -> bool:
        return any(taint.key == key for taint in self.spec.taints)

    @property
    def reachable(self) -> bool:
        """A kubelet that says NotReady is still in touch."""
        return any(it.type == "Ready" and it.status != "Unknown" for it in self.status.conditions)


class _AgentContainer(Part, frozen=True):
    name: str
    ready: bool = False
    state: dict[str, dict[str, Any]] = {}
    last_state: dict[str, Any] = {}


class _AgentSpec(Part, frozen=True):
    node_name: str = ""


class _AgentStatus(Part, frozen=True):
    reason: str = ""
    container_statuses: list[_AgentContainer] = []


class _AgentObject(Part, frozen=True):
    metadata: _ObjectMeta
    spec: _AgentSpec = _AgentSpec()
    status: _AgentStatus = _AgentStatus()


def read_fleet(api: Api) -> Fleet:
    daemonset = read_daemonset(api)
    lease = lease_annotations(api)
    pod_spec = daemonset["spec"]["template"]["spec"]
    nodes = read_nodes(api, pod_spec, lease, startup_taint(pod_spec))
    return fleet_status(_rollout(daemonset), nodes, read_switch(lease), read_verdicts(lease) or {})


def read_daemonset(api: Api) -> Json:
    daemonset = api.find(DAEMONSET)
    if daemonset is None:
        raise NotInstalled(api.name)
    return daemonset


def read_startup_taint(api: Api) -> str:
    """The default key if the DaemonSet is gone, or may not be read."""
    try:
        return startup_taint(read_daemonset(api)["spec"]["template"]["spec"])
    except (NotInstalled, NoRights):
        return STARTUP_TAINT


def lease_annotations(api: Api) -> dict[str, str]:
    return dict((api.find(LEASE) or {}).get("metadata", {}).get("annotations", {}))


def read_node(api: Api, name: str) -> NodeObject:
    node = api.find(node_path(name), NodeObject) if OBJECT_NAME.fullmatch(name) else None
    if node is None:
        raise Refusal(f"{api.name} has no node '{one_line(name)}'", "`kubectl get nodes` lists them.")
    return node


def read_nodes(
    api: Api, pod_spec: Mapping[str, Any], lease: Mapping[str, str], taint: str = ""
) -> Iterator[ObservedNode]:
    agents = read_agents(api)
    for node in api.list(NODES, NodeObject):
        metadata = node.metadata
        yield ObservedNode(
            name=metadata.name,
            uid=metadata.uid,
            boot_id=node.status.node_info.boot_id,
            reachable=node.reachable,
            selected=belongs_on(pod_spec, metadata.name, metadata.labels, node.spec.taints),
            tainted=node.tainted(taint),
            leaving=bool(metadata.deletion_timestamp) or node.tainted(SCALING_DOWN),
            switch=switch_for(metadata.annotations, lease),
            annotation=read_report(metadata.annotations),
            agent=agents.get(metadata.name),
        )


def read_agents(api: Api, node: str = "") -> dict[str, AgentPod]:
    """By node. Where an old pod is still ending beside a new one, the one that runs."""
    query = {"labelSelector": AGENTS, "limit": PODS_A_PAGE} | (
        {"fieldSelector": f"spec.nodeName={node}"} if node else {}
    )
    agents: dict[str, AgentPod] = {}
    for pod in api.list(PODS, _AgentObject, query=query):
        if pod.spec.node_name not in agents or agents[pod.spec.node_name].trouble:
            agents[pod.spec.node_name] = _agent(pod)
    return agents


def _agent(pod: _AgentObject) -> AgentPod:
    container = next((it for it in pod.status.container_statuses if it.name == NAME), _AgentContainer(NAME))
    if pod.metadata.deletion_timestamp:
        trouble = "Terminating"
    elif "running" in container.state:
        trouble = ""
    else:
        trouble = next((it.get("reason") for it in container.state.values()), None) or pod.status.reason or "Pending"
    has_run = bool(container.last_state or container.state.keys() - {"waiting"})
    return AgentPod(pod=pod.metadata.name, trouble=trouble, ready=container.ready, has_run=has_run)


def _rollout(daemonset: Json) -> DaemonSetStatus:
    status = daemonset.get("status", {})
    containers = daemonset["spec"]["template"]["spec"]["containers"]
    return DaemonSetStatus(
        patches=sources_digest(sources_in(daemonset) or ()),
        observed=status.get("observedGeneration", 0) >= daemonset["metadata"].get("generation", 1),
        agents=status.get("currentNumberScheduled", 0),
        updated=status.get("updatedNumberScheduled", 0),
        relay_only=any(RELAY_ONLY in it.get("args", ()) for it in containers),
        first=daemonset["metadata"].get("generation", 1) == 1,
    )


Node = NodeObject  # temporary alias
