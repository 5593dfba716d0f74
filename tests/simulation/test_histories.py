"""Random commands and faults, with the six invariants checked from outside. The model check has the same ones.

PODPATCH_SEEDS=200 tries more histories.
"""

import os
from collections import Counter

import pytest

from podpatch.cluster.transport.api import LEASE
from podpatch.core.pod.phases import Purpose
from tests.runtime.world import STOCK
from tests.simulation.patches import CRASH, HANG, PROVIDERS, A, B, C

PATCHES = {"A": A, "B": B, "C": C, "crash": CRASH, "hang": HANG}
BUDGET = 2
LAG = 12  # seconds in which a node may still act on what it knew, with the slowest API server here
STEPS = 14


class History:
    def __init__(self, fleet):
        self.fleet, self.chance = fleet, fleet.chance
        self.desired = "A"
        self.stops = {}  # since when all nodes are paused, reverted or frozen
        self.bad = {}  # by patch: its phase, and since when
        self.allowed_failures = Counter()
        self.disturbed = {}  # by node: when a fault last ended there
        self.worked = {}  # by node: the patch that last worked there
        self.seen_starts = Counter()
        self.steps = []

    # Commands and faults.

    def apply(self):
        self.desired = self.chance.choice(list(PATCHES))
        self.fleet.apply(PATCHES[self.desired])
        return self.desired

    def rollback(self):
        if self.fleet.podpatch("rollback", expect=None).exit_code == 0:
            self.bad[self.desired] = ("RolledBack", self.fleet.now)

    def retry(self):
        if self.fleet.podpatch("retry", expect=None).exit_code == 0:
            self.bad.pop(self.desired, None)
            self.allowed_failures[self.desired] += 2

    def promote(self):
        self.fleet.podpatch("promote", expect=None)

    def stop(self):
        words = self.chance.choice([("pause",), ("pause", "--revert"), ("freeze",)])
        if self.fleet.podpatch(*words, "--all", expect=None).exit_code == 0:
            self.stops[words[0]] = self.fleet.now
        return words

    def resume(self):
        if self.fleet.podpatch("resume", "--all", expect=None).exit_code == 0:
            self.stops.pop("freeze" if "freeze" in self.stops else "pause", None)

    def delete_lease(self):
        self.fleet.run(LAG)  # an order that no agent has seen is lost with the Lease
        if LEASE in self.fleet.api.objects:
            self.fleet.api.remove(LEASE)
            self.fleet.until(lambda: self.fleet.ledger.restored_at, limit=90)

    def disturb_a_node(self):
        fleet, machine = self.fleet, self.chance.choice(list(self.fleet.nodes.values()))
        fault = self.chance.choice(["reboot", "drift", "kill", "cut off", "replace"])
        self.disturbed[machine.name] = fleet.now
        match fault:
            case "reboot":
                fleet.reboot(machine)
            case "drift":
                machine.overwrite(STOCK)
            case "kill":
                machine.kill_agent()
            case "cut off" if not any(other.is_cut_off for other in fleet.nodes.values() if other is not machine):
                fleet.cut_off(machine, not machine.is_cut_off)
            case "replace":
                fleet.delete(machine)
                name = f"{machine.name.partition('-')[0]}-{len(self.steps) + 10}"
                fleet.add(name, new=True, pool=name.partition("-")[0])
                self.disturbed[name] = fleet.now
                self.allowed_failures.update(["crash", "hang"])  # a deleted node may take its failure with it
        return fault, machine.name

    def step(self):
        actions = [self.apply] * 4 + [self.disturb_a_node] * 4 + [self.rollback, self.resume] * 2
        action = self.chance.choice([*actions, self.retry, self.promote, self.stop, self.delete_lease])
        self.steps.append((round(self.fleet.now - 1000), action.__name__, action()))
        print("STEP", self.steps[-1])
        self.fleet.run(self.chance.choice([0.5, 3, 10, 25, 45]))
        if not any(self._was_disturbed(machine) for machine in self.fleet.nodes.values()):
            self.check_that_a_success_is_true()

    # The invariants.

    def watch(self):
        fleet = self.fleet
        for name, sources in PATCHES.items():
            rollout = fleet.rollout(sources)
            is_retried = self.steps and any(
                step[1] == "retry" and fleet.now < 1000 + step[0] + 45 for step in self.steps
            )
            if rollout.is_bad and not is_retried:
                self.bad.setdefault(name, (rollout.phase, fleet.now))
        for machine in fleet.nodes.values():
            if machine.is_cut_off or not machine.agent:
                self.disturbed[machine.name] = fleet.now
            for name in machine.started[self.seen_starts[machine.name] :]:
                self.seen_starts[machine.name] += 1
                self._check_start(machine, name)
            if machine.pod and machine.pod.stable and machine.runs != PROVIDERS:
                self.worked[machine.name] = machine.runs
        changing = [it.name for it in fleet.nodes.values() if it.attempt and it.attempt.purpose is not Purpose.REPAIR]
        assert len([name for name in changing if not self._was_disturbed(fleet.nodes[name], 90)]) <= BUDGET

    def _check_start(self, machine, name):
        now, is_its_own = self.fleet.now, name == self.worked.get(machine.name)
        if name == PROVIDERS:
            return
        phase, since = self.bad.get(name, (None, now))
        if now > since + LAG:
            may_keep_it = phase == "Halted" or self._was_disturbed(machine)
            assert is_its_own, f"{machine.name} has moved to {name}, which is {phase}"
            assert may_keep_it, f"{machine.name} has started {name} again, which is {phase}"
        if "pause" in self.stops and now > self.stops["pause"] + LAG:
            assert is_its_own, f"{machine.name} has moved to {name} in a pause"
        was_desired = name == self.desired or any(it[2] == name and now < 1000 + it[0] + 120 for it in self.steps)
        rollout = self.fleet.rollout(PATCHES[name])
        has_completed = bool(rollout.completed or rollout.completed_everywhere)
        assert is_its_own or was_desired or has_completed, f"{machine.name} has gone back to {name}"
        if "freeze" in self.stops and now > self.stops["freeze"] + LAG:
            assert is_its_own or has_completed, f"{machine.name} has moved to {name} in a freeze"
        if name in ("crash", "hang"):
            assert len(set(self.fleet.starts_of(name))) <= 2 + self.allowed_failures[name]

    def _was_disturbed(self, machine, seconds=LAG + 10):
        return self.fleet.now < self.disturbed.get(machine.name, 0) + seconds

    def check_that_a_success_is_true(self):
        if self.fleet.podpatch("status", expect=None).exit_code == 0:
            assert set(self.fleet.running) == {self.desired}
        phase, since = self.bad.get(self.desired, (None, 0))
        if phase == "Halted" and self.fleet.now > since + LAG and not self.stops:
            assert not self.fleet.daemonset.has_rolled_out

    def check_that_it_settles(self):
        fleet = self.fleet
        for machine in fleet.nodes.values():
            if machine.is_cut_off:
                fleet.cut_off(machine, False)
        self.stops.clear()
        fleet.podpatch("resume", "--all", "--force", expect=None)

        def has_settled():
            rollout, ledger = fleet.rollout(PATCHES[self.desired]), fleet.ledger
            is_idle = all(it.report and it.report.settled and it.kubelet.works for it in fleet.nodes.values())
            left = not any(
                fleet.rollout(PATCHES[name]).phase == "RolledBack" for name in set(fleet.running) - {PROVIDERS}
            )
            return is_idle and left and not ledger.open_waves and (rollout.is_bad or rollout.phase == "Complete")

        fleet.run(LAG + 30)
        fleet.until(has_settled)
        fleet.run(LAG)
        if not fleet.rollout(PATCHES[self.desired]).is_bad:
            assert fleet.all_run(self.desired)
            fleet.podpatch("status")


@pytest.mark.parametrize("fleet", range(int(os.environ.get("PODPATCH_SEEDS", "4"))), indirect=True)
def test_the_invariants_hold_through_any_history(fleet):
    fleet.with_nodes(2, "first", pool="first")
    fleet.with_nodes(2, "rest", pool="rest")
    fleet.roll_out(A, stages=("pool=first",), bake="15s", spread="5s", max_unavailable=BUDGET)
    fleet.api.slow_share = fleet.chance.choice([0, 0.2])
    history = History(fleet)
    history.watch()
    fleet.after_tick = history.watch
    for _ in range(STEPS):
        history.step()
    history.check_that_it_settles()
