"""The agent's thread of control, on the real clock."""

import threading
import time
from pathlib import Path

import pytest

from podpatch.node import boot
from podpatch.node.watcher import Watcher
from podpatch.runtime import agent as agent_module
from podpatch.runtime.agent import STUCK_SECONDS, Agent
from podpatch.runtime.endpoints import agent_pages
from podpatch.runtime.patches import Patches
from podpatch.runtime.settings import AgentSettings
from tests.runtime.world import STOCK

EXAMPLE = Path(__file__).parents[2] / "examples/faster-sync.yaml"


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests/proxy").write_bytes(STOCK)
    settings = AgentSettings(manifests=tmp_path / "manifests", state=tmp_path / "state", logs=tmp_path, verify=False)
    return Agent(settings, Patches([EXAMPLE]))


def test_drift_is_repaired_when_every_event_is_lost(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(Watcher, "watch", lambda self, listeners: setattr(self, "complete", True))
    monkeypatch.setattr(agent_module, "REQUEUE_IDLE", 0.01)
    thread = threading.Thread(target=agent.run)
    thread.start()
    try:
        for _ in range(2):
            deadline = time.monotonic() + 30
            while b"=2s" not in (tmp_path / "manifests/proxy").read_bytes():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            (tmp_path / "manifests/proxy").write_bytes(STOCK)
    finally:
        agent.stop()
        thread.join()


def test_a_stuck_loop_fails_both_probes(agent, monkeypatch):
    pages = agent_pages(agent, "node")
    assert (pages["/livez"]().status, pages["/readyz"]().status) == (200, 503)
    agent.run(until=lambda: agent.loop.report.ready)
    assert (pages["/livez"]().status, pages["/readyz"]().status) == (200, 200)
    later = boot.uptime() + STUCK_SECONDS
    monkeypatch.setattr(boot, "uptime", lambda: later)
    assert (pages["/livez"]().status, pages["/readyz"]().status) == (503, 503)
