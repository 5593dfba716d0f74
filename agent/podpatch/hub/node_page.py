"""What `podpatch describe` shows of one node. It comes from the API server, so it works while the agent is down."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from podpatch.core.fleet.description import NodeDescription
from podpatch.core.fleet.description_text import node_fields, override_row, pod_fields, pod_tone, provider_changes
from podpatch.core.report import PodReport
from podpatch.core.terminal import ago
from podpatch.hub.markup import Content, Html, tag
from podpatch.hub.page import Body, Viewer, chips, commands, fields, log_tail, notice_card, pod_url, prose

# The rows that can't quote a manifest or a log. Any other, a new one included, is shown only on loopback.
_PUBLIC_ROWS = {
    "Agent",
    "Stage",
    "Startup taint",
    "Health",
    "Patches",
    "Desired patches",
    "Since",
    "Revision",
    "Last report",
    "Restarts",
}


def node_page(description: NodeDescription, viewer: Viewer, read_at: datetime) -> Body:
    node, agent = description.node, description.node.observed.agent
    title = f"{node.name}: {node.state}"
    rows = dict(_visible(node_fields(description), viewer)) | {"Reason": "" if node.pod else viewer.reason_of(node)}
    blocks = [
        node_links(node.name, bool(agent and not agent.problem), description.fleet.daemonset.relay_only),
        tag(
            "section",
            tag("h2", f"Node {title}"),
            fields(*((label, prose(value)) for label, value in rows.items()), ("Next", commands(description.commands))),
            class_=f"card banner {node.tone}",
        ),
        [notice_card(notice, viewer) for notice in description.notices],
        [_pod(pod, description, viewer) for pod in node.pods],
        _events(description, viewer),
        viewer.footnote,
    ]
    return Body(title, blocks, read_at)


def node_links(name: str, agent_runs: bool = True, relay_only: bool = False) -> Html:
    pages = {"kube-proxy's metrics": "kube-proxy/metrics"} if relay_only else {"Metrics": "metrics", "JSON": "status"}
    links = [tag("a", label, href=pod_url(name, path)) for label, path in pages.items()]
    no_links = tag("span", "No metrics, because no agent is running here", class_="quiet")
    return tag("nav", tag("a", "← All nodes", href="./"), links if agent_runs else no_links, class_="links")


def _visible(rows: Iterable[tuple[str, str]], viewer: Viewer) -> list[tuple[str, str]]:
    return [(label, value if label in _PUBLIC_ROWS else viewer.if_loopback(value)) for label, value in rows]


def _pod(pod: PodReport, description: NodeDescription, viewer: Viewer) -> Html:
    names = {"Patches": pod.patches, "Desired patches": pod.desired_patches}
    rows = _visible(pod_fields(pod, description.fleet.now), viewer)
    overrides = [
        _table(
            ("Field", "Provider", "Running", "Patch"), [_code(override_row(override)) for override in pod.overrides]
        ),
        [tag("p", text, class_="state busy") for text in provider_changes(pod)],
    ]
    return tag(
        "section",
        tag("h2", f"Pod {pod.pod}: ", tag("span", pod.state, class_="state")),
        fields(
            *((label, value and (chips(names.get(label, ())) or prose(value))) for label, value in rows),
            ("Log tail", log_tail(viewer.if_loopback(pod.log_tail))),
        ),
        overrides if viewer.on_loopback else None,
        class_=f"card {pod_tone(pod, description.node)}",
    )


def _code(cells: Iterable[str]) -> list[Html]:
    return [tag("code", cell) for cell in cells]


def _events(description: NodeDescription, viewer: Viewer) -> Html:
    rows = [
        (
            ago(event.time, description.fleet.now),
            tag("span", f"{event.type}: {event.reason}", class_="state bad" if event.type == "Warning" else None),
            prose(viewer.if_loopback(event.message)) or "(hidden)",
        )
        for event in reversed(description.events)
    ]
    content = _table(("When", "Event", "Message"), rows) or tag("p", prose(description.events_error) or "None.")
    return tag("section", tag("h2", "Recent Events"), content, class_="card events")


def _table(headings: Sequence[str], rows: Sequence[Sequence[Content]]) -> Html | None:
    """At a phone's width the cells are stacked, each after its `data-label`."""
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = [
        tag("tr", (tag("td", cell, data_label=name) for name, cell in zip(headings, row, strict=True))) for row in rows
    ]
    return tag("table", head, tag("tbody", body)) if rows else None
