"""How soon a new node runs a patched kube-proxy, with this checkout, the last release, and a DaemonSet that runs `sed`.

Real kubelets, default timings, and a completed rollout. No agent has the right to coordinate. The node has no layer of
podpatch's image, and imports it from a local file before its kubelet starts. That stands for a pull, less the download.
Run as root: python -m benchmarks.new_node
"""

import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from podpatch.names import STARTUP_TAINT
from tests.e2e.harness import release
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.images import Images
from tests.e2e.harness.rollouts import forbid_coordinating, wait_for_phase
from tests.e2e.harness.shell import REPOSITORY, eventually
from tests.e2e.harness.tools import Tools

RUNS = 3
CHANGE = REPOSITORY / "examples/faster-sync.yaml"
OPTIONS = ("--spread=30s", "--node-selector=patcher=podpatch")
MANIFESTS = "/etc/kubernetes/manifests"
SED = f"sed -i s/iptables-min-sync-period=10s/iptables-min-sync-period=2s/ {MANIFESTS}/kube-proxy.manifest"


def sed_daemonset(image):
    container = {
        "name": "sed",
        "image": image,
        "command": ["sh", "-c", f"{SED} && sleep 3600"],
        "volumeMounts": [{"name": "manifests", "mountPath": MANIFESTS}],
    }
    pod = {
        "nodeSelector": {"patcher": "sed"},
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "manifests", "hostPath": {"path": MANIFESTS}}],
    }
    labels = {"app": "sed"}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "sed", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }


def join(cluster, patcher, archive=None):
    """When each thing was first seen on a new node."""
    taints = [f"{STARTUP_TAINT}=true:NoSchedule"] if patcher == "podpatch" else []
    bare = {"store": cluster.images.store_without_agent, "agent_image": False}
    node = cluster.add_node(labels={"patcher": patcher}, taints=taints, kubelet=False, **bare)
    seen = {"booted": time.monotonic()}
    if archive:
        node.run("ctr", "--namespace=k8s.io", "images", "import", archive)
    seen["imported"] = time.monotonic()
    node.start_kubelet()
    signs = {
        "registered": node.object,
        "stock ready": lambda: node.kube_proxy.works_with("10s"),
        "patched": lambda: node.kube_proxy.works_with("2s"),
        "open": lambda: not node.taints() and node.condition("Ready").get("status") == "True",
    }

    def look():
        for name, sign in signs.items():
            with suppress(OSError):
                if name not in seen and sign():
                    seen[name] = time.monotonic()
        return {"patched", "open"} <= seen.keys()

    eventually(look, f"a node to be patched by {patcher}", timeout=180)
    cluster.remove_node(node)
    return seen


def summary(runs, start, end):
    seconds = [max(0, run[end] - run[start]) for run in runs if start in run]
    return f"{median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"


def measure(tools, archive):
    with running_cluster(tools) as cluster, cluster.network():
        cluster.install(CHANGE, *OPTIONS)
        cluster.apply(sed_daemonset(cluster.images.busybox))
        canary = cluster.add_node(labels={"patcher": "podpatch"})
        wait_for_phase(cluster, "Complete")
        forbid_coordinating(cluster)
        cluster.remove_node(canary)
        return zip(*((join(cluster, "podpatch", archive), join(cluster, "sed")) for _ in range(RUNS)), strict=True)


def measure_release(tools):
    with running_cluster(tools) as cluster, cluster.network():
        canary = cluster.add_node(labels={"patcher": "podpatch"})
        release.import_image(canary)
        cluster.apply(release.podpatch(cluster, "daemonset", f"--image={release.IMAGE}", "-p", CHANGE, *OPTIONS).stdout)
        release.podpatch(cluster, "status", "--wait=100s")
        cluster.remove_node(canary)
        return [join(cluster, "podpatch", release.ARCHIVE) for _ in range(RUNS)]


def main():
    tools = Tools()
    release.build(tools)
    with TemporaryDirectory() as folder:
        archive = Path(folder, "image.tar")
        Images(tools).save_agent(archive)
        sizes = " | ".join(f"{file.stat().st_size / 1e6:.0f}" for file in (archive, release.ARCHIVE))
        ours, sed = measure(tools, archive)
    before = measure_release(tools)

    print(f"| seconds on a new node, median (range) of {RUNS} | this checkout | {release.COMMIT} | `sed` DaemonSet |")
    print("|---|---|---|---|")
    print(f"| the image, in MB, uncompressed | {sizes} | |")
    for title, start, end, has_sed in [
        ("importing the image", "booted", "imported", False),
        ("from the stock kube-proxy's being ready until the startup taint is gone", "stock ready", "open", False),
        ("from the start of the import until kube-proxy runs patched", "booted", "patched", True),
        ("from registration until kube-proxy runs patched", "registered", "patched", True),
        ("open to workloads before that", "open", "patched", True),
    ]:
        with_sed = summary(sed, start, end) if has_sed else ""
        print(f"| {title} | {summary(ours, start, end)} | {summary(before, start, end)} | {with_sed} |")


if __name__ == "__main__":
    main()
