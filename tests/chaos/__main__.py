"""Rolls out good and bad changes on a real cluster while commands and faults land on it. See docs/contributing.md."""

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
from tests.chaos.observer import Observer, on_disk
from tests.e2e.harness.agent import patch
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.tools import CACHE, CannotRun, Tools

ROLLOUT_SECONDS = 180  # from the last fault
STOP_SECONDS = 8  # from the last fault until `resume`, for a node to ignore the stop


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
        story = self.observer.story
        can_freeze = change.command == "freeze" and story.changes  # only once podpatch is installed
        frozen = self._faults.nodes[change.node].name if can_freeze else None
        if frozen:
            self._stop("freeze", frozen)
        self._install(change)
        canary = self._wait_for_canary(change)
        if change.command.endswith("--all"):
            self._stop(change.command.split()[0], "--all")
        if change.command.startswith("rollback"):
            self._roll_back(change)
        for fault in change.faults:
            time.sleep(fault.delay)
            if done := self._faults.inject(fault, canary):
                self.counts[f"faults: {fault.kind}"] += 1
                self.note(f"  {done}")
        if story.stopped_since:
            self._resume(frozen or "--all")
        self._wait_for_the_end(change)
        if story.is_rolled_back:
            assert "nothing more changes" in self._command("rollback").stdout, "2: a second rollback changes something"
        if change.command.endswith("retry"):
            self._command("retry", then=lambda: story.begin(change))
            self._wait_for_canary(change)
            self._wait_for_the_end(change)
        story.known_good = story.heading_for
        self.counts["good changes" if change.is_good else "bad changes"] += 1

    def _install(self, change):
        file = self._folder / f"{change.name}.yaml"
        flags = {"iptables-min-sync-period": change.period} | plan.BAD_FLAGS.get(change.kind, {})
        file.write_text(patch(flags=flags, timeout="30s" if change.is_good else "8s", canary_soak="4s"))
        options = ["--spread=2s", f"--max-unavailable={change.max_unavailable}"]
        options += ["--stage=pool=a", "--bake=3s"] if change.staged else []
        self.counts["staged changes"] += change.staged
        with self.observer.commanding:
            self._cluster.install(file, *options)
            self.observer.story.begin(change)
            self.observer.status = None
        self.note(f"{change.name} ({change.kind}): {' '.join(options)}")

    def _command(self, *words, then=lambda: None):
        with self.observer.commanding:
            result = self._cluster.podpatch(*words)
            then()
            self.observer.status = None
        self.counts[f"commands: {words[0]}"] += 1
        self.note(f"  podpatch {' '.join(words)}")
        return result

    def _stop(self, command, nodes):
        self._command(command, nodes, then=lambda: self.observer.story.stopped_since.update({nodes: time.monotonic()}))
        time.sleep(1)  # for some agent to hear of it. Nobody could restore an order that nobody has seen

    def _resume(self, nodes):
        def shows_the_stop():
            status = self.observer.status
            stopped = [status] if nodes == "--all" else [node for node in status["nodes"] if node["name"] == nodes]
            return all(it["pause"] or it["freeze"] for it in stopped)

        time.sleep(STOP_SECONDS)
        self.observer.status = None
        eventually(lambda: self.observer.status and shows_the_stop(), "invariant 4: `status` to show the stop")
        if nodes == "--all" or any(node.name == nodes for node in self._faults.nodes):
            self._command("resume", nodes, then=self.observer.story.stopped_since.clear)
        self.observer.story.stopped_since.clear()

    def _roll_back(self, change):
        def rolled_back():
            story.is_rolled_back, story.bad_since[change.period] = True, time.monotonic()

        def reached():
            return sum(change.period in proxy.working for proxy in self.observer.proxies().values())

        story = self.observer.story
        eventually(lambda: reached() > change.node, f"invariant 5: {change.name} to spread", timeout=ROLLOUT_SECONDS)
        self._command("rollback", then=rolled_back)
        time.sleep(1)  # as for a stop

    def _wait_for_canary(self, change):
        """Returns its index."""

        def with_change():
            return [index for index, node in enumerate(self._faults.nodes) if on_disk(node) == change.period]

        index = eventually(with_change, f"invariant 5: a node to try {change.name}", every=0.02, timeout=120)[0]
        self.note(f"  {self._faults.nodes[index].name} is the canary")
        return index

    def _wait_for_the_end(self, change):
        story = self.observer.story

        def has_ended():
            """A failed assert means "not yet", and is the message if time runs out."""
            status = self.observer.status
            assert status, "no status"
            unsettled = list(invariants.unsettled(story, status, self.observer.proxies()))
            assert not unsettled, unsettled
            succeeds = status["phase"] == "Complete"
            assert self._cluster.podpatch("status", check=False).returncode == int(not succeeds), "6: the exit code"
            return status["phase"]

        self.observer.status = None
        phase = eventually(has_ended, f"the end of {change.name}", every=0.5, timeout=ROLLOUT_SECONDS)
        self.note(f"  {phase}")
        if phase == "Halted":
            assert self._cluster.rollout(seconds=1, check=False).returncode, "6: `kubectl rollout status` succeeds"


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

    counts = run.counts | Counter(
        {"successes checked": run.observer.successes_checked, "moves checked": run.observer.moves_checked}
    )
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
