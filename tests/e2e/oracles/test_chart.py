"""Real Helm and kustomize render what `podpatch daemonset` prints."""

import json
import shutil

import pytest
from ruamel.yaml import YAML

from podpatch import __version__
from podpatch.install.objects import InstallSettings, install_objects
from podpatch.install.packing import sources_in
from podpatch.patch.source import Source
from tests.e2e.harness.shell import REPOSITORY, run

EXAMPLE = REPOSITORY / "examples/faster-sync.yaml"
REQUIRED, PREFERRED = (f"{it}DuringSchedulingIgnoredDuringExecution" for it in ("required", "preferred"))
NOT_AUTOPILOT = {"key": "cloud.google.com/autopilot-managed-node", "operator": "DoesNotExist"}


def by_name(objects):
    return {(it["kind"], it["metadata"].get("namespace"), it["metadata"]["name"]): it for it in objects if it}


def parsed(text, *, hooks=False):
    objects = filter(None, YAML(typ="safe", pure=True).load_all(text))
    return by_name(it for it in objects if ("helm.sh/hook" in it["metadata"].get("annotations", {})) == hooks)


def pod_in(objects):
    return objects["DaemonSet", "podpatch", "podpatch"]["spec"]["template"]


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


def test_as_a_subchart_it_is_switched_by_a_condition(tools, tmp_path):
    shutil.copytree(REPOSITORY / "chart", tmp_path / "charts/podpatch")
    dependency = {"name": "podpatch", "version": __version__, "condition": "podpatch.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))

    def rendered(enabled):
        return parsed(run(tools.path("helm"), "template", tmp_path, f"--set=podpatch.enabled={enabled}").stdout)

    assert pod_in(rendered("true")) == pod_in(by_name(install_objects((), InstallSettings())))
    assert rendered("false") == {}


def test_with_the_example_the_chart_renders_daemonset_yaml(template):
    rendered = template({}, "--set-file", rf"patches.faster-sync\.yaml={EXAMPLE}").stdout
    assert parsed(rendered) == parsed((REPOSITORY / "daemonset.yaml").read_text())


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ({}, InstallSettings()),
        (
            {"image": "a/b:1", "pullSecrets": ["no"], "nodeSelector": {"spot": "true"}, "maxUnavailable": 100000}
            | {"spread": "0", "port": 9000, "apiServer": "https://[fd00::1]:443", "privileged": True}
            | {"relay": {"enabled": True, "allow": ["fd00::/8"]}, "monitor": {"kind": "PodMonitor"}}
            | {"startupTaint": "example.com/new"}
            | {"stages": ["pool in (a, b),zone>1", "!spot"], "bake": "0", "canaryNodes": "spot!=true"},
            InstallSettings(
                image="a/b:1",
                pull_secrets=("no",),
                node_selector={"spot": "true"},
                spread="0",
                max_unavailable=100000,
                port=9000,
                api_server="https://[fd00::1]:443",
                startup_taint="example.com/new",
                stages=("pool in (a, b),zone>1", "!spot"),
                bake="0",
                canary_nodes="spot!=true",
                privileged=True,
                relay=True,
                relay_allow=("fd00::/8",),
                monitor="PodMonitor",
            ),
        ),
        (
            {"relay": {"only": True, "allow": ["10.0.0.0/8"]}, "monitor": {"kind": "PodMonitoring"}},
            InstallSettings(relay_only=True, relay_allow=("10.0.0.0/8",), monitor="PodMonitoring"),
        ),
    ],
    ids=["no values", "every value", "relay only"],
)
def test_each_value_does_what_its_option_does(template, values, settings):
    assert parsed(template(values).stdout) == by_name(install_objects((), settings))


@pytest.mark.parametrize("values", [{}, {"revertOnUninstall": None}], ids=["default", "values of an older chart"])
def test_the_pre_delete_hook_may_write_only_leases(template, values):
    hooks = parsed(template(values | {"image": "a/b:1", "pullSecrets": ["no"]}).stdout, hooks=True)
    rules = [rule for hook in hooks.values() for rule in hook.get("rules", ())]
    assert {rule["resources"][0] for rule in rules if set(rule["verbs"]) - {"get", "list"}} == {"leases"}
    pod = hooks["Job", "podpatch", "podpatch-pre-delete"]["spec"]["template"]["spec"]
    assert (pod["containers"][0]["image"], pod["imagePullSecrets"]) == ("a/b:1", [{"name": "no"}])


@pytest.mark.parametrize("values", [{"revertOnUninstall": False}, {"relay": {"only": True}}])
def test_with_nothing_to_revert_there_is_no_hook(template, values):
    assert parsed(template(values).stdout, hooks=True) == {}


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
        ["a: <no value>\r\nb: '\x85 \u2028 \\u0041 😀 \ufffd'\n"],
    ],
    ids=["block", "quoted"],
)
def test_helm_retypes_nothing(template, tmp_path, texts):
    sources, options = tuple(Source(f"{number}+x.yaml", text) for number, text in enumerate(texts)), []
    for name, text in sources:
        (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
        options += ["--set-file", "patches.{}={}".format(name.replace(".", r"\."), tmp_path / name)]
    assert patches_in(parsed(template({}, *options).stdout)) == sources


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_patch_in_another_encoding_is_named(template, tmp_path, encoding):
    (tmp_path / "a").write_text("pod: kube-proxy # café\n", encoding)
    assert "a is not UTF-8" in template({}, f"--set-file=patches.a={tmp_path}/a", check=False).stderr


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"patches": {"a.yaml": {"pod": "kube-proxy"}}}, "string"),
        ({"patch": {}}, "patch"),
        ({"patches": {"a.yaml": "$" * 33_000}}, "at most 65536"),
        ({"patches": {"a.yaml": "a\0:\0"}}, "not UTF-8"),
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"port": 10256}, "port"),
        ({"stages": ["pool: web"]}, "stages"),
        ({"stages": ["a"], "bake": "30"}, "bake"),
        ({"bake": "1h"}, "needs stages"),
        ({"canaryNodes": 'a="b"'}, "canaryNodes"),
        ({"stages": ["a"], "relay": {"only": True}}, "takes no stages"),
        ({"podLabels": {"app.kubernetes.io/name": "mine"}}, "podLabels"),
        ({"podAnnotations": {"prometheus.io/scrape": True}}, "string"),
        ({"resources": {"limit": {}}}, "limit"),
        ({"affinity": {"nodeAffinity": {"required": {}}}}, "required"),
        ({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}]}}}}, "nodeSelectorTerms"),
        ({"alerts": {"runbookUrl": "https://example.com/{{"}}, "runbookUrl"),
        ({"alerts": {"kind": "PrometheusRule"}, "relay": {"only": True}}, "takes no alerts.kind"),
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


def test_each_term_of_an_affinity_also_excludes_autopilot_nodes(template):
    pool = {"key": "pool", "operator": "In", "values": ["no", "010"]}
    name = {"key": "metadata.name", "operator": "In", "values": ["a"]}

    def affinity(*terms):
        apart = {"weight": 1, "podAffinityTerm": {"topologyKey": "zone"}}
        nodes = {
            REQUIRED: {"nodeSelectorTerms": list(terms)},
            PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [pool]}}],
        }
        return {"nodeAffinity": nodes, "podAffinity": {PREFERRED: [apart]}, "podAntiAffinity": {PREFERRED: [apart]}}

    given = affinity({"matchExpressions": [pool]}, {"matchFields": [name]})
    assert pod_in(parsed(template({"affinity": given}).stdout))["spec"]["affinity"] == affinity(
        {"matchExpressions": [NOT_AUTOPILOT, pool]}, {"matchExpressions": [NOT_AUTOPILOT], "matchFields": [name]}
    )
    del given["nodeAffinity"]
    nodes = pod_in(parsed(template({"affinity": given}).stdout))["spec"]["affinity"]["nodeAffinity"]
    assert nodes == {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [NOT_AUTOPILOT]}]}}


@pytest.mark.parametrize("relay_only", [False, True])
def test_the_quota_admits_the_priority_class_that_is_chosen(template, relay_only):
    objects = parsed(template({"priorityClassName": "system-cluster-critical", "relay": {"only": relay_only}}).stdout)
    (scope,) = objects["ResourceQuota", "podpatch", "podpatch"]["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == [pod_in(objects)["spec"]["priorityClassName"]] == ["system-cluster-critical"]


def test_annotations_stay_text_and_tolerations_include_the_chosen_startup_taint(template):
    notes = {"a": "no", "b": "{{ .Values }}\n\"'<no value>: # é"}
    pod = pod_in(parsed(template({"podAnnotations": notes, "startupTaint": "y", "tolerations": [{"key": "a"}]}).stdout))
    assert pod["metadata"]["annotations"] == notes
    assert pod["spec"]["tolerations"] == [{"key": "y", "operator": "Exists"}, {"key": "a"}]


def test_the_kustomize_example_does_what_the_same_values_do(tools, template):
    built = parsed(run(tools.path("kustomize"), "build", REPOSITORY / "examples/deploy/kustomize").stdout)
    term = {"matchExpressions": [{"key": "cloud.google.com/gke-nodepool", "operator": "NotIn", "values": ["sandbox"]}]}
    values = {
        "image": f"registry.example/team/podpatch:{__version__}",
        "patches": {EXAMPLE.name: EXAMPLE.read_text()},
        "podLabels": {"team": "platform"},
        "podAnnotations": {"example.com/owner": "platform"},
        "resources": {"limits": {"memory": "384Mi"}},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}},
    }
    expected = parsed(template(values).stdout)
    expected["DaemonSet", "podpatch", "podpatch"]["spec"]["minReadySeconds"] = 10
    assert built == expected


def test_values_reused_from_the_first_chart_give_the_defaults_of_newer_ones(tools, tmp_path):
    """`helm upgrade --reuse-values` renders the new templates with the old chart's values.yaml."""
    chart = shutil.copytree(REPOSITORY / "chart", tmp_path / "chart")
    values = YAML(typ="safe").load(chart / "values.yaml")
    first = "image pullSecrets patches nodeSelector maxUnavailable spread port apiServer privileged relay monitor"
    (chart / "values.yaml").write_text(json.dumps({key: values[key] for key in [*first.split(), "namespace"]}))
    assert parsed(run(tools.path("helm"), "template", chart).stdout) == by_name(install_objects((), InstallSettings()))
