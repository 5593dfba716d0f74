"""Every release opens what an earlier one stored. The samples are never regenerated: a new format adds its own."""

import json
import shutil
from pathlib import Path

import msgspec

from podpatch.core.cluster_view import Switch
from podpatch.node.store import Store
from tests.runtime.world import CRASH, STOCK, World

# A node in mid-trial, after a pass, a repair, a hand edit of --v and a crash.
SAMPLE = Path(__file__).parents[1] / "fixtures/state-v1"


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return all(map(holds, whole, part)) and len(whole) == len(part) if isinstance(part, list) else whole == part


def test_format_1_opens_whole():
    stored = json.loads((SAMPLE / "state.json").read_text())
    assert holds(json.loads(msgspec.json.encode(Store(SAMPLE).read())), stored)


def test_format_1_still_knows_its_failure_its_good_patches_and_its_base(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE, tmp_path / "state")
    world = World(tmp_path, monkeypatch)
    world.write((SAMPLE / "kube-proxy.manifest").read_bytes())
    world.reboot()
    assert world.settle(CRASH) == "rolled-back"
    assert not any("/crash" in start.command for start in world.kubelet.starts)
    assert world.runs("--iptables-min-sync-period=2s")
    world.order(switch=Switch.REVERT)
    world.settle()
    world.stop_agent()
    assert world.manifest.read_bytes() == STOCK.replace(b"--v=2", b"--v=5")
