"""The examples in docs/contributing.md work as it says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod import gate
from tests.patch.samples import control_plane
from tests.runtime.conftest import node, world  # noqa: F401
from tests.runtime.world import FASTER, STOCK

ROOT = Path(__file__).parents[1]
BLOCKER, PROFILE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text(), re.DOTALL)
BUSY = {"example.com/busy": "true"}


@pytest.fixture
def node_busy(monkeypatch):
    example = {}
    exec(BLOCKER, example)
    monkeypatch.setattr(gate, "RULES", (gate.Rule(example["node_busy"], {gate.CHANGE}), *gate.RULES))


def test_the_example_blocker_holds_a_change_back_until_the_label_goes(node_busy, node):  # noqa: F811
    node.order(labels=BUSY)
    node.sources = FASTER
    node.run(5)
    assert (node.pod.state, node.pod.blocker, node.manifest.read_bytes()) == ("waiting", "node-busy", STOCK)
    node.order(labels={})
    node.grant(ApprovalStatus.CANARY)
    assert node.pod.state == "patched"


def test_the_example_blocker_lets_an_attempt_go_on_after_a_reboot(node_busy, node):  # noqa: F811
    node.approve(ApprovalStatus.CANARY, FASTER)
    node.until(lambda: node.pod.trying)
    node.order(labels=BUSY)
    node.reboot()
    assert node.settle() == "patched"


@pytest.fixture(scope="module")
def with_node_cache(tmp_path_factory):
    """A copy of the source with the example profile, and a manifest of its program."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "agent/podpatch", folder / "podpatch")
    (folder / "podpatch/programs/profiles/node_cache.py").write_text(PROFILE)
    (folder / "pod.json").write_bytes(control_plane("node-cache", "--workers=2", "--key-file=/k").data)
    return folder


@pytest.mark.parametrize(
    "command", [["render", "pod.json"], ["daemonset", "--image=r/podpatch:1"]], ids=lambda it: it[0]
)
@pytest.mark.parametrize(
    ("flags", "exit_code", "message"),
    [
        ("workers: 100", 2, "node-cache's flag 'workers' can't be '100'. It takes a number from 1 to 64."),
        ("verify-tls: false", 0, "this turns off 'verify-tls'. Anyone on the network"),
        ("key-file: null", 0, "this removes the flag 'key-file'. What is encrypted"),
        # With no flag table, nothing is known of any other flag, not even of those that Kubernetes' programs share.
        ("workers: 8, unknown: x, version: true, feature-gates: x, logging-format: json, vmodule: a=1", 0, ""),
    ],
)
def test_the_example_profile_needs_no_flag_table(with_node_cache, command, flags, exit_code, message):
    done = subprocess.run(
        [sys.executable, "-m", "podpatch", *command, "--patches=-"],
        input=f"apiVersion: podpatch/v1\npod: node-cache\nflags: {{{flags}}}\n",
        cwd=with_node_cache,
        env=os.environ | {"PYTHONPATH": str(with_node_cache)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == exit_code, done.stderr
    assert message in done.stderr if message else not done.stderr
