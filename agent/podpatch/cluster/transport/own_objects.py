"""Requests for podpatch's own objects that the agent and the command line both make."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from podpatch.cluster.transport.api import LEASES, REVISIONS, Api, Json
from podpatch.core.digest import digest_of
from podpatch.core.rollout.revisions import Revision
from podpatch.core.rollout.strategy import Strategy
from podpatch.errors import Refusal
from podpatch.install.packing import sources_in
from podpatch.names import NAME, NAME_LABEL, RELAY_ONLY

OUR_REVISIONS = {"labelSelector": f"{NAME_LABEL}={NAME}"}
_PLACEMENT = ("nodeSelector", "affinity", "tolerations")


def create_lease(api: Api, name: str, spec: Json, **metadata: Any) -> Json:
    """Raises Conflict if it exists already."""
    metadata |= {"name": name, "labels": {NAME_LABEL: NAME}}
    return api.create(
        LEASES, {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )


def read_revisions(api: Api) -> tuple[Revision, ...]:
    return revisions_in(api.list(REVISIONS, query=OUR_REVISIONS))


def revisions_in(objects: Iterable[Json]) -> tuple[Revision, ...]:
    """The DaemonSet's ControllerRevisions that patch something or nothing, but don't only relay. Oldest first."""
    return tuple(sorted(filter(None, map(revision_in, objects)), key=lambda revision: revision.number))


def revision_in(obj: Json) -> Revision | None:
    # The label alone could be on somebody else's.
    owners = {(owner.get("kind"), owner.get("name")): owner for owner in obj["metadata"].get("ownerReferences") or ()}
    if ("DaemonSet", NAME) not in owners or (sources := sources_in(obj)) is None:
        return None
    pod_spec, created = obj["data"]["spec"]["template"]["spec"], obj["metadata"].get("creationTimestamp")
    agent = next(container for container in pod_spec["containers"] if container.get("name") == NAME)
    args = agent.get("args") or []
    if RELAY_ONLY in args:
        return None
    try:
        strategy = Strategy.from_args(args)
    except Refusal:
        return None  # no agent starts with these args, and its patches must not go out with another strategy
    return Revision(
        number=obj["revision"],
        sources=sources,
        digest=digest_of(sources),
        strategy=strategy,
        placement={key: pod_spec[key] for key in _PLACEMENT if key in pod_spec},
        image=agent.get("image", ""),
        created=datetime.fromisoformat(created) if created else None,
        daemonset_uid=owners["DaemonSet", NAME].get("uid", ""),
    )
