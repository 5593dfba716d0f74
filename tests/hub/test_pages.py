"""What podpatch's own pages say. How they behave in a browser is in tests/e2e/oracles/test_hub_page.py."""

import html
import re

import pytest

from podpatch.cluster.transport.api import NODE_EVENTS
from podpatch.core.report import State
from podpatch.core.rollout.ledger import Phase, Rollout
from podpatch.hub import server
from podpatch.hub.markup import tag
from podpatch.hub.pods import ProxyTarget
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import BACK, COMPLETED, DIGEST, fleet_fixture, report_of  # noqa: F401
from tests.hub.incident import QUOTING, add_event, halt
from tests.hub.serving import add_pod, ask, serving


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
def test_an_unknown_node_has_a_404_that_lists_the_real_ones(fleet, hub, name):
    fleet.node("node-1")
    reply = ask(hub.url, f"/?node={name}", Accept="text/html")
    assert (reply.status, "has no node" in reply.text, 'href="./?node=node-1"' in reply.text) == (404, True, True)
    assert not any(it in reply.text for it in ("'<b>", "&#x27;<b>", "\x1b", "Metrics"))
    assert ask(hub.url, f"/?node={name}").text.endswith("podpatch/podpatch:\nnode-1\n")
    assert not any("secrets" in request.path for request in fleet.requests)


def test_a_nodes_name_alone_leads_to_its_page(fleet, hub):
    assert ask(hub.url, "/node-1").headers["Location"] == "./?node=node-1"


def test_a_rollback_shows_progress_toward_the_earlier_revision(fleet, hub):
    fleet.node("safe", BACK)
    fleet.node("left")
    fleet.ledger(COMPLETED, Rollout(digest=DIGEST, phase=Phase.ROLLED_BACK))
    page = ask(hub.url).text
    assert '<progress value="1" max="2"' in page
    assert re.findall(r'class="card group (\w+)".*?\?node=(\w+)', page) == [("good", "safe"), ("bad", "left")]
    assert "Runs revision 2, and should run revision 1" in page
    fleet.report("left", BACK)
    assert '<section class="card banner good"><h2>Rolled back to revision 1 on 2 nodes.' in ask(hub.url).text


def test_a_canary_that_is_restarting_is_not_red(fleet, hub):
    fleet.node("a", report_of(State.APPLYING, healthy=False))
    page = ask(hub.url, "/?node=a").text.partition("<main")[2].partition("</main>")[0]
    assert ("being checked" in page, "fails its checks" in page, "bad" in page) == (True, False, False)


@pytest.mark.parametrize("path", ["/", "/?node=a"])
def test_no_backtick_and_no_raw_time_reaches_a_page(fleet, hub, path):
    reason = "locked since 2026-01-02T03:04:05Z; see `podpatch status`"
    fleet.node("a", report_of(State.WAITING, reason=reason, since="2026-01-01T12:00:00Z"))
    add_event(fleet, "a", "Warning", "Blocked", reason)
    fleet.podpatch("freeze", "--all")
    page = text_of(hub, path)
    assert "locked since 2026-01-02 03:04 UTC; see podpatch status" in page
    assert not re.search(r"`|\dT\d", page)


def test_a_proxy_that_the_api_server_refuses_is_a_sentence_in_a_browser(fleet, hub):
    add_pod(fleet, ProxyTarget(), "a")
    fleet.hooks.append(lambda request: failure(403, "pods/proxy is forbidden") if "/proxy/" in request.path else None)
    reply = ask(hub.url, "/a/metrics", Accept="text/html")
    assert reply[::2] == (403, "The API server did not pass this on to a: pods/proxy is forbidden\n")


def test_only_tags_are_markup():
    inner = tag("b", "<i>\x1b\u202e", title='"\n')
    assert tag("p", [inner, None], hidden=True, open=False) == (
        '<p hidden><b title="&quot;\\n">&lt;i&gt;\\x1b\\u202e</b></p>'
    )
    assert "<b" not in tag("p", f"{inner}!")
