import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.cluster.operator.node_manifests import NodeManifests, PodFiles
from tests.patch.samples import GKE, ROOT, edited, patched

EXAMPLE = str(ROOT / "examples" / "faster-sync.yaml")
HEAD = "apiVersion: podpatch/v1\npod: kube-proxy\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pods").mkdir()
    (tmp_path / "pods/proxy").write_bytes(GKE.data)
    (tmp_path / "pods/proxy").chmod(0o644)
    return tmp_path


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


def changed_lines(result):
    return [line for line in result.stdout.splitlines()[2:] if line[0] in "+-"]


@pytest.mark.parametrize("manifest", ["pods/proxy", "pods", "-"])
def test_a_difference_exits_1_and_nothing_is_written(folder, manifest):
    def everything():
        return {path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}

    before = everything()
    result = run("diff", "-p", EXAMPLE, manifest, stdin=GKE.data)
    assert (result.exit_code, result.stderr, everything()) == (1, "", before)
    _, revision, old, new = changed_lines(result)
    assert "podpatch/revision" in revision
    assert new[1:] == old[1:].replace("min-sync-period=10s", "min-sync-period=2s")


def test_render_prints_the_bytes_after_which_diff_exits_0_and_warns_of_no_base(folder):
    base = b"\xef\xbb\xbf" + GKE.data.replace(b"\n", b"\r\n")
    printed = run("render", "-p", EXAMPLE, "-", stdin=base).stdout_bytes
    expected = patched("flags: {iptables-min-sync-period: 2s}").manifest.data
    assert printed == b"\xef\xbb\xbf" + expected.replace(b"\n", b"\r\n")
    result = run("diff", "-p", EXAMPLE, "-", stdin=printed)
    assert (result.exit_code, result.stdout) == (0, "")
    assert "no base" in result.stderr


def test_a_mode_alone_is_a_difference(folder):
    (folder / "a.yaml").write_text(f"{HEAD}mode: '0600'")
    result = run("diff", "-p", "a.yaml", "pods")
    assert result.exit_code == 1
    assert result.stdout == "old mode 0644\nnew mode 0600\n--- pods/proxy\n+++ pods/proxy (patched)\n"
    (folder / "pods/proxy").chmod(0o600)
    assert run("diff", "-p", "a.yaml", "pods").exit_code == 0


@pytest.mark.parametrize("command", ["diff", "render"])
@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (HEAD.replace("proxy", "prxy"), [], "a.yaml:2: 'a' matches no pod: pods/proxy has no kube-prxy. Did you mean"),
        (f"{HEAD}versions: <1.30", [], "skipped 'a': it is for versions <1.30, not 1.34.0"),
        (f"{HEAD}nodes: a=b", ["--label", "a=c"], "skipped 'a': the node's labels don't match 'a=b'"),
        (f"{HEAD}nodes: a=b", [], "a.yaml:3: with no --label, 'a=b' is taken to match"),
        (f"{HEAD}overrides: [aa]", [], "a.yaml:3: there is no patch 'aa' to override"),
        (f"{HEAD}flags:\n  masquerade-all:", [], "a.yaml:4: 'masquerade-all' has no value, which removes it"),
    ],
)
def test_a_skipped_or_doubtful_patch_is_reported_on_stderr(folder, command, text, options, words):
    (folder / "a.yaml").write_text(text)
    result = run(command, "-p", "a.yaml", *options, "pods/proxy")
    assert (result.exit_code, len(result.stderr.splitlines())) == (0, 1)
    assert words in result.stderr


@pytest.mark.parametrize("command", ["diff", "render"])
@pytest.mark.parametrize(
    ("file", "data", "words"),
    [
        ("a.yaml", None, "no such file"),
        ("a.yaml", b"", "empty"),
        ("a.yaml", b"flags: [", "a.yaml:1"),
        ("a.yaml", b"a: \xff\xfe\xfd", "UTF-8"),
        ("a.yaml", f"{HEAD}flag: {{}}".encode(), "a.yaml:3: unknown key 'flag'"),
        ("a.yaml", b"[" * 5000, "nested"),
        ("pods/proxy", None, "no such file"),
        ("pods/proxy", b"", "empty"),
        ("pods/proxy", b"kind: [", "pods/proxy:1"),
        ("pods/proxy", b"apiVersion: apps/v1\nkind: DaemonSet\n", "a DaemonSet, not a Pod"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_one_message_and_exits_2(folder, command, file, data, words):
    (folder / "a.yaml").write_text(HEAD)
    (folder / file).unlink()
    if data is not None:
        (folder / file).write_bytes(data)
    result = run(command, "-p", "a.yaml", "pods/proxy")
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert result.stderr.startswith(f"Error: {file}")
    assert words in result.stderr


def test_a_folder_is_read_as_a_node_reads_it(folder):
    (folder / "pods/helper").write_bytes(edited(GKE, "name: kube-proxy", "name: kube-proxy-helper").data)
    (folder / "pods/.hidden").write_bytes(GKE.data)
    (folder / "pods/notes").write_text("no pod")
    result = run("diff", "-p", EXAMPLE, "pods")
    assert (result.exit_code, "helper" in result.stdout, "skipped pods/notes" in result.stderr) == (1, False, True)
    (folder / "pods/proxy.bak").write_bytes(GKE.data)
    result = run("diff", "-p", EXAMPLE, "pods")
    assert (result.exit_code, "is in pods/proxy too" in result.stderr) == (2, True)


@pytest.mark.parametrize("arguments", [[], ["pods", "--node", "a"], ["pods", "--context", "a"]])
def test_diff_takes_a_manifest_or_a_node(arguments):
    assert run("diff", "-p", EXAMPLE, *arguments).exit_code == 2


@pytest.mark.parametrize(
    ("body", "new_line"),
    [("nodes: pool=web\nflags: {v: 3}", None), ("flags: {v: 4}", "--v=4"), ("nodes: gpu\nflags: {v: 3}", "--v=2")],
)
def test_a_live_node_is_compared_without_the_handovers_uid_and_nudge(folder, monkeypatch, body, new_line):
    running = patched("flags: {v: 3}").manifest
    running = edited(running, "  annotations:\n", "  uid: abc  # a note\n  annotations:\n    podpatch/nudge: '7'\n")
    answer = NodeManifests({"pool": "web"}, {"kube-proxy": PodFiles("kube-proxy.manifest", GKE.data, running.data)})
    monkeypatch.setattr("podpatch.cluster.transport.api.connect", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr("podpatch.cluster.operator.node_manifests.node_manifests", lambda *_: answer)
    (folder / "a.yaml").write_text(HEAD + body)
    result = run("diff", "-p", "a.yaml", "--node", "web-1")
    assert result.exit_code == bool(new_line)
    assert not any(word in result.stdout for word in ("uid", "nudge", "a note"))
    assert new_line in changed_lines(result)[-1] if new_line else result.stdout == ""


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, coloured):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "podpatch", "diff", "-p", EXAMPLE, "pods"]
    subprocess.run(command, stdout=theirs, env={**os.environ, "NO_COLOR": no_color}, check=False)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert (b"\x1b[32m+" in shown, b"\x1b" in shown) == (coloured, coloured)
    assert b"period=2s" in re.sub(rb"\x1b\[[0-9]+m", b"", shown)
    assert re.findall(rb"\x1b\[7m([^\x1b]*)", shown) == [b"10s", b"2s"] * coloured


def test_a_patch_that_names_the_mirror_pod_is_told_that_no_node_would_match(folder):
    (folder / "a.yaml").write_text("apiVersion: podpatch/v1\npod: kube-proxy-n1\nflags: {v: 4}\n")
    mirror = edited(
        edited(GKE, "name: kube-proxy\n", "name: kube-proxy-n1\n"), "\nspec:\n", "\nspec:\n  nodeName: n1\n"
    )
    assert (
        "matches nothing on a node. Write 'pod: kube-proxy'."
        in run("diff", "-p", "a.yaml", "-", stdin=mirror.data).stderr
    )
