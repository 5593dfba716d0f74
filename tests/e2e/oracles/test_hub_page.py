"""The hub's page in a real browser, on a simulated fleet."""

import pytest

from podpatch.core.report import State
from podpatch.hub import server
from podpatch.hub.pods import ProxyTarget
from tests.cluster.fake_api import DROP, Answer
from tests.cluster.fake_fleet import FakeFleet, said
from tests.e2e.harness.shell import eventually
from tests.hub.browser import ENTER, TAB, chromium
from tests.hub.serving import add_pod, serving

VISIBLE = "[...document.querySelectorAll('li a')].filter(it => it.checkVisibility()).map(it => it.textContent)"
STATES = "[...document.querySelectorAll('h2')].map(it => it.textContent)"
MESSAGE = "document.getElementById('message').textContent"
HOSTILE = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def browser(tools, tmp_path_factory):
    with chromium(tools, tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "OVERVIEW_SECONDS", 0)
    with FakeFleet(tmp_path) as fleet, serving(fleet.config, ProxyTarget(port="19249")) as hub:
        fleet.hub = hub.url
        yield fleet


def test_the_keyboard_alone_finds_one_node_of_5000_and_opens_it(browser, fleet):
    for number in range(5000):
        fleet.node(f"pool-{number % 7}-node-{number:04}")
    add_pod(fleet, ProxyTarget(), "pool-2-node-4321")
    fleet.hooks.append(lambda request: Answer(200, request.path.encode()) if "/proxy/" in request.path else None)
    browser.open(fleet.hub)
    assert len(browser.evaluate(VISIBLE)) == 5000
    assert browser.evaluate("performance.getEntriesByType('resource')") == []
    browser.press("/PATCHED 4321")
    assert (browser.evaluate(VISIBLE), browser.evaluate(MESSAGE)) == (["pool-2-node-4321"], "1 of 5,000 nodes match")
    browser.press(ENTER + ENTER)
    eventually(lambda: "/pod-pool-2-node-4321:19249/proxy/status" in browser.evaluate("document.body.textContent"))


def test_a_refresh_keeps_the_filter_and_the_focus_and_owns_up_to_a_failure(browser, fleet):
    for name in ("web-1", "web-2", "db-1"):
        fleet.node(name)
    browser.open(fleet.hub)
    browser.press("/web" + ENTER)
    fleet.report("web-2", said(State.ROLLED_BACK, reason=HOSTILE))
    browser.evaluate("document.getElementById('refresh').click()")
    eventually(lambda: browser.evaluate(STATES) == ["rolled-back", "patched"], "the new state")
    assert browser.evaluate(VISIBLE) == ["web-2", "web-1"]
    assert browser.evaluate("document.activeElement.textContent") == "web-1"
    assert HOSTILE in browser.evaluate("document.querySelector('.facts').textContent")

    fleet.hooks.append(lambda request: DROP)
    browser.press("/" + TAB + ENTER)
    eventually(lambda: "out of date: can't reach the API server" in browser.evaluate(MESSAGE), "the warning")
    assert browser.evaluate(VISIBLE) == ["web-2", "web-1"]


def test_it_follows_the_colour_scheme_and_needs_no_script(browser, fleet):
    fleet.node("web-1")
    browser.devtools("Emulation.setScriptExecutionDisabled", value=True)
    browser.open(fleet.hub)
    browser.devtools("Emulation.setScriptExecutionDisabled", value=False)
    assert (browser.evaluate(VISIBLE), browser.evaluate("document.getElementById('tools').hidden")) == (["web-1"], True)
    for scheme, is_light in (("dark", False), ("light", True)):
        browser.prefer(scheme)
        red = browser.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
        assert (red > 128) is is_light


def test_a_pods_page_runs_no_script_and_has_not_the_hubs_origin(browser, fleet):
    add_pod(fleet, ProxyTarget(), "web-1")
    page = Answer(200, f"<title>still</title>{HOSTILE}".encode(), (("Content-Type", "text/html"),))
    fleet.hooks.append(lambda request: page if "/proxy/" in request.path else None)
    browser.open(f"{fleet.hub}web-1/")
    assert browser.evaluate("[document.title, window.origin]") == ["still", "null"]
