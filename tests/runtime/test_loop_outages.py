"""An API server that hangs or is away, and faults of podpatch's own, are no verdict on a change."""

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod import transitions
from tests.runtime.world import CRASH, FASTER, FASTEST, NO_SYNC, STOCK, patch

TWO = "--iptables-min-sync-period=2s"
ONE = "--iptables-min-sync-period=1s"


def hang(node, seconds):
    """The agent notices only after a few seconds."""
    node.kubelet.api_hangs = True
    node.run(5)
    node.order(api_reachable=False)
    node.run(seconds - 5)
    node.kubelet.api_hangs = False
    node.order(api_reachable=True)


@pytest.mark.parametrize("event", ["drift", "passed change", "untried change"])
def test_a_hang_is_no_verdict_and_the_node_recovers_by_itself(node, event):
    node.grant(ApprovalStatus.APPROVED, FASTER)
    seen = set()
    node.after_pass = lambda: seen.add((node.pod.outcome, "=10s" in node.text))
    if event == "drift":
        node.kubelet.api_hangs = True
        node.write(STOCK)
    else:
        node.approve(ApprovalStatus.APPROVED if event == "passed change" else ApprovalStatus.CANARY, FASTEST)
    hang(node, 50)
    assert node.settle() == "patched"
    assert node.runs(TWO if event == "drift" else ONE)
    assert seen <= {(None, False), ("passed", False)}


@pytest.mark.parametrize("sources", [FASTEST, ()], ids=["a passed change", "removing the last patch"])
def test_no_restart_that_can_wait_starts_while_the_api_server_hangs(node, sources):
    node.grant(ApprovalStatus.APPROVED, FASTER)
    node.approve(ApprovalStatus.APPROVED, sources)
    node.order(api_reachable=False)
    node.run(5)
    assert (node.pod.blocker, node.runs(TWO)) == ("api-unreachable", True)


def test_an_untried_change_that_cuts_its_own_node_off_fails_at_its_second_attempt(node):
    node.after_pass = lambda: node.order(api_reachable="192.0.2.99" not in node.text)
    node.grant(ApprovalStatus.CANARY, NO_SYNC)
    assert (node.pod.state, node.pod.outcome) == ("rolled-back", "unhealthy")
    assert sum("192.0.2.99" in it.command for it in node.kubelet.starts) == 2


@pytest.mark.parametrize("where", ["decision", "logs"])
def test_an_exception_in_an_attempt_takes_the_unverified_patch_off_the_disk(patched, monkeypatch, where):
    patched.sources = CRASH
    patched.until(lambda: "/crash" in patched.text)
    with monkeypatch.context() as broken:
        owner, name = (transitions, "_instance_of") if where == "decision" else (patched.kubelet, "instances")
        broken.setattr(owner, name, lambda *_: 1 / 0)
        patched.tick()
        assert "ZeroDivisionError" in patched.pod.reason
        patched.until(lambda: patched.runs(TWO))
    assert (patched.settle(), patched.runs(TWO)) == ("rolled-back", True)


def test_an_exception_that_comes_with_every_attempt_does_not_restart_the_pod_for_ever(patched, monkeypatch):
    tail = patched.kubelet.log_tail
    monkeypatch.setattr(patched.kubelet, "log_tail", lambda *it: 1 / 0 if ONE in patched.text else tail(*it))
    patched.sources = FASTEST
    patched.until(lambda: patched.pod.state == "rolled-back")
    assert sum(ONE in it.command for it in patched.kubelet.starts) == 2
    assert patched.runs(TWO)


def test_patches_that_passed_here_are_applied_to_an_upgrade_that_is_broken_without_them(world):
    broken = STOCK.replace(b"192.0.2.1", b"192.0.2.99").replace(b"v1.34.0", b"v1.34.9")
    assert world.settle(patch("flags: {master: 'https://192.0.2.2'}")) == "patched"
    world.stop_agent()
    world.write(broken)
    world.until(lambda: world.kubelet.answers)
    world.restart_agent()
    assert world.until(lambda: world.loop.report.pods and world.pod.state == "patched") < 5
