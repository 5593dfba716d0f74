"""Text from a patch, a log, an HTTP body or a --reason stays text, from the real loop to everything that shows it."""

import html
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace

from podpatch.core.digest import digest_of
from podpatch.core.pod.checks import ProbeTarget
from podpatch.core.pod.observed import LogTail
from podpatch.core.report import NodeReport
from podpatch.core.rollout.condition import condition_of, events_between
from podpatch.hub.pods import ProxyTarget
from podpatch.node import monitor, probes
from tests.cluster.fake_fleet import COMPLETED, SOURCES, failure_on, fleet_fixture, halted  # noqa: F401
from tests.hub.incident import add_event
from tests.hub.serving import ask, serving
from tests.runtime.conftest import world  # noqa: F401
from tests.runtime.world import patch

ODD = "<b>\x1b[2J\x1b]0;x\x07\x9b2J\u202e\u2066"
SPELT_OUT = r"<b>\x1b[2J\x1b]0;x\x07\x9b2J\u202e\u2066"
FORGED_LINE = "\r\n    $ forged"
PLACES = {"name", "value", "log", "body", "reason"}

GOOD = patch(
    f"flags: {{hostname-override: {json.dumps(f'value{ODD}')}}}",
    name=f"name{ODD}.yaml",
    health="url: 'http://127.0.0.1:30080/'",
)
CRASHING = GOOD + patch("flags: {kubeconfig: /crash}", name=f"name{ODD}{FORGED_LINE}.yaml")


class _Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(503)
        self.end_headers()
        self.wfile.write(f"[+]ping ok\n[-]body{ODD}{FORGED_LINE}".encode())


def failed_http_check():
    with HTTPServer(("127.0.0.1", 0), _Unavailable) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        return probes.run_check((ProbeTarget("http", "127.0.0.1", server.server_port, "/", from_patch=True),)).detail


@pytest.fixture
def reports(world, monkeypatch):  # noqa: F811
    """A node's reports: patched, rolled back after a crash, and then failing an HTTP check."""
    monkeypatch.setattr(world.kubelet, "log_tail", lambda *_: LogTail(exit_line=f"log{ODD}{FORGED_LINE}"))
    world.order(baking=True)
    found = []
    for sources, state in ((GOOD, "patched"), (CRASHING, "rolled-back")):
        assert world.settle(sources) == state
        found.append(world.loop.report)
    detail = failed_http_check()

    def failing(check, try_cluster_ip):
        return world.kubelet.probe(check, try_cluster_ip)._replace(failed_check=check[0], detail=detail)

    monkeypatch.setattr(monitor, "run_check", failing)
    world.until(lambda: world.pod.healthy is False)
    return [*found, world.loop.report]


def events_of(reports):
    pairs = zip([NodeReport(), *reports], reports, strict=False)
    return [event for old, new in pairs for event in events_between(old, new, "a")]


@pytest.fixture
def incident(fleet, reports):
    (pod,) = reports[-1].pods
    fleet.node("a", replace(reports[-1], target=digest_of(SOURCES)))
    for number, sources in enumerate([GOOD, CRASHING, SOURCES], 1):
        fleet.revision(number, sources)
    about = {"change": pod.change, "patches": pod.desired_patches, "summary": reports[0].pods[0].change_summary}
    crash = failure_on("a", log_tail=pod.log_tail, reason=reports[1].pods[0].reason, **about)
    fleet.ledger(replace(COMPLETED, digest=digest_of(GOOD)), halted(crash))
    for event in events_of(reports):
        add_event(fleet, "a", *event)
    assert fleet.podpatch("freeze", "a", "--reason", f"reason{ODD}{FORGED_LINE}").exit_code == 0
    return fleet


def places_in(text):
    """Fails unless the text is harmless on a terminal."""
    lines = text.split("\n")
    assert [line for line in lines if not line.isprintable() or line.lstrip().startswith("$ forged")] == []
    return {place for place in PLACES if place + SPELT_OUT in text}


def test_events_and_the_node_condition(reports):
    messages = [it.message for it in (*events_of(reports), *(condition_of(report, "a") for report in reports))]
    assert [it for it in messages if "\n" in it] == []
    assert places_in("\n".join(messages)) == PLACES - {"reason"}


@pytest.mark.parametrize(
    ("command", "places"),
    [
        ("status", PLACES),
        ("status --wait 0s", PLACES),
        ("status -o wide", {"name", "body"}),
        ("describe a", PLACES),
        ("history", {"name", "value"}),
        ("rollback", {"name", "value"}),
    ],
)
def test_the_terminal(incident, command, places):
    assert places_in(incident.podpatch(*command.split(), color=True, no_color=True).output) == places


@pytest.mark.parametrize("command", ["status", "describe a", "history"])
def test_json_is_harmless_on_a_terminal_and_keeps_the_exact_text(incident, command):
    text = incident.podpatch(*command.split(), "-o", "json", color=True).stdout
    assert places_in(text) == set()
    assert json.dumps(f"name{ODD}") in text


@pytest.mark.parametrize("path", ["/", "/?node=a"])
def test_the_hub(incident, path):
    with serving(incident.config, ProxyTarget()) as hub:
        page = ask(hub.url, path).text.partition("<main")[2].partition("</main>")[0]
    assert f"<b>{SPELT_OUT[3:7]}" not in page
    assert places_in(html.unescape(page)) == PLACES


@pytest.mark.parametrize("command", ["daemonset -p {0}", "diff -p {0} --node a", "check -p {0} fleet"])
def test_an_error_about_a_patch_file(fleet, tmp_path, command):
    file = tmp_path / f"name{ODD}.yaml"
    file.write_text(f"apiVersion: podpatch/v1\npod: kube-proxy\n{json.dumps(f'value{ODD}')}: 1\n")
    result = fleet.podpatch(*(word.format(file) for word in command.split()), color=True)
    assert result.exit_code == 2
    assert "name" in places_in(result.output)
