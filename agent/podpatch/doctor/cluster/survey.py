"""Reads a cluster with whatever rights the user has. A refused read is recorded, and the others go on."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from podpatch.cluster.transport.api import LEASES, NODES, Api
from podpatch.cluster.transport.errors import ApiFailure
from podpatch.cluster.transport.objects import Node, Pod
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.doctor.cluster.objects import ClusterSurvey, ConfigMap, InspectedDaemonSet, KubeProxyPod, NodeSummary
from podpatch.doctor.cluster.other_writers import can_write_manifests
from podpatch.doctor.finding import ReadFailure

T = TypeVar("T")

SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
POD_LABELS = ("component=kube-proxy", "k8s-app=kube-proxy")


def survey(api: Api, suggest: Suggestions) -> ClusterSurvey:
    """Raises only if the cluster can't be reached, or does not accept the user's credentials."""
    unseen: list[ReadFailure] = []

    def try_read(what: str, read: Callable[[], T], *, only_forbidden: bool = False) -> T | None:
        try:
            return read()
        except ApiFailure as failure:
            if only_forbidden and failure.status != 403:
                raise
            unseen.append(ReadFailure(what, failure.cause))
            return None

    def read_daemonsets(what: str, scope: str) -> tuple[InspectedDaemonSet, ...] | None:
        return try_read(what, lambda: tuple(api.list(f"/apis/apps/v1/{scope}daemonsets", InspectedDaemonSet)))

    def read_config_map(namespace: str, name: str) -> ConfigMap | None:
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/{quote(name, safe='')}"
        return try_read(f"ConfigMap {namespace}/{name}", lambda: api.find(path, ConfigMap))

    version = try_read("The cluster's version", lambda: api.get("/version"), only_forbidden=True) or {}
    nodes = try_read("Nodes, for their pools and taints", lambda: tuple(map(NodeSummary.of, api.list(NODES, Node))))
    pods = try_read("Pods in kube-system, for static kube-proxy pods", lambda: _kube_proxy_pods(api, nodes))
    daemonsets = read_daemonsets("DaemonSets outside kube-system, for podpatch and other writers of manifests", "")
    all_namespaces = daemonsets is not None
    if not all_namespaces:
        daemonsets = read_daemonsets("DaemonSets in kube-system", "namespaces/kube-system/")
    relevant = sorted({key for daemonset in daemonsets or () for key in _relevant_config_maps(daemonset)})
    cluster = ClusterSurvey(
        now=datetime.now(UTC),
        version=str(version.get("gitVersion", "")),
        nodes=nodes,
        pods=pods,
        daemonsets=daemonsets,
        all_namespaces=all_namespaces,
        config_maps={key: found for key in relevant if (found := read_config_map(*key))},
        unseen=tuple(unseen),
        suggest=suggest,
    )
    return replace(cluster, leases=_leases(api)) if cluster.has_agent is False else cluster


def _leases(api: Api) -> tuple[str, ...]:
    """A user who may not read them is not told so, since most clusters have never had podpatch."""
    try:
        return tuple(lease["metadata"]["name"] for lease in api.list(LEASES))
    except ApiFailure:
        return ()


def _kube_proxy_pods(api: Api, nodes: tuple[NodeSummary, ...] | None) -> tuple[KubeProxyPod, ...]:
    def matching(**query: str) -> Iterator[KubeProxyPod]:
        return filter(None, map(KubeProxyPod.of, api.list(SYSTEM_PODS, Pod, query=query)))

    if labelled := {pod.name: pod for label in POD_LABELS for pod in matching(labelSelector=label)}:
        return tuple(labelled.values())
    # A static pod need not have labels. kube-system may hold ten pods a node, so try one node before listing them all.
    sample = min(nodes or (), key=lambda node: node.is_autopilot, default=None)
    if sample and not any(matching(fieldSelector=f"spec.nodeName={sample.name}")):
        return ()
    return tuple(matching())


def _relevant_config_maps(daemonset: InspectedDaemonSet) -> Iterator[tuple[str, str]]:
    """kube-proxy's configuration, Cilium's, and the scripts of whatever could write a manifest."""
    if daemonset.metadata.name == "cilium":
        yield daemonset.metadata.namespace, "cilium-config"
    if daemonset.nodes and (daemonset.kube_proxy or can_write_manifests(daemonset.pod)):
        yield from ((daemonset.metadata.namespace, name) for name in daemonset.pod.config_maps.values())
