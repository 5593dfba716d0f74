"""The agent, the kubelet, the API server or the node itself goes away at a bad moment."""

import pytest

from tests.e2e.harness.agent import crashing, sync_every
from tests.e2e.harness.node import MANIFEST, MANIFESTS
from tests.e2e.harness.shell import eventually, throughout


def wait_for_first_write(node):
    eventually(lambda: node.manifest.read_bytes() != node.stock, "the agent's first write", every=0.005)


@pytest.mark.side_by_side
def test_an_agent_that_starts_with_the_kubelet_does_not_block_the_pod(cluster):
    node = cluster.add_node(kubelet=False)
    node.start_agent(sync_every("2s", timeout="60s"))
    node.wait_for("waiting")

    node.start_kubelet()

    node.wait_for("patched", timeout=60)  # A write that comes too early blocks the pod for two minutes.
    assert node.kube_proxy.works_with("2s")


@pytest.mark.side_by_side
def test_a_stopped_kubelet_is_no_success_and_no_failure(node):
    node.stop_kubelet()

    agent = node.start_agent(sync_every("2s"))
    wait_for_first_write(node)
    node.wait_for("applying")

    throughout(3, lambda: node.state() == "applying" and node.kube_proxy.works_with("10s"))

    node.start_kubelet()

    node.wait_for("patched")
    assert node.kube_proxy.works_with("2s")
    assert "rolling back" not in agent.output()


def test_the_old_instance_is_not_taken_for_the_new_one(cluster, node):
    """A kubelet that starts with no API server runs the new pod beside the old, which keeps the ports."""
    old = node.kube_proxy.started()
    node.stop_kubelet()
    node.start_agent(sync_every("2s", timeout="120s"))
    wait_for_first_write(node)
    cluster.stop_api_server()

    node.start_kubelet()
    eventually(lambda: node.kube_proxy.starts() == 2, "the new instance")

    throughout(3, lambda: node.kube_proxy.started() == old and node.kube_proxy.synced() and node.state() == "applying")

    cluster.start_api_server()

    node.wait_for("patched")
    assert node.kube_proxy.works_with("2s")


@pytest.mark.side_by_side
@pytest.mark.parametrize(
    ("change", "end", "period"),
    [(sync_every("2s", soak="3s"), "patched", "2s"), (crashing(), "rolled-back", "10s")],
    ids=["finishes", "undoes"],
)
def test_the_successor_of_an_agent_killed_in_mid_attempt(node, change, end, period):
    agent = node.start_agent(change)
    wait_for_first_write(node)
    agent.kill()
    assert node.manifest.read_bytes() != node.stock

    agent.start()

    node.wait_for(end)
    assert node.kube_proxy.works_with(period)
    assert "podpatch/nudge" not in node.manifest.read_text()


@pytest.mark.side_by_side
@pytest.mark.parametrize("etc_lasts", [False, True], ids=["as on GKE", "as with kubeadm"])
def test_a_reboot_in_mid_attempt_is_not_taken_for_a_crash(node, etc_lasts):
    agent = node.start_agent(sync_every("2s", soak="1h", canary_soak="1h"))
    eventually(lambda: "must keep running" in agent.output(), "the soak")
    agent.kill()
    if etc_lasts:
        node.stock = node.manifest.read_bytes()  # so the unverified uid starts again, with a restart count of 1

    node.reboot()
    agent.start()

    eventually(lambda: "must keep running" in agent.output() or node.state() == "rolled-back", "the soak again")
    throughout(2, lambda: node.state() == "applying" and node.kube_proxy.works_with("2s"))
    assert "rolling back" not in agent.output()


def test_drift_is_repaired_with_the_api_server_stopped(cluster, node):
    cluster.install(sync_every("2s"))
    node.wait_for("patched")
    cluster.stop_api_server()

    node.manifest.write_bytes(node.stock)

    eventually(lambda: node.kube_proxy.log().count('FLAG: --iptables-min-sync-period="2s"') == 2, "a patched instance")
    assert node.state() in ("applying", "unverified")  # kube-proxy can't sync yet

    cluster.start_api_server()

    node.wait_for("patched")
    assert node.kube_proxy.works_with("2s")


def test_a_deleted_or_moved_folder_does_not_blind_the_daemonsets_agent(cluster):
    """The agent's container still has the old folder mounted."""
    nodes = cluster.add_nodes(2)
    cluster.install(sync_every("2s"), "--max-unavailable=100%")
    for node in nodes:
        node.wait_for("patched")

    for node, away in zip(nodes, (f"rm -r {MANIFESTS}", f"mv {MANIFESTS} {MANIFESTS}.old"), strict=True):
        node.sh(f"{away}; mkdir {MANIFESTS}; cat > {MANIFEST}", input=node.stock.decode())
        node.stop_kubelet()  # Its own watch is lost too, which would cost 20 s at each step.
        node.start_kubelet()

    for node in nodes:
        eventually(lambda node=node: node.manifest.read_bytes() != node.stock, f"a repair on {node.name}")
        node.wait_for("patched", timeout=120)
        assert node.kube_proxy.works_with("2s")
