"""The loop under a cluster's orders."""

import pytest

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, Switch
from tests.runtime.world import CRASH, FASTER, FASTEST, STOCK, patch

TWO = "--iptables-min-sync-period=2s"
POOL = patch("nodes: pool=web\nflags: {iptables-min-sync-period: 2s}")


@pytest.fixture
def node(world):
    world.orders = ClusterView(labels={"pool": "web"}, switch=Switch.RUN, api_reachable=True, approvals={}, retries="0")
    return world


def grant(node, leave, sources=None):
    node.sources = node.sources if sources is None else sources
    node.tick()
    node.until(lambda: node.pod.asks)
    node.order(approvals={**node.orders.approvals, node.pod.asks: Approval(leave, "as the canary found")})
    began = node.now
    node.settle() if leave is not ApprovalStatus.HALTED else node.tick()
    return node.now - began


def test_an_untried_change_waits_for_leave(node):
    node.sources = FASTER
    node.run(3)
    assert (node.pod.state, node.pod.asks) == ("waiting", node.pod.change)
    assert node.manifest.read_bytes() == STOCK


def test_the_canary_soaks_and_those_after_it_do_not(node):
    assert grant(node, ApprovalStatus.CANARY, FASTER) > 3
    assert grant(node, ApprovalStatus.APPROVED, FASTEST) < 2
    assert (node.pod.state, node.pod.outcome) == ("patched", "passed")


def test_a_condemned_change_leaves_the_good_patches_in_place_and_repaired(node):
    grant(node, ApprovalStatus.APPROVED, FASTER)
    grant(node, ApprovalStatus.HALTED, CRASH)
    node.write(STOCK)
    assert (node.settle(), node.pod.reason) == ("held", "as the canary found")
    assert node.runs(TWO)


def test_a_new_node_takes_the_earlier_patches_before_it_is_settled(node):
    node.order(previous_patches=FASTER)
    grant(node, ApprovalStatus.HALTED, CRASH)
    assert not node.loop.report.settled
    grant(node, ApprovalStatus.APPROVED)
    assert (node.pod.state, node.pod.fallback_outcome) == ("held", "passed")
    assert node.runs(TWO)


def test_labels_and_a_pause_are_remembered_for_when_the_api_server_is_away(node):
    grant(node, ApprovalStatus.APPROVED, POOL)
    node.orders = ClusterView(approvals={})
    node.reboot(new_etc=STOCK)
    assert node.settle() == "patched"
    node.order(switch=Switch.PAUSE)
    node.tick()
    node.orders = ClusterView(approvals={})
    node.reboot(new_etc=STOCK)
    assert (node.settle(), node.manifest.read_bytes()) == ("paused", STOCK)


def test_unknown_labels_hold_and_never_revert(world):
    world.restart_agent(labels={"pool": "web"})
    world.settle(POOL)
    world.restart_agent()
    assert world.settle() == "refused"
    assert world.runs(TWO)


def test_a_node_that_leaves_the_selector_reverts_when_it_is_its_turn(node):
    grant(node, ApprovalStatus.APPROVED, POOL)
    node.order(labels={"pool": "db"})
    node.run(2)
    assert (node.pod.asks, node.runs(TWO)) == ("revert", True)
    grant(node, ApprovalStatus.APPROVED)
    assert node.manifest.read_bytes() == STOCK


def test_a_raised_retry_counter_forgets_the_failures(node):
    grant(node, ApprovalStatus.CANARY, CRASH)
    node.order(retries="1", approvals={})
    node.tick()
    assert (node.pod.outcome, node.pod.asks) == (None, node.pod.change)


def test_a_pause_lets_a_trial_end_in_its_rollback(world):
    world.sources = CRASH
    world.until(lambda: "/crash" in world.text)
    world.order(switch=Switch.PAUSE)
    assert world.settle() == "paused"
    assert world.kubelet.works
    assert world.loop.report.ready


def test_resume_ends_a_local_revert(node):
    node.order(resumed="")
    grant(node, ApprovalStatus.APPROVED, FASTER)
    node.loop.store.set_reverted(True)
    assert (node.settle(), node.manifest.read_bytes()) == ("reverted", STOCK)
    node.order(resumed="now")
    assert node.settle() == "patched"
