"""The hub's one page, complete as served. Every text from the cluster passes through `escape` here."""

import base64
import hashlib
from html import escape
from importlib.resources import files
from typing import Literal, NamedTuple
from urllib.parse import quote

from podpatch.core.terminal import counted

Tone = Literal["bad", "busy", "idle", "good"]


class NodeLink(NamedTuple):
    name: str
    link: str | None  # the path within its pod; None if it has no pod to ask
    note: str = ""


class NodeGroup(NamedTuple):
    """Nodes with the same state and reason."""

    state: str
    tone: Tone
    nodes: tuple[NodeLink, ...]
    facts: tuple[str, ...] = ()


class Overview(NamedTuple):
    title: str
    subtitle: str
    groups: tuple[NodeGroup, ...]


_STYLE, _SCRIPT = ((files(__package__) / name).read_text("utf-8") for name in ("hub.css", "hub.js"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


# Should an escape ever be missed, the browser still runs and loads nothing but this page's own style and script.
POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def page(overview: Overview, root: str = "./", notice: str = "") -> str:
    """`root` is the relative URL of the front page."""
    sections = "\n".join(_section(number, group, root) for number, group in enumerate(overview.groups))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(overview.title)} · podpatch hub</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
<header>
<h1><a href="{root}">{escape(overview.title)}</a></h1>
<div id="tools" hidden>
<input id="filter" type="search" aria-label="Filter" placeholder="Filter by node or state ( / )" autocomplete="off">
<button id="refresh" type="button">Refresh</button>
<label><input id="follow" type="checkbox"> every 15 s</label>
</div>
<p id="message" role="status"></p>
</header>
<main>
{f'<p class="notice">{escape(notice)}</p>' if notice else ""}
<p class="quiet">{escape(overview.subtitle)}</p>
<nav aria-label="States">{_totals(overview.groups)}</nav>
{sections or "<p>No node has a pod of this DaemonSet.</p>"}
</main>
<script>{_SCRIPT}</script>
</html>
"""


def _totals(groups: tuple[NodeGroup, ...]) -> str:
    """One link a state, to its first group: also the keyboard's way past thousands of nodes."""
    first: dict[tuple[str, str], int] = {}
    totals: dict[int, int] = {}
    for number, group in enumerate(groups):
        at = first.setdefault((group.tone, group.state), number)
        totals[at] = totals.get(at, 0) + len(group.nodes)
    return "".join(
        f'<a class="{tone}" href="#group-{at}"><b>{totals[at]:,}</b> {escape(state)}</a>'
        for (tone, state), at in first.items()
    )


def _section(number: int, group: NodeGroup, root: str) -> str:
    facts = "".join(f"<p>{escape(fact)}</p>" for fact in group.facts)
    nodes = "\n".join(_item(node, root) for node in group.nodes)
    return f"""<details id="group-{number}" class="{group.tone}" open>
<summary><h2>{escape(group.state)}</h2> <span class="quiet">{counted(len(group.nodes), "node")}</span></summary>
<div class="facts">{facts}</div>
<ul>
{nodes}
</ul>
</details>"""


def _item(node: NodeLink, root: str) -> str:
    name = escape(node.name)
    if node.link is not None:
        name = f'<a href="{root}{quote(node.name, safe="")}/{node.link}">{name}</a>'
    return f"<li>{name} <small>{escape(node.note)}</small></li>" if node.note else f"<li>{name}</li>"
