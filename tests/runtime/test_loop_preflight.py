"""The preflight in the loop. tests/e2e/test_preflight.py runs it under a real kubelet."""

import pytest

from podpatch.core.cluster_view import Switch
from podpatch.core.control_plane_lock import LockNeed
from podpatch.core.pod.preflight import RUN_SECONDS
from podpatch.patch.source import Source
from tests.runtime.control_plane_world import API, ControlPlaneWorld, manifest, patch
from tests.runtime.test_loop_control_plane import SNAPSHOTS, VERBOSE, command

EXITS = patch(API, "flags: {exits: true}")
MESSAGE = 'no such plugin "x"'


@pytest.fixture
def local(tmp_path, monkeypatch):
    world = ControlPlaneWorld(tmp_path, monkeypatch)
    yield world
    world.stop_agent()
    assert world.preflight_files == []


@pytest.fixture
def node(local):
    local.join_cluster()
    local.grant_lock()
    return local


def commands(world):
    return [pod["spec"]["containers"][0]["command"] for pod in world.preflights]


def test_a_change_that_exits_fails_with_the_programs_message_and_restarts_nothing(node):
    assert node.settle(EXITS) == "rolled-back"
    node.run(60)
    report = node.report(API)
    assert (report.outcome, report.log_tail, report.healthy) == ("crashed", MESSAGE, True)
    assert "in its preflight; nothing was restarted, and the pod still runs the provider's file" in report.reason
    assert report.failed_in_preflight
    assert ["--exits=true" in it for it in commands(node)] == [True, False]
    assert (node.restarts[API], node.files[API].read_bytes(), node.preflight_files) == (0, manifest(API), [])
    assert node.loop.lock_need is LockNeed.RELEASE


def test_the_failure_outlasts_the_agent_and_retry_runs_the_preflight_again(local, monkeypatch):
    assert local.settle(VERBOSE) == "patched"
    for words, runs in ((["apply"], 3), (["apply"], 3), (["apply", "--retry"], 5)):
        result = command(local, monkeypatch, *words, sources=EXITS)
        assert (result.exit_code, len(local.preflights), local.restarts[API]) == (1, runs, 1)
        assert MESSAGE in result.stdout


def test_a_good_change_is_tried_once_and_the_node_keeps_the_lock_meanwhile(node):
    node.sources = VERBOSE
    node.until(lambda: node.preflight_files)
    assert (node.report(API).blocker, node.loop.lock_need) == ("preflight", LockNeed.ACQUIRE)
    assert (node.settle(), len(node.preflights), node.preflight_files) == ("patched", 1, [])


def test_it_waits_for_every_other_blocker(node):
    node.sources, node.approves = EXITS, None
    node.run(10)
    assert node.preflights == []


def test_repairs_reverts_and_etcd_have_none(node):
    node.settle(SNAPSHOTS)
    node.settle(VERBOSE + SNAPSHOTS)
    node.drift(API, manifest(API))
    node.settle()
    node.order(switch=Switch.REVERT)
    node.settle()
    assert (node.restarts[API] >= 3, len(node.preflights)) == (True, 1)


def test_a_pod_that_is_down_gets_the_change_at_once(local):
    local.pods[API].is_ready = lambda command: "--v=2" in command
    local.restart_agent(retry=True)
    local.run(1)
    local.preflight_log = lambda command: []
    local.sources = VERBOSE
    assert local.until(lambda: local.restarts[API]) < 5
    assert local.settle() == "patched"


def test_health_skip_passes_it_even_after_it_has_failed(local):
    assert local.settle(EXITS) == "rolled-back"
    skips = (Source("api.yaml", EXITS[0].text.replace("health: {", "health: {skip: [preflight], ")),)
    assert (local.settle(skips), len(local.preflights)) == ("patched", 2)


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ([], f"the kubelet did not start its pod within {RUN_SECONDS}s"),
        (["I0101 starting"], "kube-apiserver neither accepted nor refused its settings"),
        (["Error: no such file"], "kube-apiserver exits in it without the change too: no such file"),
        (["Error: bind: address already in use"], "kube-apiserver may have exited only because of it"),
    ],
)
def test_an_unclear_preflight_is_skipped_and_said_to_be(local, monkeypatch, lines, why):
    local.preflight_log = lambda command: lines
    result = command(local, monkeypatch, "apply", sources=VERBOSE)
    assert (result.exit_code, local.restarts[API]) == (0, 1)
    assert result.stderr.count(f"the preflight was skipped, since {why}") == 1


def test_a_node_that_would_evict_a_pod_for_it_skips_it(node):
    node.order(allocatable={"pods": "4"})
    for pod in ("one", "two"):
        (node.settings["logs"] / "pods" / pod).mkdir(parents=True)
    node.sources = VERBOSE
    node.until(lambda: node.restarts[API])
    assert node.preflights == []
    assert "the node is near its limit of 4 pods" in node.report(API).warning


@pytest.mark.parametrize(
    "end",
    [
        lambda world: world.order(switch=Switch.PAUSE),
        lambda world: world.order(switch=Switch.UNINSTALL),
        lambda world: setattr(world, "sources", ()),
        lambda world: world.files[API].unlink(),
        lambda world: world.stop_agent(),
    ],
)
def test_its_manifest_goes_when_the_change_no_longer_waits_for_it(node, end):
    node.preflight_log, node.sources = (lambda command: []), VERBOSE
    node.until(lambda: node.preflight_files)
    end(node)
    node.tick()
    assert node.preflight_files == []


def test_a_newer_change_takes_over_from_a_run_under_way(local):
    normal, local.preflight_log, local.sources = local.preflight_log, lambda command: [], EXITS
    local.until(lambda: local.preflight_files)
    local.preflight_log = normal
    assert local.settle(VERBOSE) == "patched"
    assert [("--exits=true" in it, "--v=2" in it) for it in commands(local)] == [(True, False), (False, True)]


def test_any_command_removes_a_manifest_that_a_power_cut_has_left(local, monkeypatch):
    local.preflight_log, local.sources = (lambda command: []), VERBOSE
    local.until(lambda: local.preflight_files)
    (file,) = local.preflight_files
    left = file.read_bytes()
    local.reboot()
    file.write_bytes(left)
    assert command(local, monkeypatch, "revert").exit_code == 0
    assert local.preflight_files == []
