"""What `podpatch diff` costs beside its peers, and how rendering grows with its input. Prints Markdown tables.

Each time is the least CPU time of several runs, which a busy machine disturbs least. Run: python -m benchmarks.offline
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from podpatch.manifest.pod import read_manifest
from podpatch.patch.document import MAX_PATCHES, load_patches
from podpatch.patch.render import render
from podpatch.patch.source import Source
from tests.e2e.harness.tools import Tools
from tests.patch.large_patches import OPERATIONS, PATCH_SETS, preview, preview_set, sources

ROOT = Path(__file__).parents[1]
MANIFEST = ROOT / "tests/fixtures/kube-proxy.manifest"
PATCH = ROOT / "examples/faster-sync.yaml"
PODPATCH = str(Path(sys.executable).with_name("podpatch"))
LARGEST_REAL_MANIFEST = 11 * 1024
RUNS = 15


def process_seconds(command: list[str], exit_code: int, environment: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, env=environment, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != exit_code or done.stderr:
        sys.exit(f"{command[0]} failed: {done.stderr.decode()}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def whole_processes() -> None:
    line = read_manifest(MANIFEST.read_bytes(), "").pod["spec"]["containers"][0]["command"][2]
    operation = {"op": "replace", "path": "/spec/containers/0/command/2", "value": line.replace("=10s", "=2s")}
    commands = {
        'python -c "import click, ruamel.yaml"': [sys.executable, "-c", "import click, ruamel.yaml"],
        "podpatch diff": [PODPATCH, "diff", "-p", str(PATCH), str(MANIFEST)],
        "yq": ["yq", '.spec.containers[0].command[2] |= sub("=10s", "=2s")', "-pyaml", "-oyaml", str(MANIFEST)],
        "kubectl patch --local": [
            *("kubectl", "patch", "--local", "-oyaml", "--type=json", "-p", json.dumps([operation])),
            *("-f", str(MANIFEST)),
        ],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": str(Tools().bin), "HOME": home}  # no kubeconfig, and bytecode is kept
        for _ in range(RUNS):  # in turns, so that a busy moment hits all alike
            for name in times:
                times[name].append(process_seconds(commands[name], int(name == "podpatch diff"), environment))
    imports = min(next(iter(times.values())))
    print("| one flag changed | CPU time | times the imports |\n|---|---|---|")
    for name in commands:
        print(f"| `{name}` | {min(times[name]) * 1000:.0f} ms | {min(times[name]) / imports:.2f} |")


def manifest_of(size: int) -> bytes:
    """The sample, grown by mounts and their volumes."""
    data, number = MANIFEST.read_bytes(), 0
    while len(data) < size:
        number += 1
        mount = f"    volumeMounts:\n    - mountPath: /mnt/{number}\n      name: extra-{number}\n"
        volume = f"  - name: extra-{number}\n    hostPath:\n      path: /srv/{number}\n"
        data = data.replace(b"    volumeMounts:\n", mount.encode()) + volume.encode()
    return data


def patches_of(count: int) -> list[Source]:
    """Each sets a flag and merges a field of its own."""
    text = PATCH.read_text() + "merge:\n  metadata:\n    labels:\n      patch-{}: applied\n"
    return [Source(f"{number}.yaml", text.format(number)) for number in range(count)]


def cost(data: bytes, patches: list[Source]) -> tuple[float, int]:
    """CPU seconds, and the most bytes that Python held at once."""
    seconds = []
    for _ in range(5):
        start = time.process_time()
        render(read_manifest(data, ""), load_patches(patches))
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    render(read_manifest(data, ""), load_patches(patches))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def growth() -> None:
    print("| manifest | patches | CPU time to read and render | peak memory |\n|---|---|---|---|")
    for scale, count in ((1, 1), (10, 1), (1, 10), (1, 100)):
        data, patches = manifest_of(scale * LARGEST_REAL_MANIFEST), patches_of(count)
        seconds, peak = cost(data, patches)
        print(f"| {len(data) // 1024} KiB | {count} | {seconds * 1000:.0f} ms | {peak / 2**20:.1f} MiB |")


def milliseconds(work: Callable[[int], object], count: int) -> str:
    return f"{min(timeit.repeat(partial(work, count), timer=time.process_time, repeat=3, number=1)) * 1000:,.0f} ms"


def beside_kubectl(name: str) -> str:
    """Whole processes, on the largest patch. kubectl has only `merge` and `jsonPatch`."""
    base, body_of, most = OPERATIONS[name]
    body = body_of(most)
    [(key, value)] = body.items()
    if key not in ("merge", "jsonPatch"):
        return ""
    with tempfile.TemporaryDirectory() as home:
        manifest, ours, theirs = (Path(home, it) for it in ("pod.yaml", "ours.json", "theirs.json"))
        manifest.write_bytes(base.data)
        ours.write_text(sources(base, [body])[0].text)
        theirs.write_text(json.dumps(value))
        kind = "strategic" if key == "merge" else "json"
        commands = (
            [PODPATCH, "render", f"--patches={ours}", str(manifest)],
            ["kubectl", "patch", "--local", "-oyaml", f"--type={kind}", f"--patch-file={theirs}", f"-f={manifest}"],
        )
        environment = {"PATH": str(Tools().bin), "HOME": home}
        podpatch, kubectl = (min(process_seconds(it, 0, environment) for _ in range(3)) for it in commands)
    return f"{podpatch / kubectl:.2f}"


def operations() -> None:
    print("| operation | 100 entries | 1,000 entries | the most allowed | `render` of that, times `kubectl patch` |")
    print("|---|---|---|---|---|")
    for name, (_, _, most) in OPERATIONS.items():
        small, medium, large = (milliseconds(partial(preview, name), count) for count in (100, 1000, most))
        print(f"| {name} | {small} | {medium} | {large} for {most:,} | {beside_kubectl(name)} |")
    for name in PATCH_SETS:
        small, large = (milliseconds(partial(preview_set, name), count) for count in (100, MAX_PATCHES))
        print(f"| {name} | {small} | {large} | | |")


if __name__ == "__main__":
    whole_processes()
    print()
    growth()
    print()
    operations()
