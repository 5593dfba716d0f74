"""With no check written, one node refuses or undoes a patch that harms it, and keeps one that does not."""

import json
import os
import signal
import subprocess

import pytest

from tests.e2e.harness.agent import patch, patch_options, sync_every
from tests.e2e.harness.harmful import dying_after, for_container, wrong_liveness_probe
from tests.e2e.harness.node import KUBELET, MANIFESTS
from tests.e2e.harness.shell import PODPATCH, eventually

pytestmark = pytest.mark.side_by_side


def is_written(node, text):
    return eventually(lambda: text in node.manifest.read_text(), f"{text} in the manifest", every=0.005)


def test_a_valid_but_wrong_value_is_undone_unless_the_patch_means_it(node):
    loopback = {"healthz-bind-address": "127.0.0.1:10256"}
    variable = {"env": [{"name": "PODS", "value": "172.20.0.0/16"}]}
    for change, words in (
        (
            for_container(variable, flags={"cluster-cidr": "$(PODS)"}, timeout="4s"),
            ["172.20.0.0/16", "masqueraded", "skip: [cluster-cidr]"],
        ),
        (patch(flags=loopback, timeout="4s"), ["127.0.0.1:10256", "load balancers", "skip: [healthz]"]),
        (wrong_liveness_probe(timeout="4s"), ["livenessProbe", "10266"]),
    ):
        result = node.apply(change, check=False)

        assert (result.returncode, "kube-proxy: rolled-back" in result.stdout) == (1, True), result.stdout
        assert [it for it in words if it not in result.stdout] == [], result.stdout
        assert node.get(f"http://{node.ip}:10256/healthz")

    node.apply(patch(flags=loopback, health={"skip": ["healthz"]}))


def test_a_value_that_does_not_fit_the_node_is_refused_before_any_write(node):
    for flag, value, own in (
        ("nodeport-addresses", "192.168.50.0/24", node.ip),
        ("cluster-cidr", "172.20.0.0/16", "10.78.0.0/16"),
    ):
        result = node.apply(patch(flags={flag: value}), check=False)

        assert (result.returncode, value in result.stderr, own in result.stderr) == (2, True, True), result.stderr
    assert (node.manifest.read_bytes(), node.kube_proxy.starts()) == (node.stock, 1)


def test_one_kill_is_forgiven_and_a_memory_limit_is_named(node):
    agent = node.start_agent(sync_every("2s", soak="6s"))
    eventually(lambda: "must keep running" in agent.output(), "the soak")

    node.run("kill", "-KILL", node.run("pgrep", "-x", "kube-proxy").stdout.strip())

    assert node.wait_for("patched", "rolled-back") == "patched"
    assert (node.kube_proxy.works_with("2s"), node.kube_proxy.starts()) == (True, 3)

    agent.set_patch(for_container({"resources": {"limits": {"memory": "10Mi"}}}, soak="20s"))

    node.wait_for("rolled-back")
    assert "was killed, or ended with no error in its log, and the patches set a memory limit of 10Mi" in agent.output()


def test_a_pod_that_dies_after_its_soak_goes_back_by_itself(node):
    agent = node.start_agent(dying_after(6, node))
    node.wait_for("patched")

    node.wait_for("rolled-back")

    assert "the pod passed, and then" in agent.output()
    assert ("timeout" in node.manifest.read_text(), node.kube_proxy.synced()) == (False, True)


def test_an_interrupted_apply_leaves_a_pod_that_works(node):
    node.apply(sync_every("2s"))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        options = patch_options(patch(flags={"kubeconfig": f"/no/{number.name}"}), node.folder)
        command = node.command("setsid", "--ctty", "env", "--default-signal", PODPATCH, "apply", *options)
        terminal, device = os.openpty()
        with subprocess.Popen(command, stdin=device, stdout=device, stderr=device) as apply:
            os.close(device)
            is_written(node, number.name)
            if number is signal.SIGHUP:
                os.close(terminal)
            else:
                node.run("kill", f"-{number.name}", node.run("pgrep", "-x", "podpatch").stdout.strip())

        assert (apply.returncode, node.kube_proxy.works_with("2s")) == (128 + number, True)
        if number is not signal.SIGHUP:
            said = os.read(terminal, 65536).decode()
            os.close(terminal)
            assert 'Interrupted: kube-proxy is left with patch "patch", and it works' in said


def test_a_stopped_agent_undoes_its_attempt_and_a_revert_needs_no_state(node):
    agent = node.start_agent(sync_every("2s"))
    node.wait_for("patched")
    agent.set_patch(sync_every("3s", soak="5m"))
    is_written(node, "=3s")

    assert (agent.stop(), node.kube_proxy.works_with("2s")) == (0, True)

    node.write("/var/lib/podpatch/state.json", node.path("/var/lib/podpatch/state.json").read_bytes()[:100])
    agent.start()
    node.wait_for("orphaned")

    assert node.podpatch("revert").stdout.startswith("kube-proxy: reverted")
    assert (node.manifest.read_bytes(), node.kube_proxy.works_with("10s")) == (node.stock, True)


def test_a_change_is_undone_on_a_disk_that_has_filled_up_since(cluster):
    node = cluster.add_node(kubelet=False)
    node.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", MANIFESTS)
    node.manifest.write_bytes(node.stock)
    node.start_kubelet()
    agent = node.start_agent(patch(flags={"master": "https://127.0.0.1:1"}, timeout="6s"))
    eventually(lambda: "waiting for the pod to work, for up to 6s" in agent.output(), "the new pod")
    fill = node.start(
        "fill", "sh", "-c", f"for _ in $(seq 150); do cat /dev/zero >> {MANIFESTS}/.full; sleep 0.2; done"
    )

    node.wait_for("rolled-back")

    assert ("No space left" in fill.output(), node.kube_proxy.synced()) == (True, True)


def test_doctor_names_a_moved_log_folder_and_the_option_follows_it(cluster):
    node = cluster.add_node(kubelet=False)
    node.write("/etc/kubernetes/kubelet.yaml", json.dumps(KUBELET | {"podLogsDir": "/var/lib/pod-logs"}))
    node.start_kubelet()
    node.wait_until_up()

    assert "--pod-logs /var/lib/pod-logs" in node.podpatch("doctor", "--local", check=False).stdout
    node.apply(sync_every("2s"), "--pod-logs=/var/lib/pod-logs")
    assert node.kube_proxy.works_with("2s")
