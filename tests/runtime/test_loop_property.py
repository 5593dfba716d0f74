"""Seeded random histories of a node, with podpatch's promises checked after every pass of the real loop."""

import os
import random
import re

import pytest

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.changes import parse
from tests.runtime.world import CRASH, FASTER, FASTEST, NO_IMAGE, NO_SYNC, STOCK, TOO_BIG, Killed, World

SEEDS = int(os.environ.get("PODPATCH_TEST_SEEDS", "20"))
GOOD = {FASTER: "--iptables-min-sync-period=2s", FASTEST: "--iptables-min-sync-period=1s"}
BAD = (CRASH, NO_SYNC, NO_IMAGE, TOO_BIG)


class History:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.provider = self.base = STOCK
        world.after_pass = self.check_promises

    def check_promises(self):
        world = self.world
        assert [path.name for path in world.manifest.parent.glob("[!.]*")] == ["kube-proxy.manifest"]
        command = parse(world.manifest.read_bytes(), world.manifest.name).pod["spec"]["containers"][0]["command"][-1]
        flags = re.findall(r" --([a-z-]+)", command)
        assert len(flags) == len(set(flags)), "patched twice"
        record = world.stored.get("kube-proxy")
        assert (record.base if record else world.manifest.read_bytes()) == self.base, "the base is lost"
        if any(pod.state == "patched" for pod in world.loop.report.pods):
            assert world.runs(GOOD[world.sources]), "a success that was not seen"

    def drift(self):
        self.base = self.provider
        self.world.write(self.provider)

    def upgrade(self):
        self.provider = STOCK.replace(b"gke.1", b"gke.%d" % self.random.randrange(2, 4))
        self.drift()

    def edit_outside_the_patches(self):
        level = f"--v={self.random.randrange(3, 6)}"
        self.base = re.sub(rb"--v=\d", level.encode(), self.base)
        self.world.write(re.sub(r"--v=\d", level, self.world.text).encode())

    def edit_inside_the_patches(self):
        self.world.write(re.sub(r"min-sync-period=[12]s", "min-sync-period=7s", self.world.text).encode())

    def change_patches(self):
        self.world.sources = self.random.choice([*GOOD, *GOOD, *BAD, ()])

    def restart(self):
        self.world.restart_agent()

    def reboot(self):
        self.world.reboot()

    def reboot_with_new_etc(self):
        self.world.reboot()
        self.drift()

    def pause_or_resume(self):
        self.world.order(switch=Switch.RUN if self.world.cluster.switch is Switch.PAUSE else Switch.PAUSE)

    def live(self):
        events = [self.drift, self.upgrade, self.edit_outside_the_patches, self.edit_inside_the_patches]
        events += [self.change_patches] * 3 + [
            self.restart,
            self.reboot,
            self.reboot_with_new_etc,
            self.pause_or_resume,
        ]
        self.change_patches()
        for _ in range(12):
            event = self.random.choice(events)
            print(event.__name__)
            event()
            self.pass_time()

    def pass_time(self):
        world = self.world
        world.disk.operations_left = self.random.choice([None, self.random.randrange(20)])
        try:
            world.run(self.random.choice([0.25, 0.5, 1, 2, 4]))
        except Killed:
            print("killed")
            world.reboot() if self.random.random() < 0.3 else world.restart_agent()
            world.disk.operations_left = None
            world.tick()
        world.disk.operations_left = None


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_promises_hold_through_any_history(tmp_path, monkeypatch, seed):
    world = World(tmp_path, monkeypatch, max_repairs=0)
    history = History(world, seed)
    history.live()

    world.order(switch=Switch.RUN)
    world.until(lambda: world.settle() not in ("sick", "failed") and world.kubelet.works)
    state = world.settle()
    if world.sources in GOOD:
        assert state == "patched"
        assert world.runs(GOOD[world.sources])
        assert world.runs(re.search(r"--v=\d", history.base.decode())[0])
    elif world.sources:
        assert state == "rolled-back"
    assert "nudge" not in world.text

    world.order(switch=Switch.REVERT)
    world.settle()
    assert world.manifest.read_bytes() == history.base
    world.until(lambda: world.kubelet.works)
    world.stop_agent()
