"""A reader follows each first-use page from top to bottom. Every command works, and prints what the page shows."""

import json
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import structlog

from podpatch.cli import main
from tests.docs.manual import PAGES, ROOT, blocks, commands, read
from tests.docs.terminal import Terminal
from tests.simulation.conftest import fleet  # noqa: F401
from tests.simulation.patches import A

# These need other programs. tests/e2e/oracles/test_first_use.py runs them, and test_image.py builds the Dockerfile.
RUN_ELSEWHERE = ("make demo", "make test", "python3 -m venv", "helm install", "docker build")
INSTALL = "podpatch daemonset -p patches/ | kubectl apply -f -"
CRASHES = "apiVersion: podpatch/v1\npod: kube-proxy\nflags: {kubeconfig: /crash}\n"
JSON_COMMANDS = (["status"], ["describe", "node-1"], ["history"], ["doctor"])


@pytest.fixture
def terminal(fleet, tmp_path, monkeypatch):  # noqa: F811
    """In a folder with the examples, and with the manual's first patch in patches/."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the agents' logs are not the command's output
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path("patches").mkdir()
    Path("patches/proxy.yaml").write_text(blocks("docs/patches.md", "yaml")[0])
    return Terminal(fleet, tmp_path / "kubeconfig")


def without_times(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC|\b\d+[smh] ago *", "TIME", text)


def follow(terminal, page, before=lambda line: None, exit_1=("podpatch diff",)):
    """In a page's output, a line of three dots stands for any lines. Returns the last output."""
    for line, shown in commands(page):
        if line.startswith(RUN_ELSEWHERE):
            continue
        before(line)
        exit_code, output = terminal.run(line)
        assert exit_code == int(line.startswith(exit_1)), f"{line}\n{output}"
        if shown is not None:
            pattern = r"(.*\n)*".join(map(re.escape, re.split(r"(?m)^ *\.\.\.\n", without_times(shown))))
            assert re.fullmatch(pattern, without_times(output)), f"{page} should show:\n$ {line}\n{output}"
    return output


def test_the_readme(terminal):
    def before(line):
        if line == "podpatch rollback":
            assert all("min-sync-period=2s" in node.manifest.read_text() for node in terminal.fleet.nodes.values())

    follow(terminal, "README.md", before)
    assert all("min-sync-period=10s" in node.manifest.read_text() for node in terminal.fleet.nodes.values())


def test_the_page_on_patches(terminal):
    follow(terminal, "docs/patches.md")


def test_the_page_on_installing(terminal):
    assert terminal.run("podpatch snapshot fleet/")[0] == 0
    assert "podpatch is gone" in follow(terminal, "docs/install.md")


def test_the_page_on_rollouts(terminal):
    patch, values = Path("patches/proxy.yaml"), iter(["2s", "5s", "3s", "4s"])

    def edit_the_patch(line):
        if line.startswith("podpatch daemonset"):
            patch.write_text(re.sub(r"\ds\n", f"{next(values)}\n", patch.read_text()))

    edit_the_patch(INSTALL)
    terminal.run(INSTALL)
    assert terminal.run("podpatch status --wait 10m")[0] == 0
    follow(terminal, "docs/rollouts.md", edit_the_patch)


def test_the_page_on_status(terminal):
    terminal.run(INSTALL)
    assert terminal.run("podpatch status --wait 10m")[0] == 0
    Path("patches/typo.yaml").write_text(CRASHES)
    terminal.run(INSTALL)
    terminal.fleet.run(60)
    assert "node-3" in follow(terminal, "docs/status.md", exit_1="podpatch status")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_that_a_page_names_exists(page):
    inline = re.findall(r"`(?:sudo )?(podpatch \w[^`]*)`", read(page))
    in_blocks = [command.line for command in commands(page) if command.line.startswith("podpatch ")]
    for line in (*inline, *in_blocks):
        _, name, *words = shlex.split(line.partition("|")[0])
        command = main.get_command(click.Context(main), name)
        assert command, line
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if re.match(r"--?\w", word)} <= options, line


def test_every_key_of_the_json_is_in_the_reference(terminal):
    def keys(value):
        if isinstance(value, dict):
            return set(value).union(*map(keys, value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    cluster = terminal.fleet
    cluster.roll_out(A, stages=("pool=none",))
    Path("patches/typo.yaml").write_text(CRASHES)
    terminal.run("podpatch daemonset -p patches/ --stage pool=none | kubectl apply -f -")
    cluster.run(60)
    for order in ("rollback", "freeze --all", "pause node-3"):
        cluster.podpatch(*order.split())
    printed = (cluster.podpatch(*words, "-o", "json", expect=None).stdout for words in JSON_COMMANDS)
    documented = set(re.findall(r"`([\w-]+)`", read("docs/status-reference.md")))
    assert keys([json.loads(text) for text in printed]) - documented == set()
