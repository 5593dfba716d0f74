"""`snapshot` and `check`, which share a folder format."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.cluster.operator.node_manifests import PodFiles, node_manifests
from podpatch.cluster.transport.api import DAEMONSET, connect, node_path
from podpatch.errors import Refusal
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import MANIFEST, fleet_fixture  # noqa: F401

SAMPLE = Path(__file__).parents[1] / "fixtures" / "snapshot-v1"  # web-1 and web-2 on 1.34, db-1 on 1.33
SYNC = "flags: {iptables-min-sync-period: 2s}"


@pytest.fixture
def check(tmp_path):
    def patch(name, text):
        (tmp_path / name).write_text(
            f"apiVersion: podpatch/v1\n{'' if 'pod:' in text else 'pod: kube-proxy'}\n{text}\n"
        )
        return str(tmp_path / name)

    def run(text, *words, against=None, folder=SAMPLE):
        old = ["--against", patch("old.yaml", against)] if against else []
        words = ["check", "-p", patch("new.yaml", text), str(folder), *old, *words]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return run


def files(folder):
    return {str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_a_snapshot_holds_each_distinct_base_once_and_check_reads_it(fleet, tmp_path, check):
    for name in ("web-1", "web-2", "db-1"):
        fleet.node(name, labels={"pool": name[:-2]})
    fleet.bases = {name: MANIFEST + f"# made for {name}\n".encode() for name in ("web-1", "web-2")}
    result = fleet.podpatch("snapshot", tmp_path / "out")
    assert result.exit_code == 0
    assert "3 nodes" in result.stdout
    assert sorted(files(tmp_path / "out" / "bases").values()) == [MANIFEST, fleet.bases["web-1"]]
    assert "2 of 3 nodes would restart" in check(f"nodes: pool=web\n{SYNC}", folder=tmp_path / "out").stdout


def test_a_new_snapshot_replaces_the_old_and_no_other_file(fleet, tmp_path):
    out = shutil.copytree(SAMPLE, tmp_path / "out")
    (out / "bases" / "notes.txt").write_bytes(b"mine")
    fleet.node("a")
    fleet.node("b", agent=None)
    result = fleet.podpatch("snapshot", out)
    assert (result.exit_code, result.stderr) == (1, "Not read: b: no agent is running\n")
    assert sorted(files(out / "bases").values()) == sorted([MANIFEST, b"mine"])


@pytest.mark.parametrize("fault", ["no rights", "agent fails", "foreign index"])
def test_a_snapshot_that_fails_leaves_the_folder_as_it_was(fleet, tmp_path, fault):
    out = shutil.copytree(SAMPLE, tmp_path / "out")
    fleet.node("a")
    if fault == "no rights":
        fleet.hooks.append(lambda request: request.path.endswith("/exec") and failure(403))
    elif fault == "agent fails":
        fleet.on_exec = lambda pod, command: (b"", b"Error: no state\n", 2)
    else:
        (out / "snapshot.json").write_text('{"mine": true}')
    before = files(out)
    assert (fleet.podpatch("snapshot", out).exit_code, files(out)) == (2, before)


def test_a_node_without_manifests_to_read_is_a_sentence(fleet):
    fleet.node("a")
    fleet.node("b", agent="CrashLoopBackOff")
    api = connect(fleet.config)
    assert node_manifests(api, "a")[1] == {"kube-proxy": PodFiles("kube-proxy.manifest", MANIFEST, MANIFEST)}
    fleet.on_exec = lambda pod, command: (b'{"version": 2}', b"", 0)
    for node, words in {"a": "same release", "b": "CrashLoopBackOff", "c": "has no node 'c'"}.items():
        with pytest.raises(Refusal, match=words):
            node_manifests(api, node)
    fleet.remove(DAEMONSET)
    assert node_manifests(api, "b").why_mirror_pods


def test_one_diff_for_each_base_from_the_old_patches(check):
    result = check(SYNC, against=SYNC.replace("2s", "5s"))
    assert result.exit_code == 0
    removed, added = ([it for it in result.stdout.splitlines() if it[:1] == sign and "period" in it] for sign in "-+")
    assert [("=5s" in old, "=2s" in new) for old, new in zip(removed, added, strict=True)] == [(True, True)] * 2
    assert result.stdout.endswith("3 of 3 nodes would restart a pod.\n")


@pytest.mark.parametrize(
    ("new", "old", "restarts"),
    [
        (f"name: renamed\n# a comment\n{SYNC}", SYNC, 0),
        (f"nodes: kubernetes.io/hostname=web-2\n{SYNC}", None, 1),
        (f"nodes: pool=db\n{SYNC}", SYNC, 2),  # those that lose the patch
    ],
)
def test_only_nodes_whose_pod_changes_restart(check, new, old, restarts):
    assert f"{restarts} of 3 nodes would restart" in check(new, against=old).stdout


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        (f"versions: '>=1.34'\n{SYNC}", [], "1 of 3 nodes would not be patched"),
        (f"versions: '<1.35'\n{SYNC}", ["--kubernetes", "1.35"], "on 1.35: FAILS: no patch is left"),
        (f"versions: '<1.35'\n{SYNC}", ["--kubernetes", "1.35"], "On Kubernetes 1.35, 3 of 3 nodes would not be"),
        ("jsonPatch: [{op: remove, path: /metadata/labels/absent}]", [], "3 of 3 nodes would not be patched"),
        ("pod: kube-prxoy\nmode: '0600'", [], "Did you mean 'kube-proxy'?"),
    ],
)
def test_patches_that_would_not_reach_a_node_exit_1(check, text, words, expected):
    result = check(text, *words)
    assert result.exit_code == 1
    assert expected in result.stdout


def test_an_upgrade_that_breaks_nothing_says_so(check):
    result = check(SYNC, "--kubernetes", "1.34")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "On Kubernetes 1.34, no problem was found.")


def test_a_selector_that_matches_nothing_is_pointed_out(check):
    assert "selects no node" in check(f"nodes: pool=wbe\n{SYNC}").stderr


@pytest.mark.parametrize(
    ("old", "new"), [('"kube-proxy-', '"../kube-proxy-'), ('"version": 1', '"version": 2'), ("{", "<")]
)
def test_a_damaged_snapshot_is_refused(check, tmp_path, old, new):
    index = shutil.copytree(SAMPLE, tmp_path / "out") / "snapshot.json"
    index.write_text(index.read_text().replace(old, new))
    result = check(SYNC, folder=index.parent)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {index}: ")


@pytest.mark.parametrize(("version", "warns"), [("1.34", False), ("1.99", True)])
def test_an_upgrade_beyond_the_flag_table_draws_a_warning(check, version, warns):
    assert ("can't see a dropped flag" in check(SYNC, "--kubernetes", version).stderr) is warns


def test_check_and_diff_say_which_nodes_would_refuse_a_flag(fleet, tmp_path, check):
    for name, address in (("a", "10.1.0.5"), ("b", "10.2.0.5"), ("c", "10.2.0.6")):
        fleet.node(name)
        fleet.merge(node_path(name), {"status": {"addresses": [{"type": "InternalIP", "address": address}]}})
    fleet.podpatch("snapshot", tmp_path / "out")
    flags = "flags: {nodeport-addresses: 10.1.0.0/16}"
    result = check(flags, folder=tmp_path / "out")
    assert (result.exit_code, "kube-proxy on 2 nodes (b, c): FAILS" in result.stdout) == (1, True)
    assert "on b, --nodeport-addresses=10.1.0.0/16 holds no address of this node (10.2.0.5)" in result.stdout

    fits, refuses = (fleet.podpatch("diff", "-p", tmp_path / "new.yaml", "--node", node) for node in "ab")
    assert (fits.exit_code, refuses.exit_code, "skip: [nodeports]" in refuses.stderr) == (1, 2, True)
    assert check(f"{flags}\nhealth: {{skip: nodeports}}", folder=tmp_path / "out").exit_code == 0
    assert check(f"{flags}\nmode: '0600'", folder=tmp_path / "out", against=flags).exit_code == 0
