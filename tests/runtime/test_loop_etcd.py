"""etcd's quota, alarm and leader in the loop. tests/e2e/test_control_plane.py runs a real member."""

import pytest

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.etcd_quota import DEFAULT_QUOTA, quota_of
from tests.patch.samples import as_manifest, control_plane
from tests.runtime.control_plane_world import ETCD, ControlPlaneWorld, manifest, patch
from tests.runtime.test_loop_control_plane import ROLLBACK, SNAPSHOTS, command

GIB = 1 << 30
LARGE = patch(ETCD, f"flags: {{quota-backend-bytes: {8 * GIB}}}")
TOO_SMALL = patch(ETCD, f"flags: {{quota-backend-bytes: {3 * GIB}}}")
REFUSAL = "and its database has 4096 MiB, so the whole cluster would refuse every write"


@pytest.fixture
def local(tmp_path, monkeypatch):
    world = ControlPlaneWorld(tmp_path, monkeypatch)
    yield world
    world.stop_agent()


def grow_under_a_larger_quota(world):
    assert world.settle(LARGE) == "patched"
    world.database_bytes = 4 * GIB
    world.run(2)
    return world


@pytest.fixture
def grown(local):
    local.join_cluster()
    local.grant_lock()
    return grow_under_a_larger_quota(local)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("sources", "order"),
    [
        (LARGE, {"switch": Switch.REVERT}),
        (LARGE, {"switch": Switch.UNINSTALL}),
        (LARGE, ROLLBACK),
        ((), {}),
        (SNAPSHOTS, {}),
        (TOO_SMALL, {}),
    ],
)
def test_no_way_back_to_a_quota_below_the_database_is_taken_until_it_has_shrunk(grown, sources, order, force):
    grown.sources = sources
    grown.order(**order, force=force)
    grown.run(20)
    assert (grown.report(ETCD).state, grown.restarts[ETCD]) == ("refused", 1)
    assert REFUSAL in grown.report(ETCD).reason

    grown.database_bytes = GIB
    grown.run(20)
    assert (grown.restarts[ETCD], grown.alarm) == (2, False)


@pytest.mark.parametrize("words", [["revert"], ["revert", "--force"], ["revert", "--forget"], ["apply"]])
def test_a_command_refuses_it_and_exits_2(local, monkeypatch, words):
    grow_under_a_larger_quota(local)
    result = command(local, monkeypatch, *words, sources=SNAPSHOTS if "apply" in words else ())
    assert (result.exit_code, local.restarts[ETCD]) == (2, 1)
    assert REFUSAL in result.stderr


def test_a_lower_quota_for_a_database_of_unknown_size_needs_force(local, monkeypatch):
    assert local.settle(LARGE) == "patched"
    local.pods[ETCD].node_is_broken = True
    refused = command(local, monkeypatch, "revert")
    assert (refused.exit_code, local.restarts[ETCD]) == (2, 1)
    assert "can't read the size of its database" in refused.stderr
    command(local, monkeypatch, "revert", "--force")
    assert local.files[ETCD].read_bytes() == manifest(ETCD)


def test_a_failed_change_goes_back_to_the_larger_quota_and_never_past_it(grown):
    grown.pods[ETCD].is_ready = lambda command: not grown.restarts[ETCD] > 1
    grown.sources = LARGE + SNAPSHOTS
    grown.run(120)
    assert f"--quota-backend-bytes={8 * GIB}" in grown.pods[ETCD].command
    assert "--snapshot-count=5000" not in grown.pods[ETCD].command
    assert all(f"--quota-backend-bytes={8 * GIB}" in it.container["command"] for it in grown.pods[ETCD].starts[1:])


@pytest.mark.parametrize("version", ["custom", "next"])
def test_a_quota_that_the_provider_drops_is_back_before_the_alarm_with_no_lock_and_no_canary(grown, version):
    grown.grant_lock(False)
    grown.approves = None
    grown.drift(ETCD, manifest(ETCD, version))
    grown.tick()
    assert "quota-backend-bytes" in grown.files[ETCD].read_text()
    assert (grown.settle(), grown.alarm) == ("patched", False)


def test_an_agent_that_comes_after_the_alarm_puts_the_quota_back_and_reports_the_alarm(grown):
    grown.stop_agent()
    grown.drift(ETCD, manifest(ETCD, "next"))
    grown.until(lambda: grown.alarm)
    grown.grant_lock(False)  # no Lease can be written
    grown.approves = None
    grown.restart_agent()
    grown.run(30)
    assert f"--quota-backend-bytes={8 * GIB}" in grown.pods[ETCD].command
    assert (grown.report(ETCD).healthy, "NOSPACE" in grown.report(ETCD).reason) == (False, True)
    grown.alarm = False
    grown.run(10)
    assert (grown.report(ETCD).state, grown.report(ETCD).healthy) == ("patched", True)


def test_a_larger_quota_is_applied_under_the_alarm_and_says_what_is_left_to_do(local, monkeypatch):
    local.database_bytes = 4 * GIB
    local.run(5)
    result = command(local, monkeypatch, "apply", sources=LARGE)
    assert (result.exit_code, local.alarm, local.restarts[ETCD]) == (0, True, 1)
    assert "etcdctl alarm disarm" in result.stderr


@pytest.mark.parametrize(("fault", "words"), [({"alarm": True}, "NOSPACE"), ({"has_leader": False}, "NO LEADER")])
def test_a_member_that_passes_its_probe_fails_with_a_new_alarm_or_no_leader(local, fault, words):
    local.sources = SNAPSHOTS
    local.until(lambda: local.restarts[ETCD])
    vars(local).update(fault)
    local.until(lambda: local.report(ETCD).outcome)
    assert local.report(ETCD).outcome == "unhealthy"
    assert words in local.stored[ETCD].failures[0].reason


@pytest.mark.parametrize(
    ("flags", "variable", "quota"),
    [
        ([], "", DEFAULT_QUOTA),
        (["--quota-backend-bytes=0"], "", DEFAULT_QUOTA),
        (["--quota-backend-bytes=1", "--quota-backend-bytes", "0x100"], "", 256),
        ([], "4096", 4096),
        (["--quota-backend-bytes=-1"], "", float("inf")),
        (["--quota-backend-bytes=$(QUOTA)"], "", float("inf")),
        (["--config-file=/etc/etcd.yaml", "--quota-backend-bytes=1"], "", float("inf")),
    ],
)
def test_the_quota_is_read_as_etcd_reads_it(flags, variable, quota):
    pod = control_plane("etcd", *flags).pod
    pod["spec"]["containers"][0]["env"] = [{"name": "ETCD_QUOTA_BACKEND_BYTES", "value": variable}]
    assert quota_of(as_manifest(pod)) == quota
