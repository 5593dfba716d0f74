"""--summary, --strict, what -p takes, and previews before podpatch is installed."""

import json

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.cluster.transport.api import DAEMONSET
from podpatch.install.packing import pack
from podpatch.node.patch_files import STDIN, read_sources
from tests.cli.test_check import SAMPLE
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import fleet_fixture  # noqa: F401
from tests.patch.samples import GKE, GKE_FILE

HEAD = "apiVersion: podpatch/v1\npod: kube-proxy\n"
SYNC = f"{HEAD}flags: {{iptables-min-sync-period: 2s}}\n"
CHANGE = "  iptables-min-sync-period: 10s -> 2s"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).write_text(text)
        return name

    write("sync.yaml", SYNC)
    return write


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def test_diff_summary_has_a_line_for_each_flag_field_file_and_mode(write):
    other = 'flags: {v: null}\nmerge: {spec: {priority: 5}}\nfiles: {/a: "x\\ny\\n"}\nmode: "0600"\nname: "o\\e[2J"'
    result = run("diff", "--summary", "-p", "sync.yaml", "-p", write("b.yaml", HEAD + other), "-", stdin=GKE.data)
    by_other = ', by patch "o\\x1b[2J"'
    assert result.exit_code == 1
    assert sorted(result.stdout.splitlines()) == [
        f"  file mode: (unknown) -> 0600{by_other}",
        f"  files[/a]: (unset) -> (text of 4 characters){by_other}",
        f'{CHANGE}, by patch "sync"',
        f"  spec.priority: {GKE.pod['spec'].get('priority', '(unset)')} -> 5{by_other}",
        f"  v: 2 -> (unset){by_other}",
        "kube-proxy (stdin):",
    ]


def test_diff_summary_exits_0_when_nothing_would_change(write):
    result = run("diff", "--summary", "-p", write("b.yaml", f"{HEAD}flags: {{v: 2}}"), GKE_FILE)
    assert (result.exit_code, result.stdout) == (0, "")


def test_check_summary_gives_each_change_once_with_its_nodes(write):
    old = write("old.yaml", f"{HEAD}nodes: pool=db\nflags: {{v: 4}}")
    result = run("check", "--summary", "-p", "sync.yaml", SAMPLE, "--against", old)
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "kube-proxy:",
        f'{CHANGE}, by patch "sync" on 3 nodes (db-1, web-1, web-2)',
        "  v: 4 -> (unset), no longer patched on 1 node (db-1)",
        "",
        "3 of 3 nodes would restart a pod.",
    ]


def test_check_summary_still_shows_failures(write):
    result = run("check", "--summary", "-p", write("b.yaml", f"{SYNC}versions: '>=1.34'"), SAMPLE)
    assert result.exit_code == 1
    assert "kube-proxy on 1 node (db-1): FAILS" in result.stdout
    assert "on 2 nodes (web-1, web-2)" in result.stdout


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("flags: {metrics-bind-address: '0.0.0.0:10249'}", []),
        ("nodes: pool=wbe", []),
        ("overrides: [nothing]", []),
        ("flags: {v: 3}", ["--kubernetes", "1.99"]),
    ],
)
def test_strict_fails_on_each_kind_of_warning(write, body, options):
    command = ["check", "-p", write("b.yaml", HEAD + body), SAMPLE, *options]
    assert run(*command).exit_code == 0
    result = run(*command, "--strict")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "--strict fails on 1 warning.")
    assert "warning: " in result.output.lower()


def test_strict_passes_a_patch_that_is_only_skipped_somewhere(write):
    newer = write("b.yaml", f"{HEAD}versions: '>=1.34'\nflags: {{v: 3}}")
    assert run("check", "--strict", "-p", "sync.yaml", "-p", newer, SAMPLE).exit_code == 0


def values(**patches):
    blocks = (
        f"  {name}.yaml: |\n" + "".join(f"    {it}\n" for it in text.splitlines()) for name, text in patches.items()
    )
    return "image: example.invalid/podpatch:1\npatches:\n" + "".join(blocks)


@pytest.mark.parametrize(
    "command", [["diff", GKE_FILE], ["render", GKE_FILE], ["check", SAMPLE], ["daemonset", "--image=a"]]
)
def test_standard_input_and_a_values_file_give_what_the_patch_file_gives(write, command):
    write("stdin", SYNC)
    expected = run(*command, "-p", "stdin")
    assert "min-sync-period" in expected.stdout
    assert run(*command, "-p", "-", stdin=SYNC).stdout == expected.stdout
    expected = run(*command, "-p", "sync.yaml")
    assert run(*command, "-p", write("values.yaml", values(sync=SYNC))).stdout == expected.stdout
    assert run(*command, "-p", "-", stdin=values(sync=SYNC).encode("utf-16")).stdout == expected.stdout


def test_values_are_read_as_helm_reads_them(write, tmp_path):
    def packed(document):
        return pack(read_sources([tmp_path / write("values.json", json.dumps(document))]))

    patches = {"b.yaml": SYNC, "gone.yaml": None, "a.yaml": HEAD}
    expected = f"--- # a.yaml\n{HEAD}--- # b.yaml\n{SYNC}"
    assert packed({"patches": patches}) == packed({"podpatch": {"patches": patches}}) == expected
    assert packed({"patches": {}}) == packed({"patches": patches, "relay": {"only": True}}) == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image: a\npatches:\n", "values.yaml:2: 'patches' must map file names to their text"),
        ("patches:\n- sync.yaml\n", "values.yaml:1: 'patches' must map file names to their text"),
        ("patches:\n  a.yaml:\n    pod: kube-proxy\n", "values.yaml:2: the patch 'a.yaml' must be text. Put a |"),
        ("patches:\n  a.yaml: ''\n", "values.yaml/a.yaml: the file is empty"),
        (values(a=f"{HEAD}flgs: {{}}"), "values.yaml/a.yaml:3: unknown key 'flgs'"),
    ],
)
def test_a_mistake_in_a_values_file_is_named(write, text, message):
    result = run("diff", "-p", write("values.yaml", text), GKE_FILE)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [["diff", "-"], ["render", "-"], ["check", SAMPLE, "--against", "-"]])
def test_standard_input_is_read_for_one_argument_only(command):
    result = run(*command, "-p", "-", stdin=SYNC)
    assert (result.exit_code, "Only one argument" in result.stderr) == (2, True)


def test_empty_standard_input_is_an_error_and_a_second_read_finds_the_first_text():
    assert "stdin: the file is empty" in run("diff", "-p", "-", GKE_FILE, stdin="").stderr
    with CliRunner().isolation(SYNC):
        assert read_sources([STDIN]) == read_sources([STDIN]) == (("stdin", SYNC),)


@pytest.fixture
def not_installed(fleet):
    fleet.remove(DAEMONSET)
    for name in ("web-1", "web-2"):
        fleet.node(name, None, agent=None)
        annotations = {f"kubernetes.io/config.{key}": name for key in ("mirror", "hash", "seen")}
        mirror = {"metadata": {"annotations": annotations}, "spec": {**GKE.pod["spec"], "nodeName": name}, "status": {}}
        fleet.put(f"/api/v1/namespaces/kube-system/pods/kube-proxy-{name}", mirror)
    fleet.put("/api/v1/namespaces/kube-system/pods/dns", {"spec": {"nodeName": "web-1", "containers": []}})
    fleet.node("windows", None, agent=None, labels={"kubernetes.io/os": "windows"})
    return fleet


def test_diff_of_a_node_uses_its_mirror_pods(not_installed):
    result = not_installed.podpatch("diff", "-p", "sync.yaml", "--node", "web-1", "--summary")
    assert (result.exit_code, result.stdout) == (1, f'kube-proxy (web-1:kube-proxy):\n{CHANGE}, by patch "sync"\n')
    assert "from mirror pods" in result.stderr


def test_a_snapshot_of_mirror_pods_has_one_base_for_like_nodes(not_installed):
    assert "Saved 2 nodes in fleet: 1 base" in not_installed.podpatch("snapshot", "fleet").stdout
    result = run("check", "--strict", "-p", "sync.yaml", "fleet")
    assert (result.exit_code, "from mirror pods" in result.stderr) == (0, True)
    assert result.stdout.endswith("2 of 2 nodes would restart a pod.\n")
    assert not_installed.writes() == []


def test_a_cluster_with_no_mirror_pod_gives_no_snapshot(fleet):
    fleet.remove(DAEMONSET)
    fleet.node("a", None, agent=None)
    result = fleet.podpatch("snapshot", "fleet")
    assert (result.exit_code, "has no mirror pod" in result.stderr) == (2, True)


def test_diff_of_a_node_needs_no_right_to_read_the_daemonset(fleet):
    fleet.node("a")
    fleet.hooks.append(lambda request: request.path == DAEMONSET and failure(403))
    assert fleet.podpatch("diff", "-p", "sync.yaml", "--node", "a").exit_code == 1
