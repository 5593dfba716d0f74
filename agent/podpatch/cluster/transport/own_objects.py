"""Requests for podpatch's own objects that the agent and the command line both make."""

from collections.abc import Iterator
from typing import Any

from podpatch.cluster.transport.api import LEASES, REVISIONS, Api, Json
from podpatch.names import NAME, NAME_LABEL


def create_lease(api: Api, name: str, spec: Json, **metadata: Any) -> Json:
    """Raises Conflict if it exists already."""
    metadata |= {"name": name, "labels": {NAME_LABEL: NAME}}
    return api.create(
        LEASES, {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )


def daemonset_revisions(api: Api) -> Iterator[Json]:
    """The ControllerRevisions that the DaemonSet owns. The label alone could be on somebody else's."""
    for revision in api.list(REVISIONS, query={"labelSelector": f"{NAME_LABEL}={NAME}"}):
        owners = revision["metadata"].get("ownerReferences") or ()
        if any((it.get("kind"), it.get("name")) == ("DaemonSet", NAME) for it in owners):
            yield revision
