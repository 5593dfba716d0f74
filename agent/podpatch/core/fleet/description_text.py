"""What `describe` prints, as text or JSON."""

from collections.abc import Iterator
from typing import Any

from podpatch.core.fleet.description import NodeDescription
from podpatch.core.fleet.notices import who_and_when
from podpatch.core.fleet.screen import INDENT, Line, colour_of, details, notice_lines
from podpatch.core.fleet.status_json import JSON_VERSION, node_json, operator_json
from podpatch.core.report import Override, PodReport
from podpatch.core.terminal import duration, one_line, printable, table

_HEALTH = {True: "passes its checks", False: "fails its checks", None: "not known"}
_NOT_SET = "<not set>"


def description_lines(description: NodeDescription) -> Iterator[Line]:
    node, agent = description.node, description.node.observed.agent
    yield Line(f"Node {node.name}: {node.state}", colour_of(node.state))
    yield from _fields(
        ("Reason", "" if node.pod else node.reason),
        ("Agent", f"{agent.pod}, {agent.trouble or ('Ready' if agent.ready else 'not Ready')}" if agent else "none"),
        ("Startup taint", "still on the node" * node.observed.tainted),
        ("Last resumed", who_and_when(description.last_resume)),
    )
    yield from details("", "", description.commands)
    yield from notice_lines(description.notices)
    for pod in node.pods:
        yield Line("")
        yield from _pod(pod, node.observed.has_old_agent)
    yield Line("")
    yield Line("Events:" if description.events else f"Events: {one_line(description.events_error) or 'none'}")
    rows = [
        (f"{duration((description.fleet.now - it.time).total_seconds())} ago", it.type, it.reason, one_line(it.message))
        for it in description.events
    ]
    yield from (Line(INDENT + row) for row in table(rows))


def _pod(pod: PodReport, old_agent: bool) -> Iterator[Line]:
    yield Line(printable(f"Pod {pod.pod}: {pod.state}"), colour_of(pod.state))
    yield from _fields(
        (f"Blocked ({one_line(pod.blocker)})" if pod.blocker else "Reason", pod.reason),
        ("Health", _HEALTH[pod.healthy]),
        ("Image", pod.image),
        ("Patches", ", ".join(pod.patches) or ("not reported" if old_agent else "none")),
        ("Since", pod.since),
        ("Desired patches", (", ".join(pod.desired_patches) or "none") * (pod.desired_patches != pod.patches)),
        ("Desired change", "; ".join(pod.change_summary) * (pod.state != "patched")),
        ("Overrides", "this agent is too old to report them" * old_agent),
    )
    yield from details("", pod.log_tail)
    if pod.overrides:
        yield Line("")
        rows = [("FIELD", "PROVIDER", "RUNNING", "PATCH"), *map(_override_row, pod.overrides)]
        yield from (Line(INDENT + "\\" * row.startswith(("$", "|")) + row) for row in table(rows))
    for it in pod.overrides:
        if it.provider_changed:
            values = f"from {_value(it.provider_was)} to {_value(it.provider)}"
            text = f'The provider changed {it.field} {values}, and patch "{it.patch}" still overrides it.'
            yield Line(INDENT + printable(text), "yellow")


def _override_row(override: Override) -> tuple[str, ...]:
    return override.field, _value(override.provider), _value(override.running), override.patch


def _value(value: str | None) -> str:
    return _NOT_SET if value is None else value or '""'


def _fields(*fields: tuple[str, str]) -> Iterator[Line]:
    rows = [(f"{name}:", " ".join(value.split())) for name, value in fields if value]
    return (Line(INDENT + row) for row in table(rows))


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
