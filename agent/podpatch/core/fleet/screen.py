"""What `status` prints: a fleet of any size on one screen, or one line for each node."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from podpatch.core.digest import NO_PATCHES
from podpatch.core.fleet.advice import next_commands, to_promote
from podpatch.core.fleet.node_status import UP_TO_DATE, DerivedState, NodeStatus, Tone, group_similar
from podpatch.core.fleet.notices import Notice, notices
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.stages import stages
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import destination, halts, report_age, revision_summary, runs_and_target, summary
from podpatch.core.report import State
from podpatch.core.terminal import counted, natural_key, one_line, printable, table, time_left, timestamp

COLOURS: dict[Tone, str] = {"bad": "red", "busy": "yellow", "idle": "yellow", "good": "green"}
MAX_NOTICES = 6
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
    last = Line(printable(summary(fleet)), "green" if fleet.ok else None)
    return [*lines, Line(""), *_revisions(fleet), last]


def tally(fleet: Fleet) -> str:
    """The progress in one line, with what the rollout is waiting for."""
    rollout = fleet.rollout
    parts = [", ".join(f"{count:,} {state}" for state, count in fleet.counts.items()) or "no nodes"]
    if rollout.is_rolled_back:
        parts = [f"{fleet.arrived:,} of {counted(len(fleet.selected), 'node')} back on {destination(fleet)}"]
    elif fleet.blocked:
        parts.append(f"blocked by {fleet.blocked.node}")
    elif canary := rollout.ledger.canary:
        parts.append(f"canary {canary.node}")
    elif opens := rollout.window_opens:
        parts.append(f"the next window opens at {timestamp(opens)}")
    elif all_stages := stages(fleet):
        stage = all_stages[rollout.open_stage]
        parts.append(f"{stage.name} is {stage.state.replace('-', ' ')}{time_left(stage.bake_until, fleet.now)}")
    if freeze := rollout.stops.freeze:
        parts.append(f"all nodes are frozen{time_left(freeze.until, fleet.now)}")
    return printable("; ".join(parts))


def _revisions(fleet: Fleet) -> Iterator[Line]:
    if revisions := revision_summary(fleet):
        yield Line(revisions.sentence)
        if revisions.changes:
            yield from details(f"{revisions.heading}: {'; '.join(revisions.changes)}")


def _rollout(fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    for halt in islice(halts(fleet, suggest), DETAILED_GROUPS_PER_STATE):
        yield Line(one_line(halt.headline, 1000) + ".", "red")
        yield from details(f"Change: {'; '.join(halt.change_summary)}" if halt.change_summary else "")
        if halt.cause and not any(halt.cause in node.reason for node in fleet.nodes):  # else it is shown below
            yield from details(f"Cause: {halt.cause}")
        yield from details("", halt.log_tail, halt.commands)
    yield from notice_lines(list(notices(fleet, suggest)))
    for stage in [] if fleet.ok or fleet.rollout.is_rolled_back else stages(fleet):
        yield Line(printable(f"{stage.title}: {stage.progress}"), "green" if stage.state == "done" else None)
        if stage.state == "baking":
            yield from details("", "", [to_promote(suggest)])


def notice_lines(found: Sequence[Notice]) -> Iterator[Line]:
    for notice in found[:MAX_NOTICES]:
        yield Line(printable(notice.headline), "yellow")
        yield from details(f"Reason: {notice.reason}" if notice.reason else "", "", notice.commands)
    if found[MAX_NOTICES:]:
        yield Line(f"... and {len(found) - MAX_NOTICES:,} more; `-o json` has every pause and freeze.", "yellow")


def _states(fleet: Fleet, suggest: Suggestions) -> Iterator[Line]:
    room = DETAILED_GROUPS
    for (state, tone), of_state in groupby(
        group_similar(fleet.nodes), key=lambda group: (group[0].state, group[0].tone)
    ):
        groups, colour = list(of_state), COLOURS[tone]
        count_is_enough = tone == "good" or state in UP_TO_DATE or state == DerivedState.OUTDATED
        detailed = 0 if count_is_enough else min(room, DETAILED_GROUPS_PER_STATE, len(groups))
        room -= detailed
        for group in groups[:detailed]:
            runs = runs_and_target(group[0], fleet.rollout)
            heading = f"{state}: {counted(len(group), 'node')} ({_names(group)})"
            yield Line(f"{heading}. {runs}." if runs else heading, colour)
            age = report_age(group[0], fleet.now)
            yield from details(group[0].pod_and_reason + (f" (reported {age})" if age else ""))
            if state != DerivedState.GATED and (tainted := sum(node.observed.tainted for node in group)):
                yield from details(f"{tainted:,} still with the startup taint")
            log_tail = next((node.log_tail for node in group if node.log_tail), "")
            yield from details("", log_tail, next_commands(group, fleet, suggest))
        if rest := groups[detailed:]:
            count = f"{state}: {counted(sum(map(len, rest)), 'more node' if detailed else 'node')}"
            others = f", and {counted(len(rest) - 1, 'other case')}" if rest[1:] else ""
            reason = one_line(rest[0][0].pod_and_reason, WIDTH - len(f"{count} ({others})"))
            yield Line(f"{count} ({reason}{others})" if reason else count, colour)


def _names(group: Sequence[NodeStatus]) -> str:
    names = [node.name for node in group[:NODE_NAMES]]
    while len(names) > 1 and len(", ".join(names)) > WIDTH - 30:
        names.pop()
    return ", ".join([*names, "..."] if len(group) > len(names) else names)


def details(text: str, log_tail: str = "", commands: Sequence[str] = ()) -> Iterator[Line]:
    """The lines under a heading."""
    for line in textwrap.wrap(one_line(text, 4 * WIDTH), WIDTH, break_long_words=False, break_on_hyphens=False):
        yield indented_text(line)
    for line in [line for line in log_tail.split("\n") if line.strip()][-LOG_LINES:]:
        yield Line(f"{INDENT}| {one_line(line, 3 * WIDTH)}")
    yield from (Line(f"{INDENT}$ {printable(command)}", "cyan") for command in commands)


def indented_text(line: str) -> Line:
    """A `$` or `|` at its start is escaped, so that the line can't pass for a command or a log tail."""
    return Line(INDENT + ("\\" if line.lstrip().startswith(("$", "|")) else "") + line)


def wide(fleet: Fleet) -> list[Line]:
    """One line for each node, by name."""
    nodes = sorted(fleet.nodes, key=lambda node: natural_key(node.name))
    headings = ("NODE", "STAGE", "STATE", "REVISION", "HEALTHY", "RESTARTS", "PATCHES", "SINCE", "REASON")
    cells = [headings, *(_wide_row(node, fleet.rollout) for node in nodes)]
    heading, *rows = table(cells if fleet.rollout.strategy.stages else ((row[0], *row[2:]) for row in cells))
    return [Line(heading), *(Line(row, COLOURS[node.tone]) for row, node in zip(rows, nodes, strict=True))]


def _wide_row(node: NodeStatus, rollout: RolloutView) -> tuple[str, ...]:
    def number(digest: str) -> str:
        return str(rollout.number_of(digest) or ("none" if digest == NO_PATCHES else "?"))

    health = {pod.healthy for pod in node.pods}
    warnings = (f"{pod.pod}: a patch's own check fails: {pod.failing_check}" for pod in node.pods if pod.failing_check)
    moves_to = f"->{number(node.target)}" if node.runs and node.runs != (node.target,) else ""
    return (
        node.name,
        str(node.observed.stage + 1),
        node.state,
        ",".join(map(number, node.runs)) + moves_to or "-",
        "no" if False in health else "yes" if health == {True} else "-",
        str(sum(pod.restarts for pod in node.pods)) if node.pods else "-",
        one_line(",".join(dict.fromkeys(name for pod in node.pods for name in pod.patches)), 60) or "-",
        one_line(max((pod.since for pod in node.pods), default=""), 25) or "-",
        one_line("; ".join(warnings) if node.state == State.PATCHED else node.pod_and_reason),
    )
