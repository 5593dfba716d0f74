"""The agent's speed and footprint on a real node: repairs beside `inotifywait` and `sed`, memory, idle CPU, leaks.

For the repairs the kubelet is stopped, so that each is the first write of a real handover, with the state saved and
every fsync made, but no pod restarts thousands of times. Run as root: python -m benchmarks.agent
"""

import os
import sys
import time
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from podpatch.names import MANIFESTS_FOLDER, PORT
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import REPOSITORY, eventually, run
from tests.e2e.harness.tools import Tools

DRIFTS = int(os.environ.get("DRIFTS", "10000"))
TIMED = 500
IDLE_SECONDS = 120
PATCH = REPOSITORY / "examples/faster-sync.yaml"
LIBRARIES = "import click, ruamel.yaml, structlog, watchdog.observers, time; print('ready', flush=True); time.sleep(99)"
SED_LOOP = f"""
cd {MANIFESTS_FOLDER}
inotifywait -m -e close_write --include 'kube-proxy.manifest' . | while read -r event; do
  sed -i s/iptables-min-sync-period=10s/iptables-min-sync-period=2s/ kube-proxy.manifest
done
"""


def runtime_python(folder):
    """An environment like the image's. With rich at hand, as in the developers', structlog would load it."""
    run(sys.executable, "-m", "venv", folder)
    python = folder / "bin/python"
    locked = REPOSITORY / "requirements/runtime.txt"
    run(python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", locked, timeout=900)
    (next(folder.glob("lib/*/site-packages")) / "podpatch.pth").write_text(str(REPOSITORY / "agent"))
    return python


def status(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])


def mebibytes(pid):
    return status(pid, "VmRSS") / 1024


def cpu_seconds(pid):
    """By the process's own CPU clock, which counts the threads that have ended too."""
    return time.clock_gettime((~pid << 3) | 2)


def footprint(node, pid):
    time.sleep(2)  # files that it has replaced stay open for a moment
    state = node.path("/var/lib/podpatch/state.json").stat().st_size
    descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return f"{mebibytes(pid):.1f} MiB, {status(pid, 'Threads')} threads, {descriptors} descriptors, {state:,} bytes"


def repair_milliseconds(node, times, rest):
    samples = []
    for _ in range(times):
        time.sleep(rest)
        began = time.perf_counter()
        node.manifest.write_bytes(node.stock)
        while b"min-sync-period=2s" not in node.manifest.read_bytes():
            if time.perf_counter() > began + 30:
                raise TimeoutError("the drift was not repaired")
            time.sleep(0.0001)
        samples.append((time.perf_counter() - began) * 1000)
    return samples


def in_cluster(cluster, node):
    """Memory and idle CPU of the DaemonSet's agent, with the kubelet's probes running."""
    cluster.install(PATCH, wait=True)
    node.get(f"http://{node.ip}:{PORT}/metrics")
    ours = [it for it in Path("/proc").glob("[0-9]*") if is_daemonsets_agent(it, node)]
    pid = int(ours[0].name)
    time.sleep(15)
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    result = mebibytes(pid), (cpu_seconds(pid) - before) / IDLE_SECONDS * 1000
    cluster.kubectl("-n", "podpatch", "delete", "daemonset", "podpatch", "--cascade=foreground")
    cluster.remove_node(node)
    return result


def is_daemonsets_agent(process, node):
    try:
        return f"--node-name={node.name}".encode() in (process / "cmdline").read_bytes().split(b"\0")
    except OSError:
        return False


def main():
    tools = Tools()
    with TemporaryDirectory() as folder:
        python = runtime_python(Path(folder))
        with running_cluster(tools) as cluster, cluster.network():
            cluster_memory, idle = in_cluster(cluster, cluster.add_node())
            node = cluster.add_node()  # the first one's kube-proxy belongs to the DaemonSet
            libraries = node.start("libraries", python, "-c", LIBRARIES)
            eventually(lambda: "ready" in libraries.output())
            floor = mebibytes(libraries.pid)

            options = ["-p", PATCH, "--max-repairs=0", f"--listen={node.ip}:{PORT}"]
            agent = node.start("agent", python, "-m", "podpatch", "run", *options)
            node.wait_for("patched")
            node.drift()
            node.wait_for("patched")
            node.get(f"http://{node.ip}:{PORT}/metrics")
            alone = mebibytes(agent.pid)

            node.stop_kubelet()
            cluster.stop_api_server()
            ours = repair_milliseconds(node, 100, 0.05)
            early = footprint(node, agent.pid)
            ours += repair_milliseconds(node, TIMED - 100, 0.05)
            repair_milliseconds(node, DRIFTS - TIMED, 0)
            late = footprint(node, agent.pid)
            agent.stop()

            loop = node.start("sed", "sh", "-c", SED_LOOP)
            eventually(lambda: "Watches established" in loop.output())
            sed = repair_milliseconds(node, TIMED, 0.05)
            image = cluster.images.agent_megabytes()

    print("| what | podpatch | beside | ratio |\n|---|---|---|---|")
    for name, figure in (("median", median), ("p99", lambda samples: quantiles(samples, n=100)[-1])):
        a, b = figure(ours), figure(sed)
        what = f"a foreign write until the patched file is back, {name} of {TIMED}"
        print(f"| {what} | {a:.1f} ms | `inotifywait` and `sed`: {b:.1f} ms | {a / b:.2f} |")
    for name, memory in (("alone", alone), ("in a cluster", cluster_memory)):
        beside = f"the four core libraries, imported: {floor:.1f} MiB"
        print(f"| resident memory, {name} | {memory:.1f} MiB | {beside} | {memory / floor:.2f} |")
    print(f"| idle CPU in a cluster, over {IDLE_SECONDS} s | {idle:.2f} millicores | | |")
    print(f"| process and state after {DRIFTS:,} drifts | {late} | after 100: {early} | |")
    print(f"| the image, uncompressed | {image:.1f} MB | | |")


if __name__ == "__main__":
    main()
