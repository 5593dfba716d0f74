import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.cli.run import run
from podpatch.manifest.yaml import read_documents

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/faster-sync.yaml"
HEAD = "apiVersion: podpatch/v1\npod: kube-proxy\n"


def daemonset(*words):
    return CliRunner().invoke(main, ["daemonset", *map(str, words)], catch_exceptions=False)


@pytest.mark.parametrize("file", ["daemonset.yaml", "examples/deploy/kustomize/podpatch.yaml"])
def test_the_committed_yaml_is_what_the_command_prints(file):
    assert daemonset("-p", EXAMPLE).stdout_bytes == (ROOT / file).read_bytes()


def test_its_own_output_gives_the_same_patches_again():
    assert daemonset("-p", ROOT / "daemonset.yaml").stdout == (ROOT / "daemonset.yaml").read_text()


def test_options_reach_the_daemonset():
    result = daemonset(
        *("-p", EXAMPLE, "--image=localhost:5000/a/b:1", "--pull-secret=one", "--node-selector=pool=web, spot=true"),
        *("--max-unavailable=3", "--spread=2m", "--port=9000", "--api-server=https://[fd00::1]:443", "--privileged"),
        *("--relay", "--relay-allow=10.0.0.0/8,10.1.1.1", "--monitor=podmonitor"),
    )
    *_, found, agents, relay = (it.value for it in read_documents(result.stdout, "out"))
    spec = found["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    assert result.stderr == ""
    assert found["spec"]["updateStrategy"]["rollingUpdate"] == {"maxUnavailable": 3, "maxSurge": 0}
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "web", "spot": "true"}
    assert (container["image"], spec["imagePullSecrets"]) == ("localhost:5000/a/b:1", [{"name": "one"}])
    assert container["args"][2:] == [
        *("--listen=$(NODE_IP):9000", "--max-unavailable=3", "--spread=2m", "--api-server=https://[fd00::1]:443"),
        *("--relay", "--relay-allow=10.0.0.0/8", "--relay-allow=10.1.1.1/32"),
    ]
    assert container["securityContext"]["privileged"] is True
    assert agents["kind"] == relay["kind"] == "PodMonitor"


def test_run_takes_every_argument_that_the_daemonset_gives_it():
    options = ["--stage=pool in (a,\n b), zone=1", "--stage=!spot", "--bake=1h", "--canary-nodes=spot!=true"]
    options += ["--startup-taint=example.com/new", "--api-server=https://10.0.0.2", "--relay"]
    (container,) = read_documents(daemonset(*options).stdout, "out")[-1].value["spec"]["template"]["spec"]["containers"]
    assert container["args"][3:] == [
        *("--max-unavailable=10%", "--spread=30s"),
        *("--stage=pool in (a, b), zone=1", "--stage=!spot", "--bake=1h", "--canary-nodes=spot!=true"),
        *("--api-server=https://10.0.0.2", "--startup-taint=example.com/new", "--relay"),
    ]
    # With the usual settings, since click keeps the help option of the first context that a command gets.
    run.make_context("run", container["args"][1:], **main.context_settings)


@pytest.mark.parametrize(
    ("flags", "blank"),
    [
        ("masquerade-all:", "masquerade-all"),
        ("--masquerade_all:  # on", "--masquerade_all"),
        ("{masquerade-all, v: 3}", "masquerade-all"),
        ("feature-gates: {AllBeta: }", "AllBeta"),
        ("masquerade-all: null", None),
        ("masquerade-all: ~", None),
        ("feature-gates: {AllBeta: null}", None),
        ("nodeport-addresses: []", None),
        ("hostname-override: ''", None),
    ],
)
def test_a_flag_left_blank_draws_a_warning_and_one_removed_on_purpose_does_not(tmp_path, flags, blank):
    (patch := tmp_path / "a.yaml").write_text(f"{HEAD}flags:\n  {flags}\n")
    result = daemonset("-p", patch, "--image=podpatch:1")
    assert result.exit_code == 0
    assert f"a.yaml:4: {blank!r} has no value, which removes it" in result.stderr if blank else result.stderr == ""


def test_a_values_file_on_standard_input_gives_the_same_patches():
    values = json.dumps({"patches": {EXAMPLE.name: EXAMPLE.read_text()}})
    assert CliRunner().invoke(main, ["daemonset", "-p", "-"], input=values).stdout == daemonset("-p", EXAMPLE).stdout


def test_it_warns_of_no_image_and_of_no_patches():
    result = daemonset()
    assert result.exit_code == 0
    assert "reverts any that are installed" in result.stderr
    assert "Name yours with --image" in result.stderr


def test_a_risky_patch_is_printed_with_a_warning(tmp_path):
    (tmp_path / "open.yaml").write_text(HEAD + "flags: {metrics-bind-address: '0.0.0.0:10249'}\n")
    result = daemonset("-p", tmp_path, "--image=a/b:1")
    assert (result.exit_code, "0.0.0.0:10249" in result.stdout) == (0, True)
    assert result.stderr.startswith(f"Warning: {tmp_path}/open.yaml:3: ")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", HEAD + "flags: {iptables-min-sync-period: 2}\n", "a.yaml:3: "),
        ("a.yaml", HEAD + "flags: {v: 2}\nhealth: {checks: ['tcp://kube-dns:53']}\n", "a.yaml:4: "),
        ("a.yaml", HEAD + "flag: {v: 2}\n", "Did you mean 'flags'?"),
        ("a.yaml", HEAD + "flags: {v: 2}\n#" + "$" * 33_000, "carries at most 65,536"),
    ],
    ids=["flag", "check", "key", "size"],
)
def test_a_patch_that_would_fail_prints_nothing_to_apply(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    result = daemonset("-p", tmp_path / name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--image=a\nb: c"], "is not an image"),
        (["--image="], "is not an image"),
        (["--image=REGISTRY/podpatch:TAG x"], "is not an image"),
        (["--pull-secret=A B"], "is not a Secret's name"),
        (["--node-selector=pool"], "is not a label"),
        (["--node-selector=kubernetes.io/os=windows"], "no node has both"),
        (["--max-unavailable=0"], "from 1"),
        (["--max-unavailable=101%"], "to 100%"),
        (["--spread=30"], "with a unit"),
        (["--stage=a", "--bake=30"], "with a unit"),
        (["--stage=pool: web"], "'pool: web' is not a label selector"),
        (["--stage=a=$(NODE_IP)"], "is not a label selector"),
        (["--bake=1h"], "needs a --stage"),
        (["--stage="], "is empty"),
        (["--stage=pool=a,pool=b"], "no node can match"),
        (["--stage=pool=a", "--stage=zone=b, pool==a"], "belong to the earlier stage 'pool=a'"),
        (["--canary-nodes=spot is false"], "is not a label selector"),
        (["--canary-nodes=!spot", "--node-selector=spot=true"], "matches no node with an agent"),
        (["--relay-only", "--stage=a"], "takes no --stage"),
        (["--port=10256"], "Kubernetes keeps"),
        (["--api-server=http://a"], "is not a URL"),
        (["--startup-taint=example.com/a=true:NoSchedule"], "no value or effect"),
        (["--startup-taint=a'b"], "is not a taint's key"),
        (["--startup-taint=node.kubernetes.io/unschedulable"], "belongs to Kubernetes"),
        (["--relay", "--relay-allow=10.0.0.1/8"], "Write a CIDR"),
        (["--relay-allow=10.0.0.0/8"], "needs --relay"),
        (["--relay-only", "-p", EXAMPLE], "takes no -p"),
    ],
)
def test_a_bad_option_is_named(words, message):
    result = daemonset(*words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
