"""The memory and CPU time of a real agent that coordinates 15,000 nodes. Exits 1 if it takes more than 100 MiB.

The API server is the tests' stand-in, on loopback, with Nodes of a busy cluster's size. Every Node asks for a change,
and then has passed it. Needs no root. Run: python -m benchmarks.coordinator
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.agent import cpu_seconds, mebibytes, runtime_python, status
from benchmarks.status import first_node
from podpatch.cluster.agent.requests import LEADER_LEASE
from podpatch.cluster.transport.api import LEASE, NODES, node_path
from podpatch.core.digest import digest_of
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.ledger import Ledger, Move, Phase, read_ledger
from podpatch.core.rollout.report_annotation import Claim, ReportAnnotation, Request, write_report
from podpatch.names import REPORT_ANNOTATION
from tests.cluster.fake_api import Answer, FakeApi
from tests.e2e.harness.shell import eventually
from tests.simulation.daemonset import DaemonSet
from tests.simulation.patches import A

SIZE = int(os.environ.get("NODES", "15000"))
MOST_MEBIBYTES = 100
MOVE = Move(digest_of(A), "0123456789abcdef", 0)
# `podpatch run`, with its service account in another folder.
AGENT = """
import sys, pathlib
from podpatch.cluster.transport import access
access.SERVICE_ACCOUNT = pathlib.Path(sys.argv.pop(1))
from podpatch.cli import main
main()
"""


class Cluster(FakeApi):
    """The Nodes are made as they are sent, which the stand-in's own store is too slow for."""

    def __init__(self):
        super().__init__()
        self.names = [f"gke-production-default-pool-1a2b3c4d-{number:05}" for number in range(SIZE)]
        self.node = _node(has_passed=False)
        self.pages = 0
        self.hooks.append(self._page)

    def _page(self, request):
        if request.path != NODES or request.query.keys() & {"watch", "fieldSelector"}:
            return None
        first = int(request.query.get("continue", 0))
        last = first + int(request.query["limit"])
        metadata = {"resourceVersion": str(len(self._history))} | ({"continue": str(last)} if last < SIZE else {})
        self.pages += 1
        return Answer(200, {"metadata": metadata, "items": [self._named(name) for name in self.names[first:last]]})

    def _named(self, name, **metadata):
        return self.node | {"metadata": self.node["metadata"] | {"name": name, **metadata}}

    def let_every_node_pass(self):
        self.node = _node(has_passed=True)
        for name in self.names:
            with self.changed:
                node = self._named(name, resourceVersion=str(len(self._history) + 1))
                self._record("MODIFIED", node_path(name), node)

    @property
    def ledger(self):
        return read_ledger(self.objects.get(LEASE, {"metadata": {}})["metadata"].get("annotations", {})) or Ledger()


def _node(has_passed):
    pod = PodReport(pod="kube-proxy", state=State.WAITING, change=MOVE.change, asks=MOVE.change)
    said = ReportAnnotation(
        boot_id="boot", patches=sources_digest(A), desired=MOVE.digest, request=Request(MOVE, 0, 120)
    )
    if has_passed:
        pod = replace(
            pod, state=State.PATCHED, asks="", outcome=Outcome.PASSED, stable=True, running_change=MOVE.change
        )
        said = replace(said, request=None, claim=Claim(1, MOVE, changing=False))
    node = first_node()
    report = NodeReport(pods=(pod,), target=MOVE.digest)
    node["metadata"]["annotations"][REPORT_ANNOTATION] = write_report(replace(said, report=report))
    return node


def start_agent(cluster, folder):
    """Its own node has no pod and is not one that the DaemonSet selects, so it takes no part in a wave."""
    python = runtime_python(folder / "venv")
    for name in ("manifests", "patches", "logs"):
        (folder / name).mkdir()
    (folder / "patches" / A[0].name).write_text(A[0].text)
    cluster.put(node_path("own"), {"metadata": {}, "status": {"nodeInfo": {"bootID": "boot"}}})
    options = [f"--manifests={folder}/manifests", f"--state={folder}/state", f"--pod-logs={folder}/logs"]
    options += ["-p", folder / "patches", "--node-name=own", f"--api-server={cluster.url}"]
    command = [python, "-Xno_debug_ranges", "-c", AGENT, cluster.service_account(folder), "run", *options]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, stderr=log, env=os.environ | {"MALLOC_ARENA_MAX": "1"})  # as the image does


def main():
    with Cluster() as cluster, TemporaryDirectory() as folder:
        DaemonSet(cluster, {}).apply(A)
        # Another agent is the coordinator at first.
        cluster.put(LEADER_LEASE, {"spec": {"holderIdentity": "other", "renewTime": "2999-01-01T00:00:00.000000Z"}})
        agent = start_agent(cluster, Path(folder))
        try:
            eventually(lambda: any(request.path == LEADER_LEASE for request in cluster.requests), "the agent")
            time.sleep(5)
            following, started = mebibytes(agent.pid), cpu_seconds(agent.pid)
            eventually(lambda: cluster.ledger.canary, "a canary", timeout=600)
            listed = cpu_seconds(agent.pid)
            cluster.let_every_node_pass()
            eventually(lambda: cluster.ledger.current.phase is Phase.COMPLETE, "the rollout's end", timeout=600)
            watched, peak = cpu_seconds(agent.pid), status(agent.pid, "VmHWM") / 1024
            time.sleep(20)
            waiting = (cpu_seconds(agent.pid) - watched) / 20 * 1000
            cluster.merge(LEADER_LEASE, {"spec": {"holderIdentity": "other"}})
            eventually(lambda: "is no longer the coordinator" in Path(folder, "log").read_text(), "its end")
            afterwards = mebibytes(agent.pid)
        finally:
            agent.kill()

    print(f"| an agent among {SIZE:,} Nodes of {len(json.dumps(cluster.node)) / 1024:.0f} KiB | |\n|---|---|")
    print(f"| resident memory while another coordinates | {following:.1f} MiB |")
    print(f"| as the coordinator, at its peak | {peak:.1f} MiB |")
    print(f"| just after it has stepped down | {afterwards:.1f} MiB |")
    print(f"| CPU time to list the Nodes and choose a canary | {listed - started:.1f} s |")
    print(f"| CPU time for a new report from every Node | {watched - listed:.1f} s |")
    print(f"| CPU while it waits for a deadline | {waiting:.0f} millicores |")
    sys.exit(f"The coordinator took more than {MOST_MEBIBYTES} MiB." if peak > MOST_MEBIBYTES else None)


if __name__ == "__main__":
    main()
