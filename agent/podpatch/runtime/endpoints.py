"""The agent's pages. The port asks for no credential, so they hold no manifest text, reason or log tail."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from podpatch.runtime.metrics import CONTENT_TYPE, metrics_page
from podpatch.runtime.server import Page, plain

if TYPE_CHECKING:
    from podpatch.runtime.agent import Agent

Pages = dict[str, Callable[[], Page]]


def agent_pages(agent: "Agent", node_name: str) -> Pages:
    def livez() -> Page:
        return plain(200, "ok") if agent.is_alive else plain(503, "the loop is stuck")

    def readyz() -> Page:
        report = agent.loop.report
        if report.ready and agent.is_alive:
            return plain(200, "ok")
        states = ", ".join(f"{pod.pod} is {pod.state}" for pod in report.pods)
        return plain(503, f"not ready: {states or 'see the log'}")

    def status() -> Page:
        report = agent.loop.report
        pods = {pod.pod: {"state": pod.state, "revision": pod.revision} for pod in report.pods}
        body = {"node": node_name, "ready": report.ready and agent.is_alive, "pods": pods}
        return Page(200, "application/json", json.dumps(body).encode() + b"\n")

    def metrics() -> Page:
        tainted, rollout = (agent.client.tainted, agent.client.rollout) if agent.client else (False, None)
        return Page(200, CONTENT_TYPE, metrics_page(agent.loop.report, tainted, rollout))

    return {"/livez": livez, "/readyz": readyz, "/status": status, "/metrics": metrics}


def relay_only_pages() -> Pages:
    return {path: lambda: plain(200, "ok") for path in ("/livez", "/readyz")}
