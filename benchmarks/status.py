"""`podpatch status` beside `kubectl get nodes -o json`, on a real API server with 5,000 simulated nodes and agents.

One Node and one agent's pod are made through the API, and copied straight into etcd, which takes seconds instead of
minutes. The controllers are stopped, since they would give up on nodes with no kubelet.
Run as root: python -m benchmarks.status
"""

import hashlib
import json
import sys
import uuid
from base64 import b64encode
from itertools import islice
from statistics import median

from msgspec.structs import replace

from podpatch.core.digest import digest_of
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.ledger import Ledger, write_ledger
from podpatch.core.rollout.report_annotation import ReportAnnotation, write_report
from podpatch.install.packing import sources_in
from podpatch.names import CONDITION, LEDGER_ANNOTATION, REPORT_ANNOTATION
from tests.cluster.fake_fleet import COMPLETED, report_of
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually
from tests.e2e.harness.tools import Tools

NODES = 5000
RUNS = 3
FIRST = "gke-production-default-pool-1a2b3c4d-0000"
NOW = "2025-01-01T00:00:00Z"
# A child starts with its parent's peak memory, so the parent is this small program.
MEASURE = """
import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def condition(kind, status):
    words = {"reason": f"No{kind}", "message": f"the node shows no sign of {kind}"}
    return {"type": kind, "status": status, "lastHeartbeatTime": NOW, "lastTransitionTime": NOW, **words}


def image(number):
    name = f"registry.example.com/production/team/service-{number}"
    return {
        "names": [f"{name}@sha256:{hashlib.sha256(name.encode()).hexdigest()}", f"{name}:v1.2.3"],
        "sizeBytes": 10**8,
    }


def first_node():
    """With about as many labels, conditions and images as a busy GKE node has."""
    labels = {f"cloud.example.com/label-number-{number}": "some-value" for number in range(24)}
    annotations = {f"node.example.com/annotation-{number}": "some-value=" * 14 for number in range(6)}
    resources = {"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "100Gi"}
    conditions = [condition(f"SomeKindOfProblem{number}", "False") for number in range(16)]
    return {
        "metadata": {
            "name": FIRST,
            "labels": labels | {"kubernetes.io/os": "linux", "kubernetes.io/hostname": FIRST},
            "annotations": annotations,
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [*conditions, condition("Ready", "True")],
            "images": [image(number) for number in range(25)],
            "nodeInfo": {"bootID": "boot", "kubeletVersion": "v1.34.0"},
        },
    }


def as_patched(node, sources):
    digest = digest_of(sources)
    report = report_of(patches=("faster-sync",), desired_patches=("faster-sync",), target=digest)
    annotation = ReportAnnotation(boot_id="boot", patches=sources_digest(sources), desired=digest, report=report)
    node["metadata"]["annotations"][REPORT_ANNOTATION] = write_report(annotation)
    node["status"]["conditions"].append(condition(CONDITION, "True"))
    return node


def record_as_complete(cluster, digest):
    ledger = Ledger(serial=1, rollouts=(replace(COMPLETED, digest=digest),))
    lease = {"metadata": {"name": "podpatch", "annotations": {LEDGER_ANNOTATION: write_ledger(ledger)}}}
    cluster.request("POST", "/apis/coordination.k8s.io/v1/namespaces/podpatch/leases", lease)


def first_agent(cluster):
    pod = eventually(lambda: [it for it in cluster.pods() if it["spec"].get("nodeName")], "an agent's pod")[0]
    container = {
        "name": "podpatch",
        "ready": True,
        "state": {"running": {"startedAt": NOW}},
        "image": image(0)["names"][0],
    }
    kinds = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    status = {
        "phase": "Running",
        "conditions": [condition(it, "True") for it in kinds],
        "containerStatuses": [container],
    }
    path = f"/api/v1/namespaces/podpatch/pods/{pod['metadata']['name']}/status"
    return cluster.request("PATCH", path, {"status": status}, content_type="application/merge-patch+json")


def copies(original, folder):
    text = json.dumps(original)
    for number in range(1, NODES):
        node = f"{FIRST[:-4]}{number:04}"
        copy = json.loads(text.replace(FIRST, node))
        copy["metadata"] |= {"name": node, "uid": str(uuid.uuid4()), "resourceVersion": ""}
        yield f"/registry/{folder}/{node}", json.dumps(copy)


def store(cluster, entries):
    while batch := list(islice(entries, 50)):
        puts = [
            {"key": b64encode(key.encode()).decode(), "value": b64encode(it.encode()).decode()} for key, it in batch
        ]
        cluster.control._etcd("txn", success=[{"request_put": it} for it in puts])


def populate(cluster):
    cluster.install(REPOSITORY / "examples/faster-sync.yaml")
    daemonset = cluster.get("/apis/apps/v1/namespaces/podpatch/daemonsets/podpatch")
    sources = sources_in(daemonset)
    record_as_complete(cluster, digest_of(sources))
    cluster.request("POST", "/api/v1/nodes", as_patched(first_node(), sources))
    agent = first_agent(cluster)
    cluster.podpatch("status", "--wait", "30s")
    for controllers in cluster.control._servers[1:]:
        controllers.kill()
    node = cluster.get(f"/api/v1/nodes/{FIRST}")
    store(cluster, copies(node, "minions"))
    store(cluster, copies(agent, "pods/podpatch"))
    eventually(lambda: f"Up to date on {NODES:,} nodes" in cluster.podpatch("status").stdout, "every node")
    return len(json.dumps(node)), len(json.dumps(agent))


def main():
    with running_cluster(Tools(), with_images=False) as cluster, cluster.network():
        node_size, agent_size = populate(cluster)
        commands = {
            "kubectl get nodes -o json": [cluster.tools.path("kubectl"), "get", "nodes", "-o", "json"],
            "podpatch status": [PODPATCH, "status"],
            "podpatch status -o json": [PODPATCH, "status", "-o", "json"],
        }
        runs = {name: [] for name in commands}
        for _ in range(RUNS):
            for name, command in commands.items():
                measured = cluster.run(sys.executable, "-S", "-c", MEASURE, *command, timeout=300)
                runs[name].append([float(it) for it in measured.stdout.split()])

    medians = {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    sizes = f"{NODES:,} nodes of {node_size / 1024:.0f} KiB, agents of {agent_size / 1024:.0f} KiB"
    print(f"| {sizes}; median of {RUNS} | seconds | against kubectl | CPU seconds | peak MiB |")
    print("|---|---|---|---|---|")
    for name, (seconds, cpu, memory) in medians.items():
        ratio = seconds / medians["kubectl get nodes -o json"][0]
        print(f"| `{name}` | {seconds:.1f} | {ratio:.2f} | {cpu:.1f} | {memory:.0f} |")


if __name__ == "__main__":
    main()
