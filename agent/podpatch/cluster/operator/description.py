"""Reads what `describe` shows: one Node, its agent and its Events. It needs read rights only."""

from datetime import datetime

from podpatch.cluster.operator.fleet import read_fleet, read_node
from podpatch.cluster.transport.api import NODE_EVENTS, Api
from podpatch.cluster.transport.errors import ApiFailure
from podpatch.cluster.transport.objects import ApiStruct, ObjectMeta
from podpatch.core.fleet.description import NodeDescription, RecordedEvent, describe_node
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.names import NAME


class _EventSource(ApiStruct, frozen=True):
    component: str = ""


class _EventObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    source: _EventSource = _EventSource()
    last_timestamp: datetime | None = None
    type: str = ""
    reason: str = ""
    message: str = ""


def read_description(api: Api, name: str, suggest: Suggestions) -> NodeDescription:
    """Raises NodeNotFound. If the Events can't be listed, the rest is still returned."""
    node = read_node(api, name)
    fleet = read_fleet(api, only=node)
    query = {"fieldSelector": f"involvedObject.kind=Node,involvedObject.name={node.metadata.name}"}
    try:
        events = [
            RecordedEvent(time=time, type=event.type, reason=event.reason, message=event.message)
            for event in api.list(NODE_EVENTS, _EventObject, query=query)
            if event.source.component == NAME or event.reason == "Rebooted"  # the kubelet's, which explains a repair
            if (time := event.last_timestamp or event.metadata.creation_timestamp)
        ]
    except ApiFailure as refusal:
        return describe_node(fleet, (), str(refusal), suggest)
    return describe_node(fleet, events, "", suggest)
