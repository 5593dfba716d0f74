"""Restarts and failing checks after a pod has worked, and what an agent leaves when it is told to stop."""

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod.state import PROBATION_SECONDS
from tests.runtime.kubelet import Kubelet
from tests.runtime.world import CRASH, FASTER, FASTEST, NO_SYNC, STOCK, container_patch, patch

ONE, TWO, TEN = (f"--iptables-min-sync-period={seconds}s" for seconds in (1, 2, 10))
CHECKED = patch("flags: {iptables-min-sync-period: 1s}", health="url: 'http://127.0.0.1:30080/'")


def wait(world, seconds):
    for _ in range(0, seconds, 60):
        world.tick(min(seconds, 60))


def crash(world, times):
    for _ in range(times):
        world.kubelet.kill()
        wait(world, 60)
        world.settle()


@pytest.fixture
def changed(node):
    """FASTEST has just passed, after FASTER."""
    node.grant(ApprovalStatus.CANARY, FASTER)
    node.grant(ApprovalStatus.CANARY, FASTEST)
    return node


def test_one_kill_in_the_soak_begins_it_again(world):
    world.sources = patch("flags: {v: 3}", soak="10s")
    world.run(8)
    world.kubelet.kill()
    assert world.until(lambda: world.pod.state == "patched") >= 10
    assert (world.pod.restarts, len(world.kubelet.starts)) == (1, 2)


def test_a_second_kill_names_the_limit_that_the_patch_set_and_quotes_nothing(world):
    world.sources = container_patch("resources: {limits: {memory: 20Mi}}")
    for _ in range(2):
        world.tick()
        world.until(lambda: "must keep running" in world.pod.reason)
        world.kubelet.kill()
    assert (world.settle(), world.pod.outcome, world.pod.log_tail) == ("rolled-back", "crashed", "")
    assert (
        "was killed, or ended with no error in its log, and the patches set a memory limit of 20Mi" in world.pod.reason
    )


def test_a_second_restart_on_probation_takes_the_node_back_for_good(changed):
    crash(changed, 1)
    assert (changed.pod.state, changed.pod.outcome, changed.pod.restarts) == ("patched", "passed", 1)
    changed.restart_agent()
    crash(changed, 1)
    assert (changed.pod.state, changed.pod.outcome, changed.pod.restarts) == ("rolled-back", "crashed", 2)
    changed.reboot(new_etc=STOCK)
    changed.run(5)
    assert (changed.settle(), changed.runs(TWO)) == ("rolled-back", True)


def test_after_a_retry_the_change_is_on_probation_again(changed):
    crash(changed, 2)
    changed.order(retries="1")
    assert (changed.settle(), changed.runs(ONE)) == ("patched", True)
    crash(changed, 2)
    assert (changed.pod.state, changed.runs(TWO)) == ("rolled-back", True)


def test_a_first_change_goes_back_to_the_providers_flags(patched):
    crash(patched, 2)
    assert (patched.pod.state, patched.runs(TEN), patched.pod.rollbacks) == ("rolled-back", True, 1)


@pytest.mark.parametrize(("baking", "state"), [(True, "rolled-back"), (False, "patched")])
def test_probation_lasts_for_as_long_as_the_bake(changed, baking, state):
    changed.order(baking=baking)
    wait(changed, PROBATION_SECONDS + 60)
    changed.order(baking=True)  # a later rollout does not begin it again
    crash(changed, 2)
    assert changed.pod.state == state


def test_restarts_while_the_api_server_is_away_do_not_count(changed):
    changed.order(api_reachable=False)
    crash(changed, 4)
    changed.order(api_reachable=True)
    crash(changed, 1)
    assert (changed.pod.state, changed.pod.restarts) == ("patched", 5)


def test_a_crash_loop_long_after_tries_the_earlier_patches(changed):
    wait(changed, PROBATION_SECONDS + 60)
    crash(changed, 3)
    assert (changed.pod.state, changed.runs(TWO), "crash loop" in changed.pod.reason) == ("rolled-back", True, True)


def test_restarts_that_are_far_apart_are_no_crash_loop(changed):
    for _ in range(4):
        wait(changed, PROBATION_SECONDS + 60)
        crash(changed, 1)
    assert (changed.pod.state, changed.pod.restarts) == ("patched", 4)


def test_the_desired_patches_return_and_stay_if_the_earlier_ones_loop_too(changed):
    wait(changed, PROBATION_SECONDS + 60)
    crash(changed, 6)
    starts = len(changed.kubelet.starts)
    crash(changed, 6)
    assert (changed.pod.state, changed.runs(ONE), len(changed.kubelet.starts)) == ("patched", True, starts)


def test_the_desired_patches_return_and_stay_on_a_node_where_nothing_runs(changed):
    wait(changed, PROBATION_SECONDS + 60)
    crash(changed, 2)
    changed.kubelet.node_is_broken = True
    crash(changed, 1)
    assert (changed.pod.state, ONE in changed.text) == ("sick", True)
    changed.kubelet.node_is_broken = False
    changed.run(2)
    assert (changed.settle(), changed.runs(ONE)) == ("patched", True)


def test_a_check_that_keeps_failing_in_the_rollout_takes_the_node_back_unless_the_api_server_is_away(node):
    node.order(baking=True)
    node.grant(ApprovalStatus.CANARY, FASTER)
    node.grant(ApprovalStatus.CANARY, CHECKED)
    node.kubelet.open_ports = set()
    node.order(api_reachable=False)
    node.run(30)
    node.order(api_reachable=True)
    assert 20 <= node.until(lambda: node.pod.outcome != "passed") <= 26
    assert (node.settle(), node.pod.outcome, node.runs(TWO)) == ("rolled-back", "unhealthy", True)


def test_once_the_rollout_is_complete_only_the_built_in_check_takes_the_node_back(node, monkeypatch):
    node.grant(ApprovalStatus.CANARY, CHECKED)
    node.kubelet.open_ports = set()
    node.run(60)
    node.kubelet.kill()
    node.run(40)
    assert (node.pod.state, node.pod.healthy, bool(node.pod.failing_check)) == ("patched", True, True)
    monkeypatch.setattr(Kubelet, "works", property(lambda it: it.answers and ONE not in it.running.command))
    node.until(lambda: node.pod.outcome == "unhealthy")
    assert (node.settle(), node.runs(TEN)) == ("rolled-back", True)


@pytest.mark.parametrize("new_etc", [STOCK, None])
def test_a_check_that_fails_after_probation_is_a_warning_also_after_a_reboot(node, new_etc):
    node.grant(ApprovalStatus.CANARY, CHECKED)
    wait(node, PROBATION_SECONDS + 60)
    node.kubelet.open_ports = set()
    node.reboot(new_etc)
    node.run(45)
    assert (node.pod.state, node.pod.healthy, node.runs(ONE)) == ("patched", True, True)
    assert node.pod.failing_check == "no answer at port 30080"


def test_a_new_node_takes_completed_patches_though_their_check_fails(node):
    node.kubelet.open_ports = set()
    node.grant(ApprovalStatus.APPROVED, CHECKED)
    node.run(45)
    assert (node.pod.state, node.pod.healthy, bool(node.pod.failing_check)) == ("patched", True, True)


@pytest.mark.parametrize("sources", [CRASH, NO_SYNC, patch("flags: {v: 3}", soak="60s")])
def test_an_agent_that_must_stop_undoes_what_it_cannot_verify(patched, sources):
    patched.sources = sources
    patched.until(lambda: patched.pod.trying)
    patched.order(stop_by=patched.now + 5)
    assert patched.until(lambda: patched.stored["kube-proxy"].attempt is None) < 10
    assert (patched.runs(TWO), "--v=3" in patched.text) == (True, False)


@pytest.mark.parametrize("field", ["restartPolicy: Never", "restartPolicy: OnFailure", "activeDeadlineSeconds: 3600"])
def test_a_patch_after_which_the_pod_may_stop_for_good_is_refused_unless_skipped(world, field):
    merge = f"merge: {{spec: {{{field}}}}}"
    assert (world.settle(patch(merge)), field in world.pod.reason) == ("refused", True)
    assert world.settle(patch(merge, health="skip: restarts")) == "patched"
    assert world.settle(patch(f"{merge}\nflags: {{v: 4}}")) == "patched"


def test_an_agent_that_must_stop_finishes_a_short_attempt_and_starts_no_other(patched):
    patched.sources = FASTEST
    patched.until(lambda: patched.pod.trying)
    patched.order(stop_by=patched.now + 15)
    assert (patched.settle(), patched.runs(ONE)) == ("patched", True)
    patched.sources = FASTER
    patched.run(5)
    assert (patched.pod.blocker, patched.runs(ONE)) == ("stopping", True)


def test_a_change_that_was_undone_for_a_stop_is_tried_by_the_next_agent(patched):
    patched.sources = FASTEST
    patched.until(lambda: patched.pod.trying)
    patched.order(stop_by=patched.now)
    patched.run(5)
    assert (patched.runs(TWO), patched.pod.outcome) == (True, None)
    patched.order(stop_by=None)
    patched.restart_agent()
    assert (patched.settle(), patched.runs(ONE)) == ("patched", True)
