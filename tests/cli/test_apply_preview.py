"""`apply` and `revert` undo nothing that nobody asked to undo."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from podpatch.cli import main

FOLDERS = ("--manifests", "manifests", "--state", "state", "--no-verify")
ENCRYPTION = "encryption-provider-config"
PATCHES = {
    "encrypt": ("kube-apiserver", f"{ENCRYPTION}: /etc/kubernetes/pki/enc.yaml"),
    "decrypt": ("kube-apiserver", f"{ENCRYPTION}: null"),
    "profiling": ("kube-apiserver", "profiling: false"),
    "scheduler": ("kube-scheduler", "v: 2"),
    "typo": ("kube-api-server", "profiling: false"),
    "unknown-container": ("kube-scheduler", "v: 2}\ncontainer: other\nhealth: {soak: 1s"),
}


def text(pod, flag, name=""):
    return f"apiVersion: podpatch/v1\n{name and f'name: {name}'}\npod: {pod}\nflags: {{{flag}}}\n"


@pytest.fixture(autouse=True)
def _node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("manifests").mkdir()
    for pod in ("kube-apiserver", "kube-scheduler"):
        container = f"{{name: {pod}, image: '{pod}:v1.34.0', command: [{pod}, --secure-port=1]}}"
        Path(f"manifests/{pod}.yaml").write_text(
            f"apiVersion: v1\nkind: Pod\nmetadata:\n  name: {pod}\nspec:\n  containers:\n  - {container}\n"
        )
    for name, (pod, flag) in PATCHES.items():
        Path(f"{name}.yaml").write_text(text(pod, flag))


def podpatch(*arguments):
    return CliRunner().invoke(main, [*arguments, *FOLDERS], catch_exceptions=False)


def apply(*words):
    return podpatch("apply", *(part for it in words for part in (["-p", f"{it}.yaml"] if it[0] != "-" else [it])))


def files():
    return {path: path.read_bytes() for folder in ("manifests", "state") for path in Path(folder).glob("*")}


def manifest(pod="kube-apiserver"):
    return Path(f"manifests/{pod}.yaml").read_text()


@pytest.mark.parametrize("bad", ["typo", "unknown-container"])
def test_bad_input_for_one_pod_writes_nothing_for_any(bad):
    apply("profiling")
    before = files()
    assert apply(bad).exit_code == 2
    assert apply("encrypt", bad).exit_code == 2
    assert files() == before


def test_an_empty_folder_is_bad_input_and_reverts_nothing():
    apply("profiling")
    Path("empty").mkdir()
    result = podpatch("apply", "-p", "empty")
    assert (result.exit_code, "podpatch revert" in result.stderr, "--profiling" in manifest()) == (2, True, True)


def test_a_patch_that_is_left_out_is_named_before_it_is_removed():
    apply("profiling")
    result = apply("scheduler")
    assert result.stderr.startswith("Warning: this removes the patch 'profiling' from kube-apiserver")
    assert (result.exit_code, "--profiling" in manifest()) == (0, False)


@pytest.mark.parametrize(("answer", "option", "removed"), [("n", [], False), ("y", [], True), ("n", ["--yes"], True)])
def test_a_terminal_is_asked_before_a_patch_is_removed(answer, option, removed):
    apply("profiling")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "podpatch", "apply", "-p", "scheduler.yaml", *FOLDERS, *option]
    result = subprocess.run(command, stdin=terminal, capture_output=True, check=False)
    os.close(keyboard)
    os.close(terminal)
    assert (result.returncode == 0, "--profiling" not in manifest()) == (removed, removed)


def test_a_dry_run_shows_the_removals_too_and_writes_nothing():
    assert (apply("profiling", "--dry-run").exit_code, Path("state").exists()) == (1, False)
    apply("profiling")
    before = files()
    result = apply("scheduler", "--dry-run")
    changed = [line for line in result.stdout.splitlines() if line[:2] in ("- ", "+ ") and "command" in line]
    assert (result.exit_code, len(changed)) == (1, 4)
    assert "--profiling=false" in changed[0]
    assert "--v=2" in changed[3]
    assert (apply("profiling", "--dry-run").exit_code, apply("typo", "--dry-run").exit_code) == (0, 2)
    assert files() == before


def test_keep_adds_to_the_applied_patches_even_if_their_files_are_gone():
    apply("encrypt")
    Path("encrypt.yaml").unlink()
    assert apply("scheduler", "--keep").exit_code == 0
    assert apply("profiling", "--keep").exit_code == 0
    assert (ENCRYPTION in manifest(), "--profiling" in manifest(), "--v=2" in manifest("kube-scheduler")) == (True,) * 3


def test_keep_replaces_the_patch_of_the_same_name_within_a_file_of_several():
    documents = [text("kube-scheduler", "v: 2", "logs"), text("kube-scheduler", "profiling: false", "debug")]
    Path("both.yaml").write_text("# notes\n---\n" + "---\n".join(documents).rstrip())
    apply("both")
    for name, flag in (("logs", "v: 4"), ("debug", "profiling: true")):
        Path("new.yaml").write_text(text("kube-scheduler", flag, name))
        assert apply("new", "--keep").exit_code == 0
        assert ("--v=4" in manifest("kube-scheduler"), "--profiling" in manifest("kube-scheduler")) == (True, True)


@pytest.mark.parametrize(
    "command",
    [
        ["revert"],
        ["revert", "--forget"],
        ["apply", "-p", "profiling.yaml"],
        ["apply", "-p", "scheduler.yaml"],
        ["apply", "-p", "encrypt.yaml", "--label", "zone=a"],
    ],
    ids=" ".join,
)
def test_a_one_way_flag_is_dropped_by_omission_only_with_force(command):
    apply("encrypt")
    before = files()
    result = podpatch(*command)
    assert (result.exit_code, files()) == (2, before)
    assert f"this would drop --{ENCRYPTION} from kube-apiserver, which the patch 'encrypt' sets" in result.stderr
    assert (podpatch(*command, "--force").exit_code, ENCRYPTION in manifest()) == (0, False)


def test_a_one_way_flag_that_an_upgrade_dropped_is_not_forgotten_by_omission():
    stock = manifest()
    apply("encrypt")
    Path("manifests/kube-apiserver.yaml").write_text(stock.replace("1.34.0", "1.34.1"))
    assert apply("scheduler").exit_code == 2


def test_a_one_way_flag_may_be_removed_by_name_with_a_warning():
    apply("encrypt")
    result = apply("decrypt")
    assert (result.exit_code, ENCRYPTION in manifest()) == (0, False)
    assert any(line.startswith("Warning: decrypt.yaml") and ENCRYPTION in line for line in result.stderr.splitlines())


def test_a_label_that_deselects_a_patch_names_the_implied_selector():
    assert "node-role.kubernetes.io/control-plane" in apply("profiling", "--label=zone=a").stderr


def test_apply_warns_from_the_real_manifest_and_guesses_nothing():
    flags = "authorization-mode: AlwaysAllow, service-account-issuer: 'https://new.example'"
    Path("risky.yaml").write_text(text("kube-apiserver", flags))
    (warning,) = (line for line in apply("risky").stderr.splitlines() if line.startswith("Warning"))
    assert "this adds 'AlwaysAllow' to 'authorization-mode'" in warning
