"""The hub's pages in a real browser, on a simulated fleet."""

import threading
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from podpatch.cluster.transport.api import NODES
from podpatch.core.report import State
from podpatch.core.rollout.ledger import Phase
from podpatch.hub import server
from podpatch.hub.pods import ProxyTarget
from tests.cli.test_fleet_rollout import add_stages
from tests.cluster.fake_api import DROP, Answer, failure
from tests.cluster.fake_fleet import FakeFleet, report_of
from tests.e2e.harness.shell import eventually
from tests.hub.browser import ENTER, TAB, chromium
from tests.hub.incident import QUOTING, halt
from tests.hub.serving import add_pod, serving

NODE_NAMES = ".group li a"
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
IS_GREY = "getComputedStyle(document.querySelector('main')).filter.includes('grayscale')"


@pytest.fixture(scope="module")
def _chromium(tools, tmp_path_factory):
    with chromium(tools, tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    yield _chromium
    _chromium.open("about:blank")
    _chromium.resize(1200, 800)


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "OVERVIEW_SECONDS", 0)
    with FakeFleet(tmp_path) as fleet, serving(fleet.config, ProxyTarget(port="19249")) as hub:
        fleet.hub = hub.url
        yield fleet


def search(browser, text):
    browser.evaluate("document.activeElement.blur()")
    browser.press(f"/{text}")
    return browser.visible(NODE_NAMES)


def test_the_keyboard_alone_finds_one_node_of_5000_and_opens_its_page_and_its_metrics(browser, fleet):
    for number in range(5000):
        fleet.node(f"pool-{number % 7}-node-{number:04}")
    fleet.hooks.append(lambda request: Answer(200, request.path.encode()) if "/proxy/" in request.path else None)
    browser.open(fleet.hub)
    assert len(browser.visible(NODE_NAMES)) == 5000
    assert browser.evaluate("performance.getEntriesByType('resource').filter(it => it.initiatorType != 'fetch')") == []
    assert search(browser, "PATCHED 4321") == ["pool-2-node-4321"]
    assert browser.text("#matches") == "1 of 5,000 nodes match"
    browser.press(ENTER + ENTER)
    browser.wait_for(".banner h2", "pool-2-node-4321")
    add_pod(fleet, ProxyTarget(), "pool-2-node-4321")
    browser.click(".links a[href$=metrics]")
    browser.wait_for("body", "/pod-pool-2-node-4321:19249/proxy/metrics")


def test_the_filter_takes_exact_names_plain_words_and_patches_and_looks_into_closed_groups(browser, fleet):
    for name in ("node-10", "node-2", "node-1"):
        fleet.node(name, report_of(patches=("good",), revision=name))
    fleet.node("node-20", report_of(State.ROLLED_BACK, reason="it crashed"))
    fleet.node("node-3", report_of(State.UNPATCHED, patches=()))
    fleet.node("windows-1", None, agent=None, labels={"kubernetes.io/os": "windows"})
    browser.open(fleet.hub)
    assert browser.visible(NODE_NAMES) == ["node-20", "node-1", "node-2", "node-10", "node-3"]
    assert browser.visible(".totals a") == ["1 rolled-back", "3 patched", "1 unpatched", "1 excluded"]
    assert browser.visible(".group.good dl")[0].split() == [
        "Revision",
        "Runs",
        "revision",
        "2",
        "Patches",
        "good",
        "on",
        "kube-proxy",
    ]

    browser.click(".group.bad summary")
    for text in ("rolled back", "rolled-back", "rollback", "fail", "Failed", "node-20"):
        assert search(browser, text) == ["node-20"], text
    assert search(browser, "patched") == search(browser, "good") == ["node-1", "node-2", "node-10"]
    assert search(browser, "not selected") == search(browser, "wind") == ["windows-1"]
    assert (search(browser, "nothing"), browser.text("#matches")) == ([], "0 of 6 nodes match")
    assert search(browser, " ") == ["node-1", "node-2", "node-10", "node-3"]  # closed groups are closed again
    assert search(browser, "node-2") == ["node-2"]
    browser.press(ENTER + ENTER)
    browser.wait_for(".banner h2", "node-2: ")
    browser.click(".links a")
    browser.wait_for(".totals", "3 patched")


def test_a_page_left_open_shows_a_failure_and_keeps_the_readers_place(browser, fleet):
    for name in ("web-1", "web-2", "db-1"):
        fleet.node(name)
    browser.open(fleet.hub)
    browser.press("/web" + ENTER)
    fleet.report("web-2", report_of(State.ROLLED_BACK, reason="it crashed"))
    browser.wait_for(".group.bad", "it crashed")  # by the page's own timer
    assert browser.visible(NODE_NAMES) == ["web-2", "web-1"]
    assert browser.evaluate("document.activeElement.textContent") == "web-1"

    browser.click("kbd")
    selected = browser.evaluate("getSelection().toString()")
    fleet.node("web-3")
    browser.skip(5)
    browser.wait_for(".group.good", "web-3")
    assert browser.evaluate("getSelection().toString()") == selected == browser.text("kbd")


@pytest.mark.parametrize("path", ["", "?node=web-1"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [(DROP, "can't reach the API server"), (failure(403, "no"), "not allowed"), (failure(500, "etcd"), "etcd")],
)
def test_a_failed_refresh_is_obvious_until_one_succeeds(browser, fleet, path, answer, cause):
    fleet.node("web-1")
    browser.open(fleet.hub + path)
    assert (browser.visible("#warning"), browser.evaluate(IS_GREY)) == ([], False)
    fleet.hooks.append(lambda request: answer)
    browser.click("#refresh")
    browser.wait_for("#warning", cause)
    browser.press("/web")
    assert browser.text("#warning").startswith("Out of date: ")
    assert browser.evaluate(f"[{IS_GREY}, document.title.startsWith('Out of date')]") == [True, True]
    assert "web-1" in browser.text("main")

    browser.open(fleet.hub + path)  # a page that is opened during the outage recovers too
    assert browser.text("#warning").startswith("No data: ")
    assert cause in browser.text("#warning")
    fleet.hooks.clear()
    browser.skip(5)
    browser.wait_for("main", "patched")
    assert (browser.visible("#warning"), browser.evaluate(IS_GREY)) == ([], False)


def test_a_hung_refresh_old_data_and_a_stopped_hub_are_obvious(browser, fleet):
    fleet.node("web-1")
    asked, released = threading.Event(), threading.Event()
    with serving(fleet.config, ProxyTarget()) as hub:
        browser.open(hub.url)
        fleet.hooks.append(lambda request: asked.set() or (released.wait(60) and None))
        browser.skip(5)
        assert asked.wait(60)
        browser.skip(11)
        browser.wait_for("#warning", "the refresh hangs")
        assert int(browser.text("#age").removeprefix("Updated ").removesuffix("s ago")) >= 16
        released.set()
        eventually(lambda: not browser.visible("#warning"), "the slow refresh")

        browser.click("#follow")
        browser.skip(600)
        browser.wait_for("#warning", "auto-refresh is off")
        assert browser.text("#age") == "Updated 10m ago"
    browser.press(TAB + ENTER)
    browser.wait_for("#warning", "the hub does not answer")


def test_without_rights_on_nodes_nothing_is_green_and_the_missing_right_is_named(browser, fleet):
    add_pod(fleet, ProxyTarget(), "web-1")
    fleet.hooks.append(lambda it: failure(403, "nodes is forbidden") if it.path.startswith(NODES) else None)
    browser.open(fleet.hub)
    assert ("nodes is forbidden" in browser.text(".banner"), browser.visible(".good")) == (True, [])
    browser.click(NODE_NAMES)
    browser.wait_for("#warning", "nodes is forbidden")
    assert "Metrics" in browser.visible(".links a")


def test_a_halted_rollout_is_red_and_no_page_is_wider_than_a_phone(browser, fleet):
    fleet.node("canary")
    browser.open(fleet.hub)
    colour = r"getComputedStyle(document.querySelector('.banner h2')).color.match(/\d+/g).map(Number)"
    red, green, _ = browser.evaluate(colour)
    assert green > red
    halt(fleet, lambda place: place + "x" * 100)
    fleet.node("a" * 63)
    browser.resize(360, 700)
    browser.skip(5)
    browser.wait_for(".banner h2", "Rollout halted")
    red, green, _ = browser.evaluate(colour)
    assert (red > green, browser.evaluate("document.title").startswith("Rollout halted")) == (True, True)
    assert browser.evaluate("document.documentElement.scrollWidth") == 360
    browser.click(".banner a")
    browser.wait_for("table", "runningxxx")
    assert browser.evaluate("document.documentElement.scrollWidth") == 360


def test_stages_show_their_progress_and_time_left_and_follow_a_promotion(browser, fleet):
    add_stages(fleet, phase=Phase.BAKING, bake_left=480, since=datetime.now(UTC))
    browser.resize(360, 700)
    browser.open(fleet.hub)
    assert [it.split("\n") for it in browser.visible(".stages li")] == [
        ["Stage 1 of 3 (pool=canary)", "baking, 8m left; 1 of 1 node up to date"],
        ["Stage 2 of 3 (pool=web)", "waiting; 0 of 1 node up to date"],
        ["Stage 3 of 3 (all other nodes)", "waiting; 0 of 1 node up to date"],
    ]
    bars = "[...document.querySelectorAll('progress')].map(it => [it.value, it.max])"
    assert browser.evaluate(bars) == [[1, 3], [1, 1], [0, 1], [0, 1]]
    assert browser.text(".stages kbd").startswith("podpatch promote")
    assert browser.evaluate("document.documentElement.scrollWidth") == 360

    fleet.podpatch("promote")
    browser.skip(5)
    browser.wait_for(".stages li.busy", "Stage 2 of 3 (pool=web)\nin progress")
    assert (browser.text(".stages li.good").split("\n")[0], browser.visible("kbd")) == (
        "Stage 1 of 3 (pool=canary)",
        [],
    )


def test_a_crash_shows_its_patch_node_cause_log_tail_and_commands(browser, fleet):
    halt(fleet)
    browser.open(fleet.hub)
    assert '"[new-patch]" crashed kube-proxy on canary, which rolled back and is healthy' in browser.text(".banner.bad")
    assert browser.visible(".banner dd")[:4] == ["canary", "[change]", "[reason]", "[log]"]
    assert browser.visible(".banner kbd")[-1].startswith("podpatch retry")


def test_a_nodes_page_stays_a_page_while_its_agent_restarts(browser, fleet):
    fleet.node("web-1", agent="ContainerCreating")
    fleet.hooks.append(lambda request: failure(503, "no endpoints") if "/proxy/" in request.path else None)
    browser.open(fleet.hub)
    browser.click(NODE_NAMES)
    browser.wait_for(".banner", "the agent is not running (ContainerCreating)")
    assert browser.visible(".links a") == ["← All nodes"]
    fleet.node("web-1")
    browser.skip(5)
    browser.wait_for(".links", "Metrics")


def test_markup_terminal_escapes_and_direction_overrides_stay_text(browser, fleet):
    def check():
        assert browser.evaluate("[document.querySelectorAll('img, script').length, document.title == 'run']") == [1, 0]
        assert not set(browser.evaluate("document.documentElement.outerHTML")) & set("\x1b\x07\u202e\u2066")
        return browser.text("body")

    hostile, spelt_out = f"\"'>{MARKUP}\x1b[2J\x07\u202e\u2066", f"\"'>{MARKUP}\\x1b[2J\\x07\\u202e\\u2066"
    halt(fleet, lambda place: f"{place}{hostile}")
    seen = ""
    for path in ("", "?node=canary", f"?node={quote(hostile)}", f"{quote(hostile, safe='')}/"):
        browser.open(fleet.hub + path)
        seen += check()
    assert [it for it in (*QUOTING, "old-patch", "new-patch") if f"{it}{spelt_out}" not in seen] == []

    # A refresh takes other paths into the page: parsed HTML, and the text of an error.
    fleet.report("other", report_of(State.REFUSED, reason=f"refreshed{hostile}"))
    browser.click("#refresh")
    browser.wait_for("main", f"refreshed{spelt_out}")
    fleet.hooks.append(lambda request: failure(500, hostile))
    browser.click("#refresh")
    browser.wait_for("#warning", spelt_out)
    check()


def test_it_follows_the_colour_scheme_and_needs_no_script(browser, fleet):
    fleet.node("web-1")
    browser.devtools("Emulation.setScriptExecutionDisabled", value=True)
    browser.open(fleet.hub)
    browser.devtools("Emulation.setScriptExecutionDisabled", value=False)
    assert (browser.visible(NODE_NAMES), browser.visible("#filter, #refresh")) == (["web-1"], [])
    assert browser.text("#age").startswith("Read at ")
    for scheme, is_light in (("dark", False), ("light", True)):
        browser.prefer(scheme)
        red = browser.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
        assert (red > 128) is is_light


def test_a_pods_page_runs_no_script_and_has_not_the_hubs_origin(browser, fleet):
    add_pod(fleet, ProxyTarget(), "web-1")
    page = Answer(200, f"<title>still</title>{MARKUP}".encode(), (("Content-Type", "text/html"),))
    fleet.hooks.append(lambda request: page if "/proxy/" in request.path else None)
    browser.open(f"{fleet.hub}web-1/")
    assert browser.evaluate("[document.title, window.origin]") == ["still", "null"]
