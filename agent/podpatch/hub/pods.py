"""A DaemonSet's pods by node. Nothing is cached, so requests follow pods as they are replaced."""

from typing import NamedTuple

from podpatch.cluster.transport.api import Api
from podpatch.cluster.transport.errors import NotInstalled
from podpatch.cluster.transport.objects import OBJECT_NAME, DaemonSet, OwnerReference, Pod
from podpatch.errors import Refusal
from podpatch.names import NAME


class ProxyTarget(NamedTuple):
    namespace: str = NAME
    name: str = NAME
    port: str = ""  # a number or a container port's name; by default the pod's only port

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_podpatch(self) -> bool:
        return (self.namespace, self.name) == (NAME, NAME)


def read_daemonset(api: Api, target: ProxyTarget) -> DaemonSet:
    daemonset = api.find(f"/apis/apps/v1/namespaces/{target.namespace}/daemonsets/{target.name}", DaemonSet)
    if daemonset is not None:
        return daemonset
    if target.is_podpatch:
        raise NotInstalled(api.name)
    raise Refusal(f"{api.name} has no DaemonSet {target}", "List them with: kubectl get daemonsets -A")


def pods_by_node(api: Api, target: ProxyTarget, daemonset: DaemonSet) -> dict[str, Pod]:
    labels = daemonset.spec.selector.match_labels or {}
    return _daemonset_pods(api, target, {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())})


def pod_on(api: Api, target: ProxyTarget, node: str) -> Pod | None:
    if not OBJECT_NAME.fullmatch(node):  # any other text could add terms to the selector
        return None
    return _daemonset_pods(api, target, {"fieldSelector": f"spec.nodeName={node}"}).get(node)


def proxy_path(target: ProxyTarget, pod: Pod) -> str:
    return f"/api/v1/namespaces/{target.namespace}/pods/{pod.metadata.name}:{port_of(target, pod)}/proxy"


def port_of(target: ProxyTarget, pod: Pod) -> int:
    """The port to proxy to. It is read from the pod, since old and new pods may differ during a rollout."""
    if target.port.isdecimal():
        return int(target.port)
    containers = pod.spec.containers
    declared = [port for container in containers for port in container.ports if port.protocol == "TCP"]
    matching = {port.container_port for port in declared if target.port in ("", port.name)}
    if not declared and not target.port:  # podpatch's own pods declare none: use the readiness probe's
        probed = (container.readiness_probe.http_get.port for container in containers)
        matching = {port for port in probed if isinstance(port, int) and port}
    if len(matching) == 1:
        return matching.pop()
    problem = f"no port named '{target.port}'" if target.port else "several ports" if matching else "no port"
    known = ", ".join(
        f"{port.name} ({port.container_port})" if port.name else str(port.container_port) for port in declared
    )
    raise Refusal(
        f"the pods of {target} declare {problem}",
        f"Choose one with --port: {known}." if known else "Give its number with --port.",
    )


def _daemonset_pods(api: Api, target: ProxyTarget, query: dict[str, str]) -> dict[str, Pod]:
    pods = api.list(f"/api/v1/namespaces/{target.namespace}/pods", Pod, query=query)
    owner = OwnerReference("DaemonSet", target.name)
    owned = [pod for pod in pods if pod.spec.node_name and owner in pod.metadata.owner_references]
    return {pod.spec.node_name: pod for pod in sorted(owned, key=_preference)}


def _preference(pod: Pod) -> tuple[bool, bool, bool, float]:
    """A node has two pods during a surge, or while one terminates. The one that sorts last gets the request."""
    created = pod.metadata.creation_timestamp
    running = pod.status.phase == "Running"
    return pod.ready, running, not pod.metadata.deletion_timestamp, created.timestamp() if created else 0
