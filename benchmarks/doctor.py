"""`podpatch doctor` beside kubectl fetching the same objects, on a real API server with 5,000 simulated nodes.

Each node has a mirror pod of kube-proxy. They are stored as benchmarks/status.py stores its own.
Run as root: python -m benchmarks.doctor
"""

import sys

from benchmarks.status import FIRST, MEASURE, NODES, copies, first_node, store
from podpatch.manifest.pod import read_manifest
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually
from tests.e2e.harness.tools import Tools


def first_mirror():
    pod = read_manifest((REPOSITORY / "tests/fixtures/kube-proxy.manifest").read_bytes(), "kube-proxy.manifest").pod
    names = {"name": f"kube-proxy-{FIRST}", "annotations": {"kubernetes.io/config.mirror": "1"}}
    return pod | {"metadata": pod["metadata"] | names, "spec": pod["spec"] | {"nodeName": FIRST}}


def main():
    with running_cluster(Tools(), with_images=False) as cluster, cluster.network():
        cluster.control.stop_controllers()
        store(cluster, copies(cluster.request("POST", "/api/v1/nodes", first_node()), "minions"))
        mirror = cluster.request("POST", "/api/v1/namespaces/kube-system/pods", first_mirror())
        store(cluster, copies(mirror, "pods/kube-system"))
        eventually(lambda: f"a static pod, on {NODES:,} nodes" in cluster.podpatch("doctor").stdout, "every node")
        commands = {
            "kubectl get nodes,pods -A -o json": [cluster.tools.path("kubectl"), "get", "nodes,pods", "-A", "-ojson"],
            "podpatch doctor": [PODPATCH, "doctor"],
        }
        runs = {
            name: [float(it) for it in cluster.run(sys.executable, "-S", "-c", MEASURE, *command).stdout.split()]
            for name, command in commands.items()
        }

    print(f"| {NODES:,} nodes and mirror pods, one run | seconds | against kubectl | CPU seconds | peak MiB |")
    print("|---|---|---|---|---|")
    peer = next(iter(runs.values()))[0]
    for name, (seconds, cpu, memory) in runs.items():
        print(f"| `{name}` | {seconds:.1f} | {seconds / peer:.2f} | {cpu:.1f} | {memory:.0f} |")


if __name__ == "__main__":
    main()
