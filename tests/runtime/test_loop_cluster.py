"""The loop under a cluster's approvals and switches."""

import pytest
from msgspec.structs import replace

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, Switch, Target
from podpatch.core.digest import digest_of
from podpatch.core.report import Override
from podpatch.core.rollout.condition import events_between
from tests.runtime.world import CRASH, FASTER, FASTEST, STOCK, container_patch, patch

TWO = "--iptables-min-sync-period=2s"
POOL = patch("nodes: pool=web\nflags: {iptables-min-sync-period: 2s}")


def roll_back(node, to):
    bad, target = digest_of(node.sources), Target(digest_of(to), to, rolled_back=True)
    node.order(target=target, previous_patches=to, rolled_back=(bad,), approvals={})
    node.grant(ApprovalStatus.APPROVED)


def test_an_untried_change_waits_for_approval(node):
    node.sources = FASTER
    node.run(3)
    assert (node.pod.state, node.pod.asks) == ("waiting", node.pod.change)
    assert node.manifest.read_bytes() == STOCK


def test_the_canary_soaks_and_those_after_it_do_not(node):
    assert node.grant(ApprovalStatus.CANARY, FASTER) > 3
    assert node.grant(ApprovalStatus.APPROVED, FASTEST) < 2
    assert (node.pod.state, node.pod.outcome) == ("patched", "passed")


def test_a_halted_change_leaves_the_good_patches_in_place_and_repaired(node):
    node.grant(ApprovalStatus.APPROVED, FASTER)
    node.grant(ApprovalStatus.HALTED, CRASH)
    node.write(STOCK)
    assert (node.settle(), node.pod.reason) == ("held", "as the canary found")
    assert node.runs(TWO)


def test_a_new_node_takes_the_earlier_patches_before_it_is_settled(node):
    node.order(previous_patches=FASTER)
    node.grant(ApprovalStatus.HALTED, CRASH)
    assert not node.loop.report.settled
    node.grant(ApprovalStatus.APPROVED)
    assert (node.pod.state, node.pod.fallback_outcome) == ("held", "passed")
    assert node.runs(TWO)


def test_labels_and_a_pause_are_remembered_for_when_the_api_server_is_away(node):
    node.grant(ApprovalStatus.APPROVED, POOL)
    node.cluster = ClusterView(approvals={})
    node.reboot(new_etc=STOCK)
    assert node.settle() == "patched"
    node.order(switch=Switch.PAUSE)
    node.tick()
    node.cluster = ClusterView(approvals={})
    node.reboot(new_etc=STOCK)
    assert (node.settle(), node.manifest.read_bytes()) == ("paused", STOCK)


def test_unknown_labels_hold_and_never_revert(world):
    world.restart_agent(labels={"pool": "web"})
    world.settle(POOL)
    world.restart_agent()
    assert world.settle() == "refused"
    assert world.runs(TWO)


def test_a_node_that_leaves_the_selector_reverts_when_it_is_its_turn(node):
    node.grant(ApprovalStatus.APPROVED, POOL)
    node.order(labels={"pool": "db"})
    node.run(2)
    assert (node.pod.asks, node.runs(TWO)) == ("revert", True)
    node.grant(ApprovalStatus.APPROVED)
    assert node.manifest.read_bytes() == STOCK


def test_a_raised_retry_counter_forgets_the_failures(node):
    node.grant(ApprovalStatus.CANARY, CRASH)
    node.order(retries="1", approvals={})
    node.tick()
    assert (node.pod.outcome, node.pod.asks) == (None, node.pod.change)


def test_a_pause_lets_a_attempt_end_in_its_rollback(world):
    world.sources = CRASH
    world.until(lambda: "/crash" in world.text)
    world.order(switch=Switch.PAUSE)
    assert world.settle() == "paused"
    assert world.kubelet.works
    assert world.loop.report.ready


def test_resume_ends_a_local_revert(node):
    node.order(resumed="")
    node.grant(ApprovalStatus.APPROVED, FASTER)
    (node.settings["state"] / "reverted").touch()
    assert (node.settle(), node.manifest.read_bytes()) == ("reverted", STOCK)
    node.order(resumed="now")
    assert node.settle() == "patched"


def test_a_paused_node_that_rebooted_reports_that_it_runs_no_patch(node):
    node.grant(ApprovalStatus.APPROVED, FASTER)
    node.order(switch=Switch.PAUSE)
    assert (node.settle(), node.pod.patches) == ("paused", ("patch",))
    node.reboot(new_etc=STOCK)
    assert (node.settle(), node.pod.patches, node.pod.overrides) == ("paused", (), ())
    assert node.pod.desired_patches == ("patch",)


@pytest.mark.parametrize("change", [FASTEST, ()], ids=["another patch", "no patch"])
def test_a_deferred_node_is_ready_and_keeps_its_patches_through_drift_and_a_reboot(node, change):
    node.grant(ApprovalStatus.APPROVED, FASTER)
    node.approve(ApprovalStatus.DEFERRED, change)
    for event, cause in ((lambda: node.write(STOCK), "drift"), (lambda: node.reboot(new_etc=STOCK), "reboot")):
        event()
        node.tick()
        node.until(lambda: node.loop.report.settled)
        assert (node.pod.state, node.pod.blocker, node.pod.repair_cause) == ("waiting", "deferred", cause)
        assert (node.runs(TWO), node.loop.report.ready) == (True, True)


def test_a_freeze_also_holds_back_patches_that_once_passed_here(node):
    node.grant(ApprovalStatus.APPROVED, FASTEST)
    earlier = node.pod.change
    node.grant(ApprovalStatus.APPROVED, FASTER)
    node.order(approvals={earlier: Approval(ApprovalStatus.DEFERRED, "frozen")})
    node.sources = FASTEST
    node.run(3)
    assert (node.pod.reason, node.runs(TWO)) == ("frozen", True)


def test_a_rollback_of_the_rollout_replaces_the_agents_own_patches_and_is_not_called_up_to_date(node):
    node.grant(ApprovalStatus.APPROVED, FASTER)
    node.grant(ApprovalStatus.APPROVED, FASTEST)
    roll_back(node, to=FASTER)
    assert (node.settle(), node.runs(TWO), node.loop.report.rolled_back) == ("held", True, True)
    node.cluster = ClusterView(approvals={})
    node.reboot(new_etc=STOCK)
    node.until(lambda: node.runs(TWO))
    node.run(5)
    assert node.runs(TWO)


def test_a_deleted_lease_is_no_retry_and_no_resume(node):
    node.order(retries="3", resumed="/then")
    node.grant(ApprovalStatus.CANARY, CRASH)
    node.order(retries="", resumed="/")
    assert node.settle() == "rolled-back"
    node.order(resumed="/then")
    node.tick()
    (node.settings["state"] / "reverted").touch()
    node.order(resumed="/")
    assert node.settle() == "reverted"


def test_the_report_shows_each_override_and_what_the_provider_changed_under_it(patched):
    (override,) = patched.pod.overrides
    assert override == Override(field="--iptables-min-sync-period", provider="10s", running="2s", patch="patch")
    patched.write(STOCK.replace(b"min-sync-period=10s", b"min-sync-period=5s"))
    patched.settle()
    assert patched.pod.overrides == (replace(override, provider="5s", provider_changed=True, provider_was="10s"),)


def test_the_report_hides_values_that_may_be_secret(world):
    assert world.settle(container_patch("env: [{name: TOKEN, value: hunter2}]")) == "patched"
    assert "TOKEN" in repr(world.pod.overrides)
    assert "hunter2" not in repr(world.loop.report)


def test_a_quick_rollback_of_an_edited_patch_makes_an_event_with_its_flags(node):
    node.grant(ApprovalStatus.CANARY, FASTER)
    node.grant(ApprovalStatus.CANARY, patch("flags: {iptables-min-sync-period: 3s}"))
    before = node.loop.report
    roll_back(node, to=FASTER)
    (event,) = events_between(before, node.loop.report, "node-1")
    assert (event.reason, "Change: iptables-min-sync-period: 3s -> 2s" in event.message) == ("Restored", True)
