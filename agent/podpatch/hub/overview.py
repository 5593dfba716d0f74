"""Read what the front page shows: node states for podpatch, and pod readiness for any other DaemonSet."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.errors import NoRights
from podpatch.cluster.transport.objects import Node
from podpatch.core.fleet.status import Fleet
from podpatch.hub.groups import NodeGroup, groups_by_readiness, groups_by_state
from podpatch.hub.page import Viewer
from podpatch.hub.pods import ProxyTarget, pods_by_node, read_daemonset


class Overview(NamedTuple):
    read_at: datetime  # when the read began, so that a slow one does not look newer than it is
    groups: Sequence[NodeGroup]
    fleet: Fleet | None = None
    missing_right: str = ""  # the RBAC error that kept podpatch's node states from being read


def read_overview(api: Api, target: ProxyTarget, viewer: Viewer) -> Overview:
    read_at, missing_right = datetime.now(UTC), ""
    if target.is_podpatch:
        try:
            fleet = read_fleet(api)
        except NoRights as refusal:
            missing_right = str(refusal)
        else:
            return Overview(read_at, groups_by_state(fleet, viewer), fleet)
    pods = pods_by_node(api, target, read_daemonset(api, target))
    # A Ready agent says little about the patches, so it is not shown as a success.
    groups = groups_by_readiness(pods, _node_names(api), "idle" if missing_right else "good")
    return Overview(read_at, groups, missing_right=missing_right)


def _node_names(api: Api) -> list[str]:
    try:
        return [node.metadata.name for node in api.list(NODES, Node)]
    except NoRights:
        return []  # rights in the DaemonSet's namespace are enough for the rest
