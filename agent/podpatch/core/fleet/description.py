"""Everything that `describe` and the hub show about one node."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from podpatch.core.fleet.advice import next_commands
from podpatch.core.fleet.node_status import NodeStatus
from podpatch.core.fleet.notices import Notice, notices
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.rollout.stops import OperatorAction

MAX_EVENTS = 10


class RecordedEvent(Struct, frozen=True, kw_only=True):
    time: datetime
    type: str
    reason: str
    message: str  # may quote a manifest or a log


class NodeDescription(Struct, frozen=True, kw_only=True):
    node: NodeStatus  # its pods hold the overrides, `since` and the blocker
    fleet: Fleet  # with this node alone
    notices: tuple[Notice, ...]
    last_resume: OperatorAction | None  # of this node or of all nodes, whichever is later
    commands: tuple[str, ...]
    events: tuple[RecordedEvent, ...]  # the most recent, oldest first
    events_error: str  # why the Events could not be read


def describe_node(
    fleet: Fleet, events: Iterable[RecordedEvent], events_error: str, suggest: Suggestions
) -> NodeDescription:
    (node,) = fleet.nodes
    resumes = [resume for resume in (fleet.rollout.orders.resume, node.observed.resume) if resume and resume.at]
    found = tuple(notices(fleet, suggest, count_nodes=False))
    shown = {suggest.podpatch("describe", node.name), *(command for notice in found for command in notice.commands)}
    return NodeDescription(
        node=node,
        fleet=fleet,
        notices=found,
        last_resume=max(resumes, key=lambda resume: resume.at or fleet.now, default=None),
        commands=tuple(command for command in next_commands([node], fleet, suggest) if command not in shown),
        events=tuple(sorted(events, key=lambda event: event.time)[-MAX_EVENTS:]),
        events_error=events_error,
    )
