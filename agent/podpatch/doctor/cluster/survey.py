"""Reads a cluster, with whatever rights there are. What is refused is noted, and the rest goes on."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TypeVar
from urllib.parse import quote

from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.errors import ApiFailure
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.doctor.cluster.objects import Cluster, ConfigMap, DaemonSet, Node, Pod
from podpatch.doctor.cluster.other_writers import reaches_manifests
from podpatch.doctor.finding import Unseen

T = TypeVar("T")

SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
POD_LABELS = ("component=kube-proxy", "k8s-app=kube-proxy")


def survey(api: Api, suggest: Suggestions) -> Cluster:
    """Raises only if there is no cluster, or it does not know the user."""
    unseen: list[Unseen] = []

    def look(what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except ApiFailure as failure:
            unseen.append(Unseen(what, failure.cause))
            return None

    try:
        version = str(api.get("/version").get("gitVersion", ""))
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        version = ""
        unseen.append(Unseen("The cluster's version", failure.cause))

    nodes = look("Nodes, so their pools and taints", lambda: tuple(api.list(NODES, Node)))
    pods = look("Pods in kube-system, so static kube-proxy pods", lambda: _kube_proxy_pods(api, nodes))
    everywhere = look(
        "DaemonSets outside kube-system, so podpatch itself and whatever would fight it",
        lambda: tuple(api.list("/apis/apps/v1/daemonsets", DaemonSet)),
    )
    daemonsets = everywhere
    if everywhere is None:
        path = "/apis/apps/v1/namespaces/kube-system/daemonsets"
        daemonsets = look("DaemonSets in kube-system", lambda: tuple(api.list(path, DaemonSet)))

    def read_config_map(namespace: str, name: str) -> ConfigMap | None:
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/{quote(name, safe='')}"
        return look(f"ConfigMap {namespace}/{name}", lambda: api.find(path, ConfigMap))

    wanted = sorted({key for daemonset in daemonsets or () for key in _telling_config_maps(daemonset)})
    config_maps = {key: found for key in wanted if (found := read_config_map(*key))}
    return Cluster(
        now=datetime.now(UTC),
        version=version,
        nodes=nodes,
        pods=pods,
        daemonsets=daemonsets,
        all_namespaces=everywhere is not None,
        config_maps=config_maps,
        unseen=tuple(unseen),
        suggest=suggest,
    )


def _kube_proxy_pods(api: Api, nodes: tuple[Node, ...] | None) -> tuple[Pod, ...]:
    def matching(**query: str) -> Iterator[Pod]:
        return (pod for pod in api.list(SYSTEM_PODS, Pod, query=query) if pod.spec.kube_proxy)

    if labelled := {pod.metadata.name: pod for label in POD_LABELS for pod in matching(labelSelector=label)}:
        return tuple(labelled.values())
    # A manifest needs no labels. But kube-system may hold ten pods a node, so one node shows first if it is worth it.
    sample = min(nodes or (), key=lambda node: node.is_autopilot, default=None)
    if sample and not any(matching(fieldSelector=f"spec.nodeName={sample.metadata.name}")):
        return ()
    return tuple(matching())


def _telling_config_maps(daemonset: DaemonSet) -> Iterator[tuple[str, str]]:
    """kube-proxy's configuration, Cilium's, and the scripts of whatever could write a manifest."""
    namespace = daemonset.metadata.namespace
    if daemonset.metadata.name == "cilium":
        yield namespace, "cilium-config"
    if daemonset.nodes and (daemonset.pod.kube_proxy or reaches_manifests(daemonset.pod)):
        yield from ((namespace, volume.config_map.name) for volume in daemonset.pod.volumes if volume.config_map)
