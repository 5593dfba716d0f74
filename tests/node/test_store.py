"""Every release opens what an earlier one stored. The samples are never regenerated: a new format adds its own."""

import base64
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.state import Owner
from podpatch.node.store import Store
from tests.runtime.world import CRASH, STOCK, World

# A node in the middle of an attempt, after a pass, a repair, a hand edit of --v and a crash.
SAMPLE = Path(__file__).parents[1] / "fixtures/state-v1"
URL = "http://127.0.0.1:30080/"


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return all(map(holds, whole, part)) and len(whole) == len(part) if isinstance(part, list) else whole == part


def test_format_1_opens_whole():
    stored = json.loads((SAMPLE / "state.json").read_text())
    opened = json.loads(msgspec.json.encode(Store(SAMPLE).read()))
    # The one flat `trial` has become a phase with an attempt.
    trial, phase = stored["pods"]["kube-proxy"].pop("trial"), opened["pods"]["kube-proxy"]["phase"]
    assert holds(opened, stored)
    assert (phase["type"], phase["since"], phase["restarts"]) == ("Soaking", trial["working_since"], trial["restarts"])
    assert phase["attempt"]["new_uid"] == trial["minted"]
    kept = ["purpose", "key", "change", "revision", "uid", "previous", "boot", "began", "timeout", "soak"]
    assert [phase["attempt"][key] for key in kept] == [trial[key] for key in kept]


@pytest.mark.parametrize(
    ("without", "phase"), [(["working_since"], "Checking"), (["working_since", "started"], "Starting")]
)
def test_format_1_opens_in_every_phase(tmp_path, without, phase):
    stored = json.loads((SAMPLE / "state.json").read_text())
    trial = stored["pods"]["kube-proxy"]["trial"]
    stored["pods"]["kube-proxy"]["trial"] = {key: it for key, it in trial.items() if key not in without} | {"url": URL}
    (tmp_path / "state.json").write_text(json.dumps(stored))
    opened = Store(tmp_path).read().pods["kube-proxy"]
    assert (type(opened.phase).__name__, opened.attempt.checks) == (phase, (URL,))


@pytest.mark.parametrize(
    ("labels", "program", "owner"),
    [
        ({"pool": "web"}, "kube-proxy", "daemonset"),
        (None, "kube-proxy", "local"),
        ({"pool": "web"}, "etcd", "local"),
        ({"pool": "web"}, "kube-apiserver", "local"),
    ],
)
def test_state_without_owners_never_gives_etcd_or_the_api_server_to_the_daemonset(tmp_path, labels, program, owner):
    stored = json.loads((SAMPLE / "state.json").read_text()) | {"labels": labels}
    base = STOCK.replace(b"exec kube-proxy", f"exec {program}".encode())
    stored["pods"]["kube-proxy"]["base"] = base64.b64encode(base).decode()
    (tmp_path / "state.json").write_text(json.dumps(stored))
    assert Store(tmp_path).read().pods["kube-proxy"].owner == owner


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE.with_name("release-0.2")], ids=lambda it: it.name)
def test_format_1_still_knows_its_failure_its_good_patches_and_its_base(tmp_path, monkeypatch, sample):
    shutil.copytree(sample, tmp_path / "state")
    world = World(tmp_path, monkeypatch, owner=Owner.DAEMONSET)
    world.write((sample / "kube-proxy.manifest").read_bytes())
    world.reboot()
    assert world.settle(CRASH) == "rolled-back"
    assert not any("/crash" in start.command for start in world.kubelet.starts)
    assert world.runs("--iptables-min-sync-period=2s")
    world.order(switch=Switch.REVERT)
    world.settle()
    world.stop_agent()
    assert world.manifest.read_bytes() == STOCK.replace(b"--v=2", b"--v=5")
