"""What a preflight's pod may touch. tests/e2e/oracles/test_preflight_programs.py runs the real programs."""

import copy

import pytest

from podpatch.core.pod.preflight_pod import preflight_pod
from podpatch.errors import Refusal
from podpatch.patch.flags import read_flags
from podpatch.programs.preflight import NO_ETCD, exit_message
from tests.patch.samples import as_manifest, control_plane

UID = "00000000-0000-4000-8000-0123456789ab"
LIVE = control_plane(
    "kube-apiserver",
    *("--etcd-servers=https://10.0.0.1:2379", "--etcd-servers", "https://10.0.0.2:2379", "--secure_port=6443"),
    *("--etcd-servers-overrides=/events#https://10.0.0.3:2379", "--audit-log-path=/var/lib/etcd/audit.log"),
)


def changed(container=(), **spec):
    pod = copy.deepcopy(LIVE.pod)
    pod["spec"]["containers"][0].update(container)
    pod["spec"].update(spec)
    return as_manifest(pod)


def flags_in(manifest):
    return read_flags(preflight_pod(manifest, LIVE, UID, 4000).pod["spec"]["containers"][0])


def test_it_reaches_no_etcd_no_log_and_no_port_of_the_live_pod():
    assert flags_in(LIVE) == {
        "etcd-servers": [NO_ETCD],
        "audit-log-path": ["-"],
        "bind-address": ["127.0.0.1"],
        "secure-port": ["4000"],
    }


def test_it_asks_the_kubelet_for_nothing_and_can_write_to_no_volume():
    container = {
        "resources": {"requests": {"cpu": "2"}},
        "ports": [{"containerPort": 6443}],
        "livenessProbe": {"httpGet": {"port": 6443}},
        "lifecycle": {"postStart": {"exec": {"command": ["true"]}}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "certs", "mountPath": "/var/log/api.log"}],
    }
    manifest = changed(container, priority=2000001000, resources={"requests": {"cpu": "2"}}, hostPID=True)
    manifest.pod["metadata"] |= {"labels": {"component": "api"}, "annotations": {"podpatch/revision": "1", "a": "b"}}
    pod = preflight_pod(manifest, LIVE, UID, 4000).pod
    (own,) = pod["spec"]["containers"]
    assert own.keys() == {"name", "image", "command", "volumeMounts"}
    assert own["volumeMounts"] == [{"name": "data", "mountPath": "/data", "readOnly": True}]
    assert [it["name"] for it in pod["spec"]["volumes"]] == ["data"]
    assert not pod["spec"].keys() & {"priority", "resources", "hostPID"}
    assert (pod["metadata"]["annotations"], pod["metadata"].get("labels")) == ({"a": "b"}, None)


def test_a_log_under_a_read_only_mount_stays_there_for_the_program_to_refuse():
    path = "/etc/kubernetes/pki/audit.log"
    assert flags_in(changed({"command": ["kube-apiserver", f"--audit-log-path={path}"]}))["audit-log-path"] == [path]


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (changed(initContainers=[{"name": "keys", "image": "keys"}]), "other containers too"),
        (changed({"command": ["sh", "-c", "register-me; exec kube-apiserver --v=2"]}), "other commands too"),
    ],
)
def test_it_is_not_run_where_the_program_is_not_alone(manifest, why):
    with pytest.raises(Refusal, match=why):
        preflight_pod(manifest, LIVE, UID, 4000)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('E0101 00:00:00 1 run.go:72] "command failed" err="no \\"x\\""', 'no "x"'),
        ('{"ts":1.5,"caller":"cli/run.go:72","msg":"command failed","err":"no \\"x\\""}', 'no "x"'),
        ('{"msg":"command failed","err":"[a, b]","errCauses":[{"error":"a"},{"error":"b"}]}', "[a, b]"),
        ("Error: unknown flag: --x", "unknown flag: --x"),
        ("F0101 00:00:00 1 instance.go:232] Error creating leases: no key", "Error creating leases: no key"),
        ("panic: nil map", "panic: nil map"),
        ("E0101 00:00:00 1 leaderelection.go:448] error retrieving resource lock", ""),
    ],
)
def test_only_the_line_that_a_program_exits_on_is_its_message(line, message):
    assert exit_message(["I0101 starting", line]) == message


def test_a_message_of_several_lines_is_joined():
    log = ['E0101 00:00:00 1 run.go:72] "command failed" err=<', "\tbad file:", "\t  line 4", " >", "W0101 later"]
    assert exit_message(log) == "bad file: line 4"
