"""Redraws docs/hub.png from a simulated fleet. Run it with: .venv/bin/python -m tests.hub.screenshot"""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from podpatch.core.digest import digest_of
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import Outcome, Override, State
from podpatch.hub.pods import ProxyTarget
from podpatch.patch.source import Source
from tests.cluster.fake_fleet import COMPLETED, EARLIER_SOURCES, FakeFleet, failure_on, halted, report_of
from tests.e2e.harness.shell import REPOSITORY
from tests.e2e.harness.tools import Tools
from tests.hub.browser import chromium
from tests.hub.serving import serving

CANARY = "gke-shop-web-5f3c91ab-4db9"
LOG_TAIL = 'E0312 09:14:07.118 run.go:72] "command failed" err="stat /etc/proxy.conf: no such file or directory"'
NEW = (
    *EARLIER_SOURCES,
    Source("new-kubeconfig.yaml", "apiVersion: podpatch/v1\npod: kube-proxy\nflags: {kubeconfig: /etc/proxy.conf}\n"),
)


def simulate(fleet):
    change = {
        "patches": ("sync",),
        "desired_patches": ("sync", "new-kubeconfig"),
        "changed_patches": ("new-kubeconfig",),
        "change_summary": ("kubeconfig: /var/lib/kube-proxy/kubeconfig -> /etc/proxy.conf",),
        "overrides": (Override(field="--iptables-min-sync-period", provider="10s", running="5s", patch="sync"),),
        "target": digest_of(NEW),
    }
    reason = 'with patch "new-kubeconfig", the pod crashed; rolled back to patch "sync"'
    crashed = {"reason": f"{reason}, and the pod works", "outcome": Outcome.CRASHED, "log_tail": LOG_TAIL}
    why_held = f'the rollout is halted: patch "new-kubeconfig" crashed kube-proxy on {CANARY}'
    fleet.apply(2, NEW)
    fleet.agent_args("--stage=pool=web")
    fleet.node(CANARY, report_of(State.ROLLED_BACK, **crashed, **change), labels={"pool": "web"})
    for pool, suffixes in (
        ("web", ["bbdd", "e694"]),
        ("api", ["21c7", "7c21", "830b", "a3af", "ad49", "b37e", "df21"]),
    ):
        for suffix in suffixes:
            held = report_of(State.HELD, reason=why_held, **change)
            fleet.node(f"gke-shop-{pool}-5f3c91ab-{suffix}", held, labels={"pool": pool})
    fleet.node("gke-shop-win-5f3c91ab-1808", None, agent=None, labels={"kubernetes.io/os": "windows"})
    words = {"reason": "the pod crashed", "summary": change["change_summary"], "log_tail": LOG_TAIL}
    at = datetime.now(UTC) - timedelta(minutes=2)
    fleet.ledger(
        COMPLETED, halted(failure_on(CANARY, patches=("new-kubeconfig",), at=at, **words), digest=digest_of(NEW))
    )
    config = json.loads(fleet.config.read_text())
    config["current-context"] = config["contexts"][0]["name"] = "shop"
    fleet.config.write_text(json.dumps(config))


if __name__ == "__main__":
    with TemporaryDirectory() as folder, FakeFleet(Path(folder)) as fleet, chromium(Tools(), Path(folder)) as browser:
        simulate(fleet)
        with serving(fleet.config, ProxyTarget(), Suggestions()) as hub:
            browser.resize(1100, 600)
            browser.open(hub.url)
            browser.resize(1100, browser.evaluate("document.documentElement.scrollHeight"))
            (REPOSITORY / "docs/hub.png").write_bytes(browser.screenshot())
