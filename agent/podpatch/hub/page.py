"""The layout and the parts that the hub's pages share. The style and the script are inline, so a page is one file."""

import base64
import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import quote

from podpatch.core.fleet.node_status import DerivedState, NodeStatus
from podpatch.core.fleet.notices import Notice
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.hub.markup import Content, Html, render, tag

_STYLE, _SCRIPT = ((files(__package__) / name).read_text("utf-8") for name in ("hub.css", "hub.js"))
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d):\d\d(?:\.\d+)?(?:Z|\+00:00)")
_LOOPBACK_ONLY = "Reasons, values and log tails may quote a manifest, so the hub shows them only on loopback."
# The reasons for these states come from Kubernetes objects and not from an agent, so they can't quote a manifest.
_PUBLIC_REASONS = {DerivedState.UNKNOWN, DerivedState.GATED, DerivedState.OUTDATED, DerivedState.EXCLUDED}


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


# Even if some text were left unescaped, the browser still runs and loads nothing but this page's own style and script.
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Viewer(NamedTuple):
    """Decides what the reader of a page may see.

    The hub has no login. So unless it listens only on loopback, it hides any text that may quote a manifest or a log.
    """

    on_loopback: bool
    suggest: Suggestions

    def if_loopback(self, text: str) -> str:
        return text if self.on_loopback else ""

    @property
    def footnote(self) -> Html | None:
        return None if self.on_loopback else tag("p", _LOOPBACK_ONLY, class_="quiet")

    def reason_of(self, node: NodeStatus) -> str:
        return node.reason if node.state in _PUBLIC_REASONS else self.if_loopback(node.reason)


class Body(NamedTuple):
    title: str  # for the browser's tab
    blocks: Content  # the children of <main>. A refresh replaces only those that changed
    read_at: datetime | None = None  # when the read of the cluster began; None if it failed
    error: str = ""


def page(body: Body, *, heading: str, cluster: str, root: str, refresh_url: str, notice: str) -> str:
    """The whole document. `root` is the relative URL of the front page. The notice stays through each refresh."""
    age = f"{(datetime.now(UTC) - body.read_at).total_seconds():.1f}" if body.read_at else None
    header = tag(
        "header",
        tag("h1", tag("a", heading, href=root), " ", tag("small", cluster)),
        tag("span", f"Read at {body.read_at:%H:%M:%S} UTC" if body.read_at else "", id="age", class_="quiet"),
        tag(
            "span",
            tag("label", tag("input", id="follow", type="checkbox", checked=True), " Auto-refresh"),
            tag("button", "Refresh", id="refresh", type="button"),
            id="tools",
            class_="needs-script",
        ),
    )
    warning = tag(
        "p", prose(body.error and f"No data: {body.error}"), id="warning", role="alert", hidden=not body.error
    )
    main = tag("main", body.blocks, data_source=refresh_url, data_age=age, data_error=body.error)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{tag("title", f"{body.title} · {heading}")}
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
{render([header, warning, notice and tag("p", notice, class_="card busy"), main])}
<script>{_SCRIPT}</script>
</html>
"""


def node_url(node: str, root: str = "./") -> str:
    """The hub's own page on a node. It uses a query, because every path under /NODE is proxied to that node's pod."""
    return f"{root}?node={quote(node, safe='')}"


def pod_url(node: str, path: str = "", root: str = "./") -> str:
    return f"{root}{quote(node, safe='')}/{path}"


def fields(*rows: tuple[str, Content]) -> Html:
    """Labelled values. A row with no value is left out."""
    return tag("dl", ([tag("dt", label), tag("dd", value)] for label, value in rows if value))


def prose(text: str) -> Content:
    """A sentence that was written for a terminal, with its `commands` as code and its times as people write them."""
    parts = re.split(r"`([^`]+)`", _RFC_3339.sub(r"\1 \2 UTC", text))
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts) if part]


def chips(names: Iterable[str]) -> Content:
    """Boxes around names that a user chose, so that a patch called `good` is not mistaken for a status."""
    return [[tag("code", name, class_="chip"), " "] for name in names]


def log_tail(text: str) -> Html | None:
    lines = [tag("span", line.rstrip("\r")) for line in text.split("\n") if line.strip()]
    return tag("samp", lines) if lines else None


def notice_card(notice: Notice, viewer: Viewer) -> Html:
    details = fields(("Reason", prose(viewer.if_loopback(notice.reason))), ("Next", commands(notice.commands)))
    return tag("section", tag("p", tag("b", prose(notice.headline))), details, class_="card busy")


def commands(lines: Iterable[str]) -> list[Html]:
    """Suggested commands. A trailing `# comment` is set apart, so that one click selects only the command."""
    split = (line.rpartition("  # ") if "  # " in line else (line, "", "") for line in lines)
    return [tag("p", tag("kbd", command), " ", tag("small", why), class_="command") for command, _, why in split]
