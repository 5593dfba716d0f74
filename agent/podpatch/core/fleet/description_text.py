"""What `describe` prints, as text or JSON."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from podpatch.core.fleet.changes import change_lines
from podpatch.core.fleet.description import NodeDescription
from podpatch.core.fleet.node_status import NodeStatus, Tone, tone_of
from podpatch.core.fleet.notices import who_and_when
from podpatch.core.fleet.screen import COLOURS, INDENT, Line, details, indented_text, notice_lines
from podpatch.core.fleet.status_json import JSON_VERSION, node_json, stops_json
from podpatch.core.fleet.summary import runs_and_target, time_and_age
from podpatch.core.pod.overrides import HAND_EDIT
from podpatch.core.report import UP_TO_DATE, Outcome, Override, PodReport, State
from podpatch.core.terminal import ago, one_line, printable, table

Fields = tuple[tuple[str, str], ...]  # label and value; one with an empty value is not shown

_HEALTH = {True: "passes its checks", False: "fails its checks", None: "not known"}
_NOT_SET = "<not set>"


def description_lines(description: NodeDescription) -> Iterator[Line]:
    node = description.node
    yield Line(f"Node {node.name}: {node.state}", COLOURS[node.tone])
    yield from _field_lines(node_fields(description))
    yield from details("", "", description.commands)
    yield from notice_lines(description.notices)
    for pod in node.pods:
        yield Line("")
        yield Line(printable(f"Pod {pod.pod}: {pod.state}"), COLOURS[pod_tone(pod, node)])
        yield from _field_lines(pod_fields(pod, description.fleet.now))
        yield from details("", pod.log_tail)
        if pod.overrides:
            yield Line("")
            yield from _indented([("FIELD", "PROVIDER", "RUNNING", "PATCH"), *map(override_row, pod.overrides)])
        yield from (Line(INDENT + printable(text), "yellow") for text in provider_changes(pod))
    yield Line("")
    yield Line("Events:" if description.events else f"Events: {one_line(description.events_error) or 'none'}")
    yield from _indented(
        (ago(event.time, description.fleet.now), event.type, event.reason, one_line(event.message, 1500))
        for event in description.events
    )


def node_fields(description: NodeDescription) -> Fields:
    node, agent, rollout = description.node, description.node.observed.agent, description.fleet.rollout
    changes = [line for digest in node.runs for line in change_lines(rollout, digest, node.target)]
    reported_at = node.observed.reported_at
    return (
        ("Reason", "" if node.pod else node.reason),
        ("Revision", runs_and_target(node, rollout).replace("Runs", "runs", 1)),
        ("Difference", "; ".join(changes)),
        ("Agent", f"{agent.pod}, {agent.problem or ('Ready' if agent.ready else 'not Ready')}" if agent else "none"),
        ("Last report", time_and_age(reported_at, rollout.now) if reported_at else ""),
        ("Stage", rollout.strategy.stage_number(node.observed.stage) if rollout.strategy.stages else ""),
        ("Startup taint", "still on the node" if node.observed.tainted else ""),
        ("Last resumed", who_and_when(description.last_resume)),
    )


def pod_fields(pod: PodReport, now: datetime) -> Fields:
    runs_desired = pod.state in UP_TO_DATE or (pod.outcome == Outcome.PASSED and pod.patches == pod.desired_patches)
    return (
        (f"Blocked ({one_line(pod.blocker)})" if pod.blocker else "Reason", pod.reason),
        ("Failure", "" if pod.failure in pod.reason else pod.failure),
        ("Warning", pod.warning),
        ("Health", "being checked" if _is_being_checked(pod) else _HEALTH[pod.healthy]),
        ("Failing check", pod.failing_check),
        ("Restarts", f"{pod.restarts:,}" if pod.restarts else ""),
        ("Image", pod.image),
        ("Patches", ", ".join(pod.patches) or "none"),
        ("Since", _readable_time(pod.since, now)),
        ("Desired patches", "" if pod.desired_patches == pod.patches else ", ".join(pod.desired_patches) or "none"),
        ("Desired change", "" if runs_desired else "; ".join(pod.change_summary)),
    )


def pod_tone(pod: PodReport, node: NodeStatus) -> Tone:
    if node.is_back or node.runs_rolled_back:
        return node.tone
    return "bad" if pod.healthy is False and not _is_being_checked(pod) else tone_of(pod.state)


def _is_being_checked(pod: PodReport) -> bool:
    """A pod that is restarting does not answer for a moment, which is no failure."""
    return pod.state is State.APPLYING and not pod.healthy


def _readable_time(text: str, now: datetime) -> str:
    with suppress(ValueError, TypeError):
        return time_and_age(datetime.fromisoformat(text), now)
    return text


def override_row(override: Override) -> tuple[str, str, str, str]:
    return override.field, _value(override.provider), _value(override.running), override.patch


def provider_changes(pod: PodReport) -> Iterator[str]:
    for override in pod.overrides:
        if override.provider_changed:
            values = f"from {_value(override.provider_was)} to {_value(override.provider)}"
            author = "a hand edit" if override.patch == HAND_EDIT else f'patch "{override.patch}"'
            yield f"The provider changed {override.field} {values}, and {author} still overrides it."


def _value(value: str | None) -> str:
    return _NOT_SET if value is None else value or '""'


def _field_lines(fields: Fields) -> Iterator[Line]:
    return _indented((f"{name}:", " ".join(value.split())) for name, value in fields if value)


def _indented(rows: Iterable[Sequence[str]]) -> Iterator[Line]:
    return map(indented_text, table(rows))


def description_json(description: NodeDescription) -> dict[str, Any]:
    rollout = description.fleet.rollout
    return {
        "version": JSON_VERSION,
        **node_json(description.node, rollout, with_overrides=True),
        "cluster": {"switch": description.fleet.switch, **stops_json(rollout.stops, rollout.orders.resume)},
        "events": [
            {"time": event.time.isoformat(), "type": event.type, "reason": event.reason, "message": event.message}
            for event in description.events
        ],
        "eventsError": description.events_error,
    }
