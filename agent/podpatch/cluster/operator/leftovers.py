"""Everything that podpatch leaves in a cluster, and its removal. Each step may be run again after an interruption."""

from collections.abc import Collection

from podpatch.cluster.operator.fleet import AGENTS, read_agents
from podpatch.cluster.operator.mirror_pods import MIRROR_ANNOTATION, SYSTEM_PODS
from podpatch.cluster.operator.polling import poll
from podpatch.cluster.operator.switches import annotate_node, on_each, remove_taint
from podpatch.cluster.transport.api import DAEMONSET, LEASE, LEASES, NODE_EVENTS, NODES, PODS, Api, Query, node_path
from podpatch.cluster.transport.errors import NotFound
from podpatch.cluster.transport.objects import Node, Pod
from podpatch.core.fleet.daemonset import helm_release
from podpatch.errors import Refusal
from podpatch.names import (
    CONDITION,
    CONTROL_PLANE_LEASE,
    COORDINATOR_LEASE,
    NAME,
    NAME_LABEL,
    NUDGE_ANNOTATION,
    REPORT_ANNOTATION,
    REVISION_ANNOTATION,
)

NAMESPACE = f"/api/v1/namespaces/{NAME}"
NAMESPACE_SECONDS = 120
AGENT_END_SECONDS = 90

_OURS = (AGENTS, f"app.kubernetes.io/part-of={NAME}")
_RBAC, _ADMISSION = "/apis/rbac.authorization.k8s.io/v1", "/apis/admissionregistration.k8s.io/v1"
# Rights go before the policies that restrict them.
_OUTSIDE_THE_NAMESPACE = (
    f"{_RBAC}/clusterrolebindings",
    f"{_RBAC}/clusterroles",
    f"{_RBAC}/namespaces/default/rolebindings",
    f"{_RBAC}/namespaces/default/roles",
    f"{_ADMISSION}/validatingadmissionpolicybindings",
    f"{_ADMISSION}/validatingadmissionpolicies",
    "/apis/monitoring.googleapis.com/v1/clusterrules",
)
_INSIDE_THE_NAMESPACE = tuple(
    f"{group}/namespaces/{NAME}/{kind}"
    for group, kinds in {
        "/apis/batch/v1": "cronjobs jobs",
        "/apis/apps/v1": "deployments controllerrevisions",
        "/apis/networking.k8s.io/v1": "networkpolicies",
        "/apis/monitoring.coreos.com/v1": "podmonitors prometheusrules",
        "/apis/monitoring.googleapis.com/v1": "podmonitorings",
        _RBAC: "rolebindings roles",
        "/api/v1": "pods services resourcequotas serviceaccounts",
    }.items()
    for kind in kinds.split()
)


def has_leftovers(api: Api, taint: str) -> bool:
    if api.find(LEASE) or _owns_namespace(api) or any(_needs_cleaning(node, taint) for node in api.list(NODES, Node)):
        return True
    return any(next(api.list(_OUTSIDE_THE_NAMESPACE[1], query={"labelSelector": labels}), None) for labels in _OURS)


def stop_agents(api: Api, unreachable: Collection[str]) -> None:
    """Returns once no agent can write any more. The pod of a node that is unreachable would never terminate."""
    api.delete(DAEMONSET, query={"propagationPolicy": "Background"})
    _delete_all(api, PODS, {"labelSelector": AGENTS})
    any(poll(lambda: all(node in unreachable for node in read_agents(api)), AGENT_END_SECONDS))
    _delete_all(api, PODS, {"labelSelector": AGENTS}, gracePeriodSeconds=0)


def clean_nodes(api: Api, unreverted: Collection[str], taint: str) -> dict[str, str]:
    """A node that is still patched keeps its report, by which a later `uninstall` finds it. Returns the errors."""
    nodes = {node.metadata.name: node for node in api.list(NODES, Node) if _needs_cleaning(node, taint)}

    def clean(name: str) -> None:
        node = nodes[name]
        if node.tainted(taint):
            remove_taint(api, name, taint)
        if node.condition(CONDITION):
            removal = {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}}
            api.patch(f"{node_path(name)}/status", removal, "strategic-merge")
        if keys := [key for key in _our_annotations(node) if key != REPORT_ANNOTATION or name not in unreverted]:
            annotate_node(api, name, dict.fromkeys(keys))

    return {name: str(error) for name, error in on_each(nodes, clean) if error}


def recreate_mirror_pods(api: Api) -> None:
    """A reverted pod's mirror keeps the handover's annotation. The kubelet makes a new one, and restarts nothing."""
    pods = (pod.metadata for pod in api.list(SYSTEM_PODS, Pod))
    nudged = (pod for pod in pods if pod.annotations.keys() >= {MIRROR_ANNOTATION, NUDGE_ANNOTATION})
    reverted = [pod.name for pod in nudged if REVISION_ANNOTATION not in pod.annotations]
    _delete_each(api, SYSTEM_PODS, reverted, gracePeriodSeconds=0)


def delete_objects(api: Api) -> bool:
    """Whether they were seen to go. A namespace that podpatch did not make stays, with whatever else is in it."""
    ours = _owns_namespace(api)
    for collection in _OUTSIDE_THE_NAMESPACE + (() if ours else _INSIDE_THE_NAMESPACE):
        for selector in _OURS:
            _delete_all(api, collection, {"labelSelector": selector}, propagationPolicy="Background")
    api.delete(LEASE)
    for name in (CONTROL_PLANE_LEASE, COORDINATOR_LEASE):
        api.delete(f"{LEASES}/{name}")
    _delete_all(api, NODE_EVENTS, {"fieldSelector": f"source={NAME}"})
    if not ours:
        return True
    if not is_namespace_terminating(api):
        api.delete(NAMESPACE)
    return any(poll(lambda: api.find(NAMESPACE) is None, NAMESPACE_SECONDS))


def is_namespace_terminating(api: Api) -> bool:
    return "deletionTimestamp" in (api.find(NAMESPACE) or {}).get("metadata", {})


def _delete_all(api: Api, collection: str, selector: Query, **options: object) -> None:
    try:
        names = [item["metadata"]["name"] for item in api.list(collection, query=selector)]
    except NotFound:  # the cluster has no such kind
        return
    _delete_each(api, collection, names, **options)


def _delete_each(api: Api, collection: str, names: Collection[str], **options: object) -> None:
    """One by one, since a single request for thousands would outlast any time limit."""
    for _, outcome in on_each(names, lambda name: api.delete(f"{collection}/{name}", query=options)):
        if isinstance(outcome, Refusal):
            raise outcome


def _owns_namespace(api: Api) -> bool:
    """One that Helm made is left to `helm uninstall`, whose hook runs there, unless the release itself is in it."""
    namespace = api.find(NAMESPACE)
    if namespace is None or namespace["metadata"].get("labels", {}).get(NAME_LABEL) != NAME:
        return False
    release = helm_release(namespace)
    return release is None or release[1] == NAME


def _our_annotations(node: Node) -> list[str]:
    return [key for key in node.metadata.annotations if key.startswith(f"{NAME}/")]


def _needs_cleaning(node: Node, taint: str) -> bool:
    return bool(node.condition(CONDITION) or node.tainted(taint) or _our_annotations(node))
