"""The preflight on a lone control plane as kubeadm makes it. A boot takes most of a minute, so this is one scenario."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager

from podpatch.core.pod.preflight import RUN_SECONDS
from podpatch.names import PREFLIGHT_PREFIX
from podpatch.programs.preflight import NO_ETCD
from tests.e2e.harness.agent import patch, patch_options
from tests.e2e.harness.kubeadm import PKI, PROGRAMS, KubeadmControlPlane, manifest_of, processes
from tests.e2e.harness.node import MANIFESTS
from tests.e2e.harness.outages import Outages
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually
from tests.e2e.harness.workloads import web_pod

API_SERVER, CONTROLLERS, SCHEDULER = PROGRAMS
SAMPLES = REPOSITORY / "tests/fixtures/mistakes"
AUDIT = (REPOSITORY / "examples/audit-policy.yaml").read_text() + "  soak: 1s\n"
AUDIT_LOG = "/var/log/kubernetes/audit/audit.log"
WEB_POD = "/api/v1/namespaces/default/pods/web"
CONTROL_PLANE_MILLICORES = 650  # what kubeadm's four pods request


def unseen(flag, value, **others):
    """The value comes from a variable, so that podpatch can't refuse it before the preflight."""
    container = {"name": API_SERVER, "env": [{"name": "VALUE", "value": value}]}
    return patch(API_SERVER, flags={flag: "$(VALUE)", **others}, merge={"spec": {"containers": [container]}})


def on_host(flag, file, **others):
    return patch(API_SERVER, flags={flag: f"{PKI}/{file}", **others})


HOST_FILES = {
    "indent.yaml": "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Request\n verbs: [delete]\n",
    "old.yaml": "apiVersion: audit.k8s.io/v1beta1\nkind: Policy\nrules: [{level: Request}]\n",
    "anonymous.yaml": "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthenticationConfiguration\n"
    "anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}]}\n",
}
# Each patch, and words of the program's own message.
MISTAKES = [
    (unseen("enable-admission-plugins", "NodeRestriction,EventRateLimit"), "EventRateLimit"),
    (unseen("enable-admission-plugins", "NodeRestriction,ImagePolicyWebhook"), "ImagePolicyWebhook"),
    (unseen("oidc-issuer-url", "http://login.invalid", **{"oidc-client-id": "cluster"}), "https"),
    (SAMPLES / "apiserver-crash-settings/patch-group.yaml", "eventratelimit.admission.k8s.io"),
    (on_host("audit-policy-file", "indent.yaml", **{"audit-log-path": "-"}), "yaml: line"),
    (on_host("audit-policy-file", "old.yaml", **{"audit-log-path": "-"}), "v1beta1"),
    (on_host("authentication-config", "anonymous.yaml", **{"anonymous-auth": False}), "anonymous"),
    (SAMPLES / "shipped-config-unchecked/patch-scheduler.yaml", "invalid configuration"),
    (patch(CONTROLLERS, flags={"kubeconfig": "/absent.conf"}), "/absent.conf"),
]


def preflight_files(node):
    return list(node.path(MANIFESTS).glob(f"{PREFLIGHT_PREFIX}*"))


def pids(node):
    return {program: set(processes(node, program)) for program in PROGRAMS}


def preflight_pid(node):
    return next((pid for pid, words in processes(node, API_SERVER).items() if f"--etcd-servers={NO_ETCD}" in words), "")


def fill_with_a_workload(cluster, node):
    """Any further request for CPU now makes the kubelet evict it."""
    pod = web_pod(cluster, nodeName=node.name, automountServiceAccountToken=False)
    spare = int(node.object()["status"]["allocatable"]["cpu"]) * 1000 - CONTROL_PLANE_MILLICORES
    pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": f"{spare}m"}}
    eventually(lambda: cluster.request("POST", WEB_POD.removesuffix("/web"), pod), every=0.5)
    eventually(lambda: cluster.get(WEB_POD)["status"]["phase"] == "Running")


@contextmanager
def held_in_preflight(node, text):
    """`apply` is stopped during the block, so its preflight runs on. The block must kill it."""
    command = node.start("agent", PODPATCH, "apply", *patch_options(text, node.folder))
    eventually(lambda: command.check() and preflight_files(node), every=0.01)
    with command.suspended():
        eventually(lambda: preflight_pid(node), "the preflight's process")
        yield command.pid


def test_a_bad_setting_restarts_nothing_and_a_preflight_leaves_nothing(cluster):
    plane = KubeadmControlPlane(cluster, size=1, static_controllers=True)
    (node,) = plane.nodes
    for name, text in HOST_FILES.items():
        node.write(f"{PKI}/{name}", text)
    writes = node.start("etcd-writes", *plane.etcdctl_command("watch", "--prefix", "/", "--rev=1"))
    fill_with_a_workload(cluster, node)
    provided = {pod: manifest_of(node, pod).read_bytes() for pod in PROGRAMS}
    before = eventually(lambda: all(pids(node).values()) and pids(node))

    def is_untouched():
        files = {pod: manifest_of(node, pod).read_bytes() for pod in PROGRAMS}
        return (preflight_files(node), files, pids(node)) == ([], provided, before)

    def serves():
        time.sleep(0.1)
        return plane.request(node, "/api/v1/namespaces/default")

    with Outages(serves) as outages:
        for mistake, words in MISTAKES:
            began = time.monotonic()
            result = node.apply(mistake, check=False)
            print(f"{time.monotonic() - began:.1f}s", result.stdout)
            assert (result.returncode, "nothing was restarted" in result.stdout) == (1, True), result
            assert words in result.stdout.partition("log tail:")[2]
        # The program looks at its ciphers only once it has reached etcd, so a rule has to find this one.
        refused = node.apply(SAMPLES / "apiserver-crash-settings/patch-ciphers.yaml", check=False)
        assert (refused.returncode, "HTTP/2" in refused.stderr) == (2, True)
        eventually(is_untouched)

        # A run that has accepted its settings holds no file of the node's, and no connection.
        with held_in_preflight(node, AUDIT) as apply:
            logs = node.folder.glob(f"var/log/pods/*{PREFLIGHT_PREFIX}*/{API_SERVER}/0.log")
            newest = max(logs, key=lambda log: log.stat().st_mtime)
            eventually(lambda: "Using reconciler" in newest.read_text())
            assert not node.path(AUDIT_LOG).exists()
            connections = node.run("ss", "--tcp", "--processes", "state", "established").stdout
            assert f"pid={preflight_pid(node)}," not in connections
            assert all(f"pid={pid}," in connections for pid in before[API_SERVER])
            os.kill(apply, signal.SIGKILL)
        eventually(is_untouched, timeout=RUN_SECONDS)
    assert (outages.lengths, outages.answered > 0) == ([], True)
    assert cluster.get(WEB_POD)["status"]["phase"] == "Running"
    assert "/registry/pods/default/web" in writes.output()
    assert PREFLIGHT_PREFIX not in writes.output()  # no mirror pod, and no Event
    cluster.request("DELETE", WEB_POD)

    # The next command removes a file that a power cut has left.
    with held_in_preflight(node, AUDIT):
        os.kill(node.pid, signal.SIGKILL)  # and with it every process of the node
    assert list(node.folder.glob(f"etc/kubernetes/manifests/{PREFLIGHT_PREFIX}*"))
    plane.reboot(node)

    good = {pod: patch(pod, name=pod, flags={"profiling": False}, timeout="90s") for pod in (CONTROLLERS, SCHEDULER)}
    for pod, text in (good | {API_SERVER: AUDIT}).items():
        progress = node.apply(text, "--keep", timeout=240).stderr
        print(progress)
        assert re.search(rf"{pod}: preflight: .*{pod}: applying", progress, re.DOTALL), progress
        assert ("preflight was skipped" in progress, preflight_files(node)) == (False, [])
    assert node.path(AUDIT_LOG).stat().st_size
    assert PREFLIGHT_PREFIX not in json.dumps(cluster.get("/api/v1/pods"))
