"""What podpatch's own pages say. How they behave in a browser is in tests/e2e/oracles/test_hub_page.py."""

import html
import re

import pytest

from podpatch.cluster.transport.api import NODE_EVENTS
from podpatch.core.report import State
from podpatch.hub import server
from podpatch.hub.markup import tag
from podpatch.hub.pods import ProxyTarget
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import fleet_fixture, report_of  # noqa: F401
from tests.hub.incident import QUOTING, halt
from tests.hub.serving import ask, serving


@pytest.fixture
def hub(fleet, monkeypatch):
    monkeypatch.setattr(server, "OVERVIEW_SECONDS", 0)
    with serving(fleet.config, ProxyTarget()) as hub:
        yield hub


def text_of(hub, path="/"):
    main = re.search("<main.*</main>", ask(hub.url, path).text)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", main)).split())


def test_a_halted_rollout_has_the_headline_of_status_with_the_cause_the_log_and_the_commands_once(fleet, hub):
    halt(fleet)
    page = text_of(hub)
    headline = page.partition(" Failed on canary ")[0]
    assert re.fullmatch(r'Rollout halted: .*"\[new-patch\]" crashed kube-proxy on canary, .* is healthy\..*', headline)
    assert headline in " ".join(fleet.podpatch("status").stdout.split())
    assert "Change [change] Cause [reason] Log tail [log] Next " in page
    assert (page.count("[log]"), page.count(f"podpatch retry --kubeconfig={fleet.config}")) == (1, 1)
    assert "Frozen: canary, by alice" in page


def test_the_node_page_has_every_word_of_describe(fleet, hub):
    halt(fleet)
    page = text_of(hub, "/?node=canary").lower()
    described = fleet.podpatch("describe", "canary", "--kubeconfig", fleet.config).stdout.lower()
    assert [word for word in re.findall(r"[-\w\[\]/]+", described) if word not in page] == []
    assert "[field] [provider] [running] [old-patch]" in page


def test_what_may_quote_a_manifest_or_a_log_is_shown_only_on_loopback(fleet, hub):
    halt(fleet)

    def quoted():
        paths = ("/", "/?node=canary", "/?node=other", "/no-such-node/")
        pages = "".join(ask(hub.url, path, Accept="text/html").text for path in paths)
        return {place for place in QUOTING if f"[{place}]" in pages}, str(fleet.config) in pages

    assert quoted() == (set(QUOTING), True)
    hub.loopback = False
    assert quoted() == (set(), False)
    assert '"[new-patch]" crashed kube-proxy on canary' in text_of(hub)
    assert "Health passes its checks Patches [old-patch]" in text_of(hub, "/?node=canary")


def test_nodes_are_grouped_by_all_their_patches_and_not_by_revision(fleet, hub):
    for name, patches in (("n-10", ("a",)), ("n-2", ("a",)), ("n-3", ("a", "b"))):
        fleet.node(name, report_of(State.WAITING, patches=patches, revision=name, reason=f"{name} waits {name[2:]}s"))
    page = text_of(hub)
    assert "Patches a on kube-proxy n-2 n-10 waiting" in page
    assert page.endswith("Patches a b on kube-proxy n-3")


def test_the_node_page_needs_neither_the_agent_nor_the_events(fleet, hub):
    fleet.node("a", agent="CrashLoopBackOff")
    fleet.hooks.append(lambda request: failure(403, "events is forbidden") if request.path == NODE_EVENTS else None)
    page = text_of(hub, "/?node=a")
    assert page.startswith("← All nodes No metrics, because no agent is running here Node a: unknown")
    assert ("CrashLoopBackOff" in page, "events is forbidden" in page) == (True, True)


@pytest.mark.parametrize("name", ["gone", "../../secrets", "%3Cb%3E%1b", "%ff"])
def test_an_unknown_node_has_a_404_with_a_link_back(fleet, hub, name):
    reply = ask(hub.url, f"/?node={name}", Accept="text/html")
    assert (reply.status, "has no node" in reply.text, '<a href="./">← All nodes' in reply.text) == (404, True, True)
    assert not any(it in reply.text for it in ("<b>", "\x1b", "Metrics"))
    assert not any("secrets" in request.path for request in fleet.requests)


def test_only_tags_are_markup():
    inner = tag("b", "<i>\x1b\u202e", title='"\n')
    assert tag("p", [inner, None], hidden=True, open=False) == (
        '<p hidden><b title="&quot;\\n">&lt;i&gt;\\x1b\\u202e</b></p>'
    )
    assert "<b" not in tag("p", f"{inner}!")
