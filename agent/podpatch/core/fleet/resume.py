"""What one `resume` ends. A routine end of a freeze must not end a pause that was set in an emergency."""

from collections.abc import Iterator

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.notices import who_and_when
from podpatch.core.rollout.stops import OperatorAction, Resume, Stops
from podpatch.core.terminal import printable


def ending(stops: Stops, resume: Resume) -> Resume:
    """The record for an object that has these stops. An expired freeze is cleared along with the pause."""
    return replace(resume, ended_freeze=True, ended_pause=resume.force or stops.freeze is None)


def left_after(stops: Stops, resume: Resume) -> Stops:
    return stops.after(ending(stops, resume))


def describe_stops(stops: Stops, nodes: str) -> Iterator[str]:
    """Such as "the pause of node-1, set by alice at 2026-01-01 12:00 UTC: debugging"."""
    if stops.freeze:
        yield _describe("freeze", stops.freeze, nodes)
    if stops.switch != Switch.RUN:
        yield _describe(stops.switch, stops.pause or OperatorAction(), nodes)


def _describe(kind: str, action: OperatorAction, nodes: str) -> str:
    origin = f", set{who_and_when(action)}" if who_and_when(action) else ""
    return printable(f"the {kind} of {nodes}{origin}" + (f": {action.reason}" if action.reason else ""))
