"""Real Helm and kustomize render what `podpatch daemonset` prints."""

import json

import pytest
from ruamel.yaml import YAML

from podpatch.install.objects import Settings, install_objects
from podpatch.install.packing import sources_in
from podpatch.patch.source import Source
from tests.e2e.harness.shell import REPOSITORY, run

EXAMPLE = REPOSITORY / "examples/faster-sync.yaml"


def by_name(objects):
    return {(it["kind"], it["metadata"].get("namespace"), it["metadata"]["name"]): it for it in objects if it}


def parsed(text):
    return by_name(YAML(typ="safe", pure=True).load_all(text))


def patches_in(objects):
    return sources_in(objects["DaemonSet", "podpatch", "podpatch"])


@pytest.fixture
def template(tools):
    def render(values, *options, **more):
        command = [tools.path("helm"), "template", REPOSITORY / "chart", "--values=-", *options]
        return run(*command, input=json.dumps(values), **more)

    return render


def test_the_chart_passes_lint(tools):
    assert "0 chart(s) failed" in run(tools.path("helm"), "lint", "--strict", REPOSITORY / "chart").stdout


def test_with_the_example_the_chart_renders_daemonset_yaml(template):
    rendered = template({}, "--set-file", rf"patches.faster-sync\.yaml={EXAMPLE}").stdout
    assert parsed(rendered) == parsed((REPOSITORY / "daemonset.yaml").read_text())


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ({}, Settings()),
        (
            {"image": "a/b:1", "pullSecrets": ["no"], "nodeSelector": {"spot": "true"}, "maxUnavailable": 100000}
            | {"spread": "0", "port": 9000, "apiServer": "https://[fd00::1]:443", "privileged": True}
            | {"relay": {"enabled": True, "allow": ["fd00::/8"]}, "monitor": {"kind": "PodMonitor"}}
            | {"startupTaint": "example.com/new"},
            Settings(
                image="a/b:1",
                pull_secrets=("no",),
                node_selector={"spot": "true"},
                spread="0",
                max_unavailable=100000,
                port=9000,
                api_server="https://[fd00::1]:443",
                startup_taint="example.com/new",
                privileged=True,
                relay=True,
                relay_allow=("fd00::/8",),
                monitor="PodMonitor",
            ),
        ),
        (
            {"relay": {"only": True, "allow": ["10.0.0.0/8"]}, "monitor": {"kind": "PodMonitoring"}},
            Settings(relay_only=True, relay_allow=("10.0.0.0/8",), monitor="PodMonitoring"),
        ),
    ],
    ids=["no values", "every value", "relay only"],
)
def test_each_value_does_what_its_option_does(template, values, settings):
    assert parsed(template(values).stdout) == by_name(install_objects((), settings))


def test_the_namespace_can_be_left_out(template):
    left_out = parsed(template({}).stdout).keys() - parsed(template({"namespace": {"create": False}}).stdout).keys()
    assert left_out == {("Namespace", None, "podpatch")}


@pytest.mark.parametrize(
    "texts",
    [
        [
            "%YAML 1.1\n---\na: 010 # $(X) $$ {{ .Values }}\n--- # mine\n---  # too\n \n\tb: no \n",
            "a:\r\n  b",
            "a\n\n\n",
        ],
        ["a: <no value>\r\nb: '\x85 \u2028 \\u0041 😀'\n"],
    ],
    ids=["block", "quoted"],
)
def test_helm_retypes_nothing(template, tmp_path, texts):
    sources, options = tuple(Source(f"{number}+x.yaml", text) for number, text in enumerate(texts)), []
    for name, text in sources:
        (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
        options += ["--set-file", "patches.{}={}".format(name.replace(".", r"\."), tmp_path / name)]
    assert patches_in(parsed(template({}, *options).stdout)) == sources


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"patches": {"a.yaml": {"pod": "kube-proxy"}}}, "string"),
        ({"patch": {}}, "patch"),
        ({"patches": {"a.yaml": "$" * 33_000}}, "at most 65536"),
        ({"patches": {"a.yaml": "a\0:\0"}}, "not UTF-8"),
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"port": 10256}, "port"),
        ({"startupTaint": "a=b:NoSchedule"}, "startupTaint"),
        ({"startupTaint": "node.kubernetes.io/unschedulable"}, "startupTaint"),
        ({"nodeSelector": {"spot": True}}, "string"),
        ({"relay": {"only": True}, "patches": {"a.yaml": "a"}}, "takes no patches"),
        ({"relay": {"allow": ["10.0.0.0/8"]}}, "needs relay.enabled"),
    ],
)
def test_bad_values_are_refused(template, values, words):
    result = template(values, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_the_kustomize_example_changes_only_what_it_says(tools):
    built = parsed(run(tools.path("kustomize"), "build", REPOSITORY / "examples/deploy/kustomize").stdout)
    sources = [Source(EXAMPLE.name, EXAMPLE.read_text())]
    expected = by_name(install_objects(sources, Settings(image="registry.example/team/podpatch:0.1.0")))
    expected["DaemonSet", "podpatch", "podpatch"]["spec"]["minReadySeconds"] = 10
    assert built == expected
