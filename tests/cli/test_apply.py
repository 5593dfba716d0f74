import base64
import errno
import json
import os
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from click.testing import CliRunner

from podpatch.cli import local_run, main
from podpatch.runtime.agent import Agent
from podpatch.runtime.patches import Patches
from podpatch.runtime.settings import AgentSettings

ROOT = Path(__file__).parents[2]
STOCK = (ROOT / "tests/fixtures/kube-proxy.manifest").read_bytes()
PATCH = (ROOT / "examples/faster-sync.yaml").read_text()
FOLDERS = ("--manifests", "manifests", "--state", "state")


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("patch.yaml").write_text(PATCH)
    Path("manifests").mkdir()
    Path("manifests/kube-proxy.manifest").write_bytes(STOCK)
    return Path("manifests/kube-proxy.manifest")


def podpatch(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def apply(*arguments):
    return podpatch("apply", "-p", "patch.yaml", *FOLDERS, "--no-verify", *arguments)


def test_apply_writes_what_render_prints_and_a_second_apply_writes_nothing(manifest):
    rendered = podpatch("render", "-p", "patch.yaml", str(manifest)).stdout_bytes
    first = apply()
    assert (first.exit_code, first.stdout) == (0, "kube-proxy: written: not verified, as --no-verify asks\n")
    assert manifest.read_bytes() == rendered != STOCK
    written = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert apply().exit_code == 0
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == written


def test_revert_gives_the_original_bytes_and_apply_patches_again(manifest):
    apply()
    assert podpatch("revert", *FOLDERS, "--no-verify").stdout.startswith("kube-proxy: reverted")
    assert manifest.read_bytes() == STOCK
    assert podpatch("revert", *FOLDERS, "--no-verify").stderr == "Nothing is patched here.\n"
    apply()
    assert b"=2s" in manifest.read_bytes()


def test_revert_forgets_only_what_it_could_give_back(manifest):
    apply()
    state = Path("state/state.json").read_bytes()
    Path("state/state.json").write_text("{")
    Path("state/kube-proxy.base.json").unlink()
    assert podpatch("revert", *FOLDERS, "--no-verify", "--forget").exit_code == 1
    assert Path("state/kube-proxy.base").read_bytes() == STOCK
    Path("state/state.json").write_bytes(state)
    assert podpatch("revert", *FOLDERS, "--no-verify", "--forget").exit_code == 0
    assert (manifest.read_bytes(), list(Path("state").iterdir())) == (STOCK, [])


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("patch.yaml", None, "patch.yaml: no such file"),
        ("patch.yaml", "", "patch.yaml: the file is empty"),
        ("patch.yaml", "pod: [", "patch.yaml:1: "),
        ("patch.yaml", PATCH.replace("flags", "flag"), "Did you mean 'flags'?"),
        ("patch.yaml", PATCH + "nodes: pool=web\n", "Give --label"),
        ("patch.yaml", PATCH + "health: {url: 'http://example.invalid/'}\n", "patch.yaml:6: "),
        ("patch.yaml", PATCH.replace("kube-proxy", "kubeproxy"), "Did you mean 'kube-proxy'?"),
        ("manifests/kube-proxy.manifest", None, "no manifest in manifests names the pod 'kube-proxy'"),
        ("manifests/kube-proxy.manifest", "", "is empty"),
        ("manifests/kube-proxy.manifest", "kind: [", "kube-proxy.manifest:1: "),
        ("state", "a file", "state/state.json: the state can't be read: Not a directory"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(manifest, file, text, message):
    Path(file).unlink() if text is None else Path(file).write_text(text)
    before = {path: path.read_bytes() for path in Path("manifests").iterdir()}
    result = apply()
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path("manifests").iterdir()} == before


def test_a_folder_that_cannot_be_written_gets_one_message(manifest, monkeypatch):
    # Permissions don't stop root, who runs these tests in CI.
    def read_only(name, flags, *mode):
        if flags & os.O_CREAT and "manifests" in str(name):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(name, flags, *mode)

    real_open = os.open
    monkeypatch.setattr(os, "open", read_only)
    result = apply()
    assert (result.exit_code, len(result.stderr.splitlines()), manifest.read_bytes()) == (2, 1, STOCK)
    assert "the manifest can't be written: Read-only file system" in result.stderr


def test_labels_select_a_patch(manifest):
    Path("patch.yaml").write_text(PATCH + "nodes: pool=web\n")
    assert "No patch selects" in apply("--label", "pool=db").stderr
    assert apply("--label", "zone=a,pool=web").stdout.startswith("kube-proxy: written")


def test_bases_shows_the_providers_file_beside_the_current_one(manifest):
    apply()
    pod = json.loads(podpatch("bases", *FOLDERS).stdout)["pods"]["kube-proxy"]
    assert [base64.b64decode(pod[key]) for key in ("base", "current")] == [STOCK, manifest.read_bytes()]


DAMAGE = {
    "none": lambda: None,
    "a truncated copy": lambda: Path("state/kube-proxy.base").write_bytes(STOCK[:-20]),
    "another base": lambda: Path("state/kube-proxy.base").write_bytes(STOCK.replace(b"--v=2", b"--v=5")),
    "no record": lambda: Path("state/kube-proxy.base.json").write_text(""),
    "a hand edit": lambda: (it := Path("manifests/kube-proxy.manifest")).write_text(
        it.read_text().replace("v=2", "v=5")
    ),
}


@pytest.mark.parametrize("with_agent", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_with_the_state_lost_revert_restores_a_copy_that_is_provably_the_base(
    manifest, monkeypatch, damage, with_agent
):
    monkeypatch.setattr(local_run, "ANSWER_SECONDS", 30 if damage == "none" else 0)
    manifest.chmod(0o640)
    Path("patch.yaml").write_text(PATCH + "mode: '0600'\n")
    apply()
    Path("state/state.json").write_text("{")
    DAMAGE[damage]()
    patched = manifest.read_bytes()
    with running_agent() if with_agent else nullcontext():
        result = podpatch("revert", *FOLDERS, "--no-verify")
    if damage == "none":
        assert (result.exit_code, manifest.read_bytes(), manifest.stat().st_mode & 0o777) == (0, STOCK, 0o640)
        assert result.stdout.startswith("kube-proxy: reverted")
    else:
        assert (result.exit_code, manifest.read_bytes()) == (1, patched)
        assert "Put the provider's file back" in result.stdout


def test_an_agent_whose_state_file_is_damaged_while_it_runs_still_reverts(manifest, monkeypatch):
    monkeypatch.setattr(local_run, "ANSWER_SECONDS", 30)
    apply()
    with running_agent():
        Path("state/state.json").write_text("{")
        result = podpatch("revert", *FOLDERS, "--no-verify")
    assert (result.exit_code, result.stdout.split("\n")[0], manifest.read_bytes()) == (0, "kube-proxy: reverted", STOCK)


@contextmanager
def running_agent():
    settings = AgentSettings(manifests=Path("manifests"), state=Path("state"), logs=Path("logs"), verify=False)
    agent, has_run = Agent(settings, Patches([Path("patch.yaml")])), threading.Event()
    thread = threading.Thread(target=agent.run, args=(has_run.set,))
    thread.start()
    try:
        assert has_run.wait(30)
        yield
    finally:
        agent.stop()
        thread.join()
