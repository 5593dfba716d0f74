import json

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.cluster.transport import api
from tests.cluster.fake_api import Answer, FakeApi, failure
from tests.doctor import samples
from tests.doctor.samples import by_id, mirror, node


@pytest.fixture
def fake():
    with FakeApi() as fake:
        fake.hooks.append(lambda request: request.path == "/version" and Answer(200, {"gitVersion": "v1.34.0-gke.1"}))
        yield fake


@pytest.fixture
def doctor(fake, tmp_path):
    def run(objects, *options, **invoke):
        for obj in objects:
            obj["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
            fake.put(samples.path_of(obj), obj)
        kubeconfig = fake.kubeconfig(tmp_path, user={"token": "secret"})
        words = ["doctor", f"--kubeconfig={kubeconfig}", *options]
        return CliRunner().invoke(main, words, catch_exceptions=False, **invoke)

    return run


def test_a_healthy_cluster_is_read_in_pages_and_never_written(fake, doctor, monkeypatch):
    monkeypatch.setattr(api, "PAGE_ITEMS", 2)
    result = doctor([make(name) for name in "abcde" for make in (node, mirror)])
    assert result.exit_code == 0
    assert "NOTE  kube-proxy is a static pod, on 5 nodes\n" in result.stdout
    assert result.stdout.endswith("\nNo problem found.\n")
    assert fake.writes() == []
    assert all(request.query["limit"] == "2" for request in fake.requests[1:])


def test_a_problem_exits_1(doctor):
    result = doctor([node(), mirror(), samples.on_the_host(samples.SED)])
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "1 problem found.")


def test_static_pods_with_no_labels_are_found(doctor):
    result = doctor([node("a"), node("b"), mirror("a", labels={}), mirror("b", labels={})])
    assert "a static pod, on 2 nodes" in result.stdout


def test_an_autopilot_node_is_not_the_sample_that_decides_whether_to_look_further(doctor):
    assert "a static pod, on 1 node" in doctor([node("a", samples.AUTOPILOT), node("b"), mirror("b", labels={})]).stdout


def test_all_of_kube_system_is_not_listed_where_there_is_no_kube_proxy(fake, doctor):
    assert "Dataplane V2" in doctor([node(), samples.daemonset("anetd", {})]).stdout
    listings = [request.query for request in fake.requests if request.path.endswith("/pods")]
    assert [len(query.keys() & {"labelSelector", "fieldSelector"}) for query in listings] == [1, 1, 1]


def test_what_is_refused_is_named_and_nothing_is_concluded_from_it(fake, doctor):
    fake.hooks.append(lambda request: failure(403, "forbidden"))
    result = doctor([node(), mirror()], "-o", "json")
    diagnosis = json.loads(result.stdout)
    assert result.exit_code == 1
    assert list(by_id(diagnosis)) == ["platform-setting", "unknown"]
    assert [it["why"] for it in diagnosis["unseen"]] == ["not allowed: forbidden"] * 4


def test_rights_in_kube_system_alone_answer_the_main_question(fake, doctor):
    fake.hooks.append(lambda request: "/kube-system/" not in request.path and failure(403, "forbidden"))
    result = doctor([samples.proxy_daemonset(), samples.proxy_config()])
    assert "edits last" in result.stdout
    assert result.stdout.endswith("No problem in what could be seen.\n")


def test_credentials_that_are_not_accepted_are_an_error_and_no_diagnosis(fake, doctor):
    fake.token = "another"
    result = doctor([])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "does not accept your credentials" in result.stderr


def test_a_clusters_text_cannot_drive_the_terminal(doctor):
    result = doctor([node(), mirror(flags="'--log-file=\x1b[2J\nNo problem found.'")])
    assert "--log-file=\\x1b[2J\\nNo" in result.stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(doctor, no_color, coloured):
    result = doctor([node(), mirror()], color=True, env={"NO_COLOR": no_color})
    assert ("\x1b[" in result.stdout) is coloured


def once_patched():
    reporting, pod = node("a", annotations={"podpatch/report": "{}"}), mirror("a")
    pod["metadata"]["annotations"]["podpatch/revision"] = "1"
    status = {"status": {"conditions": [{"type": "StaticPodsPatched", "status": "True"}]}}
    return [reporting | status, pod, node("b") | status, mirror("b"), node("c"), mirror("c")]


def lease():
    metadata = {"name": "podpatch", "namespace": "podpatch"}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}


@pytest.mark.parametrize("installed", [[], [samples.agent("--relay-only")]])
def test_what_a_deleted_daemonset_has_left_is_named(doctor, installed):
    result = doctor([*once_patched(), lease(), *installed], "-o", "json")
    finding = by_id(json.loads(result.stdout))["leftovers"]
    assert result.exit_code == 1
    assert finding["evidence"] == [
        "kube-proxy is still patched on a",
        "the condition StaticPodsPatched is on a, b",
        "the annotation podpatch/report is on a",
        "the Lease podpatch/podpatch is still there",
    ]
    assert samples.steps(finding, "command")[0].startswith("podpatch uninstall --image IMAGE")


def test_a_lease_alone_is_named_and_is_no_problem(doctor):
    result = doctor([node(), mirror(), lease()])
    assert result.exit_code == 0
    assert "the Lease podpatch/podpatch is still there" in result.stdout


def test_nothing_is_called_left_over_while_the_agents_are_or_may_be_there(fake, doctor):
    assert "agents are gone" not in doctor([*once_patched(), lease(), samples.agent()]).stdout
    fake.hooks.append(lambda request: request.path == "/apis/apps/v1/daemonsets" and failure(403, "forbidden"))
    assert "agents are gone" not in doctor([]).stdout
