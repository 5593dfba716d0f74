"""Reads the DaemonSet's ControllerRevisions, which hold its earlier patches."""

from collections.abc import Sequence
from datetime import datetime

from podpatch.cluster.transport.api import Api, Json
from podpatch.cluster.transport.own_objects import daemonset_revisions
from podpatch.core.fleet.daemonset import agent_container, pod_spec_of, strategy_of
from podpatch.core.fleet.history import DaemonSetRevision
from podpatch.core.rollout.revisions import rollback_target
from podpatch.core.rollout.views import LeaseView
from podpatch.install.packing import sources_in


def read_revisions(api: Api) -> list[DaemonSetRevision]:
    """Oldest first."""
    revisions = []
    for obj in daemonset_revisions(api):
        if (sources := sources_in(obj)) is not None:
            pod_spec, created = pod_spec_of(obj["data"]), obj["metadata"].get("creationTimestamp")
            time, image = created and datetime.fromisoformat(created), agent_container(pod_spec).get("image", "")
            revisions.append(DaemonSetRevision(obj["revision"], time, sources, image, strategy_of(pod_spec)))
    return sorted(revisions, key=lambda it: it.number)


def previous_revision(
    revisions: Sequence[DaemonSetRevision], daemonset: Json, lease: LeaseView
) -> DaemonSetRevision | None:
    """The newest one with the earlier patches that a rollback would restore."""
    sources = {it.number: it.sources for it in revisions}
    target = rollback_target(sources, sources_in(daemonset) or (), lease, strategy_of(pod_spec_of(daemonset)))
    return next((it for it in reversed(revisions) if it.sources == target), None)
