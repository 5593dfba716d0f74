from pathlib import Path

import pytest

from podpatch.manifest.pod import read_manifest
from podpatch.node.pod_logs import PodLogs

MANIFEST = read_manifest((Path(__file__).parents[1] / "fixtures/kube-proxy.manifest").read_bytes(), "proxy")


def log(root, name, text=""):
    path = root / "pods" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_instances_are_this_pods_folders_with_their_highest_log(tmp_path):
    log(tmp_path, "kube-system_kube-proxy-node-1_crashed/kube-proxy/9.log")
    log(tmp_path, "kube-system_kube-proxy-node-1_crashed/kube-proxy/10.log")
    log(tmp_path, "kube-system_kube-proxy-node-1_crashed/kube-proxy/11.log.20260101-000000.gz")
    log(tmp_path, "kube-system_kube-proxy-helper-node-1_other/helper/0.log")
    log(tmp_path, "default_kube-proxy-node-1_elsewhere/kube-proxy/0.log")
    (tmp_path / "pods/kube-system_kube-proxy-node-1_pulling").mkdir()
    runs = PodLogs(tmp_path).instances(MANIFEST)
    assert [run[:3] for run in runs] == [("crashed", True, 10), ("pulling", False, 0)]


def test_no_log_folder_is_no_run(tmp_path):
    assert PodLogs(tmp_path).instances(MANIFEST) == ()


def test_log_tail_has_the_last_error_in_the_containers_log(tmp_path):
    lines = ["I1225 starting", "Error: unknown flag: --x", "Usage:", "      --log-errors   on error, log"]
    log(
        tmp_path,
        "kube-system_kube-proxy-n_u/kube-proxy/0.log",
        "".join(f"2026-01-01T0Z stderr F {it}\n" for it in lines),
    )
    log(tmp_path, "kube-system_kube-proxy-n_u/kube-proxy/1.log")
    assert PodLogs(tmp_path).log_tail(MANIFEST, "u", 0).last_error == "Error: unknown flag: --x"


def test_log_tail_follows_the_commands_redirection_but_skips_earlier_instances(tmp_path):
    logs, own = PodLogs(tmp_path), tmp_path / "kube-proxy.log"
    own.write_bytes(b"E1225 an old error\n")
    start = logs.own_log_size(MANIFEST)
    own.write_bytes(own.read_bytes() + b"E1225 waiting \xff\nI1225 synced\n")
    assert logs.log_tail(MANIFEST, "u", start) == ("E1225 waiting \ufffd", "")


def test_the_pods_folder_can_be_elsewhere(tmp_path):
    log(tmp_path / "disk", "kube-system_kube-proxy-n_u/kube-proxy/0.log")
    assert [it.uid for it in PodLogs(tmp_path, tmp_path / "disk/pods").instances(MANIFEST)] == ["u"]


STARTUP = [
    'E0101 server.go:256] "Kube-proxy configuration may be incomplete or incorrect" err="nodePortAddresses is unset"',
    'E0101 reflector.go:205] "Failed to watch" err="connection refused"',
    'I0101 shared_informer.go:356] "Caches are synced"',
]


@pytest.mark.parametrize(
    ("lines", "quoted"),
    [
        (STARTUP, None),
        (STARTUP[:1], None),
        (["serving"], None),
        ([*STARTUP, 'E0101 run.go:72] "command failed" err="no such file"', *STARTUP], 3),
        ([*STARTUP, "panic: nil map", "", "goroutine 1 [running]:", "\tmain.go:1"], 3),
        (["/bin/sh: exec: line 0: kube-prxy: not found"], 0),
        (["serving", "cannot open /etc/app.conf"], 1),
    ],
)
def test_only_a_line_that_explains_the_exit_is_quoted_for_it(tmp_path, lines, quoted):
    (tmp_path / "kube-proxy.log").write_text("\n".join(lines))
    assert PodLogs(tmp_path).log_tail(MANIFEST, "u", 0).exit_line == ("" if quoted is None else lines[quoted])
