import gzip
import json
import socket
import threading
import time
from types import SimpleNamespace

import pytest

from podpatch.cluster.transport import api as api_module
from podpatch.cluster.transport import credentials
from podpatch.cluster.transport.api import NODES, connect, connect_in_cluster, node_path
from podpatch.cluster.transport.errors import Busy, Conflict, Gone, NoCluster, NoRights
from podpatch.cluster.transport.kubeconfig import find_access
from podpatch.errors import Refusal
from tests.cluster.fake_api import DROP, Answer, FakeApi, failure


@pytest.fixture(autouse=True)
def no_cluster_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def fake():
    with FakeApi() as fake:
        fake.put(node_path("a"), {})
        yield fake


@pytest.fixture
def api(fake, tmp_path):
    with connect(fake.kubeconfig(tmp_path)) as api:
        yield api


def with_plugin(fake, folder, script, **settings):
    (folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "plugin").chmod(0o755)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"} | settings
    return connect(fake.kubeconfig(folder, user={"exec": plugin}))


def test_a_list_is_read_page_by_page(fake, api):
    for name in "bcde":
        fake.put(node_path(name), {})
    assert [it["metadata"]["name"] for it in api.list(NODES, query={"limit": 2})] == list("abcde")
    assert len(fake.requests) == 3


def test_a_compressed_answer_is_read(fake, api):
    fake.hooks.append(lambda _: Answer(200, gzip.compress(b'{"items": [{}]}'), [("Content-Encoding", "gzip")]))
    assert list(api.list(NODES)) == [{}]
    assert fake.requests[0].headers["Accept-Encoding"] == "gzip"


def test_a_watch_that_is_cut_off_is_a_failure_and_not_its_end(fake, api):
    fake.hooks.append(lambda _: Answer(200, b"9\r\n{", [("Transfer-Encoding", "chunked"), ("Connection", "close")]))
    with pytest.raises(NoCluster, match="the connection broke"):
        list(api.watch(NODES))


def test_a_write_on_an_old_version_is_a_conflict(api):
    patch = {"metadata": {"resourceVersion": api.get(node_path("a"))["metadata"]["resourceVersion"]}}
    api.patch(node_path("a"), patch | {"spec": {"unschedulable": True}})
    with pytest.raises(Conflict):
        api.patch(node_path("a"), patch | {"spec": {"unschedulable": False}})


def test_a_watch_yields_changes_whatever_their_text_holds(fake, api):
    changes = api.watch(NODES, query={"fieldSelector": "metadata.name=a"})
    assert next(changes).type == "ADDED"
    fake.merge(node_path("a"), {"note": "one\u2028two"})
    assert next(changes).object["note"] == "one\u2028two"
    fake.end_watches()
    assert list(changes) == []


def test_an_expired_watch_is_gone(fake, api):
    fake.hooks.append(lambda _: Answer(200, b'{"type": "ERROR", "object": {"code": 410, "message": "too old"}}\n'))
    with pytest.raises(Gone):
        list(api.watch(NODES))


def test_a_command_waits_out_a_429_and_an_agent_is_told_how_long(fake, api, tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(api_module, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic))
    fake.hooks.append(lambda _: None if waits else failure(429, "slow down", Retry_After=3))
    with pytest.raises(Busy) as busy:
        connect_in_cluster(fake.url, fake.service_account(tmp_path)).get(NODES)
    assert (busy.value.retry_after, waits) == (3, [])
    assert api.get(NODES)["items"]
    assert waits == [3]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (
            failure(403, 'nodes is forbidden: User "x"\x1b[2J'),
            NoRights,
            r'not allowed: nodes is forbidden: User "x"\x1b',
        ),
        (failure(401), NoRights, "context 'fake' does not accept your credentials"),
        (Answer(502, b"<html>"), Busy, "502: Bad Gateway"),
        (Answer(200, b"<html>"), NoCluster, "does not answer as an API server does"),
        (DROP, NoCluster, "can't reach the API server at http://127.0.0.1:"),
    ],
)
def test_a_failure_is_one_sentence(fake, api, answer, kind, words):
    fake.hooks.append(lambda _: answer)
    with pytest.raises(kind) as failed:
        api.get(NODES)
    assert words in str(failed.value)
    assert str(failed.value).isprintable()


def test_a_closed_port_is_no_cluster(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        (tmp_path / "token").write_text("x")
        with pytest.raises(NoCluster, match="refused"):
            connect_in_cluster(f"http://127.0.0.1:{unused.getsockname()[1]}", tmp_path).get(NODES)


def test_a_silent_server_does_not_hang_the_command(fake, api):
    api.answer_seconds = 0.02
    over = threading.Event()
    fake.hooks.append(lambda _: over.wait(30) and DROP)
    with pytest.raises(NoCluster, match="did not answer in time"):
        api.get(NODES)
    over.set()


def test_a_rotated_token_is_used_at_once(fake, tmp_path):
    api = connect_in_cluster(fake.url, fake.service_account(tmp_path))
    api.get(NODES)
    fake.token = "rotated"
    fake.service_account(tmp_path)
    api.get(NODES)
    assert [it.headers["Authorization"] for it in fake.requests] == ["Bearer secret", "Bearer rotated"]


def test_a_token_is_never_sent_in_the_clear_to_another_machine(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", fake.url)
    monkeypatch.setenv("NO_PROXY", "other.invalid")
    with pytest.raises(NoRights):
        connect_in_cluster("http://api.invalid", fake.service_account(tmp_path)).get(NODES)
    assert [(it.headers["Host"], it.headers["Authorization"]) for it in fake.requests] == [("api.invalid", None)]


def test_a_plugin_runs_once_and_again_when_its_token_expires(fake, tmp_path):
    script = (
        'echo "$KUBERNETES_EXEC_INFO" >> "$HERE/runs"; echo "{\\"status\\": {\\"token\\": \\"$(cat "$HERE/token")\\"}}"'
    )
    api = with_plugin(fake, tmp_path, script, env=[{"name": "HERE", "value": str(tmp_path)}], provideClusterInfo=True)
    for fake.token in ("first", "first", "second"):
        fake.service_account(tmp_path)
        api.get(NODES)
    runs = [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
    assert [it["spec"]["cluster"]["server"] for it in runs] == [fake.url, fake.url]


@pytest.mark.parametrize(
    ("script", "settings", "words"),
    [
        (
            "",
            {"command": "no-such-plugin", "installHint": "Get it\nhere"},
            "no-such-plugin is not installed. Get it here.",
        ),
        ("printf 'run\\ngcloud auth login\\n' >&2; exit 1", {}, "failed: run gcloud auth login"),
        ("echo hello", {}, "printed no credentials"),
        ("echo '{\"status\": {}}'", {}, "printed no credentials"),
    ],
)
def test_a_failing_plugin_is_one_sentence(fake, tmp_path, script, settings, words):
    with pytest.raises(NoRights) as failed:
        with_plugin(fake, tmp_path, script, **settings).get(NODES)
    assert words in str(failed.value)


def test_a_plugin_that_hangs_is_ended(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "PLUGIN_SECONDS", 0.02)
    with pytest.raises(NoRights, match="gave no answer"):
        with_plugin(fake, tmp_path, "exec sleep 30").get(NODES)


def test_several_kubeconfigs_are_merged_and_the_first_wins(fake, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    first = fake.service_account(tmp_path / "sub") / "first"
    first.write_text("clusters: null\nusers: [{name: fake, user: {tokenFile: token, as: reader}}, {name: odd}]\n")
    second = fake.kubeconfig(tmp_path, user={"token": "wrong"})
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'absent'}::{first}:{second}")
    assert connect().get(NODES)["items"]
    assert fake.requests[0].headers["Impersonate-User"] == "reader"


def test_with_no_kubeconfig_there_is_no_cluster():
    with pytest.raises(NoCluster, match=r"there is no kubeconfig at .*/\.kube/config"):
        connect()


def test_a_pod_uses_its_service_account_unless_it_has_a_kubeconfig(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setattr("podpatch.cluster.transport.kubeconfig.service_account_access", lambda: "the service account")
    assert find_access(None, None) == "the service account"
    monkeypatch.setenv("KUBECONFIG", str(fake.kubeconfig(tmp_path)))
    assert find_access(None, None).context == "fake"


CONTEXT = "current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no current context"),
        ("users:\n- token: hush\n\tname: x\n", "config:3: this kubeconfig is not valid YAML"),
        ("- a\n", "this is not a kubeconfig"),
        ("\x00", "this is not a kubeconfig"),
        ("current-context: prdo\ncontexts: [{name: prod}]\n", "has no context 'prdo'. Did you mean 'prod'?"),
        (CONTEXT, "has no cluster 'c'"),
        (CONTEXT + "clusters: [{name: c}]", "its cluster has no server"),
        (CONTEXT + "clusters: [{name: c, cluster: {server: x, certificate-authority: ca.pem}}]", "ca.pem"),
        (CONTEXT + "clusters: [{name: c, cluster: {server: x, certificate-authority-data: abc}}]", "can't be used"),
        (CONTEXT + "clusters: [{name: c, cluster: {server: 'https://x:port'}}]", "can't talk to context 'a'"),
    ],
)
def test_a_broken_kubeconfig_is_one_sentence(tmp_path, text, words):
    (tmp_path / "config").write_text(text)
    with pytest.raises(Refusal) as refused:
        connect(tmp_path / "config")
    assert words in str(refused.value)
    assert "hush" not in str(refused.value)
    assert str(refused.value).isprintable()
