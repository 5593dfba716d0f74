"""What `describe` prints, as text or JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from podpatch.core.fleet.description import NodeDescription
from podpatch.core.fleet.notices import who_and_when
from podpatch.core.fleet.screen import INDENT, Line, colour_of, details, indented_text, notice_lines
from podpatch.core.fleet.status_json import JSON_VERSION, node_json, operator_json
from podpatch.core.pod.overrides import HAND_EDIT
from podpatch.core.report import UP_TO_DATE, Outcome, Override, PodReport
from podpatch.core.terminal import ago, one_line, printable, table

Fields = tuple[tuple[str, str], ...]  # label and value; one with an empty value is not shown

_HEALTH = {True: "passes its checks", False: "fails its checks", None: "not known"}
_NOT_SET = "<not set>"


def description_lines(description: NodeDescription) -> Iterator[Line]:
    node = description.node
    yield Line(f"Node {node.name}: {node.state}", colour_of(node.state))
    yield from _field_lines(node_fields(description))
    yield from details("", "", description.commands)
    yield from notice_lines(description.notices)
    for pod in node.pods:
        yield Line("")
        yield Line(printable(f"Pod {pod.pod}: {pod.state}"), colour_of(pod.state))
        yield from _field_lines(pod_fields(pod, node.observed.has_old_agent))
        yield from details("", pod.log_tail)
        if pod.overrides:
            yield Line("")
            yield from _indented([("FIELD", "PROVIDER", "RUNNING", "PATCH"), *map(override_row, pod.overrides)])
        yield from (Line(INDENT + printable(text), "yellow") for text in provider_changes(pod))
    yield Line("")
    yield Line("Events:" if description.events else f"Events: {one_line(description.events_error) or 'none'}")
    yield from _indented(
        (ago(it.time, description.fleet.now), it.type, it.reason, one_line(it.message, 1500))
        for it in description.events
    )


def node_fields(description: NodeDescription) -> Fields:
    node, agent = description.node, description.node.observed.agent
    strategy = description.fleet.rollout.strategy
    return (
        ("Reason", "" if node.pod else node.reason),
        ("Agent", f"{agent.pod}, {agent.problem or ('Ready' if agent.ready else 'not Ready')}" if agent else "none"),
        ("Stage", strategy.stage_number(node.observed.stage) if strategy.stages else ""),
        ("Startup taint", "still on the node" if node.observed.tainted else ""),
        ("Last resumed", who_and_when(description.last_resume)),
    )


def pod_fields(pod: PodReport, old_agent: bool) -> Fields:
    runs_desired = pod.state in UP_TO_DATE or (pod.outcome == Outcome.PASSED and pod.patches == pod.desired_patches)
    return (
        (f"Blocked ({one_line(pod.blocker)})" if pod.blocker else "Reason", pod.reason),
        ("Warning", pod.warning),
        ("Health", _HEALTH[pod.healthy]),
        ("Image", pod.image),
        ("Patches", ", ".join(pod.patches) or ("not reported" if old_agent else "none")),
        ("Since", pod.since),
        ("Desired patches", "" if pod.desired_patches == pod.patches else ", ".join(pod.desired_patches) or "none"),
        ("Desired change", "" if runs_desired else "; ".join(pod.change_summary)),
        ("Overrides", "this agent is too old to report them" if old_agent else ""),
    )


def override_row(override: Override) -> tuple[str, str, str, str]:
    return override.field, _value(override.provider), _value(override.running), override.patch


def provider_changes(pod: PodReport) -> Iterator[str]:
    for it in pod.overrides:
        if it.provider_changed:
            values = f"from {_value(it.provider_was)} to {_value(it.provider)}"
            author = "a hand edit" if it.patch == HAND_EDIT else f'patch "{it.patch}"'
            yield f"The provider changed {it.field} {values}, and {author} still overrides it."


def _value(value: str | None) -> str:
    return _NOT_SET if value is None else value or '""'


def _field_lines(fields: Fields) -> Iterator[Line]:
    return _indented((f"{name}:", " ".join(value.split())) for name, value in fields if value)


def _indented(rows: Iterable[Sequence[str]]) -> Iterator[Line]:
    return map(indented_text, table(rows))


def description_json(description: NodeDescription) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        **node_json(description.node, with_overrides=True),
        "cluster": {"switch": description.fleet.switch, **operator_json(description.fleet.operator)},
        "events": [
            {"time": it.time.isoformat(), "type": it.type, "reason": it.reason, "message": it.message}
            for it in description.events
        ],
        "eventsError": description.events_error,
    }
