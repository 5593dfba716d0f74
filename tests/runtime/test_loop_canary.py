"""The node's loop joined to the real Planner, with the Lease in memory."""

from datetime import UTC, datetime

import pytest

from podpatch.core.cluster_view import ClusterView
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.revisions import list_revisions
from podpatch.core.rollout.spread import share
from podpatch.core.rollout.verdicts import CanaryAttempt, Verdict, write_verdicts
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import SWITCH_ANNOTATION, VERDICTS_ANNOTATION
from tests.runtime.world import CRASH, FASTER, FASTEST, NO_SYNC, STOCK, patch

LAST_IN_THE_SPREAD = max((f"node-{number}" for number in range(20)), key=share)


class Cluster:
    def __init__(self, world):
        self.world, self.annotations, self.verdicts, self.history, self.reachable = world, {}, {}, {}, True
        world.after_pass = self.answer

    def deploy(self, sources, spread=30):
        self.history[len(self.history)] = sources
        self.planner, self.revisions = Planner(AgentConfig(LAST_IN_THE_SPREAD, sources, spread)), None
        self.world.sources, self.world.cluster = sources, ClusterView(approvals={})
        self.world.restart_agent()
        self.world.tick()

    def answer(self):
        world = self.world
        for _ in range(2):  # once to write, and once to read what was written
            annotations = {VERDICTS_ANNOTATION: write_verdicts(self.verdicts), **self.annotations}
            lease = LeaseView(version="1", annotations=annotations, verdicts=self.verdicts, read_at=world.now)
            facts = {"node": NodeView(), "lease": lease, "revisions": self.revisions, "reachable": self.reachable}
            plan = self.planner.plan(
                PlannerInput(report=world.loop.report, **facts), world.now, datetime.fromtimestamp(world.now, UTC)
            )
            self.verdicts = self.verdicts if plan.verdicts is None else plan.verdicts
            if plan.list_revisions:
                self.revisions = list_revisions(self.history, world.sources, world.now)
        world.cluster = plan.view

    @property
    def results(self):
        return [attempt.result for verdict in self.verdicts.values() for attempt in verdict.attempts]


@pytest.fixture
def cluster(world):
    return Cluster(world)


@pytest.mark.parametrize("bad", [CRASH, NO_SYNC])
def test_a_fleet_wide_revert_frees_the_canary_without_waiting_for_its_turn(world, cluster, bad):
    cluster.deploy(bad)
    world.until(lambda: world.pod.trying)
    cluster.annotations = {SWITCH_ANNOTATION: "revert"}
    assert world.until(lambda: world.manifest.read_bytes() == STOCK) < 2


def test_another_writer_that_edits_faster_than_the_soak_meets_the_back_off(world, cluster):
    cluster.deploy(FASTER)
    for _ in range(10):
        world.until(lambda: "must keep running" in world.pod.reason)
        world.edit("min-sync-period=2s", "min-sync-period=5s")
        world.tick()
    world.edit("min-sync-period=2s", "min-sync-period=5s")
    assert world.settle() == "contested"
    assert world.kubelet.works


@pytest.mark.parametrize("folder", ["manifests", "state"])
def test_a_node_that_cannot_write_says_so_and_uses_none_of_the_changes_attempts(world, cluster, folder):
    world.disk.full.add(world.settings[folder])
    cluster.deploy(FASTER)
    world.run(30)
    assert (world.pod.state, cluster.results) == ("blocked", [])
    assert "No space left" in world.pod.reason
    assert list(world.manifest.parent.iterdir()) == [world.manifest]
    world.disk.full.clear()
    world.until(lambda: world.pod.state == "patched")
    assert cluster.results == ["passed"]


def test_an_outage_is_not_held_against_a_change_that_the_canary_has_passed(world, cluster):
    cluster.deploy(FASTER, spread=0)
    world.until(lambda: world.pod.change)
    cluster.verdicts = {world.pod.change: Verdict(attempts=(CanaryAttempt(node="canary", result="passed"),))}
    world.until(lambda: world.pod.trying)
    world.kubelet.api_is_away, cluster.reachable = world.now, False
    world.until(lambda: "tried again" in world.pod.reason)
    world.kubelet.api_is_away, cluster.reachable = False, True
    world.until(lambda: world.pod.state == "patched")
    assert cluster.results == ["passed"]


def test_good_patches_get_a_whole_attempt_on_a_new_image_while_the_desired_ones_are_refused(world, cluster):
    cluster.deploy(FASTER)
    world.settle()
    seconds = world.pod.trial_seconds
    cluster.deploy(patch("flags: {iptables-min-sync-perod: 2s}"))
    world.write(STOCK.replace(b"v1.34.0", b"v1.34.9"))
    world.until(lambda: world.pod.asks)
    assert world.pod.trial_seconds == seconds
    world.until(lambda: cluster.results == ["passed", "passed"])
    assert world.pod.state == "refused"


def test_a_node_that_rolled_back_records_its_pass_of_the_earlier_patches(world, cluster):
    cluster.history[-1] = FASTER
    cluster.deploy(CRASH)
    world.until(lambda: cluster.results == ["crashed", "passed"])
    assert world.runs("--iptables-min-sync-period=2s")


def test_an_attempt_is_not_begun_again_after_a_reboot_once_its_change_has_failed(world, cluster):
    cluster.deploy(NO_SYNC)
    world.until(lambda: "waiting for the pod to work" in world.pod.reason)
    cluster.verdicts = {world.pod.change: Verdict(attempts=(CanaryAttempt(node="other", result="crashed"),))}
    world.reboot()
    assert world.settle() == "held"
    assert (world.kubelet.works, world.pod.outcome) == (True, None)


def test_a_canary_keeps_the_lease_for_its_second_attempt_after_an_outage(world, cluster):
    """Any other node would be one more that a bad change reaches, on top of the two that a verdict may take."""
    cluster.deploy(NO_SYNC)
    world.until(lambda: "waiting for the pod to work" in world.pod.reason)
    world.kubelet.api_hangs, cluster.reachable = True, False
    world.run(40)
    assert (world.pod.trying, cluster.results) == ("", ["trying"])
    cluster.reachable, kubelet_recovers_at = True, world.now + 10
    while not world.pod.trying:
        assert cluster.results == ["trying"]
        world.kubelet.api_hangs = world.now < kubelet_recovers_at
        world.tick()
    world.until(lambda: cluster.results == ["unhealthy"])


@pytest.mark.parametrize("newer", [FASTEST, ()], ids=["other patches", "no patches"])
def test_a_long_soak_of_patches_that_are_no_longer_desired_is_given_up_with_no_verdict(world, cluster, newer):
    cluster.deploy((FASTER[0]._replace(text=FASTER[0].text.replace("canarySoak: 3s", "canarySoak: 30m")),), spread=0)
    world.until(lambda: "must keep running for 1800s" in world.pod.reason)
    cluster.deploy(newer, spread=0)
    world.until(lambda: not world.runs("--iptables-min-sync-period=2s") and world.kubelet.works, limit=20)
    world.until(lambda: world.loop.report.ready and cluster.results == (["passed"] if newer else []), limit=30)


def test_a_short_soak_of_patches_that_are_no_longer_desired_ends_under_their_name(world, cluster):
    """That spares the node a restart."""
    cluster.deploy(patch("flags: {iptables-min-sync-period: 2s}", name="first.yaml"), spread=0)
    world.until(lambda: "must keep running" in world.pod.reason)
    cluster.deploy(FASTEST, spread=0)
    assert world.pod.reason.startswith('applying patch "first"')
    world.until(lambda: cluster.results == ["passed", "passed"])
