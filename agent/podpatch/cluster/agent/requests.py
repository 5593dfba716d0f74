"""An agent's requests, apart from its watches. The DaemonSet's RBAC and admission policy allow no more."""

from datetime import UTC, datetime

from podpatch.cluster.transport.api import LEASE, LEASES, NODE_EVENTS, Api, Json, node_path
from podpatch.cluster.transport.own_objects import create_lease
from podpatch.core.rollout import ledger
from podpatch.core.rollout.annotations import rfc3339
from podpatch.core.rollout.condition import NodeEvent
from podpatch.core.rollout.election import TERM_SECONDS, Holder
from podpatch.core.rollout.reporter import StatusUpdate
from podpatch.core.rollout.views import NodeView
from podpatch.names import COORDINATOR_LEASE, LEDGER_ANNOTATION, NAME, REPORT_ANNOTATION

LEADER_LEASE = f"{LEASES}/{COORDINATOR_LEASE}"


def write_ledger(api: Api, lease_version: int, new: ledger.Ledger) -> Json:
    """Creates the Lease if there was none. Raises Conflict if someone else has written it since it was read."""
    annotations = {LEDGER_ANNOTATION: ledger.write_ledger(new)}
    # For `kubectl get lease`. Agents go by the ledger alone.
    spec = {"holderIdentity": new.canary.node if new.canary else None}
    if lease_version:
        metadata = {"resourceVersion": str(lease_version), "annotations": annotations}
        return api.patch(LEASE, {"metadata": metadata, "spec": spec})
    return create_lease(api, NAME, spec, annotations=annotations)


def holder_of(leader_lease: Json | None) -> Holder:
    spec = (leader_lease or {}).get("spec") or {}
    renewed = spec.get("renewTime")
    return Holder(spec.get("holderIdentity") or "", datetime.fromisoformat(renewed) if renewed else None)


def write_holder(api: Api, leader_lease: Json | None, node: str | None) -> Json:
    """Takes, renews or gives up the leader Lease. Raises Conflict if it is no longer as given."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": node, "renewTime": now, "leaseDurationSeconds": TERM_SECONDS}
    if leader_lease is None:
        return create_lease(api, COORDINATOR_LEASE, spec)
    version = leader_lease["metadata"]["resourceVersion"]
    return api.patch(LEADER_LEASE, {"metadata": {"resourceVersion": version}, "spec": spec})


def write_status(api: Api, node: str, update: StatusUpdate) -> Json:
    """The status subresource takes annotations too, so one write carries both."""
    metadata: Json = {"annotations": {REPORT_ANNOTATION: update.annotation}}
    if update.node_version:
        metadata["resourceVersion"] = str(update.node_version)
    body = {"metadata": metadata, "status": {"conditions": [update.condition]}}
    return api.patch(f"{node_path(node)}/status", body, "strategic-merge")


def remove_taint(api: Api, node: str, view: NodeView) -> Json:
    """If the list of taints has changed meanwhile, the patch's test fails and nothing is removed."""
    key, steps = view.startup_taint, []
    for index in reversed([index for index, taint in enumerate(view.taints) if taint["key"] == key]):
        path = f"/spec/taints/{index}"
        steps += [{"op": "test", "path": f"{path}/key", "value": key}, {"op": "remove", "path": path}]
    return api.patch(node_path(node), steps, "json")


def send_event(api: Api, node: str, event: NodeEvent) -> None:
    now = rfc3339(datetime.now(UTC))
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
    api.create(NODE_EVENTS, body | event._asdict())
