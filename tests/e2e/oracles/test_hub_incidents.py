"""The hub in a real browser during an incident: a failed bake, and a phone behind `kubectl proxy`."""

import re
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from podpatch.core.report import State
from podpatch.core.rollout.ledger import Phase, Rollout
from tests.cli.test_fleet_rollout import add_stages
from tests.cluster.fake_fleet import BACK, COMPLETED, DIGEST, failure_on, halted, report_of
from tests.e2e.harness.shell import eventually
from tests.e2e.oracles.test_hub_page import _chromium, browser, fleet, search  # noqa: F401

# ruff: noqa: F811

SMALL_TARGETS = """[...document.querySelectorAll('a, button, summary, label')].filter(it => it.checkVisibility())
    .filter(it => Math.min(it.offsetWidth, it.offsetHeight) < 44).map(it => it.innerText)"""


def test_a_failed_bake_goes_from_red_to_green_as_its_nodes_come_back(browser, fleet):
    add_stages(fleet, COMPLETED, phase=Phase.BAKING, bake_left=480, since=datetime.now(UTC))
    fleet.node("a2", labels={"pool": "canary"})
    browser.open(fleet.hub)
    assert "baking, 8m left" in browser.text(".stages")

    words = {"after_passing": True, "patches": ("slow-leak",), "reason": "it was OOM-killed", "at": datetime.now(UTC)}
    failures = tuple(failure_on(node, **words) for node in ("a", "a2"))
    fleet.ledger(COMPLETED, Rollout(digest=DIGEST, phase=Phase.ROLLED_BACK, failures=failures))
    for node in "abc":
        fleet.report(node, BACK)
    browser.skip(5)
    browser.wait_for(".banner h2", "Rolling back: 3 of 4 nodes back on revision 1")
    assert browser.evaluate("document.querySelector('progress').position") == 0.75
    assert re.search(r"(?s)after it had passed there.*Revision 2 failed at .*OOM-killed", browser.text(".banner.bad"))
    assert (browser.visible(".group.good li"), browser.visible(".group.bad li")) == (["a", "b", "c"], ["a2"])
    assert search(browser, "rolled back") == search(browser, "slow-leak") == ["a", "b", "c", "a2"]

    fleet.report("a2", BACK)
    browser.skip(5)
    browser.wait_for(".banner.good", "Rolled back to revision 1 on 4 nodes")
    assert (browser.evaluate("document.querySelector('progress').position"), browser.visible(".group.bad")) == (1, [])


@contextmanager
def kubectl_proxy(tools, server, folder):
    """The real one, in front of the hub as it would be in front of an API server's service proxy."""
    log = folder / "proxy.log"
    with log.open("w") as output:
        command = [tools.path("kubectl"), "proxy", "--port=0", f"--server={server}", "--api-prefix=/some/prefix/"]
        proxy = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        address = eventually(lambda: re.search(r"127\.0\.0\.1:\d+", log.read_text()), "kubectl proxy")[0]
        yield f"http://{address}/some/prefix/"
    finally:
        proxy.terminate()
        proxy.wait()


def test_a_phone_behind_kubectl_proxy_finds_a_halts_nodes_and_keeps_a_selected_command(browser, fleet, tools, tmp_path):
    def halt(minutes_ago):
        at = datetime.now(UTC) - timedelta(minutes=minutes_ago)
        fleet.ledger(COMPLETED, halted(failure_on("n1", patches=("wrong-path",), at=at)))

    fleet.node("n1", report_of(State.ROLLED_BACK, reason="it crashed"))
    fleet.node("n2", report_of(State.HELD, blocker="halted"))
    halt(minutes_ago=1)
    browser.resize(360, 700)
    with kubectl_proxy(tools, fleet.hub, tmp_path) as url:
        browser.open(f"{url}?node=nope")
        assert "has no node 'nope'" in browser.text("body")
        assert (search(browser, "wrong-path"), browser.evaluate(SMALL_TARGETS)) == (["n1", "n2"], [])

        browser.click(".banner kbd")
        selected = browser.evaluate("getSelection().toString()")
        halt(minutes_ago=2)
        browser.skip(5)
        browser.wait_for(".banner h2", "2m ago")
        assert browser.evaluate("getSelection().toString()") == selected == browser.text(".banner kbd")

        browser.open(f"{url}n1")
        browser.wait_for(".banner h2", "Node n1: rolled-back")
        assert (browser.evaluate("location.href"), browser.evaluate(SMALL_TARGETS)) == (f"{url}?node=n1", [])
        browser.click(".links a")
        browser.wait_for(".banner h2", "Rollout halted")
        assert browser.evaluate("location.href") == url
