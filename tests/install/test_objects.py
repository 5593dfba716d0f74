import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from podpatch import __version__, names
from podpatch.errors import Refusal
from podpatch.install.objects import InstallSettings, install_objects, install_yaml
from podpatch.install.packing import sources_in
from podpatch.manifest.yaml import read_documents
from podpatch.patch.selector import parse_selector
from podpatch.patch.source import Source
from tools.install_files import generated_files

CHART = Path(__file__).parents[2] / "chart"
SCHEMA = json.loads((CHART / "values.schema.json").read_text())
SELECTOR_PIECES = [
    "a",
    "b.io/c",
    "a=b",
    "a in (b, c)",
    " notin ()",
    "=",
    "!=",
    "!",
    ">1",
    ",",
    " ",
    "(",
    ")",
    '"',
    "$",
    "-",
]


def pod_spec(**settings):
    (daemonset,) = [it for it in install_objects((), InstallSettings(**settings)) if it["kind"] == "DaemonSet"]
    return daemonset["spec"]["template"]["spec"]


def test_the_generated_files_are_current():
    assert [name for name, text in generated_files().items() if (CHART.parent / name).read_text() != text] == []


def test_the_agent_mounts_the_folders_that_it_uses_by_default():
    mounts = pod_spec()["containers"][0]["volumeMounts"]
    assert [it["mountPath"] for it in mounts] == [names.MANIFESTS_FOLDER, names.STATE_FOLDER, names.LOGS_FOLDER]


def test_any_text_survives_the_literal_block():
    sources = (
        Source("directive.yaml", "%YAML 1.1\n---\na: 1\n...\n--- # second\n  \n\tb: $(NODE_NAME) \n"),
        Source("windows: #1.yaml", "---\r\na: |\r\n  b"),
        Source("odd\n.yaml", "a: '\x85 \u2028 \x1b \\u0041 \r 😀'\n"),
        Source("blank-end.yaml", "a: |+\n  b\n\n\n"),
    )
    text = install_yaml(sources, InstallSettings())
    assert "\n            %YAML 1.1\n" in text
    assert sources_in(read_documents(text, "daemonset.yaml")[-1].value) == sources


def test_label_values_stay_text_in_the_dialect_of_kubernetes():
    labels = {"a": "no", "b": "010", "c": "", "y": "1e3", "e": "True", "kubernetes.io/os": "linux"}
    daemonset = read_documents(install_yaml((), InstallSettings(node_selector=labels)), "daemonset.yaml")[-1].value
    assert daemonset["spec"]["template"]["spec"]["nodeSelector"] == labels


def test_the_relay_alone_has_nothing_of_the_host_or_the_cluster_but_its_network():
    kinds = [it["kind"] for it in install_objects((), InstallSettings(relay_only=True))]
    spec = pod_spec(relay_only=True, relay_allow=("fd00::/8",))
    (container,) = spec["containers"]
    assert kinds == ["Namespace", "DaemonSet"]
    assert (spec["hostNetwork"], spec["automountServiceAccountToken"], spec.get("volumes")) == (True, False, None)
    assert container["securityContext"]["runAsUser"] != 0
    assert container["args"] == ["run", "--relay-only", "--listen=$(NODE_IP):19249", "--relay-allow=fd00::/8"]


@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({}, ["/metrics"]),
        ({"relay": True}, ["/metrics", "/kube-proxy/metrics"]),
        ({"relay_only": True}, ["/kube-proxy/metrics"]),
    ],
)
def test_each_page_that_is_served_gets_a_monitor(settings, paths):
    objects = install_objects((), InstallSettings(monitor="PodMonitoring", port=9000, **settings))
    endpoints = [it["spec"]["endpoints"][0] for it in objects if it["kind"] == "PodMonitoring"]
    assert [(it["port"], it["path"]) for it in endpoints] == [(9000, path) for path in paths]


def test_the_policies_use_the_names_that_agents_write():
    text = install_yaml((), InstallSettings())
    for name in (names.STARTUP_TAINT, names.CONDITION, names.REPORT_ANNOTATION, names.LEDGER_ANNOTATION):
        assert f"'{name}'" in text


def test_another_startup_taint_replaces_the_default_for_the_agent_and_in_the_policy():
    text = install_yaml((), InstallSettings(startup_taint="example.com/new"))
    assert "'example.com/new'" in text
    assert names.STARTUP_TAINT not in text
    assert "--startup-taint=example.com/new" in pod_spec(startup_taint="example.com/new")["containers"][0]["args"]
    assert "--startup-taint" not in install_yaml((), InstallSettings())  # an older image does not know the option


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(SELECTOR_PIECES), min_size=1, max_size=5).map("".join))
def test_the_chart_accepts_the_selectors_that_the_agent_can_parse(text):
    try:
        parses = bool(parse_selector(text).requirements)
    except Refusal:
        parses = False
    assert jsonschema.Draft7Validator(SCHEMA["definitions"]["selector"]).is_valid(text) == parses


def test_the_chart_is_of_this_release_and_its_defaults_fit_its_schema():
    chart, values = (YAML(typ="safe").load(CHART / name) for name in ("Chart.yaml", "values.yaml"))
    jsonschema.validate(values, SCHEMA)
    assert (chart["version"], chart["appVersion"], values["image"]) == (__version__, __version__, InstallSettings.image)
