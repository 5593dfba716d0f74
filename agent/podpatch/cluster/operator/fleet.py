"""Reads the fleet: the DaemonSet, the Lease, the Nodes and the agents' pods."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from podpatch.cluster.transport.api import DAEMONSET, LEASE, NODES, PODS, Api, Json, node_path
from podpatch.cluster.transport.errors import NoRights, NotInstalled
from podpatch.cluster.transport.objects import OBJECT_NAME, ContainerStatus, Node, Pod
from podpatch.cluster.transport.own_objects import read_revisions
from podpatch.core.fleet.daemonset import (
    gitops_tool,
    helm_release,
    is_relay_only,
    option_error,
    pod_spec_of,
    startup_taint,
    strategy_of,
)
from podpatch.core.fleet.node_status import AgentPod, DaemonSetStatus, ObservedNode
from podpatch.core.fleet.rollout import RolloutView, rollout_view
from podpatch.core.fleet.status import Fleet, fleet_status
from podpatch.core.placement import belongs_on
from podpatch.core.rollout.report_annotation import read_report
from podpatch.core.rollout.revisions import revision_of
from podpatch.core.rollout.stops import read_resume, read_stops
from podpatch.core.terminal import one_line, some_of
from podpatch.errors import Refusal
from podpatch.install.packing import sources_in
from podpatch.names import CONDITION, NAME, NAME_LABEL, REPORT_ANNOTATION, STARTUP_TAINT
from podpatch.patch.selector import Selector

AGENTS = f"{NAME_LABEL}={NAME}"
SCALING_DOWN = "ToBeDeletedByClusterAutoscaler"
PODS_PER_PAGE = 250  # each carries up to 64 KiB of patches


class NodeNotFound(Refusal):
    pass


def read_fleet(
    api: Api, selector: Selector | None = None, only: Node | None = None, *, needs_revisions: bool = False
) -> Fleet:
    daemonset = read_daemonset(api)
    rollout = read_rollout(api, daemonset, needs_revisions=needs_revisions)
    pod_spec, status = pod_spec_of(daemonset), daemonset.get("status", {})
    daemonset_status = DaemonSetStatus(
        patch_files=tuple(source.name for source in sources_in(daemonset) or ()),
        observed=status.get("observedGeneration", 0) >= daemonset["metadata"].get("generation", 1),
        agents=status.get("currentNumberScheduled", 0),
        updated=status.get("updatedNumberScheduled", 0),
        relay_only=is_relay_only(pod_spec),
        option_error=option_error(pod_spec),
        gitops_tool=gitops_tool(daemonset),
        helm_release=helm_release(daemonset),
    )
    return fleet_status(daemonset_status, rollout, read_nodes(api, pod_spec, selector, only))


def read_rollout(api: Api, daemonset: Json, *, needs_revisions: bool = False) -> RolloutView:
    """A user who may not list ControllerRevisions still sees every state, but no revision's number."""
    try:
        revisions = read_revisions(api)
    except NoRights:
        if needs_revisions:
            raise
        revisions = None
    own = revision_of(0, sources_in(daemonset) or (), strategy_of(pod_spec_of(daemonset)))
    own = replace(own, daemonset_uid=daemonset["metadata"].get("uid", ""))
    return rollout_view(lease_annotations(api), revisions, own, datetime.now(UTC))


def read_daemonset(api: Api) -> Json:
    daemonset = api.find(DAEMONSET)
    if daemonset is None:
        raise _not_installed(api)
    return daemonset


def _not_installed(api: Api) -> NotInstalled:
    """Names what is left if the DaemonSet was deleted without an uninstall, as far as the user may see it."""
    reporting, with_condition, leftovers = [], [], []
    with suppress(NoRights):
        for node in api.list(NODES, Node):
            if REPORT_ANNOTATION in node.metadata.annotations:
                reporting.append(node.metadata.name)
            if node.condition(CONDITION):
                with_condition.append(node.metadata.name)
    if reporting:
        leftovers.append(f"a report on {some_of(reporting, 3)}, which may still be patched")
    if with_condition:
        leftovers.append(f"the condition {CONDITION} on {some_of(with_condition, 3)}")
    with suppress(NoRights):
        if api.find(LEASE):
            leftovers.append(f"the Lease {NAME}/{NAME}, with any pause or failure that it records")
    return NotInstalled(api.name, leftovers)


def read_startup_taint(api: Api) -> str:
    """The default key if the DaemonSet is gone, or may not be read."""
    with suppress(NoRights):
        if daemonset := api.find(DAEMONSET):
            return startup_taint(pod_spec_of(daemonset))
    return STARTUP_TAINT


def lease_annotations(api: Api) -> dict[str, str]:
    return dict((api.find(LEASE) or {}).get("metadata", {}).get("annotations", {}))


def read_node(api: Api, name: str) -> Node:
    name = name.removeprefix("node/")  # as `kubectl get -o name` prints it
    node = api.find(node_path(name), Node) if OBJECT_NAME.fullmatch(name) else None
    if node is None:
        raise NodeNotFound(f"{api.name} has no node '{one_line(name)}'", "`kubectl get nodes` lists them.")
    return node


def read_nodes(
    api: Api,
    pod_spec: Mapping[str, Any],
    selector: Selector | None = None,
    only: Node | None = None,
) -> Iterator[ObservedNode]:
    agents = read_agents(api, only.metadata.name if only else "")
    taint, strategy, now = startup_taint(pod_spec), strategy_of(pod_spec), datetime.now(UTC)
    for node in [only] if only else api.list(NODES, Node):
        metadata = node.metadata
        yield ObservedNode(
            name=metadata.name,
            uid=metadata.uid,
            boot_id=node.status.node_info.boot_id,
            reachable=node.reachable,
            selected=belongs_on(pod_spec, metadata.name, metadata.labels, node.spec.taints),
            tainted=node.tainted(taint),
            leaving=bool(metadata.deletion_timestamp) or node.tainted(SCALING_DOWN),
            stops=read_stops(metadata.annotations).at(now),
            resume=read_resume(metadata.annotations),
            stage=strategy.stage_of(metadata.labels),
            filtered_out=selector is not None and not selector.matches(metadata.labels),
            annotation=read_report(metadata.annotations),
            reported_at=condition.last_heartbeat_time if (condition := node.condition(CONDITION)) else None,
            agent=agents.get(metadata.name),
        )


def read_agents(api: Api, node: str = "") -> dict[str, AgentPod]:
    """By node. Where an old pod is still terminating beside a new one, the one that runs."""
    on_node = {"fieldSelector": f"spec.nodeName={node}"} if node else {}
    agents: dict[str, AgentPod] = {}
    for pod in api.list(PODS, Pod, query={"labelSelector": AGENTS, "limit": PODS_PER_PAGE, **on_node}):
        if pod.spec.node_name not in agents or agents[pod.spec.node_name].problem:
            agents[pod.spec.node_name] = _agent(pod)
    return agents


def _agent(pod: Pod) -> AgentPod:
    container = next(
        (container for container in pod.status.container_statuses if container.name == NAME), ContainerStatus(NAME)
    )
    if pod.metadata.deletion_timestamp:
        problem = "Terminating"
    elif "running" in container.state:
        problem = ""
    else:
        problem = (
            next((state.get("reason") for state in container.state.values()), None) or pod.status.reason or "Pending"
        )
    has_run = bool(container.last_state or container.state.keys() - {"waiting"})
    return AgentPod(pod=pod.metadata.name, problem=problem, ready=container.ready, has_run=has_run)
