import pytest

from podpatch.core.pod.changes import LONGEST_STARTUP_SECONDS, patch_set_for, render_candidate
from podpatch.manifest.stamp import short_hash
from podpatch.patch.source import Source
from tests.patch.samples import as_manifest, control_plane

KUBEADM = {"initialDelaySeconds": 10, "periodSeconds": 10, "failureThreshold": 24}


def candidate(probe, health=""):
    pod = control_plane("etcd", "--name=one").pod
    if probe is not None:
        pod["spec"]["containers"][0]["startupProbe"] = {"httpGet": {"port": 2381}, **probe}
    source = Source("a.yaml", f"apiVersion: podpatch/v1\npod: etcd\nflags: {{snapshot-count: 5000}}\n{health}")
    return render_candidate(as_manifest(pod), patch_set_for("etcd", (source,), None))


@pytest.mark.parametrize(
    ("probe", "health", "timeout"),
    [
        (KUBEADM, "", 250),
        (KUBEADM, "health: {timeout: 60s}", 60),
        (KUBEADM, "health: {soak: 1s}", 250),
        (None, "", 60),
        ({}, "", 60),
        ({"failureThreshold": 30}, "", 300),
        ({"failureThreshold": 10**9}, "", LONGEST_STARTUP_SECONDS),
    ],
)
def test_the_default_timeout_follows_the_startup_probe(probe, health, timeout):
    assert candidate(probe, health).health.timeout == timeout


def test_that_leaves_the_key_under_which_nodes_have_stored_passes_and_failures():
    found = candidate(KUBEADM)
    assert found.key == short_hash([found.content_hash, "", 60.0])
