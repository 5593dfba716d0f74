import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import podpatch
from podpatch import __version__
from podpatch.cli import LISTED, main
from tools import cli_reference


@pytest.mark.parametrize("command", LISTED)
def test_every_command_is_listed_and_its_help_has_an_example(command):
    assert f"\n  {command} " in CliRunner().invoke(main, ["--help"]).output
    assert f"podpatch {command}" in CliRunner().invoke(main, [command, "--help"]).output.partition("Example")[2]


def without_unix(statements):
    script = f"import sys; sys.modules['fcntl'] = None; {statements}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)


def test_help_needs_no_module_that_only_unix_has():
    shown = without_unix("from podpatch.cli import main; main(['--help'])")
    assert (shown.returncode, "On a node:" in shown.stdout) == (0, True), shown.stderr


def test_the_offline_and_cluster_commands_need_no_module_that_only_unix_has():
    folders = ("cluster/operator", "cluster/transport", "core/fleet", "doctor/cluster", "hub", "install", "patch")
    package = Path(podpatch.__file__).parent
    modules = [f"podpatch/{folder}/{it.stem}" for folder in folders for it in (package / folder).glob("[!_]*.py")]
    result = without_unix(f"import {', '.join(modules).replace('/', '.')}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("words", ["apply -p x", "run -p x", "revert", "demo", "doctor --local"])
def test_off_linux_the_commands_for_a_node_say_so_in_one_line(words):
    result = without_unix(f"from podpatch.cli import main; sys.platform = 'darwin'; main({words.split()})")
    [line] = result.stderr.splitlines()
    assert (result.returncode, "needs Linux" in line) == (2, True)


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"podpatch {__version__}\n"


def test_a_misspelt_command_gets_a_suggestion():
    result = CliRunner().invoke(main, ["statsu"])
    assert (result.exit_code, "Did you mean 'status'?" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "completion"), [("podpatch dae", "daemonset"), ("podpatch run --max-r", "--max-repairs")]
)
def test_the_shell_completes_commands_and_options(words, completion):
    environment = {"_PODPATCH_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert CliRunner().invoke(main, prog_name="podpatch", env=environment).output == f"plain,{completion}\n"


def test_the_demo_shows_the_diff_the_patch_a_repair_and_the_revert():
    demo = subprocess.run([sys.executable, "-m", "podpatch", "demo"], capture_output=True, text=True, timeout=120)
    assert demo.returncode == 0, demo.stderr
    assert "+    podpatch/revision" in demo.stdout
    assert [line.rpartition("=")[2] for line in demo.stdout.splitlines() if "on disk" in line] == ["2s", "10s"] * 2


def test_the_reference_is_what_the_commands_say():
    assert cli_reference.PAGE.read_text() == cli_reference.page(), "run: python -m tools.cli_reference"
