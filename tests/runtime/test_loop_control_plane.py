"""etcd and the API server in the loop. tests/e2e/test_control_plane.py runs the real ones."""

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.core.cluster_view import ApprovalStatus, Switch, Target
from podpatch.core.control_plane_lock import LockNeed
from podpatch.core.digest import digest_of
from podpatch.core.pod.transitions import START_SECONDS
from podpatch.node import control_plane
from tests.runtime.control_plane_world import API, ETCD, METRICS_FLAG, ControlPlaneWorld, manifest, patch
from tests.runtime.world import TIMEOUT

SNAPSHOTS = patch(ETCD, "flags: {snapshot-count: 5000}")
VERBOSE = patch(API, "flags: {v: 2}")
NEVER_READY = patch(API, "flags: {never-ready: true}")
ROLLBACK = {"target": Target(digest_of(()), (), rolled_back=True)}
NONE = {ETCD: 0, API: 0}


@pytest.fixture
def local(tmp_path, monkeypatch):
    world = ControlPlaneWorld(tmp_path, monkeypatch)
    yield world
    world.stop_agent()


@pytest.fixture
def node(local):
    local.join_cluster()
    return local


@pytest.fixture
def patched(node):
    node.grant_lock()
    node.settle(SNAPSHOTS + VERBOSE)
    node.grant_lock(False)
    node.run(2)
    assert (node.restarts, node.loop.lock_need) == ({ETCD: 1, API: 1}, LockNeed.RELEASE)
    return node


@pytest.mark.parametrize(("pod", "sources"), [(ETCD, SNAPSHOTS), (API, VERBOSE)])
def test_the_lock_is_needed_from_before_the_write_until_the_pod_is_verified(node, pod, sources):
    node.sources = sources
    node.run(10)
    assert (node.report(pod).blocker, node.loop.lock_need) == ("control-plane-lock", LockNeed.ACQUIRE)
    assert node.files[pod].read_bytes() == manifest(pod)

    node.grant_lock()
    node.until(lambda: node.files[pod].read_bytes() != manifest(pod))
    node.grant_lock(False)  # the API server is away, and the next agent knows nothing of the lock
    node.restart_agent()
    node.tick()
    while node.report(pod).state != "patched":
        assert node.loop.lock_need is LockNeed.ACQUIRE
        node.tick()
    assert node.restarts[pod] == 1


@pytest.mark.parametrize(
    ("status", "blocker"), [(ApprovalStatus.DEFERRED, "deferred"), (ApprovalStatus.HALTED, "halted")]
)
def test_a_node_that_the_rollout_holds_back_gives_the_lock_up(node, status, blocker):
    """Or it could keep the lock from the open stage that it waits for. It keeps it only to wait for a wave."""
    node.sources, node.approves = VERBOSE, ApprovalStatus.WAIT
    node.grant_lock()
    node.run(5)
    assert (node.report(API).blocker, node.loop.lock_need) == ("not-approved", LockNeed.ACQUIRE)
    node.approves = status
    node.run(5)
    assert (node.report(API).blocker, node.loop.lock_need) == (blocker, LockNeed.RELEASE)


def test_the_lock_is_kept_while_an_api_server_with_no_patch_does_not_work(node):
    node.grant_lock()
    node.pods[API].is_ready = lambda command: False
    assert node.settle(SNAPSHOTS) == "patched"
    assert node.loop.lock_need is LockNeed.KEEP
    node.pods[API].is_ready = lambda command: True
    node.run(2)
    assert node.loop.lock_need is LockNeed.RELEASE


def test_a_worker_has_no_use_for_the_lock(world):
    world.tick()
    assert world.loop.lock_need is LockNeed.ABSENT


@pytest.mark.parametrize("order", [{"switch": Switch.REVERT}, {"switch": Switch.UNINSTALL}, ROLLBACK])
@pytest.mark.parametrize("force", [False, True])
def test_going_back_waits_for_the_lock_too(patched, order, force):
    patched.order(**order, force=force)
    patched.run(10)
    assert (patched.restarts, patched.loop.lock_need) == ({ETCD: 1, API: 1}, LockNeed.ACQUIRE)
    patched.grant_lock()
    patched.settle()
    assert all(file.read_bytes() == manifest(pod) for pod, file in patched.files.items())


def test_the_pods_of_one_node_restart_one_after_another(local):
    local.sources, blockers = SNAPSHOTS + VERBOSE, set()
    local.tick()
    while {it.state for it in local.loop.report.pods} != {"patched"}:
        assert [it.state for it in local.loop.report.pods] != ["applying", "applying"]
        blockers |= {it.blocker for it in local.loop.report.pods}
        local.tick()
    assert "other-pod-restarting" in blockers


def test_nothing_restarts_while_a_member_is_down(node):
    node.grant_lock()
    node.peers["c3"] = 0
    node.run(1)
    node.sources = SNAPSHOTS + VERBOSE
    node.run(60)
    assert node.restarts == NONE
    assert {it.reason for it in node.loop.report.pods} == {
        "waiting for all etcd members to be up: etcd member c3 is down"
    }
    assert not any(it.asks for it in node.loop.report.pods), "a canary that waits would hold up every other change"
    node.peers["c3"] = 1
    assert node.settle() == "patched"


def test_a_revert_waits_for_a_member_unless_it_is_forced(patched):
    patched.peers["c3"] = 0
    patched.grant_lock()
    patched.run(1)
    patched.order(switch=Switch.REVERT)
    patched.run(10)
    assert patched.report(ETCD).blocker == "etcd-member-down"
    patched.order(force=True)
    patched.settle()
    assert patched.files[ETCD].read_bytes() == manifest(ETCD)


def test_a_member_that_fails_its_check_but_still_votes_is_not_restarted(patched):
    patched.peers["c3"] = 0
    patched.pods[ETCD].is_ready = lambda command: False  # as under an alarm
    patched.grant_lock()
    patched.run(5)
    patched.order(switch=Switch.REVERT)
    patched.run(10)
    assert patched.restarts[ETCD] == 1


def test_a_mode_needs_neither_the_lock_nor_all_members(node):
    node.peers["c3"] = 0
    needs = set()
    node.sources = patch(ETCD, "mode: '0600'") + patch(API, "mode: '0600'")
    for _ in range(40):
        node.tick()
        needs.add(node.loop.lock_need)
    assert [(it.state, node.files[it.pod].stat().st_mode & 0o777) for it in node.loop.report.pods] == [
        ("patched", 0o600)
    ] * 2
    assert (node.restarts, needs) == (NONE, {LockNeed.RELEASE})


@pytest.mark.parametrize("approval", [ApprovalStatus.CANARY, ApprovalStatus.APPROVED])
@pytest.mark.parametrize(
    ("sources", "outcome"),
    [
        (NEVER_READY, "unhealthy"),
        (patch(API, "merge: {spec: {containers: [{name: main, resources: {requests: {cpu: '64'}}}]}}"), "not-started"),
    ],
)
def test_an_outage_that_the_patch_causes_is_no_excuse(node, approval, sources, outcome):
    node.sources, node.approves, node.api_is_own = sources, approval, True
    node.grant_lock()
    node.until(lambda: node.cluster.api_reachable is False)
    node.grant_lock(False)
    node.until(lambda: node.report(API).state == "rolled-back", limit=90)
    assert (node.report(API).outcome, node.pods[API].works) == (outcome, True)


@pytest.mark.parametrize("in_cluster", [True, False])
def test_a_kubelet_that_hangs_on_the_api_server_gets_the_timeout_to_start_etcd(local, in_cluster):
    if in_cluster:
        local.join_cluster()
        local.grant_lock()
    local.sources, local.api_is_own = SNAPSHOTS, True
    local.pods[ETCD].stopped = True
    local.until(lambda: local.files[ETCD].read_bytes() != manifest(ETCD))
    local.pods[API].is_ready = lambda command: False
    local.run(START_SECONDS + TIMEOUT / 2)
    local.pods[ETCD].stopped, local.pods[API].is_ready = False, lambda command: True
    assert (local.settle(), local.restarts[ETCD]) == ("patched", 1)


@pytest.mark.parametrize("approves", sorted(set(ApprovalStatus) - {ApprovalStatus.CANARY}))
def test_drift_of_a_pod_that_works_is_repaired_under_the_lock(patched, approves):
    """Also while a newer change waits for the canary or a stage, is frozen, or has failed."""
    if approves is not ApprovalStatus.APPROVED:
        patched.sources, patched.approves = SNAPSHOTS + patch(API, "flags: {v: 3}"), approves
    patched.pods[API].stopped = True  # so the pod keeps working
    patched.drift(API, manifest(API))
    patched.run(10)
    assert (patched.files[API].read_bytes(), patched.loop.lock_need) == (manifest(API), LockNeed.ACQUIRE)
    patched.grant_lock()
    patched.tick()
    assert "--v=2" in patched.files[API].read_text()


def test_a_hand_edit_waits_for_the_lock_and_costs_one_restart(patched):
    patched.drift(API, patched.files[API].read_bytes().replace(b"100m", b"200m"))
    patched.run(10)
    assert patched.restarts[API] == 1
    patched.grant_lock()
    patched.settle()
    assert (patched.restarts[API], patched.pods[API].running.container["resources"]["requests"]) == (2, {"cpu": "200m"})


@pytest.mark.parametrize("version", ["custom", "next"])
def test_an_api_server_that_needs_its_patches_gets_them_back_with_no_api(patched, version):
    patched.api_is_own, patched.approves = True, None
    patched.pods[API].is_ready = lambda command: "--v=2" in command
    patched.drift(API, manifest(API, version))
    patched.until(lambda: not patched.pods[API].works)
    patched.until(lambda: patched.report(API).state == "patched", limit=30)
    assert patched.pods[API].running.container["image"].endswith(version)


def command(world, monkeypatch, *words, sources=()):
    """Time passes whenever the command would wait."""
    monkeypatch.setattr(control_plane.time, "sleep", world.tick)
    monkeypatch.setattr("podpatch.runtime.agent.Watcher.watch", lambda *_: world.tick() or True)
    world.stop_agent()
    folders = [f"--{name}={path}" for name, path in world.settings.items()]
    patches = ["-p", "-"] if sources else []
    text = "---\n".join(it.text for it in sources)
    return CliRunner().invoke(main, [*words, *patches, *folders], input=text, catch_exceptions=False)


def test_apply_and_revert_refuse_while_a_member_is_down_and_force_passes(local, monkeypatch):
    local.peers["c3"] = 0
    for words, sources, restarts in (("apply", SNAPSHOTS, 0), ("revert", (), 1)):
        result = command(local, monkeypatch, words, sources=sources)
        assert (result.exit_code, local.restarts[ETCD]) == (2, restarts)
        assert "etcd member c3 is down" in result.stderr
        assert command(local, monkeypatch, words, "--force", sources=sources).exit_code == 0
        assert local.restarts[ETCD] == restarts + 1


def test_an_etcd_whose_members_cannot_be_seen_is_not_restarted(local, monkeypatch):
    local.drift(ETCD, manifest(ETCD).replace(METRICS_FLAG.encode(), b"--listen-client-urls=https://127.0.0.1:2379"))
    result = command(local, monkeypatch, "apply", sources=SNAPSHOTS)
    assert result.exit_code == 2
    assert "can't tell whether all etcd members are up" in result.stderr


@pytest.mark.parametrize(
    ("peers", "sources", "warning"),
    [
        ({}, SNAPSHOTS, "Warning: etcd has a single member"),
        ({"b2": 1}, SNAPSHOTS, "Warning: etcd has only two members"),
        ({}, VERBOSE, "Warning: unless another node runs an API server"),
        ({"b2": 1, "c3": 1}, SNAPSHOTS, ""),
    ],
)
def test_a_restart_that_takes_the_api_away_comes_with_a_warning(local, monkeypatch, peers, sources, warning):
    local.peers = peers
    result = command(local, monkeypatch, "apply", sources=sources)
    assert result.exit_code == 0
    assert result.stderr.count("the API is unavailable") == bool(warning)
    assert warning in result.stderr
