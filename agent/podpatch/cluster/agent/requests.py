"""An agent's requests, apart from its two watches. The DaemonSet's RBAC and admission policy allow no more."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from podpatch.cluster.transport.api import LEASE, NODE_EVENTS, NODES, Api, Json, node_path
from podpatch.cluster.transport.objects import Node
from podpatch.cluster.transport.own_objects import create_lease, daemonset_revisions
from podpatch.core.placement import belongs_on
from podpatch.core.rollout.annotations import rfc3339
from podpatch.core.rollout.canary import hold_seconds
from podpatch.core.rollout.condition import NodeEvent
from podpatch.core.rollout.reporter import StatusUpdate
from podpatch.core.rollout.stage_progress import Rollouts, write_rollouts
from podpatch.core.rollout.stages import ListedNode, NodePoll
from podpatch.core.rollout.state import lease_holder
from podpatch.core.rollout.verdicts import Verdicts, write_verdicts
from podpatch.core.rollout.views import LeaseView, NodeView
from podpatch.errors import Refusal
from podpatch.install.packing import sources_in
from podpatch.names import NAME, REPORT_ANNOTATION, ROLLOUTS_ANNOTATION, VERDICTS_ANNOTATION
from podpatch.patch.source import Source

NODES_PER_PAGE = 100  # a Node can take 50 KiB, and the agent has little memory


def write_lease(api: Api, lease: LeaseView, verdicts: Verdicts | None, rollouts: Rollouts | None) -> Json:
    """Creates the Lease if there was none. Raises Conflict if someone else has written it since it was read."""
    verdicts = (lease.verdicts or {}) if verdicts is None else verdicts
    annotations = {VERDICTS_ANNOTATION: write_verdicts(verdicts)}
    if rollouts is not None:  # only with stages, since an older install's admission policy refuses it
        annotations[ROLLOUTS_ANNOTATION] = write_rollouts(rollouts)
    # For `kubectl get lease`. Agents go by the verdicts alone.
    holder = lease_holder(verdicts)
    spec = {
        "holderIdentity": holder.attempt.node if holder else None,
        "leaseDurationSeconds": math.ceil(hold_seconds(holder.attempt)) if holder else None,
    }
    if lease.version:
        changes = {"resourceVersion": lease.version, "annotations": annotations}
        return api.patch(LEASE, {"metadata": changes, "spec": spec})
    return create_lease(api, NAME, spec, annotations=annotations)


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


def list_history(api: Api) -> dict[int, tuple[Source, ...]]:
    """The patch files of each of the DaemonSet's revisions, by its number."""
    history = {}
    for revision in daemonset_revisions(api):
        with suppress(Refusal):
            if (sources := sources_in(revision.get("data") or {})) is not None:
                history[revision["revision"]] = sources
    return history


def poll_nodes(api: Api, poll: NodePoll) -> bool:
    """Answers the poll from the Nodes that the DaemonSet selects, even those whose agent has not started yet.

    An agent may not read the DaemonSet, so it takes the node selector and the tolerations from the newest revision.
    """
    newest = max(daemonset_revisions(api), key=lambda it: it["revision"], default=None)
    pod_spec = newest["data"]["spec"]["template"]["spec"] if newest else {}

    def listed() -> Iterator[ListedNode]:
        for node in api.list(NODES, Node, query={"labelSelector": poll.selector, "limit": NODES_PER_PAGE}):
            meta = node.metadata
            if not meta.deletion_timestamp and belongs_on(pod_spec, meta.name, meta.labels, node.spec.taints):
                view = NodeView(labels=meta.labels, annotations=meta.annotations, boot_id=node.status.node_info.boot_id)
                yield ListedNode(meta.name, view, node.reachable)

    return poll.answer(listed(), datetime.now(UTC))
