"""The ClusterClient's threads and requests, against a fake API server."""

import threading
import time
from functools import partial

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from podpatch.cluster.agent import backoff, connection, watch
from podpatch.cluster.agent.client import ClusterClient
from podpatch.cluster.transport import api
from podpatch.cluster.transport.api import LEASE, LEASES, NODE_EVENTS, NODES
from podpatch.cluster.transport.errors import Busy
from podpatch.core.cluster_view import ApprovalStatus, Switch
from podpatch.core.digest import digest_of
from podpatch.core.pod.state import NodeState
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.ledger import Ledger, Pass, Phase, Rollout, read_ledger, write_ledger
from podpatch.core.rollout.report_annotation import read_report
from podpatch.core.rollout.views import AgentConfig
from podpatch.names import LEDGER_ANNOTATION, STARTUP_TAINT, SWITCH_ANNOTATION
from podpatch.patch.source import Source
from tests.cluster.fake_api import DROP, Answer, FakeApi, failure

NODE = f"{NODES}/a"
SOURCES = (Source("p.yaml", "apiVersion: podpatch/v1\npod: kube-proxy\nflags: {v: 3}\n"),)
DIGEST = digest_of(SOURCES)
COMPLETE = Rollout(digest=DIGEST, phase=Phase.COMPLETE, settled=True, completed_everywhere=True, passes=(Pass("k", 0),))
POD = PodReport(pod="kube-proxy", state=State.WAITING, change="k", asks="k", trial_seconds=60)
ASKING = NodeReport(pods=(POD,), target=DIGEST)
PATCHED = NodeReport(
    pods=(replace(POD, state=State.PATCHED, asks="", outcome=Outcome.PASSED),), settled=True, target=DIGEST
)
OURS, THEIRS = {"key": STARTUP_TAINT, "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoSchedule"}


def until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_SECONDS", 0.01)
    monkeypatch.setattr(backoff, "LONGEST_SECONDS", 0.05)
    with FakeApi() as fake:
        fake.put(
            NODE,
            {
                "metadata": {"labels": {"pool": "web"}},
                "status": {"nodeInfo": {"bootID": "boot"}, "conditions": [{"type": "Ready", "status": "True"}]},
            },
        )
        yield fake


@pytest.fixture
def start(fake, tmp_path):
    clients = []

    def start(report=None, name="a", server=fake.url, wake=lambda: None, **options):
        config = AgentConfig(name, SOURCES, **options)
        client = ClusterClient(config, server, wake, fake.service_account(tmp_path))
        clients.append(client)
        client.start()
        if report:
            client.publish(report, NodeState())
        return client

    yield start
    for client in clients:
        client.stop()


def put_ledger(fake, rollout):
    fake.put(
        LEASE, {"metadata": {"annotations": {LEDGER_ANNOTATION: write_ledger(Ledger(serial=1, rollouts=(rollout,)))}}}
    )


def approval_of(client):
    approval = client.view().approvals.get("k")
    return approval and approval.status


def watches(fake):
    return [it for it in fake.requests if "watch" in it.query]


def stored_report(fake):
    return read_report(fake.objects[NODE]["metadata"].get("annotations", {}))


def once(fake, answer, when):
    """The first request that `when` picks gets `answer(request)`."""
    unused = [True]
    fake.hooks.append(lambda request: answer(request) if when(request) and unused and unused.pop() else None)


def relabel(fake, client, pool):
    fake.merge(NODE, {"metadata": {"labels": {"pool": pool}}})
    until(lambda: client.view().labels == {"pool": pool})


def test_view_follows_labels_and_the_switch_and_wake_the_loop(fake, start):
    woken = threading.Event()
    put_ledger(fake, COMPLETE)
    client = start(PATCHED, wake=woken.set)
    until(lambda: client.view().switch == Switch.RUN and client.view().api_reachable)
    woken.clear()
    relabel(fake, client, "api")
    until(woken.is_set)
    fake.merge(LEASE, {"metadata": {"annotations": {SWITCH_ANNOTATION: "pause"}}})
    until(lambda: client.view().switch == Switch.PAUSE)
    fake.merge(LEASE, {"metadata": {"annotations": {SWITCH_ANNOTATION: None}}})
    until(lambda: client.view().switch == Switch.RUN)


def test_an_idle_agent_has_made_one_report_and_only_resumes_its_three_watches(fake, start):
    put_ledger(fake, COMPLETE)
    client = start(PATCHED)
    until(lambda: len(watches(fake)) == 3 and len(fake.writes()) == 2)
    assert [it.path for it in fake.writes()] == [f"{NODE}/status", NODE_EVENTS]
    assert (stored_report(fake).boot_id, stored_report(fake).report) == ("boot", PATCHED)
    selectors = {it.query.get("fieldSelector") or it.query["labelSelector"] for it in watches(fake)}
    assert selectors == {"metadata.name=a", "metadata.name=podpatch", "app.kubernetes.io/name=podpatch"}
    relabel(fake, client, "api")

    fake.requests.clear()
    fake.end_watches()
    until(lambda: len(watches(fake)) == 3)
    relabel(fake, client, "db")
    assert fake.requests == watches(fake)
    assert all(int(it.query["resourceVersion"]) > 0 for it in fake.requests)


def test_watch_never_starts_without_a_version_and_silence_costs_no_list(fake, start, monkeypatch):
    monkeypatch.setattr(watch, "SILENCE_SECONDS", 0.02)
    start()
    until(lambda: len(watches(fake)) > 6)
    assert all(int(it.query["resourceVersion"]) > 0 for it in watches(fake))
    lists = [it.query for it in fake.requests if it.path in (NODES, LEASES) and "watch" not in it.query]
    assert sorted(it["fieldSelector"] for it in lists) == ["metadata.name=a", "metadata.name=podpatch"]


@pytest.mark.parametrize(
    "answer",
    [
        DROP,
        failure(410),
        Answer(200, b'{"type":"ERROR","object":{"code":410}}\n'),
        Answer(200, b"<html>\n"),
        Answer(200, b'{"type":"ADDED","object":{}}\n'),
        failure(429),
        failure(500),
    ],
    ids=["dropped", "410", "410 in the stream", "not JSON", "not an object", "429", "500"],
)
def test_broken_watch_is_begun_anew_and_the_api_server_stays_reachable(fake, start, answer):
    once(fake, lambda request: answer, when=lambda request: request.path == NODES and "watch" in request.query)
    reachable = set()
    client = start()
    until(lambda: reachable.add(client.view().api_reachable) or len(watches(fake)) >= 4)
    relabel(fake, client, "api")
    assert False not in reachable


def test_silent_server_is_noticed_and_so_is_its_return(fake, start, monkeypatch):
    monkeypatch.setattr(watch, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(connection, "connect_in_cluster", partial(api.connect_in_cluster, answer_seconds=0.2))
    client, back = start(), threading.Event()
    until(lambda: client.view().api_reachable)
    fake.hooks.append(lambda request: back.wait(30) and None)
    until(lambda: client.view().api_reachable is False)
    back.set()
    until(lambda: client.view().api_reachable)
    relabel(fake, client, "api")


@pytest.mark.parametrize(
    "pod", [POD, replace(POD, state=State.APPLYING, asks="", trying="k")], ids=["asks", "applying"]
)
def test_hang_is_noticed_long_before_a_request_times_out(fake, start, monkeypatch, pod):
    monkeypatch.setattr(connection, "HANG_SECONDS", 0.2)
    monkeypatch.setattr(connection, "connect_in_cluster", partial(api.connect_in_cluster, answer_seconds=600))
    put_ledger(fake, COMPLETE)
    client, back = start(), threading.Event()
    until(lambda: len(watches(fake)) == 3)
    fake.hooks.append(lambda request: back.wait(60) and None)
    client.publish(NodeReport(pods=(pod,), target=DIGEST), NodeState())
    until(lambda: client.view().api_reachable is False)
    assert pod.trying or approval_of(client) == ApprovalStatus.WAIT
    back.set()
    until(lambda: client.view().api_reachable and (pod.trying or approval_of(client) == ApprovalStatus.APPROVED))


def test_request_that_hangs_holds_up_neither_the_loop_nor_its_view(fake, start):
    released = threading.Event()
    once(fake, lambda request: released.wait(30) and None, when=lambda request: request.method == "PATCH")
    client = start(PATCHED)
    until(fake.writes)
    client.publish(ASKING, NodeState())
    relabel(fake, client, "api")
    assert stored_report(fake) is None
    released.set()


@pytest.mark.parametrize("answer", [DROP, failure(409), failure(429), failure(503)], ids=lambda it: str(it.status))
def test_failed_writes_are_made_again(fake, start, answer):
    once(fake, lambda request: answer, when=lambda request: request.method == "POST")
    once(fake, lambda request: answer, when=lambda request: request.path.endswith("/status"))
    client = start(ASKING)
    until(lambda: approval_of(client) == ApprovalStatus.CANARY)
    client.publish(PATCHED, NodeState())
    until(lambda: stored_report(fake) and stored_report(fake).report == PATCHED)


def test_lost_race_is_noticed_though_the_watch_is_silent(fake, start):
    ended = threading.Event()
    fake.hooks.append(lambda request: "watch" in request.query and ended.wait(60) and DROP)
    client = start()
    until(lambda: len(watches(fake)) == 3)
    put_ledger(fake, Rollout(digest=DIGEST, phase=Phase.HALTED))
    client.publish(ASKING, NodeState())
    until(lambda: approval_of(client) == ApprovalStatus.HALTED)
    ended.set()


def test_a_wave_whose_write_got_no_answer_is_opened_once(fake, start):
    once(
        fake,
        lambda request: fake.serve(request) and DROP,
        when=lambda request: "canary" in str(request.body) and request.path == LEASE,
    )
    client = start(ASKING)
    until(lambda: approval_of(client) == ApprovalStatus.CANARY)
    assert read_ledger(fake.objects[LEASE]["metadata"]["annotations"]).waves == 1


def test_retry_after_is_kept_and_a_refused_report_does_not_hold_the_taint(fake, start):
    fake.merge(NODE, {"spec": {"taints": [OURS]}})
    fake.hooks.append(lambda request: request.path.endswith("/status") and failure(429, Retry_After=60))
    client = start()
    until(lambda: client.tainted)
    client.publish(PATCHED, NodeState())
    until(lambda: fake.objects[NODE]["spec"]["taints"] == [])
    for pool in "xyz":
        relabel(fake, client, pool)
    assert sum(it.path.endswith("/status") for it in fake.requests) == 1
    assert client.view().api_reachable


def test_back_off_grows_to_a_limit_with_jitter_and_never_undercuts_retry_after():
    retries = backoff.Backoff("test")
    waits = [retries.seconds() for _ in range(200)]
    assert waits[0] <= 1
    assert 20 < max(waits) <= 30
    assert len(set(waits)) == 200
    assert 7 < backoff.Backoff("test").seconds(Busy("slow down", retry_after=7)) <= 14


def test_rotated_token_is_picked_up(fake, start, tmp_path):
    client = start()
    until(lambda: len(watches(fake)) == 3)
    fake.token = "rotated"
    fake.service_account(tmp_path)
    client.publish(PATCHED, NodeState())
    until(lambda: stored_report(fake))


def test_taint_is_lifted_alone_though_the_list_shifts_and_again_when_it_returns(fake, start):
    fake.merge(NODE, {"spec": {"taints": [OURS]}})
    shift = partial(fake.merge, NODE, {"spec": {"taints": [THEIRS, OURS]}})
    once(fake, lambda request: shift() and None, when=lambda request: (request.method, request.path) == ("PATCH", NODE))
    client = start(ASKING)
    until(lambda: client.tainted)
    client.publish(PATCHED, NodeState())
    until(lambda: fake.objects[NODE]["spec"]["taints"] == [THEIRS] and not client.tainted)
    shift()
    until(lambda: fake.objects[NODE]["spec"]["taints"] == [THEIRS])


def test_only_the_configured_startup_taint_is_removed(fake, start):
    fake.merge(NODE, {"spec": {"taints": [OURS, THEIRS]}})
    start(PATCHED, startup_taint=THEIRS["key"])
    until(lambda: fake.objects[NODE]["spec"]["taints"] == [OURS])


def test_log_says_why_the_api_server_is_out_of_reach_and_another_address_fixes_it(fake, start, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", fake.url.rpartition(":")[2])
    with capture_logs() as logs:
        client = start(server="")
        until(lambda: client.view().api_reachable is False)
        client.use_server(fake.url)
        until(lambda: client.view().api_reachable)
    assert any("ca.crt" in it["error"] for it in logs if "fix" in it)


def test_service_address_that_leads_nowhere_names_the_flag(fake, start, monkeypatch):
    monkeypatch.setattr(connection, "connect_in_cluster", lambda _, account: api.connect_in_cluster(fake.url, account))
    fake.hooks.append(lambda request: DROP)
    with capture_logs() as logs:
        client = start(server="")
        until(lambda: len(fake.requests) > 10)
    assert client.view().api_reachable is False
    (complaint,) = (it for it in logs if "fix" in it)
    assert fake.url in complaint["error"]
    assert "--api-server" in complaint["fix"]
