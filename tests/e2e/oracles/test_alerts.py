"""The alert rules, run by promtool on series that the agent's own metrics page gives."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from podpatch.core.report import UP_TO_DATE, NodeReport, PodReport, State
from podpatch.names import STARTUP_TAINT
from podpatch.runtime.metrics import metrics_page
from tests.e2e.harness.shell import REPOSITORY, run

RULES = REPOSITORY / "examples/deploy/alerts.yaml"
MINUTES = 25 * 60

BY_STATE = {
    "PodpatchRollbackFailed": [State.FAILED],
    "PodpatchRolloutHalted": [State.ROLLED_BACK, State.HELD],
    "PodpatchSkippedByVersion": [State.SKIPPED],
    "PodpatchStuck": [State.WAITING, State.APPLYING, State.UNVERIFIED],
    "PodpatchContested": [State.CONTESTED],
    "PodpatchLeftPaused": [State.PAUSED, State.REVERTED],
}


def scraped(state=State.PATCHED, *, problem="", tainted=False, **fields):
    page = metrics_page(
        NodeReport(pods=(PodReport(pod="kube-proxy", state=state, **fields),), problem=problem), tainted
    )
    series = {}
    for sample in (it for family in text_string_to_metric_families(page.decode()) for it in family.samples):
        labels = ",".join(f'{key}="{value}"' for key, value in {**sample.labels, "node": "a"}.items())
        growth = sample.value if sample.name.endswith("_total") else 0
        series[f"{sample.name}{{{labels}}}"] = f"{sample.value}+{growth}x{MINUTES}"
    return series


def firing(alert, at):
    samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": at, "exp_samples": samples}


def promtool_test(tools, folder, series, rules=RULES, **expected):
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, **expected}
    (folder / "test.yaml").write_text(json.dumps({"rule_files": [str(rules)], "tests": [test]}))
    assert "SUCCESS" in run(tools.path("promtool"), "test", "rules", folder / "test.yaml").stdout


def test_promtool_accepts_the_rules(tools):
    assert "SUCCESS" in run(tools.path("promtool"), "check", "rules", RULES).stdout


@pytest.mark.parametrize("state", State)
def test_every_state_that_is_not_up_to_date_fires_one_alert_and_none_at_once(tools, tmp_path, state):
    otherwise = None if state in UP_TO_DATE else "PodpatchNotPatched"
    alert = next((name for name, states in BY_STATE.items() if state in states), otherwise)
    late = "24h1m" if alert == "PodpatchLeftPaused" else "31m"
    promtool_test(tools, tmp_path, scraped(state), promql_expr_test=[firing(None, "1m"), firing(alert, late)])


@pytest.mark.parametrize(
    ("alert", "series"),
    [
        ("PodpatchPodUnhealthy", scraped(healthy=False)),
        ("PodpatchCheckFailing", scraped(healthy=True, failing_check="no answer")),
        ("PodpatchFrequentDrift", scraped(repairs=1)),
        ("PodpatchAgentProblem", scraped(problem="the lock is taken")),
        ("PodpatchAgentDown", {'up{job="podpatch",node="a"}': "0x60"}),
        ("PodpatchNodeStuckUnderTaint", scraped(tainted=True)),
        (None, {'podpatch_gated{node="a"}': "1x5 0x60"}),
        (None, {'kube_node_spec_taint{node="a",key="theirs"}': "1x60"}),
    ],
)
def test_other_signs_of_trouble(tools, tmp_path, alert, series):
    promtool_test(tools, tmp_path, series, promql_expr_test=[firing(None, "1m"), firing(alert, "16m")])


def test_a_node_that_waits_for_its_stage_or_is_frozen_fires_no_alert(tools, tmp_path):
    series = scraped(State.WAITING, blocker="deferred", healthy=True)
    promtool_test(tools, tmp_path, series, promql_expr_test=[firing(None, "31m"), firing(None, "24h1m")])


def test_a_deferred_pod_hides_no_other_trouble(tools, tmp_path):
    deferred = scraped(State.WAITING, blocker="deferred")
    stuck = scraped(State.WAITING, blocker="not-approved")
    for old, new in (('node="a"', 'node="b"'), ("kube-proxy", "other")):
        series = deferred | {name.replace(old, new): values for name, values in stuck.items()}
        promtool_test(tools, tmp_path, series, promql_expr_test=[firing("PodpatchStuck", "31m")])
    unhealthy = scraped(State.WAITING, blocker="deferred", healthy=False)
    promtool_test(tools, tmp_path, unhealthy, promql_expr_test=[firing("PodpatchPodUnhealthy", "31m")])


def test_each_alert_links_to_its_own_section_of_the_runbook():
    (group,) = YAML(typ="safe").load(RULES)["groups"]
    sections = re.findall(r"^### (.*)", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in group["rules"]}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in sections}


def from_the_chart(tools, values):
    command = [tools.path("helm"), "template", REPOSITORY / "chart", "--show-only=templates/alerts.yaml", "--values=-"]
    return YAML(typ="safe").load(run(*command, input=json.dumps(values)).stdout)


@pytest.mark.parametrize(("kind", "namespace"), [("PrometheusRule", "podpatch"), ("ClusterRules", None)])
def test_the_chart_ships_the_same_rules(tools, kind, namespace):
    shipped = from_the_chart(tools, {"alerts": {"kind": kind, "labels": {"release": "prometheus"}}})
    assert (shipped["kind"], shipped["metadata"].get("namespace")) == (kind, namespace)
    assert shipped["metadata"]["labels"] == {"app.kubernetes.io/name": "podpatch", "release": "prometheus"}
    assert shipped["spec"] == YAML(typ="safe").load(RULES)


@pytest.mark.parametrize("key", [STARTUP_TAINT, "example.com/unpatched"])
def test_tainted_node_whose_agent_never_started_is_named_with_the_command_that_frees_it(tools, tmp_path, key):
    url = "https://git.example/podpatch/runbook.md?a=1&b=2"
    shipped = from_the_chart(tools, {"startupTaint": key, "alerts": {"kind": "PrometheusRule", "runbookUrl": url}})
    (rules := tmp_path / "rules.json").write_text(json.dumps(shipped["spec"]))
    series = {f'kube_node_spec_taint{{node="new",key="{key}",effect="NoSchedule"}}': "1x60"}
    alert = {
        "exp_labels": {"node": "new", "severity": "critical"},
        "exp_annotations": {
            "summary": "new takes no workloads, since it is still under podpatch's startup taint.",
            "description": "Many such nodes can stop the autoscaler. Run: podpatch ungate new",
            "runbook_url": f"{url}#podpatchnodestuckundertaint",
        },
    }
    expected = [{"eval_time": "11m", "alertname": "PodpatchNodeStuckUnderTaint", "exp_alerts": [alert]}]
    promtool_test(tools, tmp_path, series, rules, alert_rule_test=expected)
