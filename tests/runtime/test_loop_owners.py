"""The DaemonSet's agent and the local commands on one node."""

import pytest

from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.pod.state import Owner
from podpatch.patch.source import Source
from podpatch.runtime.loop import Loop
from podpatch.runtime.settings import AgentSettings
from tests.runtime.world import FASTER, FASTEST, STOCK, World

ETCD = b"""apiVersion: v1
kind: Pod
metadata: {name: etcd}
spec:
  containers:
  - {name: etcd, image: "etcd:3.5.0", command: [etcd, --name=a]}
"""
SNAPSHOTS = (Source("snapshots.yaml", "apiVersion: podpatch/v1\npod: etcd\nflags: {snapshot-count: 5000}\n"),)


@pytest.fixture
def daemonset(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, owner=Owner.DAEMONSET)
    world.etcd = world.manifest.with_name("etcd.yaml")
    world.etcd.write_bytes(ETCD)
    assert world.settle(FASTER) == "patched"
    yield world
    world.stop_agent()


def locally(world, sources, switch=Switch.RUN, **settings):
    loop = Loop(AgentSettings(**world.settings | {"owner": Owner.LOCAL, "verify": False, **settings}), lambda: None)
    for _ in range(2):
        loop.step(sources, ClusterView(switch=switch))
    loop.close()
    return loop.report


def test_both_work_on_one_node_and_neither_touches_or_reports_the_others_pod(daemonset):
    assert [(it.pod, it.state) for it in locally(daemonset, SNAPSHOTS).pods] == [("etcd", "written")]
    patched = daemonset.etcd.read_bytes()
    assert daemonset.settle(FASTEST) == "patched"
    daemonset.restart_agent()
    daemonset.settle()
    assert [it.pod for it in daemonset.loop.report.pods] == ["kube-proxy"]
    assert daemonset.etcd.read_bytes() == patched != ETCD
    locally(daemonset, (), Switch.REVERT)
    assert (daemonset.etcd.read_bytes(), daemonset.settle()) == (ETCD, "patched")


def test_uninstall_leaves_the_local_pods_and_their_state(daemonset):
    locally(daemonset, SNAPSHOTS)
    daemonset.order(switch=Switch.UNINSTALL)
    daemonset.settle()
    assert (daemonset.loop.report.state_deleted, daemonset.manifest.read_bytes()) == (True, STOCK)
    assert sorted(it.name for it in daemonset.settings["state"].iterdir()) == [
        "etcd.base",
        "etcd.base.json",
        "state.json",
    ]
    assert (list(daemonset.stored), b"snapshot-count" in daemonset.etcd.read_bytes()) == (["etcd"], True)


def test_taking_a_pod_over_is_explicit_and_so_is_handing_it_back(daemonset):
    before = daemonset.text
    assert "--force" in locally(daemonset, FASTEST).pods[0].reason
    assert daemonset.text == before
    assert locally(daemonset, FASTEST, force=True).pods[0].state == "written"
    assert (daemonset.settle(), daemonset.pod.blocker) == ("refused", "other-owner")
    assert "min-sync-period=1s" in daemonset.text
    locally(daemonset, (), Switch.REVERT)
    assert daemonset.settle() == "patched"
