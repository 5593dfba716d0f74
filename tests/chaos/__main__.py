"""Rolls out good and bad changes on a real cluster while faults land on it. See docs/contributing.md."""

import os
import random
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tests.chaos import invariants, plan
from tests.chaos.faults import Faults
from tests.chaos.observer import Observer
from tests.e2e.harness.agent import patch
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.tools import CACHE, CannotRun, Tools

ROLLOUT_SECONDS = 180  # from the last fault


class ChaosRun:
    def __init__(self, cluster, folder):
        self.counts = Counter()
        self.steps = []
        self._cluster, self._folder = cluster, folder
        self._faults = Faults(cluster)
        self.observer = Observer(cluster, self._faults, self.note)

    def note(self, text, shown=True):
        self.steps.append(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}")
        if shown:
            print(self.steps[-1], flush=True)

    def roll_out(self, change):
        frozen = None if change.frozen_node is None else self._faults.nodes[change.frozen_node]
        if frozen:
            self._cluster.podpatch("freeze", frozen.name)
            self.counts["freezes"] += 1
            self.note(f"froze {frozen.name}")
        self._install(change)
        canary = eventually(lambda: self._first_with(change), f"a node to try {change.name}", every=0.02, timeout=120)
        self.note(f"  {canary.name} is the canary")
        index = self._faults.nodes.index(canary)
        for fault in change.faults:
            time.sleep(fault.delay)
            if done := self._faults.inject(fault, index):
                self.counts[f"faults: {fault.kind}"] += 1
                self.note(f"  {done}")
        if frozen in self._faults.nodes:
            self._cluster.podpatch("resume", frozen.name)
            self.note(f"  resumed {frozen.name}")
        eventually(lambda: self._has_ended(change), f"the end of {change.name}", every=0.5, timeout=ROLLOUT_SECONDS)
        self.counts["good changes" if change.is_good else "bad changes"] += 1
        if not change.is_good:
            reached = invariants.nodes_reached(change, self.observer.proxies(self._cluster.nodes))
            self.counts[f"bad changes that ran on {len(reached)} of the nodes"] += 1

    def _install(self, change):
        file = self._folder / f"{change.name}.yaml"
        flags = {"iptables-min-sync-period": change.period} | plan.BAD_FLAGS.get(change.kind, {})
        file.write_text(patch(flags=flags, timeout="30s" if change.is_good else "8s", canary_soak="4s"))
        options = ["--spread=2s", f"--max-unavailable={'100%' if change.all_agents_at_once else 1}"]
        options += ["--stage=pool=a", "--bake=3s"] if change.staged else []
        self.counts["staged changes"] += change.staged
        with self.observer.rolling_out:
            self._cluster.install(file, *options)
            self.observer.changes[change.name], self.observer.status = change, None
        self.note(f"{change.name} ({change.kind}): {' '.join(options)}")

    def _first_with(self, change):
        flag = f"min-sync-period={change.period}".encode()
        return next((node for node in self._faults.nodes if flag in node.manifest.read_bytes()), None)

    def _has_ended(self, change):
        """A failed assert means "not yet", and is the message if time runs out."""
        status, nodes = self.observer.status, self._faults.nodes
        broken = list(invariants.nodes_without_a_working_pod(self.observer.changes, self.observer.proxies(nodes)))
        assert not broken, broken
        assert status, "no status"
        states = {node["name"]: node["state"] for node in status["nodes"]}
        assert states.keys() == {node.name for node in nodes}, states
        assert status["ok"] or not change.is_good, states
        text = self._cluster.podpatch("status", check=False)
        if not change.is_good:
            stalled = not change.all_agents_at_once and "has stalled" in text.stdout
            assert status["condemned"] or stalled, f"the rollout is not halted: {states}"
            assert set(states.values()) <= {"rolled-back", "held", "outdated"}, states
        return text.returncode == (0 if change.is_good else 1)


@click.command()
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: a random one.")
@click.option("--minutes", type=click.FloatRange(min=0), default=30, help="No change starts after this long.")
def main(seed, minutes):
    print(f"seed {seed}", flush=True)
    with running_cluster(Tools()) as cluster, cluster.network(), TemporaryDirectory() as folder:
        os.environ.update(cluster.environment)
        run, began = ChaosRun(cluster, Path(folder)), time.monotonic()
        violations, keep_in = run.observer.violations, CACHE / f"failures/chaos-{seed}"
        with run.observer:
            for change in plan.changes(seed):
                try:
                    run.roll_out(change)
                except AssertionError as error:
                    violations.append(str(error))
                if violations or time.monotonic() > began + minutes * 60:
                    break
        if violations:
            for title, tail in cluster.log_tail(keep_in).items():
                print(f"\n--- {title}\n{tail}")
            (keep_in / "steps.log").write_text("\n".join(run.steps))
            print("\n--- the steps", *run.steps, sep="\n")

    counts = run.counts | Counter({"successes checked": run.observer.successes_checked})
    print(f"\n| seed {seed}, {(time.monotonic() - began) / 60:.1f} minutes | count |\n|---|---|")
    for what, how_many in (*sorted(counts.items()), ("violations", len(violations))):
        print(f"| {what} | {how_many} |")
    if violations:
        sys.exit("\n".join([*violations, f"The logs are in {keep_in}. For the same steps: make chaos SEED={seed}"]))


if __name__ == "__main__":
    try:
        main()
    except CannotRun as error:
        sys.exit(str(error))
