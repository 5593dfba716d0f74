"""What one agent does about the hook's order, and what it brings to the next install."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import digest_of
from podpatch.core.pod.state import Owner
from podpatch.core.rollout.ledger import Ledger, Phase, Rollout, write_ledger
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.removal import Removal, removal_patch
from podpatch.core.rollout.revisions import revision_of
from podpatch.core.rollout.stops import Freeze, Pause, freeze_patch, pause_patch
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.install.packing import pack
from podpatch.names import LEDGER_ANNOTATION, REPORT_ANNOTATION
from podpatch.patch.source import Source
from podpatch.runtime.patches import Patches
from tests.runtime.world import FASTER, STOCK, World

START = datetime(2030, 1, 1, tzinfo=UTC)
ORDER = Removal(daemonset_uid="first", at=START)


def ledger(phase):
    rollout = Rollout(digest=digest_of(FASTER), phase=phase, since=START)
    return {LEDGER_ANNOTATION: write_ledger(Ledger(serial=3, rollouts=(rollout,)))}


class Install:
    """The real planner around the real loop. No coordinator runs, so no wave opens."""

    def __init__(self, world, uid, lease, sources=FASTER):
        self.world, self.node, self.planner = world, NodeView(boot_id="boot"), Planner(AgentConfig("a", sources))
        self.revisions = (replace(revision_of(1, sources, Strategy()), daemonset_uid=uid),)
        self.lease = LeaseView(version=1, uid=uid, annotations=lease) if lease else LeaseView()
        world.sources = Patches((), pack(sources)).current()
        world.restart_agent()

    def annotate(self, patch):
        self.lease = replace(self.lease, version=self.lease.version + 1, annotations=self.lease.annotations | patch)

    def run(self, seconds=20):
        for _ in range(seconds):
            self.world.tick(1)
            loop = self.world.loop
            known = PlannerInput(node=self.node, lease=self.lease, revisions=self.revisions, reachable=True)
            inputs = replace(known, report=loop.report, remembered=loop.shared.current.remembered)
            self.plan = self.planner.plan(inputs, self.world.now, START + timedelta(seconds=self.world.now))
            self.world.cluster = self.plan.view
            if update := self.plan.status_update:
                annotations = {REPORT_ANNOTATION: update.annotation} if update.annotation else {}
                condition = {} if update.condition.get("$patch") == "delete" else update.condition
                self.node = replace(self.node, annotations=annotations, condition=condition)
        return self


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, owner=Owner.DAEMONSET)
    yield world
    world.stop_agent()


def state_files(world):
    return [path.name for path in world.settings["state"].iterdir()]


def test_a_patched_node_waits_for_its_wave(world):
    assert world.settle(FASTER) == "patched"
    install = Install(world, "first", ledger(Phase.COMPLETE) | removal_patch(replace(ORDER, all_reverted=True))).run()
    assert world.pod.asks == "revert"
    assert world.manifest.read_bytes() != STOCK
    assert REPORT_ANNOTATION in install.node.annotations


def test_the_report_goes_once_all_are_reverted_and_comes_back_for_a_second_run(world):
    install = Install(world, "first", ledger(Phase.COMPLETE)).run()
    for _ in range(2):
        install.annotate(removal_patch(ORDER))
        assert '"state_deleted":true' in install.run().node.annotations[REPORT_ANNOTATION]
        install.annotate(removal_patch(replace(ORDER, all_reverted=True)))
        assert (install.run().node.annotations, install.node.condition) == ({}, {})
    assert state_files(world) == []


@pytest.mark.parametrize("text", ["apiVersion: podpatch/v1\npod: absent\nflags: {v: 1}", "not a patch"])
def test_patches_that_never_applied_do_not_hold_up_an_uninstall(world, text):
    install = Install(world, "first", ledger(Phase.PENDING), (Source("a.yaml", text),)).run()
    install.annotate(removal_patch(ORDER))
    install.run()
    assert (world.loop.report.state_deleted, world.loop.report.problem) == (True, "")


def test_an_order_for_an_earlier_daemonset_is_ignored(world):
    assert Install(world, "second", ledger(Phase.COMPLETE) | removal_patch(ORDER)).run().plan.view.switch is Switch.RUN


@pytest.mark.parametrize(
    ("lease", "state"),
    [
        (ledger(Phase.COMPLETE) | pause_patch(Switch.PAUSE, Pause()), "paused"),
        (ledger(Phase.COMPLETE) | freeze_patch(Freeze()), "waiting"),
        (ledger(Phase.HALTED), "held"),
    ],
    ids=["pause", "freeze", "halt"],
)
def test_stops_and_failures_outlast_the_namespace(world, lease, state):
    first = Install(world, "first", lease).run()
    first.annotate(removal_patch(ORDER))
    first.run()
    assert (world.loop.report.state_deleted, world.stored, state_files(world)) == (True, {}, ["state.json"])

    world.cluster = replace(world.cluster, switch=None, remembered=None, target=None, approvals={})
    second = Install(world, "second", None).run()
    assert second.plan.situation.must_restore
    assert (world.pod.state, world.pod.asks, world.manifest.read_bytes()) == (state, "", STOCK)


def test_podpatch_uninstall_forgets_them(world):
    install = Install(world, "first", ledger(Phase.HALTED) | removal_patch(ORDER)).run()
    install.annotate(pause_patch(Switch.UNINSTALL, Pause()))
    install.run()
    assert state_files(world) == []
