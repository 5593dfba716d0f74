"""What `status` prints: a fleet of any size on one screen, or all of it as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import after_a_bad_change, next_commands
from podpatch.core.fleet.status import (
    FAILURES,
    IN_PROGRESS,
    UP_TO_DATE,
    DerivedState,
    DisplayState,
    Fleet,
    NodeStatus,
    group_similar,
)
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.rollout.annotations import Verdict
from podpatch.core.terminal import counted, one_line, printable

JSON_VERSION = 1
STORIES = 5  # told in full; past these, a state gets only its count and its commonest reason
STORIES_A_STATE = 2
NAMES = 3
LAST_LINES = 3
WIDTH = 110
_INDENT = " " * 4


class Line(NamedTuple):
    text: str
    colour: str | None = None


def screen(fleet: Fleet, suggest: Suggestions) -> list[Line]:
    lines = [*_changes(fleet, suggest), *_states(fleet, suggest)]
    kept: list[Line] = []
    for line in lines:  # last words and advice are worth reading once
        if not line.text.startswith((f"{_INDENT}| ", f"{_INDENT}$ ")) or line not in kept:
            kept.append(line)
    kept += [Line(""), Line(verdict(fleet), "green" if fleet.ok else None)]
    return [line._replace(text=printable(line.text)) for line in kept]


def tally(fleet: Fleet) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in fleet.counts.items()) or "no nodes"


def verdict(fleet: Fleet) -> str:
    covered = [node for node in fleet.nodes if node.state != DerivedState.EXCLUDED]
    if fleet.ok:
        return f"As wanted on {counted(len(covered), 'node')}."
    good = sum(node.state in UP_TO_DATE for node in covered)
    why = [f"{good:,} of {counted(len(covered), 'node')} as wanted" if covered else "the DaemonSet selects no node"]
    if fleet.failed_changes:
        why.append("a change is condemned")
    if fleet.switch != Switch.RUN:
        why.append(f"the fleet's switch is at '{fleet.switch}'")
    if not fleet.rollout.observed:
        why.append("the controller has not yet seen the latest DaemonSet")
    elif fleet.rollout.updated < fleet.rollout.agents:
        why.append(f"the rollout has updated {fleet.rollout.updated:,} of {counted(fleet.rollout.agents, 'agent')}")
    return f"Not done: {'; '.join(why)}."


def _changes(fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    for change in fleet.failed_changes[:STORIES_A_STATE]:
        yield Line(f"condemned: the change to {_subject(change)}", "red")
        yield from _wrapped("; ".join(f"{it.result} on {it.node}" for it in change.failures))
        yield from _log_tail(next((it.log_tail for it in change.failures if it.log_tail), ""))
        yield from _commands(after_a_bad_change(fleet, suggest))
    for change in fleet.canary_changes[:STORIES_A_STATE]:
        canary = next(it.node for it in change.attempts if it.open)
        yield Line(f"canary: {one_line(canary)} is trying the change to {_subject(change)}", "yellow")


def _subject(change: Verdict) -> str:
    return one_line(f"{change.pod} {change.image.rpartition('/')[2].partition(':')[2]}", 80)


def _states(fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    room = STORIES
    for state, of_state in groupby(group_similar(fleet.nodes), key=lambda group: group[0].state):
        groups = list(of_state)
        calm = state in UP_TO_DATE or (state in IN_PROGRESS and state != DerivedState.GATED)
        told = 0 if calm else min(room, STORIES_A_STATE, len(groups))
        room -= told
        for group in groups[:told]:
            yield from _story(group, fleet, suggest)
        if untold := groups[told:]:
            yield _summary(state, untold, "more " * bool(told))


def _story(group: Sequence[NodeStatus], fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    first = group[0]
    yield Line(f"{first.state}: {counted(len(group), 'node')} ({_names(group)})", _colour(first.state))
    yield from _wrapped(_reason(first))
    if gated := sum(node.observed.tainted for node in group if node.state != DerivedState.GATED):
        yield from _wrapped(f"{gated:,} still under the start-up taint")
    yield from _log_tail(next((node.log_tail for node in group if node.log_tail), ""))
    yield from _commands(next_commands(group, fleet, suggest))


def _summary(state: DisplayState, groups: Sequence[Sequence[NodeStatus]], more: str) -> Line:
    count = counted(sum(map(len, groups)), f"{more}node")
    others = f", and {counted(len(groups) - 1, 'other case')}" if groups[1:] else ""
    reason = one_line(_reason(groups[0][0]), WIDTH - len(f"{state}: {count} ({others})"))
    return Line(f"{state}: {count} ({reason}{others})" if reason else f"{state}: {count}", _colour(state))


def _names(group: Sequence[NodeStatus]) -> str:
    names = [node.name for node in group[:NAMES]]
    while len(names) > 1 and len(", ".join(names)) > WIDTH - 30:
        names.pop()
    return ", ".join(names + ["..."] * (len(group) > len(names)))


def _reason(node: NodeStatus) -> str:
    return ": ".join(filter(None, [node.pod, node.reason]))


def _wrapped(text: str) -> list[Line]:
    lines = textwrap.wrap(one_line(text, 4 * WIDTH), WIDTH, break_long_words=False, break_on_hyphens=False)
    # A node's text must not pass for our advice.
    return [Line(_INDENT + "\\" * line.startswith("$") + line) for line in lines]


def _log_tail(text: str) -> list[Line]:
    lines = [line.strip("\r") for line in text.split("\n") if line.strip()]
    return [Line(f"{_INDENT}| {one_line(line, 3 * WIDTH)}") for line in lines[-LAST_LINES:]]


def _commands(commands: Sequence[str]) -> list[Line]:
    return [Line(f"{_INDENT}$ {command}", "cyan") for command in commands]


def _colour(state: DisplayState) -> str:
    return "red" if state in FAILURES else "green" if state in UP_TO_DATE else "yellow"


def as_json(fleet: Fleet) -> dict[str, Any]:
    """A promise to scripts: keys may be added, but none is renamed, dropped or left out for being empty."""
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
        "nodes": [_node_json(node) for node in fleet.nodes],
    }


def _node_json(node: NodeStatus) -> dict[str, Any]:
    pods = [
        {
            "name": pod.pod,
            "state": pod.state,
            "reason": pod.reason,
            "lastWords": pod.log_tail,
            "patches": pod.patches,
            "desiredPatches": pod.desired_patches,
            "revision": pod.revision,
            "image": pod.image,
            "healthy": pod.healthy,
        }
        for pod in node.pods
    ]
    return {
        "name": node.name,
        "state": node.state,
        "reason": _reason(node),
        "gated": node.observed.tainted,
        "pods": pods,
    }
