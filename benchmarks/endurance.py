"""Whether one process stays the same size over 1,000 changes and 1,000 repairs. Prints a Markdown table.

The loop, the manifest, the state file and the log are real. The kubelet, kube-proxy and the clock are the model of
tests/runtime, so this takes minutes and needs no root. Every change is new, and every tenth crashes and is rolled back.
benchmarks/agent.py has the repairs of a real agent, threads included. Run: python -m benchmarks.endurance
"""

import gc
import os
import sys
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from podpatch.core.rollout.report_annotation import ReportAnnotation, write_report
from podpatch.manifest import pod
from podpatch.runtime import logs
from podpatch.runtime.metrics import metrics_page
from tests.runtime.world import STOCK, World, patch

ROUNDS = int(os.environ.get("ROUNDS", "1000"))
# By then each cache and each list in the state is full.
WARM_UP = 200


def change_and_repair(world, number):
    crashes = number % 10 == 5
    flag = f"kubeconfig: /crash-{number}" if crashes else f"iptables-min-sync-period: {number}ms"
    sources = patch(f"flags: {{{flag}}}", soak="0s")
    outcome = "rolled-back" if crashes else "patched"
    assert world.settle(sources) == outcome, world.loop.report
    world.write(STOCK)
    assert world.settle() == outcome, world.loop.report
    assert world.pod.repairs == number, world.loop.report
    metrics_page(world.loop.report, tainted=False)
    write_report(ReportAnnotation(report=world.loop.report))
    world.kubelet.forget_old_pods()


def footprint(world):
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return {
        "resident memory, with the model's, in KiB": resident // 1024,
        "blocks that Python has allocated": sys.getallocatedblocks(),
        "open descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "the state folder, in bytes": sum(file.stat().st_size for file in world.settings["state"].iterdir()),
    }


def main():
    uncached = pod.first_document
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patcher, Path(os.devnull).open("w") as log:
        world = World(Path(folder), patcher, max_repairs=0)
        patcher.setattr(pod, "first_document", uncached)  # the tests' cache would look like a leak
        footprints = []
        with redirect_stderr(log):
            logs.configure()
            for number in range(1, ROUNDS + 1):
                change_and_repair(world, number)
                if number in (WARM_UP, ROUNDS):
                    footprints.append(footprint(world))
        world.stop_agent()

    early, late = footprints
    print(f"| what | after {ROUNDS:,} changes and as many repairs | after {WARM_UP} | ratio |\n|---|---|---|---|")
    for name in late:
        print(f"| {name} | {late[name]:,} | {early[name]:,} | {late[name] / early[name]:.3f} |")


if __name__ == "__main__":
    main()
