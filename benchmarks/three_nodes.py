"""How long a change takes to reach three nodes, with this checkout and with the last release.

Real kubelets, and every default: soaks, spread, budget and probes. Run as root: python -m benchmarks.three_nodes
"""

import time
from functools import partial

from tests.e2e.harness import release
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import REPOSITORY, eventually
from tests.e2e.harness.tools import Tools

CHANGE = REPOSITORY / "examples/faster-sync.yaml"


def measure(cluster, podpatch, image):
    """Seconds from `kubectl apply` until the nodes run the change, `status` succeeds, and `rollout status` does."""
    nodes = cluster.add_nodes(3)
    for node in nodes:
        release.import_image(node)
    cluster.apply(podpatch("daemonset", f"--image={image}").stdout)  # with no patches
    cluster.rollout()
    objects = podpatch("daemonset", f"--image={image}", "-p", CHANGE).stdout

    applied = time.monotonic()
    cluster.apply(objects)
    eventually(lambda: all(node.kube_proxy.works_with("2s") for node in nodes), timeout=300, every=0.5)
    running = time.monotonic()
    podpatch("status", "--wait=100s")
    reported = time.monotonic()
    cluster.rollout()
    seconds = [moment - applied for moment in (running, reported, time.monotonic())]
    cluster.reset()
    return seconds


def main():
    tools = Tools()
    release.build(tools)
    with running_cluster(tools) as cluster, cluster.network():
        ours = measure(cluster, cluster.podpatch, cluster.images.agent)
        before = measure(cluster, partial(release.podpatch, cluster), release.IMAGE)

    print(f"| seconds from `kubectl apply`, one run | this checkout | {release.COMMIT} |")
    print("|---|---|---|")
    titles = ("every kube-proxy runs the change", "`podpatch status --wait` ends", "`kubectl rollout status` has too")
    for title, now, then in zip(titles, ours, before, strict=True):
        print(f"| until {title} | {now:.0f} | {then:.0f} |")


if __name__ == "__main__":
    main()
