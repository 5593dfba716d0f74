"""An agent's requests, apart from its two watches. The DaemonSet's RBAC and admission policy allow no more."""

import math
from contextlib import suppress
from datetime import UTC, datetime

from podpatch.cluster.transport.api import LEASE, LEASES, Api, Json, node_path
from podpatch.core.rollout.annotations import Verdicts, write_verdicts
from podpatch.core.rollout.canary import hold_seconds, open_attempts
from podpatch.core.rollout.condition import NodeEvent
from podpatch.core.rollout.reporter import StatusUpdate
from podpatch.core.rollout.views import NodeView
from podpatch.errors import Refusal
from podpatch.install.packing import sources_in
from podpatch.names import NAME, REPORT_ANNOTATION, VERDICTS_ANNOTATION
from podpatch.patch.source import Source

REVISIONS = f"/apis/apps/v1/namespaces/{NAME}/controllerrevisions"
EVENTS = "/api/v1/namespaces/default/events"  # the only namespace for an Event about a Node
_NAME_LABEL = "app.kubernetes.io/name"


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def write_lease(api: Api, version: str, verdicts: Verdicts) -> Json:
    """Creates the Lease if `version` is empty. Raises Conflict if someone else has written it since that version."""
    annotations = {VERDICTS_ANNOTATION: write_verdicts(verdicts)}
    # For `kubectl get lease`. Agents go by the verdicts alone.
    holder = next((attempt for _, attempt in open_attempts(verdicts)), None)
    spec = {
        "holderIdentity": holder.node if holder else None,
        "leaseDurationSeconds": math.ceil(hold_seconds(holder)) if holder else None,
    }
    if version:
        return api.patch(LEASE, {"metadata": {"resourceVersion": version, "annotations": annotations}, "spec": spec})
    metadata = {"name": NAME, "labels": {_NAME_LABEL: NAME}, "annotations": annotations}
    return api.create(
        LEASES, {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )


def write_status(api: Api, node: str, status_update: StatusUpdate) -> Json:
    """The status subresource takes annotations too, so one write carries both."""
    body = {
        "metadata": {"annotations": {REPORT_ANNOTATION: status_update.annotation}},
        "status": {"conditions": [status_update.condition]},
    }
    return api.patch(f"{node_path(node)}/status", body, "strategic-merge")


def remove_taint(api: Api, node: str, view: NodeView) -> Json:
    """If the list of taints has changed meanwhile, the patch's test fails and nothing is removed."""
    key, steps = view.startup_taint, []
    for index in reversed([index for index, taint in enumerate(view.taints) if taint["key"] == key]):
        path = f"/spec/taints/{index}"
        steps += [{"op": "test", "path": f"{path}/key", "value": key}, {"op": "remove", "path": path}]
    return api.patch(node_path(node), steps, "json")


def send_event(api: Api, node: str, event: NodeEvent) -> None:
    now = timestamp()
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{NAME}-"},
        # With the name for a uid, as the kubelet does: every version of `kubectl describe node` finds those.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "source": {"component": NAME, "host": node},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.create(EVENTS, body | event._asdict())


def list_history(api: Api) -> dict[int, tuple[Source, ...]]:
    """The patch files of each of the DaemonSet's revisions, by its number."""
    history = {}
    for revision in api.list(REVISIONS, query={"labelSelector": f"{_NAME_LABEL}={NAME}"}):
        owners = [(it.get("kind"), it.get("name")) for it in revision["metadata"].get("ownerReferences") or ()]
        with suppress(Refusal):
            if ("DaemonSet", NAME) in owners and (sources := sources_in(revision.get("data") or {})) is not None:
                history[revision["revision"]] = sources
    return history
