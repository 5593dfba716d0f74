"""A command goes on where kubectl does. An agent tries once, so that it notices an outage at once."""

import socket
import struct
import threading
import time
from types import SimpleNamespace

import pytest

from podpatch.cluster.transport import api as api_module
from podpatch.cluster.transport.api import NODES, connect, connect_in_cluster, node_path
from podpatch.cluster.transport.errors import ApiFailure, Gone, NoCluster
from tests.cluster.fake_api import DROP, Answer, FakeApi, failure

CUT_SHORT = Answer(200, b"9\r\n{", [("Transfer-Encoding", "chunked"), ("Connection", "close")])
PASSING = [DROP, CUT_SHORT, failure(429), failure(429, Retry_After=1), failure(503, Retry_After=0)]


@pytest.fixture
def fake():
    with FakeApi() as fake:
        for name in "abcde":
            fake.put(node_path(name), {})
        yield fake


@pytest.fixture
def api(fake, tmp_path):
    with connect(fake.kubeconfig(tmp_path, {"token": fake.token})) as api:
        yield api


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(api_module, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic))
    return waits


def answer_first(fake, answers):
    fake.hooks.append(lambda _: answers.pop(0) if answers else None)


@pytest.mark.parametrize("answer", PASSING)
def test_a_read_is_tried_ten_more_times(fake, api, answer):
    answer_first(fake, [answer] * 10)
    assert api.get(NODES)["items"]
    answer_first(fake, [answer] * 11)
    with pytest.raises(ApiFailure):
        api.get(NODES)
    assert len(fake.requests) == 22


@pytest.mark.parametrize("answer", PASSING)
def test_an_agent_tries_once(fake, tmp_path, waits, answer):
    answer_first(fake, [answer])
    with pytest.raises(ApiFailure):
        connect_in_cluster(fake.url, fake.service_account(tmp_path)).get(NODES)
    assert (len(fake.requests), waits) == (1, [])


def test_a_write_is_sent_again_only_if_the_server_turned_it_away(fake, api, waits):
    answer_first(fake, [failure(429, Retry_After=2), failure(429, Retry_After=3600)])
    assert api.patch(node_path("a"), {"note": 1})["note"] == 1
    assert waits == [2, 10]
    answer_first(fake, [DROP])
    with pytest.raises(NoCluster):
        api.patch(node_path("a"), {"note": 2})
    assert len(fake.requests) == 4


@pytest.mark.parametrize("answer", [failure(500), failure(403), Answer(200, b"<html>")])
def test_another_failure_is_not_tried_again(fake, api, answer):
    answer_first(fake, [answer])
    with pytest.raises(ApiFailure):
        api.get(NODES)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_closed_port_is_waited_for_only_after_a_reset(fake, tmp_path, waits, scheme):
    listener = socket.create_server(("127.0.0.1", 0))
    cluster = {"server": f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", "insecure-skip-tls-verify": True}
    api = connect(fake.kubeconfig(tmp_path, {"token": "any"}, cluster))

    def stop_with_a_reset():
        with listener:
            client = listener.accept()[0]
        with client:
            client.recv(65536)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    threading.Thread(target=stop_with_a_reset, daemon=True).start()
    for _ in range(2):
        with pytest.raises(NoCluster, match="refused"):
            api.get(NODES)
        assert len(waits) == 10


def test_a_list_that_expires_between_pages_gives_each_item_once(fake, api, tmp_path):
    fake.hooks.append(lambda request: request.query.get("continue", "").endswith("/d") and failure(410, "too old"))
    assert [node["metadata"]["name"] for node in api.list(NODES, query={"limit": 2})] == list("abcde")
    with pytest.raises(Gone):
        list(connect_in_cluster(fake.url, fake.service_account(tmp_path)).list(NODES, query={"limit": 2}))
