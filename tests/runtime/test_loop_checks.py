"""The built-in check and the patches' checks, together."""

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.node import monitor
from tests.runtime.kubelet import NO_CLUSTER_IP, NO_IPV6, NO_NODE_PORTS
from tests.runtime.world import CRASH, FASTER, NO_SYNC, STOCK, TIMEOUT, TOO_BIG, container_patch, patch

TWO = "--iptables-min-sync-period=2s"
FLAGS = "flags: {iptables-min-sync-period: 2s}"
OPEN, CLOSED = "url: 'http://127.0.0.1:30080/'", "checks: ['tcp://10.96.0.10:53']"


def test_a_check_that_passes_does_not_hide_a_kube_proxy_that_never_syncs(world):
    assert world.settle(patch("flags: {master: 'https://192.0.2.99'}", health=OPEN)) == "rolled-back"
    assert "has not synced" in world.pod.reason


@pytest.mark.parametrize(("flag", "lost"), [(NO_IPV6, "sync its IPv6 rules"), (NO_CLUSTER_IP, "ClusterIP")])
def test_the_new_instance_must_do_all_that_the_old_one_did(patched, flag, lost):
    assert patched.settle(patch("flags: {{{}: '{}'}}".format(*flag[2:].split("=")))) == "rolled-back"
    assert lost in patched.pod.reason
    assert patched.runs(TWO)


def test_what_the_old_instance_could_not_do_is_not_asked_of_the_new_one(world):
    world.edit("--v=2", f"--v=2 {NO_CLUSTER_IP}")
    world.until(lambda: world.runs(NO_CLUSTER_IP))
    assert world.settle(FASTER) == "patched"


@pytest.mark.parametrize(
    ("seconds", "threshold", "state"), [(1, 3, "patched"), (4, 3, "rolled-back"), (4, 9, "patched")]
)
def test_it_takes_the_failure_threshold_to_fail_a_pod_late_in_its_soak(world, seconds, threshold, state):
    world.sources = patch(FLAGS, soak="40s", health=f"{OPEN}, failureThreshold: {threshold}")
    world.run(TIMEOUT + 10)
    world.kubelet.open_ports = set()
    world.run(seconds)
    world.kubelet.open_ports = {30080}
    assert world.settle() == state


def test_a_verified_pod_turns_unhealthy_only_at_the_threshold(world):
    world.order(baking=True)
    world.settle(patch(FLAGS, health=OPEN))
    world.kubelet.open_ports = set()
    world.until(lambda: world.loop.step(world.sources, world.cluster) == 1)
    assert world.pod.healthy
    assert 1.5 <= world.until(lambda: world.pod.healthy is False) <= 4


def test_a_new_check_goes_through_the_canary_and_its_failure_leaves_the_good_patches(node):
    node.grant(ApprovalStatus.CANARY, FASTER)
    node.sources = patch(FLAGS, health=CLOSED)
    node.run(3)
    assert (node.pod.state, node.pod.asks) == ("waiting", node.pod.change)
    node.grant(ApprovalStatus.CANARY)
    assert (node.pod.state, node.pod.outcome, node.pod.fallback_outcome) == ("rolled-back", "unhealthy", "passed")
    assert (node.runs(TWO), len(node.kubelet.starts)) == (True, 2)
    node.write(STOCK)
    assert (node.settle(), node.runs(TWO)) == ("rolled-back", True)


@pytest.mark.parametrize(
    ("status", "health", "outcome"),
    [
        (ApprovalStatus.CANARY, OPEN, "broke-check"),
        (ApprovalStatus.CANARY, CLOSED, "unhealthy"),  # it may never have worked from this node
        (ApprovalStatus.APPROVED, OPEN, "unhealthy"),
    ],
)
def test_only_a_check_that_the_canary_saw_pass_before_the_change_is_conclusive(node, status, health, outcome):
    node.order(baking=True)
    node.grant(status, patch("flags: {{{}: '{}'}}".format(*NO_NODE_PORTS[2:].split("=")), health=health))
    assert (node.pod.state, node.pod.outcome, node.kubelet.works) == ("rolled-back", outcome, True)


def test_a_node_that_waits_for_the_canary_does_not_run_the_changes_checks(node, monkeypatch):
    probed = []

    def probe(check, try_cluster_ip):
        probed.extend(it for it in check if it.from_patch)
        return node.kubelet.probe(check, try_cluster_ip)

    monkeypatch.setattr(monitor, "run_check", probe)
    node.approve(ApprovalStatus.WAIT, patch(FLAGS, health=OPEN))
    node.run(10)
    assert (node.pod.state, probed) == ("waiting", [])
    node.grant(ApprovalStatus.CANARY)
    assert (node.pod.state, {it.port for it in probed}) == ("patched", {30080})


def test_a_new_node_whose_check_fails_still_gets_the_same_flags_without_that_check(node):
    node.order(previous_patches=FASTER)
    node.grant(ApprovalStatus.CANARY, patch(FLAGS, health=CLOSED))
    assert (node.pod.state, node.runs(TWO)) == ("rolled-back", True)


def test_a_check_that_fails_now_does_not_block_the_change_that_removes_it(world):
    world.settle(patch(FLAGS, health=OPEN))
    world.kubelet.open_ports = set()
    world.run(2 * TIMEOUT)
    assert world.settle(FASTER) == "patched"


def test_a_routine_last_line_is_not_shown_as_the_cause(patched):
    assert (patched.settle(NO_SYNC), patched.pod.log_tail) == ("rolled-back", "")


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (TOO_BIG, "it requests 64 cpu, and this node can allocate only 1930m"),
        (container_patch("resources: {limits: {memory: 9Gi}}"), "memory, and this node can allocate only 8Gi"),
        (patch("merge: {spec: {nodeSelector: {pool: db}}}"), "nodeSelector asks for pool=db"),
    ],
)
def test_a_pod_that_the_node_cannot_admit_is_refused_before_any_write(node, sources, cause):
    node.order(allocatable={"cpu": "1930m", "memory": "8Gi", "pods": "110"})
    assert (node.settle(sources), node.pod.asks, node.manifest.read_bytes()) == ("refused", "", STOCK)
    assert cause in node.pod.reason


@pytest.mark.parametrize("next_patches", [(), CRASH])
def test_the_reason_names_a_check_that_fails_later_for_as_long_as_it_does(world, next_patches):
    good = patch(FLAGS, health=OPEN)
    world.order(baking=True)
    world.settle(good)
    world.settle(next_patches or good)
    reason = world.pod.reason
    world.kubelet.open_ports = set()
    world.until(lambda: world.pod.healthy is False)
    assert world.pod.reason.startswith("the pod fails its check now: no answer at port 30080")
    assert ("has synced" in world.pod.reason, "the pod works" in world.pod.reason) == (False, False)
    world.kubelet.open_ports = {30080}
    world.until(lambda: world.pod.healthy)
    assert world.pod.reason == reason


def test_a_failure_names_only_the_patch_that_is_new(patched):
    commented = (FASTER[0]._replace(text=f"{FASTER[0].text}# why\n"),)
    patched.settle(commented + patch("flags: {kubeconfig: /crash}", name="metrics.yaml"))
    assert (patched.pod.desired_patches, patched.pod.attempted_patches) == (("patch", "metrics"), ("metrics",))
    assert patched.pod.reason.startswith('with patch "metrics", the pod crashed; rolled back to patch "patch"')
