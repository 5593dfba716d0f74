"""What agents cost a real API server: 50 real ClusterClients roll one change out, then idle.

Each has a Node, a token bound to it, and the rights and admission policy that `podpatch daemonset` gives. Only the
node's loop is a stand-in. Requests are counted in the API server's audit log. Run as root: python -m benchmarks.canary
"""

import os
import shutil
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import structlog
from msgspec.structs import replace

from podpatch.cluster.agent.client import ClusterClient
from podpatch.cluster.agent.watch import WATCH_SECONDS
from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.views import AgentConfig
from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.tools import Tools

AGENTS, LARGEST_CLUSTER = 50, 15_000
SPREAD, CANARY_SOAK, HANDOVER = 10, 5, 1.5
HEARTBEAT = 20
IDLE = max(WATCH_SECONDS) + HEARTBEAT  # long enough for every watch to be renewed
ASKING = PodReport(pod="kube-proxy", state=State.WAITING, change="change", asks="change", trial_seconds=120)


class Agent(threading.Thread):
    def __init__(self, cluster, name, folder):
        super().__init__(daemon=True)
        cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": name}})
        bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": name}}}
        token = cluster.request("POST", "/api/v1/namespaces/podpatch/serviceaccounts/podpatch/token", bound)
        folder.mkdir()
        (folder / "token").write_text(token["status"]["token"])
        shutil.copy(cluster.control.ca_file, folder / "ca.crt")
        self.woken = threading.Event()
        self.client = ClusterClient(AgentConfig(name, spread=SPREAD), cluster.server, self.woken.set, folder)

    def run(self):
        self.client.publish(NodeReport(pods=(ASKING,)))
        self.client.start()
        while (
            approval := self.client.view().approvals.get("change")
        ) is None or approval.status == ApprovalStatus.WAIT:
            self.woken.wait()
            self.woken.clear()
        self.status, self.began = approval.status, time.monotonic()
        self.client.publish(NodeReport(pods=(replace(ASKING, state=State.APPLYING, asks="", trying="change"),)))
        time.sleep(HANDOVER + (CANARY_SOAK if approval.status == ApprovalStatus.CANARY else 0))
        self.ended = time.monotonic()
        patched = replace(ASKING, state=State.PATCHED, asks="", outcome=Outcome.PASSED)
        self.client.publish(NodeReport(pods=(patched,), ready=True, settled=True))


def requests_so_far(cluster):
    counts = Counter()
    for event in cluster.audit():
        if event["verb"] != "watch" or event["stage"] == "ResponseStarted":
            resource = event["objectRef"]["resource"]
            writes = event["verb"] not in ("get", "list", "watch")
            refused = writes and event["responseStatus"]["code"] >= 400
            counts["refused" if refused else f"write {resource}" if writes else event["verb"]] += 1
    return counts


def main():
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    with running_cluster(Tools(), with_images=False) as cluster, cluster.network(), TemporaryDirectory() as folder:
        os.environ.update(cluster.environment)
        cluster.install(sync_every("2s"), "--node-selector=no-node=has-this")
        agents = [Agent(cluster, f"node-{number}", Path(folder, str(number))) for number in range(AGENTS)]
        for agent in agents:
            agent.start()
        eventually(lambda: requests_so_far(cluster)["write events"] == AGENTS, "every node's last report", every=1)
        rollout = requests_so_far(cluster)
        # Bookmarks flow only while some object of the kind changes, which in a cluster the kubelets see to.
        for beat in range(IDLE // HEARTBEAT):
            cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": f"another-{beat}"}})
            time.sleep(HEARTBEAT)
        idle = requests_so_far(cluster) - rollout
        for agent in agents:
            agent.client.stop()

    canary = min(agents, key=lambda agent: agent.began)
    early = sum(agent.began < canary.ended for agent in agents)
    assert (early, Counter(agent.status for agent in agents)) == (
        1,
        {ApprovalStatus.CANARY: 1, ApprovalStatus.APPROVED: AGENTS - 1},
    )
    print(f"| API requests | counted, {AGENTS} agents | per node | worked out for {LARGEST_CLUSTER:,} nodes |")
    print("|---|---|---|---|")
    print(f"| agents that began before the canary had passed, itself included | {early} | | |")
    print(f"| rollout: writes of the Lease | {rollout['write leases']} | | the same |")
    print(f"| rollout: writes refused, as in a lost race | {rollout['refused']} | | |")
    for title, kind in [
        ("writes of the Node", "write nodes"),
        ("Events", "write events"),
        ("reads of one object", "get"),
        ("watches begun", "watch"),
        ("lists, each of one name", "list"),
    ]:
        each = rollout[kind] / AGENTS
        print(f"| rollout: {title} | {rollout[kind]} | {each:.2f} | {each * LARGEST_CLUSTER:,.0f} |")
    others = idle.total() - idle["watch"]
    print(f"| idle for {IDLE} s: watches renewed | {idle['watch']} | {idle['watch'] / AGENTS:.2f} | |")
    print(f"| idle for {IDLE} s: all other requests | {others} | {others / AGENTS:.2f} | |")
    hourly = 2 * 3600 / mean(WATCH_SECONDS) + others / AGENTS * 3600 / IDLE
    print(f"| an idle hour, worked out | | {hourly:.0f} | {hourly * LARGEST_CLUSTER / 3600:.0f} a second |")


if __name__ == "__main__":
    main()
