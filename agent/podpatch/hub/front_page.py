"""The front page: the state of the rollout first, then the nodes in groups, failures first."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from podpatch.core.fleet.advice import to_promote
from podpatch.core.fleet.node_status import FAILURES, Tone
from podpatch.core.fleet.notices import notices
from podpatch.core.fleet.stages import Stage, stages
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.summary import Halt, halts, revision_summary, summary
from podpatch.core.terminal import counted
from podpatch.hub.groups import NodeGroup, NodeLink
from podpatch.hub.markup import Content, Html, tag
from podpatch.hub.overview import Overview
from podpatch.hub.page import Body, Viewer, chips, commands, fields, log_tail, node_url, notice_card, pod_url, prose
from podpatch.hub.pods import ProxyTarget
from podpatch.manifest.stamp import short_hash

_STAGE_TONES: dict[str, Tone] = {"done": "good", "halted": "bad", "waiting": "idle"}
_FILTER = tag(
    "div",
    tag("input", id="filter", type="search", aria_label="Filter", placeholder="Filter by node, state or patch ( / )"),
    tag("span", id="matches", role="status", class_="quiet"),
    class_="search needs-script",
)


def front_page(overview: Overview, target: ProxyTarget, viewer: Viewer, root: str = "./") -> Body:
    fleet, groups = overview.fleet, overview.groups
    title = counted(sum(len(group.nodes) for group in groups), "node")
    top: Content = None
    shown_above: set[str] = set()  # log tails and commands in the banners, which the groups below don't repeat
    if fleet:
        failures = list(halts(fleet, viewer.suggest))
        reminders = list(notices(fleet, viewer.suggest))
        is_rolled_back = fleet.rollout.is_rolled_back
        title = (
            "Rollout halted" if failures and not is_rolled_back else summary(fleet).partition(". ")[0].removesuffix(".")
        )
        top = [
            _summary(fleet) if is_rolled_back or not failures else None,
            [_halt(halt, viewer, root) for halt in failures],
            [notice_card(notice, viewer) for notice in reminders],
            _revisions(fleet, viewer),
            None if is_rolled_back else _stages(stages(fleet), viewer),
        ]
        shown_above = {text for halt in failures for text in (halt.log_tail, *halt.commands)}
        shown_above |= {command for notice in reminders for command in notice.commands}
    elif overview.missing_right:
        title = "No node states"
        heading = tag("h2", "Node states can't be read. This lists only which agents are Ready.")
        top = tag("section", heading, tag("p", prose(overview.missing_right)), class_="card banner busy")
    blocks = [
        top,
        tag("nav", _totals(groups), class_="totals", aria_label="States"),
        _FILTER,
        [_group(group, target, root, shown_above) for group in groups]
        or tag("p", "No node has a pod of this DaemonSet."),
        viewer.footnote if fleet else None,
    ]
    return Body(title, blocks, overview.read_at)


def _summary(fleet: Fleet) -> Html:
    has_failure = any(node.state in FAILURES and not node.is_back for node in fleet.nodes)
    tone = "good" if fleet.ok or fleet.is_back else "bad" if has_failure else "busy"
    progress = None if fleet.ok else _progress(fleet.arrived, len(fleet.selected), "All nodes")
    return tag("section", tag("h2", summary(fleet)), progress, class_=f"card banner {tone}")


def _revisions(fleet: Fleet, viewer: Viewer) -> Html | None:
    if (revisions := revision_summary(fleet)) is None:
        return None
    changes = [tag("div", chips([change])) for change in revisions.changes if viewer.on_loopback]
    return tag("section", tag("p", revisions.sentence), fields((revisions.heading, changes)), class_="card revisions")


def _stages(all_stages: Sequence[Stage], viewer: Viewer) -> Html | None:
    rows = [
        tag(
            "li",
            tag("b", stage.title),
            _progress(stage.up_to_date, stage.nodes, stage.title),
            tag("span", stage.progress, class_="state"),
            class_=_STAGE_TONES.get(stage.state, "busy"),
        )
        for stage in all_stages
    ]
    baking = any(stage.state == "baking" for stage in all_stages)
    promote = fields(("Next", commands([to_promote(viewer.suggest)]))) if baking else None
    return tag("section", tag("ol", rows), promote, class_="card stages", aria_label="Stages") if rows else None


def _progress(done: int, total: int, label: str) -> Html:
    return tag("progress", value=str(done), max=str(total or 1), aria_label=label)


def _halt(halt: Halt, viewer: Viewer, root: str) -> Html:
    details = fields(
        ("Failed on", [[tag("a", name, href=node_url(name, root)), " "] for name in halt.nodes]),
        ("Change", chips(halt.change_summary) if viewer.on_loopback else None),
        ("Cause", prose(viewer.if_loopback(halt.cause))),
        ("Log tail", log_tail(viewer.if_loopback(halt.log_tail))),
        ("Next", commands(halt.commands)),
    )
    return tag("section", tag("h2", halt.headline), details, class_="card banner bad")


def _totals(groups: Sequence[NodeGroup]) -> Content:
    """A node count for each state, linked to its first group. It lets the keyboard skip thousands of node links."""
    totals = Counter[tuple[str, Tone]]()
    first: dict[tuple[str, Tone], NodeGroup] = {}
    for group in groups:
        first.setdefault((group.state, group.tone), group)
        totals[group.state, group.tone] += len(group.nodes)
    return [
        tag("a", tag("b", f"{totals[key]:,}"), f" {group.state}", href=f"#{_group_id(group)}", class_=group.tone)
        for key, group in first.items()
    ]


def _group_id(group: NodeGroup) -> str:
    """Stable across refreshes, even while the reason counts down, so that a closed group stays closed."""
    reason = re.sub(r"[0-9]+", "0", group.reason)
    return f"group-{short_hash([group.state, group.tone, reason, group.revision, repr(group.patches)])}"


def _group(group: NodeGroup, target: ProxyTarget, root: str, shown_above: Collection[str]) -> Html:
    patches = (name for pod, patches in group.patches for name in (pod, *patches))
    names = " ".join([group.state, *patches, *group.desired_patches])
    about = " · ".join(filter(None, [counted(len(group.nodes), "node"), group.meaning]))
    return tag(
        "details",
        tag("summary", tag("h2", group.state, class_="state"), " ", tag("span", about, class_="quiet")),
        fields(
            ("Reason", prose(group.reason)),
            ("Revision", group.revision),
            (
                "Patches",
                [tag("div", chips(patches) or "none ", tag("small", f"on {pod}")) for pod, patches in group.patches],
            ),
            ("Log tail", None if group.log_tail in shown_above else log_tail(group.log_tail)),
            ("Next", commands(command for command in group.commands if command not in shown_above)),
        ),
        tag("ul", (_node_item(node, target, root) for node in group.nodes)),
        id=_group_id(group),
        class_=f"card group {group.tone}",
        data_keywords=f"{names} {names.replace('-', ' ')} {group.keywords}",
        data_closed=group.closed,
        open=not group.closed,
    )


def _node_item(node: NodeLink, target: ProxyTarget, root: str) -> Html:
    url = node_url(node.name, root) if target.is_podpatch else node.has_pod and pod_url(node.name, "", root)
    name = tag("a", node.name, href=url) if url else tag("span", node.name)
    return tag("li", name, node.note and [" ", tag("small", node.note)])
