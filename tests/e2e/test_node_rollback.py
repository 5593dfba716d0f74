"""A change that breaks its pod undoes itself. When `apply` returns, the pod that it went back to already works."""

import os

import pytest

from tests.e2e.harness.agent import CRASH_WORDS, crashing, patch, sync_every
from tests.e2e.harness.control_plane import ADDRESS
from tests.e2e.harness.node import MANIFESTS
from tests.e2e.harness.shell import eventually

pytestmark = pytest.mark.side_by_side

TOO_MANY_CPUS = str(max(64, 2 * os.cpu_count()))


def with_container(**fields):
    return {"spec": {"containers": [{"name": "kube-proxy", **fields}]}}


def test_a_crash_goes_back_to_the_last_good_patches_and_is_not_tried_again(node):
    node.apply(sync_every("2s"))

    result = node.apply(crashing(), check=False)

    assert result.returncode == 1
    assert "kube-proxy: rolled-back" in result.stdout
    assert CRASH_WORDS in result.stdout
    assert node.kube_proxy.works_with("2s")
    starts = node.kube_proxy.starts()

    assert node.apply(crashing(), check=False).returncode == 1
    assert node.kube_proxy.starts() == starts


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        pytest.param({"flags": {"master": "https://127.0.0.1:1"}}, "did not work", id="never syncs"),
        pytest.param({"merge": {"spec": {"hostNetwork": False}}}, "no answer", id="off the host's network"),
        pytest.param(
            {"flags": {"metrics-bind-address": f"{ADDRESS}:10249"}},
            "not an address of this node",
            id="another host's address",
        ),
        pytest.param({"merge": with_container(image="localhost/absent:v1.34.0")}, "pull its image", id="no image"),
        pytest.param({"merge": {"spec": {"nodeSelector": {"pool": "other"}}}}, "admit", id="not admitted"),
    ],
)
def test_a_pod_that_never_works_is_rolled_back(node, change, cause):
    result = node.apply(patch(**change, timeout="8s"), check=False)

    assert result.returncode == 1
    assert "kube-proxy: rolled-back" in result.stdout
    assert cause in result.stdout
    assert node.kube_proxy.works_with("10s")


def test_a_pod_that_is_too_big_for_the_machine_is_refused_before_any_write(node):
    result = node.apply(patch(merge=with_container(resources={"requests": {"cpu": TOO_MANY_CPUS}})), check=False)

    assert (result.returncode, "would not admit" in result.stderr) == (2, True)
    assert (node.manifest.read_bytes(), node.kube_proxy.starts()) == (node.stock, 1)


def test_kubeadms_scheduler_is_patched_and_rolled_back(cluster, node):
    def running_commands():
        processes = node.run("ps", "-eww", "-o", "args").stdout.splitlines()
        return " ".join(line for line in processes if line.startswith("kube-scheduler"))

    node.write("/etc/kubernetes/scheduler.conf", cluster.kubeconfig.read_text())
    phase = ["init", "phase", "control-plane", "scheduler", "--image-repository=localhost"]
    node.run(cluster.tools.path("kubeadm"), *phase, f"--kubernetes-version={cluster.tools.version}")
    eventually(running_commands, "the scheduler")

    node.apply(patch("kube-scheduler", flags={"kube-api-qps": 77}))

    assert "--kube-api-qps=77" in running_commands()

    result = node.apply(patch("kube-scheduler", flags={"config": "/no/such/file"}), check=False)

    assert result.returncode == 1
    assert "kube-scheduler: rolled-back" in result.stdout
    assert "/no/such/file: no such file" in result.stdout
    assert "--kube-api-qps=77" in running_commands()
    assert "/no/such/file" not in node.path(f"{MANIFESTS}/kube-scheduler.yaml").read_text()
    assert node.kube_proxy.starts() == 1
