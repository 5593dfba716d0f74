"""An upgrade of etcd under a patch that the new version would exit on."""

import pytest

from tests.runtime.control_plane_world import ETCD, METRICS_FLAG, ControlPlaneWorld, manifest, patch

FLAG = "experimental-watch-progress-notify-interval"


@pytest.fixture
def node(tmp_path, monkeypatch):
    world = ControlPlaneWorld(tmp_path, monkeypatch)
    world.drift(ETCD, manifest(ETCD, "3.5.16-0"))
    world.run(20)
    world.settle(patch(ETCD, f"flags: {{{FLAG}: 10s}}"))
    assert f"--{FLAG}=10s" in world.pods[ETCD].command
    yield world
    world.stop_agent()


@pytest.mark.parametrize(
    ("version", "added", "cause"),
    [
        ("3.6.5-0", "--watch-progress-notify-interval=5s", "together with 'watch-progress-notify-interval'"),
        ("3.7.0-0", "--max-wals=5", f"etcd 3.7 has no flag '{FLAG}'"),
    ],
)
def test_a_patch_that_the_upgrade_made_invalid_stays_off_the_new_manifest(node, version, added, cause):
    upgraded = manifest(ETCD, version).replace(METRICS_FLAG.encode(), f'{METRICS_FLAG}", "{added}'.encode())
    node.drift(ETCD, upgraded)
    for _ in range(2):
        for _ in range(120):
            node.tick()
            assert node.files[ETCD].read_bytes() == upgraded
        assert node.report(ETCD).state == "refused"
        assert cause in node.report(ETCD).reason
        node.restart_agent()


def test_a_patch_that_is_still_valid_goes_back_on(node):
    node.drift(ETCD, manifest(ETCD, "3.6.5-0"))
    node.run(60)
    assert node.report(ETCD).state == "patched"
    assert f"--{FLAG}=10s" in node.pods[ETCD].command
