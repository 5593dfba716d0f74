"""`doctor --local`, on a node made of folders: a /proc, the host's root, and a container's."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.doctor.local import survey
from podpatch.doctor.local.process_root import ProcessRoot
from podpatch.manifest.pod import read_manifest
from podpatch.patch.document import load_patches
from podpatch.patch.render import render
from podpatch.patch.source import Source
from tests.doctor.samples import by_id, steps

MANIFEST = (Path(__file__).parents[2] / "fixtures/kube-proxy.manifest").read_text()
MANIFESTS = "/etc/kubernetes/manifests"
VOLUME = "/var/lib/kubelet/pods/1234/volumes/kubernetes.io~configmap/settings"
CONFIG = "clientConnection:\n  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf\n"
KUBECONFIG = "users: [{name: u, user: {token: hunter2}}]\n"


def write(root, path, text, mode=0o600):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    file.chmod(mode)
    return file


class FakeNode:
    def __init__(self, folder):
        self.proc, self.host, self.container = (folder / name for name in ("proc", "host", "container"))
        write(self.host, "/var/lib/kubelet/config.yaml", f"staticPodPath: {MANIFESTS}\n")
        self.start(1, "/sbin/init")
        self.start(20, "/usr/bin/kubelet", "--config", "/var/lib/kubelet/config.yaml")

    def start(self, pid, *command, root=None, mounts="", uid=0, inner_pid=""):
        write(self.proc, f"{pid}/cmdline", "".join(f"{word}\0" for word in command))
        write(self.proc, f"{pid}/status", f"Uid:\t{uid}\t{uid}\nNSpid:\t{pid}\t{inner_pid}\n")
        write(self.proc, f"{pid}/mountinfo", mounts or "1 0 8:1 / / rw - ext4 /dev/a rw\n")
        for name, target in (("root", root or self.host), ("cwd", "/")):
            (self.proc / f"{pid}/{name}").unlink(missing_ok=True)
            (self.proc / f"{pid}/{name}").symlink_to(target)

    def start_proxy(self, *flags, config=CONFIG, mode=0o644, **options):
        """With a ConfigMap volume laid out as the kubelet does it. Hard links stand in for the mount."""
        inside = self.container / "var/lib/kube-proxy"
        (inside / "..2030").mkdir(parents=True)
        (inside / "..data").symlink_to("..2030")
        for name, text in {"config.conf": config, "kubeconfig.conf": KUBECONFIG}.items():
            (inside / "..2030" / name).hardlink_to(write(self.host, f"{VOLUME}/..2030/{name}", text, mode))
            (inside / name).symlink_to(f"..data/{name}")
        (self.host / "var/log/pods/net_proxy-v2-x7k2p_1234").mkdir(parents=True)
        mounts = f"2 0 0:40 / / rw - overlay o rw\n3 2 8:1 {VOLUME} /var/lib/kube-proxy ro - ext4 /dev/a rw\n"
        flags = flags or ["--config=/var/lib/kube-proxy/config.conf"]
        self.start(30, "/usr/local/bin/kube-proxy", *flags, root=self.container, mounts=mounts, **options)

    def manifest(self, name, text=MANIFEST, mode=0o600):
        return write(self.host, f"{MANIFESTS}/{name}", text, mode)

    def doctor(self, *options):
        result = CliRunner().invoke(main, ["doctor", "--local", *options], catch_exceptions=False)
        assert "hunter2" not in result.output
        return result

    def diagnosis(self):
        return json.loads(self.doctor("-o", "json").stdout)

    def findings(self):
        return by_id(self.diagnosis())


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = FakeNode(tmp_path)
    monkeypatch.setattr(survey, "PROC", node.proc)
    monkeypatch.setattr(survey, "host_root", lambda: node.host)
    owners = node.owners = {"uid": 0, "gid": 0}  # whoever runs the tests can't give files away
    real_file = survey._file
    monkeypatch.setattr(survey, "_file", lambda *args, **options: real_file(*args, **options)._replace(**owners))
    return node


def test_a_config_map_file_gets_its_host_path_its_true_mode_and_a_fix_that_lasts(node):
    node.start_proxy()
    found = node.findings()
    assert found["config-file"]["evidence"] == [
        "in its own root: /var/lib/kube-proxy/config.conf",
        f"on the host: {VOLUME}/..2030/config.conf",
        "mode 0644, owner root:root, of the file itself (a link to it always shows 777)",
        "CIS: 0600 or tighter FAIL, root:root PASS",
    ]
    assert (found["config-file"]["level"], found["kubeconfig-file"]["level"]) == ("note", "problem")
    change = '{"spec": {"template": {"spec": {"volumes": [{"name": "settings", "configMap": {"defaultMode": 384}}]}}}}'
    assert steps(found["kubeconfig-file"], "command") == [f"kubectl -n net patch daemonset proxy-v2 -p '{change}'"]


@pytest.mark.parametrize(("mode", "code"), [(0o600, 0), (0o400, 0), (0o640, 1), (0o700, 1), (0o404, 1)])
def test_tighter_is_a_matter_of_bits_and_not_of_size(node, mode, code):
    node.start_proxy(mode=mode)
    node.manifest("kube-proxy.manifest")
    assert node.doctor().exit_code == code


def test_a_proxy_that_is_not_root_is_warned_before_it_is_locked_out(node):
    node.owners["gid"] = 2000
    node.start_proxy(uid=1000)
    texts = steps(node.findings()["kubeconfig-file"], "text")
    assert texts[0].startswith("Run kube-proxy as root first")
    assert texts[-1].startswith("Take fsGroup out")


def test_a_host_file_is_found_through_another_mount_point_and_fixed_in_place(node):
    file = write(node.host, "/var/lib/my proxy/kubeconfig", KUBECONFIG, 0o644)
    node.container.mkdir()
    (node.container / "kubeconfig").hardlink_to(file)
    node.start(1, "init", mounts="1 0 8:1 / / rw\n2 1 8:2 /other /home rw\n3 1 8:2 /var /var rw\n")
    mounts = "4 0 0:40 / / rw\n5 4 8:2 /var/lib/my\\040proxy/kubeconfig /kubeconfig rw\n"
    node.start(30, "/hyperkube", "proxy", "--kubeconfig", "kubeconfig", root=node.container, mounts=mounts)
    path = "'/var/lib/my proxy/kubeconfig'"
    assert steps(node.findings()["kubeconfig-file"], "command") == [f"chown root:root {path} && chmod 600 {path}"]


@pytest.mark.parametrize(
    ("known", "alias"),
    [
        ("/var/lib/kube-proxy/kubeconfig", "/mnt/stateful_partition/var/lib/kube-proxy/kubeconfig"),
        (f"{VOLUME}/..2030/kubeconfig", "/var/lib/kubelet/pods/1234/volume-subpaths/settings/kube-proxy/0"),
    ],
)
def test_of_two_host_paths_the_one_that_people_know_is_given(node, known, alias):
    file = write(node.host, known, KUBECONFIG)
    for other in (node.host / alias[1:], node.container / "kubeconfig"):
        other.parent.mkdir(parents=True)
        other.hardlink_to(file)
    node.start(1, "init", mounts=f"1 0 8:2 /file {alias} rw\n2 0 8:2 /file {known} rw\n")
    node.start(30, "kube-proxy", "--kubeconfig=/kubeconfig", root=node.container, mounts="3 0 8:2 /file /kubeconfig")
    assert node.findings()["kubeconfig-file"]["evidence"][1] == f"on the host: {known}"


def test_another_file_at_the_host_path_is_not_taken_for_it(node):
    node.start_proxy()
    (node.host / VOLUME[1:] / "..2030/config.conf").unlink()
    write(node.host, f"{VOLUME}/..2030/config.conf", CONFIG)
    assert node.findings()["config-file"]["evidence"][1].startswith("on the host: no path leads to it")


def test_flags_that_the_config_overrides_are_listed_and_its_kubeconfig_is_the_one_checked(node):
    node.start_proxy("--config=/var/lib/kube-proxy/config.conf", "-v", "2", "--kubeconfig=/x", "--proxy-mode", "ipvs")
    found = node.findings()
    assert found["overridden-flags"]["evidence"] == ["--kubeconfig=/x", "--proxy-mode=ipvs"]
    assert found["kubeconfig-file"]["evidence"][0] == "in its own root: /var/lib/kube-proxy/kubeconfig.conf"


def test_a_config_that_cannot_be_parsed_is_not_quoted(node):
    node.start_proxy(config="a: 1\nb: *hunter2\n")
    (unseen,) = node.diagnosis()["unseen"]
    assert unseen["why"] == "not understood at line 2"


@pytest.mark.parametrize("text", [f"\ufeff{CONFIG}", CONFIG.replace("\n", "\r\n"), f"---\nmode: a\nmode: b\n{CONFIG}"])
def test_a_config_is_read_as_leniently_as_kube_proxy_reads_it(node, text):
    node.start_proxy(config=text)
    assert "kubeconfig-file" in node.findings()


@pytest.mark.parametrize("target", ["{outside}", "../outside", "../../../../../../../../..{outside}", "up/outside"])
def test_no_link_leads_out_of_the_process_root(node, tmp_path, target):
    outside = write(tmp_path, "outside", CONFIG)
    node.container.mkdir()
    (node.container / "up").symlink_to("..")
    (node.container / "config").symlink_to(target.format(outside=outside))
    node.start(30, "kube-proxy", "--config=/config", root=node.container)
    assert list(node.findings()) == ["process", "config-missing", "static-pod-path"]


def test_a_drop_in_overrides_the_kubelets_file_and_a_flag_overrides_both(node):
    write(node.host, "/etc/k/config.json", '{"staticPodPath": "first"}')
    write(node.host, "/etc/k/d/10.conf", "staticPodPath: /second\n")
    write(node.host, "/etc/k/d/20.conf", "maxPods: 9\n")
    write(node.host, "/etc/k/d/30.conf.bak", "staticPodPath: /never\n")
    flags = ["--config=/etc/k/config.json", "--config-dir=/etc/k/d", "--pod-manifest-path=/third"]
    for count, path in enumerate(["/etc/k/first", "/second", "/third"], 1):
        node.start(20, "kubelet", *flags[:count])
        finding = node.findings()["static-pod-path"]
        assert finding["title"] == f"The kubelet reads static pods from {path}"
        assert steps(finding, "command") == [f"podpatch run -p PATCHES --manifests {path}"]


def test_a_pod_that_calls_itself_kubelet_is_not_believed(node):
    node.start(5, "kubelet", "--pod-manifest-path=/mine", inner_pid=1)
    assert node.findings()["static-pod-path"]["title"].endswith(MANIFESTS)


def test_a_backup_shadows_the_manifest_until_the_printed_command_is_run(node):
    for name in ("kube-proxy.manifest", "kube-proxy.manifest $(old)", "a.bak", ".hidden"):
        node.manifest(name)
    finding = node.findings()["shadowed-manifest"]
    assert finding["evidence"][-1] == f"{MANIFESTS}/kube-proxy.manifest $(old) (last in name order, so it wins)"
    (command,) = steps(finding, "command")
    subprocess.run(["/bin/sh", "-c", command.replace(MANIFESTS, ".")], cwd=node.host / MANIFESTS[1:], check=True)
    assert node.findings()["static-pod-path"]["evidence"][-1] == "1 file read: kube-proxy.manifest"


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("", "the file, or its first YAML document, is empty"),
        (f"kind: Config\n{KUBECONFIG}", "line 1: this is a Config, not a Pod"),
        (MANIFEST.replace("name: kube-proxy", "name: Proxy", 1), "line 5: metadata.name is not a valid name"),
        (MANIFEST.replace("kube-system", "kube_system"), "line 6: metadata.namespace is not a valid name"),
        ("a: *hunter2\n", "line 1: the alias '...' has no anchor"),
        (b"\x89PNG\xff", "line 1: this is not UTF-8 text"),
        (MANIFEST.replace("hostNetwork: true", "hostNetwork: 'true'"), "line 12: spec.hostNetwork must be"),
        (MANIFEST.replace("    resources:", "    env: [TOKEN=hunter2]\n    resources:"), "line 18: something in `env`"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_file_that_the_kubelet_rejects_is_named_with_the_cause_and_shadows_nothing(node, text, evidence):
    node.manifest("kube-proxy.manifest")
    node.manifest("z", text)
    found = node.findings()
    assert list(found) == ["no-kube-proxy", "static-pod-path", "rejected-manifest"]
    assert found["rejected-manifest"]["evidence"][0].startswith(evidence)


def test_a_misspelt_field_is_dropped_and_not_rejected(node):
    node.manifest("kube-proxy.manifest", MANIFEST.replace("hostNetwork", "hostnetwork"))
    assert "Did you mean 'hostNetwork'?" in node.findings()["ignored-fields"]["evidence"][0]
    assert node.doctor().exit_code == 0


def test_a_linked_manifest_is_read_inside_the_host(node):
    write(node.host, "/opt/proxy.yaml", MANIFEST, 0o644)
    node.manifest(".keep").with_name("proxy.yaml").symlink_to("/opt/proxy.yaml")
    assert node.findings()["manifest-file"]["evidence"][1].startswith("mode 0644")


@pytest.mark.parametrize(("pod", "level"), [("kube-proxy", "note"), ("etcd", "problem"), ("kube-scheduler", "problem")])
def test_an_open_manifest_gets_a_patch_that_closes_it(node, pod, level):
    file = node.manifest("pod.yaml", MANIFEST.replace("  name: kube-proxy", f"  name: {pod}", 1), 0o644)
    finding = node.findings()["manifest-file"]
    patches = load_patches([Source("mode.yaml", *steps(finding, "patch"))])
    assert (finding["level"], render(read_manifest(file.read_bytes(), "pod"), patches).mode) == (level, 0o600)


def test_a_file_name_cannot_drive_the_terminal(node):
    node.manifest(os.fsdecode(b"\x1b[2J\xff"), "")
    assert f"rejects {MANIFESTS}/\\x1b[2J\\udcff" in node.doctor().stdout
    assert "rejected-manifest" in node.findings()


def test_a_machine_with_no_kubelet_in_sight_is_not_called_healthy(node):
    node.start(20, "bash")
    result = node.doctor()
    assert result.exit_code == 1
    assert "host's PID namespace" in " ".join(result.stdout.replace("|", "").split())


def test_a_container_that_may_not_be_entered_is_not_seen_and_the_rest_is(node, monkeypatch):
    node.start_proxy()
    may_stat = ProcessRoot.stat

    def stat(root, path):
        if root.folder == node.proc / "30/root":
            raise PermissionError
        return may_stat(root, path)

    monkeypatch.setattr(ProcessRoot, "stat", stat)
    diagnosis = node.diagnosis()
    assert list(by_id(diagnosis)) == ["process", "static-pod-path"]
    assert "--profile=sysadmin" in diagnosis["unseen"][0]["why"]


def test_k3s_has_no_process_of_either_name(node):
    node.start(20, "/usr/local/bin/k3s server")
    assert (list(node.findings()), node.doctor().exit_code) == (["k3s"], 0)


def test_a_moved_log_folder_is_named_with_the_option_that_follows_it(node):
    write(node.host, "/var/lib/kubelet/config.yaml", "podLogsDir: /var/log/pods/\n")
    assert "pod-logs-dir" not in node.findings()
    write(node.host, "/var/lib/kubelet/config.yaml", "podLogsDir: /mnt/ssd/pod logs\n")
    commands = steps(node.findings()["pod-logs-dir"], "command")
    assert commands == [f"podpatch {it} -p PATCHES --pod-logs '/mnt/ssd/pod logs'" for it in ("daemonset", "apply")]
