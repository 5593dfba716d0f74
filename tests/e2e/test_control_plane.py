"""etcd and the API server as kubeadm runs them. A boot takes most of a minute, so each test is one long scenario.

Each agent talks to the API server of its own node, which is the hardest case: it loses the API with every restart.
"""

import json
import os
import re
import shlex
import signal
import socket
import threading
from contextlib import contextmanager, suppress

from podpatch.cluster.agent.lock_client import LOCK_LEASE
from podpatch.core.control_plane_lock import SETTLE_SECONDS
from podpatch.core.rollout.report_annotation import read_report
from tests.e2e.harness.agent import patch
from tests.e2e.harness.kubeadm import QUOTA_MIB, KubeadmControlPlane, manifest_of, processes
from tests.e2e.harness.outages import Outages
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually, throughout

ETCD, API_SERVER = PODS = ("etcd", "kube-apiserver")
TIMES = {"timeout": "90s", "soak": "1s", "canary_soak": "1s"}
SNAPSHOTS = patch(ETCD, name="snapshots", flags={"snapshot-count": 5000}, **TIMES)
NO_PROFILING = patch(API_SERVER, name="no-profiling", flags={"profiling": False}, **TIMES)
AUDIT = (REPOSITORY / "examples/audit-policy.yaml").read_text() + "  soak: 1s\n  canarySoak: 1s\nname: audit\n"
HARDENING = [SNAPSHOTS, NO_PROFILING, AUDIT]
NEW_FLAGS = ((ETCD, "--snapshot-count=5000"), (API_SERVER, "--profiling=false"))
LARGER_QUOTA = patch(ETCD, name="quota", flags={"quota-backend-bytes": 8 * QUOTA_MIB << 20}, **TIMES)
ABSENT_FILE = {"admission-control-config-file": "/etc/kubernetes/pki/absent.yaml"}
CRASHING = patch(API_SERVER, flags=ABSENT_FILE, health={"skip": ["preflight"]}, **TIMES)
OPTIONS = ("--api-server=https://127.0.0.1:6443", "--max-unavailable=100%")


def running(nodes):
    return {(node.name, pod): set(processes(node, pod)) for node in nodes for pod in PODS}


def runs(node, program, flag):
    return any(flag in words for words in processes(node, program).values())


def manifests(node):
    return {pod: manifest_of(node, pod).read_text() for pod in PODS}


def wait_until_patched(nodes):
    for node in nodes:
        for pod in PODS:
            node.wait_for("patched", pod=pod, timeout=180)


def reported(node, pod):
    """From the Node's annotation."""
    annotation = read_report(node.object()["metadata"].get("annotations", {}))
    assert annotation
    found = [it for it in annotation.report.pods if it.pod == pod]
    assert found
    return found[0]


def has_logged(node, *words):
    logs = node.folder.glob("var/log/pods/podpatch_*/*/*.log")
    return any(all(it in line for it in words) for log in logs for line in log.read_text().splitlines())


def kill(node, program, how):
    node.run("kill", f"-{how.name.removeprefix('SIG')}", *processes(node, program))


def ask_any(plane, path):
    """As a client with a list of all API servers would."""
    for node in plane.nodes:
        with suppress(OSError):
            return json.loads(plane.request(node, path, timeout=5))
    raise OSError(f"no API server answers {path}")


def lock_holder(plane):
    return ask_any(plane, LOCK_LEASE)["spec"].get("holderIdentity")


def is_restarting(node):
    try:
        for port in (2379, 6443):
            socket.create_connection((node.ip, port), timeout=10).close()
    except OSError:
        return True
    return False


@contextmanager
def one_node_at_a_time(plane):
    """Fails if two nodes restart at once, if one does without the lock, or if a client finds no API server."""
    seen, ended = set(), threading.Event()

    def watch():
        while not ended.wait(0.25):
            if restarting := tuple(node.name for node in plane.nodes if is_restarting(node)):
                with suppress(OSError):
                    seen.add((restarting, lock_holder(plane)))

    def serves():
        ended.wait(0.2)
        return ask_any(plane, "/api/v1/namespaces/default")  # a quorum read from etcd

    watcher = threading.Thread(target=watch, daemon=True)
    with Outages(serves) as outages:
        watcher.start()
        try:
            yield seen
        finally:
            ended.set()
            watcher.join()
    assert all(restarting == (holder,) for restarting, holder in seen), seen
    assert outages.answered
    assert outages.lengths == []


def test_three_control_plane_nodes_change_one_at_a_time(cluster):
    plane = KubeadmControlPlane(cluster)
    first, second, third = nodes = plane.nodes
    rest = second, third

    # The first stage is one node, whose two pods restart one after another.
    with one_node_at_a_time(plane) as restarts:
        cluster.install(HARDENING, *OPTIONS, f"--stage=kubernetes.io/hostname={first.name}", "--bake=1h")
        wait_until_patched([first])
    assert {holder for _, holder in restarts} == {first.name}

    # Nothing restarts while a member hangs, from `apply` or from the DaemonSet.
    before = running(nodes)
    kill(first, ETCD, signal.SIGSTOP)
    eventually(lambda: all(plane.request(it, "/readyz") for it in rest), "a leader")
    refused = second.apply(SNAPSHOTS, f"--state={second.folder}/state", check=False)
    assert refused.returncode == 2, refused
    assert re.search(r"etcd member [\w ]+ is down", refused.stderr), refused
    eventually(lambda: cluster.podpatch("promote"), every=1)
    eventually(lambda: all(has_logged(it, f'"{pod}"', "is down") for it in rest for pod in PODS))
    throughout(3, lambda: running(nodes) == before, every=0.5)

    # The rollout goes on. The lock's holder loses its agent in mid-change, and the other node keeps waiting.
    with one_node_at_a_time(plane) as restarts:
        kill(first, ETCD, signal.SIGCONT)
        (holder,) = eventually(lambda: [it for it in rest if manifests(it) != it.provided], every=0.05)
        kill(holder, "podpatch", signal.SIGSTOP)
        waiting = second if holder is third else third
        eventually(lambda: any(runs(holder, *it) for it in NEW_FLAGS) and plane.request(holder, "/readyz"))
        eventually(lambda: has_logged(waiting, f"waiting for {holder.name}, which holds the control-plane lock"))
        throughout(2 * SETTLE_SECONDS, lambda: manifests(waiting) == waiting.provided, every=0.5)
        kill(holder, "podpatch", signal.SIGKILL)
        wait_until_patched(rest)
    assert {holder for _, holder in restarts} == {second.name, third.name}
    assert all(runs(node, *it) for node in nodes for it in NEW_FLAGS)
    assert all(node.path("/var/log/kubernetes/audit/audit.log").stat().st_size for node in nodes)
    eventually(lambda: cluster.podpatch("status"), every=1)
    assert all(reported(node, pod).one_node_at_a_time for node in nodes for pod in PODS)

    # A flag that crashes the API server stops at one node, which rolls back with no API and then reports.
    before = running(nodes)
    with one_node_at_a_time(plane):
        cluster.install([*HARDENING, CRASHING], *OPTIONS)
        eventually(
            lambda: sorted(str(it.state(API_SERVER)) for it in nodes) == ["held", "held", "rolled-back"], timeout=180
        )
        eventually(lambda: not lock_holder(plane), "the lock's release")
    (failed,) = (node for node in nodes if node.state(API_SERVER) == "rolled-back")
    assert [key for key, ids in running(nodes).items() if ids != before[key]] == [(failed.name, API_SERVER)]
    eventually(lambda: "absent.yaml" in cluster.podpatch("status", check=False).stdout)

    # An upgrade's new manifest gets the last verified patches again, though the rollout is halted.
    upgraded = next(node for node in nodes if node is not failed)
    plane.upgrade_api_server(upgraded)

    def is_patched_again():
        pod = reported(upgraded, API_SERVER)
        return pod.image.endswith(plane.next_version) and set(pod.patches) == {"audit", "no-profiling"} and pod.stable

    eventually(is_patched_again, timeout=180)
    assert plane.next_version in manifest_of(upgraded, API_SERVER).read_text()
    assert runs(upgraded, API_SERVER, "--profiling=false")
    eventually(lambda: not lock_holder(plane), "the lock's release")

    with one_node_at_a_time(plane):
        cluster.podpatch("uninstall", "--yes", timeout=400)
    for node in nodes:
        assert manifests(node) == node.provided


def test_a_single_control_plane_node_restarts_with_a_warning(cluster):
    plane = KubeadmControlPlane(cluster, size=1, local_kubelets=True)
    (node,) = plane.nodes

    # The example unit's command line. While etcd is away, the kubelet hangs on the API server.
    unit = (REPOSITORY / "examples/deploy/podpatch.service").read_text()
    command = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1])
    node.write("/etc/podpatch/etcd.yaml", LARGER_QUOTA)
    service = node.start("agent", *command, env=os.environ | {"PATH": f"{PODPATCH.parent}:{os.environ['PATH']}"})
    eventually(lambda: service.check() and node.get("http://127.0.0.1:19250/readyz"), timeout=180)
    assert runs(node, ETCD, f"--quota-backend-bytes={8 * QUOTA_MIB << 20}")
    assert "etcd has a single member" in service.output()
    assert service.stop() == 0

    # A revert to a quota that the database has outgrown would stop every write.
    plane.outgrow_quota(node)
    before = running([node])
    refused = node.podpatch("revert", check=False)
    assert (refused.returncode, "would refuse every write" in refused.stderr) == (2, True), refused
    eventually(lambda: cluster.get("/readyz"))

    # A change that fails its preflight halts the rollout, with no restart.
    cluster.install(patch(API_SERVER, flags=ABSENT_FILE, **TIMES), *OPTIONS)
    node.wait_for("rolled-back", pod=API_SERVER, timeout=180)
    eventually(lambda: "Rollout halted" in cluster.podpatch("status", check=False).stdout, every=1)
    status = cluster.podpatch("status", check=False).stdout
    print(status)
    assert f"failed the preflight of kube-apiserver on {node.name}, so nothing was restarted" in status
    assert "absent.yaml: no such file" in status
    # The kubelet gives the preflight's own process two seconds to end. A process that was replaced never comes back.
    eventually(lambda: running([node]) == before, "the same processes as before")

    # A patch that takes the only API server away, without a crash, is not excused by the outage that it causes.
    cluster.install(patch(API_SERVER, flags={"secure-port": 6444}, timeout="20s"), *OPTIONS)
    eventually(lambda: runs(node, API_SERVER, "--secure-port=6444"), timeout=180)
    node.wait_for("rolled-back", pod=API_SERVER, timeout=180)
    eventually(lambda: "Rollout halted" in cluster.podpatch("status", check=False).stdout)
    assert not runs(node, API_SERVER, "--secure-port=6444")
