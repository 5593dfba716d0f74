"""What `status` prints: a fleet of any size on one screen, or all of it as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from podpatch.core.fleet.advice import next_commands
from podpatch.core.fleet.status import FAILURES, IN_PROGRESS, UP_TO_DATE, DerivedState, Fleet, NodeStatus, group_similar
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import halts, summary
from podpatch.core.report import PodReport
from podpatch.core.terminal import counted, one_line, printable

JSON_VERSION = 1
DETAILED_GROUPS = 5  # after these, a state gets only its count and its most common reason
DETAILED_GROUPS_PER_STATE = 2
NODE_NAMES = 3
LOG_LINES = 3
WIDTH = 110
INDENT = " " * 4


class Line(NamedTuple):
    text: str
    colour: str | None = None


def screen(fleet: Fleet, suggest: Suggestions) -> list[Line]:
    lines: list[Line] = []
    for line in [*_rollout(fleet, suggest), *_states(fleet, suggest)]:  # each log line and command is shown once
        if not line.text.startswith((f"{INDENT}| ", f"{INDENT}$ ")) or line not in lines:
            lines.append(line)
    return [*lines, Line(""), Line(summary(fleet), "green" if fleet.ok else None)]


verdict = summary  # temporary alias


def tally(fleet: Fleet) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in fleet.counts.items()) or "no nodes"


def _rollout(fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    for halt in islice(halts(fleet, suggest), DETAILED_GROUPS_PER_STATE):
        yield Line(one_line(halt.headline) + ".", "red")
        yield from details("; ".join(halt.change_summary), halt.log_tail, halt.commands)
    for change in fleet.verdicts.values():
        if canary := next((it.node for it in change.attempts if it.open), ""):
            yield Line(one_line(f"canary: {canary} is trying the change to {change.pod}"), "yellow")


def _states(fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    room = DETAILED_GROUPS
    for state, of_state in groupby(group_similar(fleet.nodes), key=lambda group: group[0].state):
        groups = list(of_state)
        colour = "red" if state in FAILURES else "green" if state in UP_TO_DATE else "yellow"
        needs_no_action = state in UP_TO_DATE or (state in IN_PROGRESS and state != DerivedState.GATED)
        detailed = 0 if needs_no_action else min(room, DETAILED_GROUPS_PER_STATE, len(groups))
        room -= detailed
        for group in groups[:detailed]:
            yield Line(f"{state}: {counted(len(group), 'node')} ({_names(group)})", colour)
            yield from details(_reason(group[0]))
            if state != DerivedState.GATED and (tainted := sum(node.observed.tainted for node in group)):
                yield from details(f"{tainted:,} still with the startup taint")
            log_tail = next((node.log_tail for node in group if node.log_tail), "")
            yield from details("", log_tail, next_commands(group, fleet, suggest))
        if rest := groups[detailed:]:
            count = f"{state}: {counted(sum(map(len, rest)), 'more node' if detailed else 'node')}"
            others = f", and {counted(len(rest) - 1, 'other case')}" if rest[1:] else ""
            reason = one_line(_reason(rest[0][0]), WIDTH - len(f"{count} ({others})"))
            yield Line(f"{count} ({reason}{others})" if reason else count, colour)


def _names(group: Sequence[NodeStatus]) -> str:
    names = [node.name for node in group[:NODE_NAMES]]
    while len(names) > 1 and len(", ".join(names)) > WIDTH - 30:
        names.pop()
    return ", ".join(names + ["..."] * (len(group) > len(names)))


def _reason(node: NodeStatus) -> str:
    return ": ".join(filter(None, [node.pod, node.reason]))


def details(text: str, log_tail: str = "", commands: Sequence[str] = ()) -> Iterator[Line]:
    """Indented under a heading. A `$` that starts a line of text is escaped, so that it can't pass for a command."""
    for line in textwrap.wrap(one_line(text, 4 * WIDTH), WIDTH, break_long_words=False, break_on_hyphens=False):
        yield Line(INDENT + "\\" * line.startswith("$") + line)
    for line in [line for line in log_tail.split("\n") if line.strip()][-LOG_LINES:]:
        yield Line(f"{INDENT}| {one_line(line, 3 * WIDTH)}")
    yield from (Line(f"{INDENT}$ {printable(command)}", "cyan") for command in commands)


def as_json(fleet: Fleet) -> dict[str, Any]:
    """Scripts rely on this: keys may be added, but none is renamed, dropped or left out for being empty."""
    rollout = fleet.rollout
    return {
        "version": JSON_VERSION,
        "ok": fleet.ok,
        "switch": fleet.switch,
        "rollout": {"observed": rollout.observed, "agents": rollout.agents, "updated": rollout.updated},
        "counts": fleet.counts,
        "condemned": [
            {
                "pod": change.pod,
                "image": change.image,
                "failures": [
                    {"node": it.node, "result": it.result, "lastWords": it.log_tail} for it in change.failures
                ],
            }
            for change in fleet.failed_changes
        ],
        "nodes": [node_json(node) for node in fleet.nodes],
    }


def node_json(node: NodeStatus) -> dict[str, Any]:
    pods = [_pod_json(pod) for pod in node.pods]
    return {
        "name": node.name,
        "state": node.state,
        "reason": _reason(node),
        "gated": node.observed.tainted,
        "pods": pods,
    }


def _pod_json(pod: PodReport) -> dict[str, Any]:
    same = {key: getattr(pod, key) for key in ("state", "reason", "patches", "revision", "image", "healthy")}
    return {"name": pod.pod, **same, "desiredPatches": pod.desired_patches, "lastWords": pod.log_tail}
