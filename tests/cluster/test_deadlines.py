"""No request outlives its deadline, wherever in the exchange the server hangs or trickles."""

import contextlib
import socket
import threading

import pytest

from podpatch.cluster.transport import connections
from podpatch.cluster.transport.api import NODES, connect, connect_in_cluster
from podpatch.cluster.transport.errors import NoCluster
from podpatch.cluster.transport.exec import run_in_agent
from tests.cluster.fake_api import FakeApi

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADED = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"


@contextlib.contextmanager
def trickling(start, drip):
    """A server that sends `start`, then `drip` 2,000 times. The client must give up before that runs out."""
    over, ran_out = threading.Event(), threading.Event()

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.recv(65536)
            client.sendall(start)
            for _ in range(2000):
                if over.wait(0.005):
                    return
                client.sendall(drip)
            ran_out.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            with pytest.raises(NoCluster, match="did not answer in time"):
                yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            over.set()
    assert not ran_out.is_set()


def get(api):
    return api.get(NODES)


def watch(api):
    return list(api.watch(NODES, seconds=0, silence=60))


def relay(api):
    with api.stream("GET", NODES, lifetime=0.1, check=False) as response:
        return list(response.iter_raw())


def run(api):
    return run_in_agent(api, "agent", ["true"])


@pytest.mark.parametrize(
    ("call", "start", "drip"),
    [
        *((call, b"", b"") for call in (get, watch, run)),
        *((call, b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a") for call in (get, watch, relay, run)),
        *((call, CHUNKED, b"1\r\n \r\n") for call in (get, watch, relay)),
        (get, b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", b" "),
        (get, b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (watch, b"HTTP/1.1 500 Oops\r\nContent-Length: 9999\r\n\r\n", b" "),
        (run, UPGRADED, b"\x82\x02\x01a"),
    ],
)
def test_a_slow_answer_ends_at_the_deadline(tmp_path, call, start, drip):
    (tmp_path / "token").write_text("x")
    with trickling(start, drip) as address:
        call(connect_in_cluster(f"http://{address}", tmp_path, answer_seconds=0.1))


@pytest.mark.parametrize(
    ("cluster", "start"),
    [
        ("server: 'https://{}'", b"\x16\x03\x03\x30\x00"),  # the header of a long TLS record
        ("server: 'https://api.invalid', proxy-url: 'http://{}'", b"HTTP/1.1 200 OK\r\nX-Slow: "),
    ],
)
def test_a_slow_handshake_or_proxy_ends_at_the_deadline(tmp_path, cluster, start):
    with trickling(start, b"a") as address:
        (tmp_path / "config").write_text(
            "current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\n"
            f"clusters: [{{name: c, cluster: {{{cluster.format(address)}, insecure-skip-tls-verify: yes}}}}]"
        )
        connect(tmp_path / "config").get(NODES, timeout=0.1)


def test_a_connection_is_reused_until_it_has_been_idle_too_long(tmp_path, monkeypatch):
    with FakeApi() as fake, connect_in_cluster(fake.url, fake.service_account(tmp_path)) as api:
        threads = []  # the fake serves each connection on a thread of its own
        fake.hooks.append(lambda _: threads.append(threading.current_thread()))
        api.get(NODES)
        api.get(NODES)
        monkeypatch.setattr(connections, "MAX_IDLE_SECONDS", 0)
        api.get(NODES)
    assert threads[0] is threads[1] is not threads[2]
