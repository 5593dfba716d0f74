"""`diff --node` and `snapshot` before podpatch is installed, from a real kubelet's mirror pods."""

from podpatch.manifest.pod import read_manifest
from podpatch.patch.summary import differences
from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.shell import eventually


def test_mirror_pods_give_the_changes_that_the_real_manifest_gives(cluster, node, tmp_path):
    eventually(lambda: cluster.pods("kube-system"), "kube-proxy's mirror pod")
    patch, stock, fleet = tmp_path / "sync.yaml", tmp_path / "stock.yaml", tmp_path / "fleet"
    patch.write_text(sync_every("2s"))
    stock.write_bytes(node.stock)

    of_file = cluster.podpatch("diff", "--summary", "-p", patch, stock, check=False)
    of_node = cluster.podpatch("diff", "--summary", "-p", patch, "--node", node.name, check=False)
    changes = ['  iptables-min-sync-period: 10s -> 2s, by patch "sync"']
    assert (of_node.returncode, of_node.stdout.splitlines()[1:], of_file.stdout.splitlines()[1:]) == (
        1,
        changes,
        changes,
    )
    assert "from mirror pods" in of_node.stderr
    assert "Warning" not in of_node.stderr

    cluster.podpatch("snapshot", fleet)
    check = cluster.podpatch("check", "--summary", "--strict", "-p", patch, fleet)
    assert f"{changes[0]} on 1 node ({node.name})" in check.stdout

    # The saved base has nothing of this node or this run, and differs from the file only by defaults.
    (saved,) = (it.read_bytes() for it in (fleet / "bases").iterdir())
    assert node.name.encode() not in saved
    assert b"kubernetes.io/config" not in saved
    added = differences(read_manifest(node.stock, "stock").pod, read_manifest(saved, "saved").pod)
    assert [it for it in added if it.before is not None and it.field != "spec.tolerations"] == []
    assert all(it.field.startswith("spec.") for it in added)
