import select
import socket
import time

import pytest
from structlog.testing import capture_logs

from podpatch.runtime import server as limits
from podpatch.runtime.server import MAX_CONNECTIONS, MAX_REQUEST_BYTES, Page, Server, plain
from tests.runtime.http_clients import PATIENCE, answer, get, send, serving


def test_a_page_is_made_anew_for_each_request_whatever_its_query():
    pages = iter([plain(503, "not yet"), plain(200, "ok")])
    with serving({"/readyz": lambda: next(pages)}) as server:
        assert get(server.port, "/readyz") == (503, "not yet\n")
        assert get(server.port, "/readyz?verbose") == (200, "ok\n")


def test_a_page_longer_than_the_send_buffer_arrives_whole():
    with serving({"/metrics": lambda: Page(200, "text/plain", b"x" * 500_000)}) as server:
        assert get(server.port, "/metrics") == (200, "x" * 500_000)


def test_an_unknown_path_lists_the_pages_and_is_not_echoed():
    with serving() as server:
        assert get(server.port, "/<script>") == (404, "No such page. There are: /livez\n")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /livez HTTP/1.0\n\n", b"200"),
        (b"POST /livez HTTP/1.1\r\n\r\n", b"405"),
        (b"HEAD /livez HTTP/1.1\r\n\r\n", b"405"),
        (b"GET http://127.0.0.1/livez HTTP/1.1\r\n\r\n", b"400"),
        (b"GET /\xff HTTP/1.1\r\n\r\n", b"400"),
        (b"PRI * HTTP/2.0\r\n\r\n", b"400"),
        (b"GET /livez HTTP/1.1\r\nX: ".ljust(MAX_REQUEST_BYTES, b"x"), b"431"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_only_a_short_well_formed_get_is_served(request_bytes, status):
    with serving() as server:
        assert answer(send(server.port, request_bytes)).split()[1] == status


def test_a_page_that_raises_is_an_error_that_tells_the_client_nothing():
    with serving({"/status": lambda: {}["secret"], "/livez": lambda: plain(200, "ok")}) as server:
        assert get(server.port, "/status") == (500, "The page failed: see the agent's log.\n")
        assert get(server.port, "/livez")[0] == 200


def test_a_client_that_never_finishes_is_dropped(monkeypatch):
    monkeypatch.setattr(limits, "CONNECTION_SECONDS", 0.01)
    with serving() as server:
        assert answer(send(server.port, b"GET /li")) == b""


def test_a_flood_pushes_out_its_own_oldest_connections_and_nobody_elses(monkeypatch):
    monkeypatch.setattr(limits, "CONNECTION_SECONDS", 10 * PATIENCE)
    with serving() as server:
        unhurried = send(server.port, b"GET /livez", source="127.0.0.2")
        flood = [send(server.port, b"GET /") for _ in range(3 * MAX_CONNECTIONS)]
        assert get(server.port, "/livez")[0] == 200

        kept = MAX_CONNECTIONS - 2
        assert [answer(client) for client in flood[:-kept]] == [b""] * (len(flood) - kept)
        assert select.select(flood[-kept:], [], [], 0)[0] == []
        unhurried.sendall(b" HTTP/1.1\r\n\r\n")
        assert answer(unhurried).endswith(b"ok\n")
    assert [answer(client) for client in flood[-kept:]] == [b""] * kept


def test_a_port_that_is_taken_is_reported_once_and_served_when_it_is_free(monkeypatch):
    monkeypatch.setattr(limits, "RETRY_SECONDS", 0.001)
    with capture_logs() as logs:
        with socket.create_server(("127.0.0.1", 0)) as squatter:
            server = Server(squatter.getsockname(), {"/livez": lambda: plain(200, "ok")})
            server.start()
            deadline = time.monotonic() + PATIENCE
            while not logs and time.monotonic() < deadline:
                time.sleep(0.01)
            assert not server.listening.is_set()
        assert server.listening.wait(PATIENCE)
        assert get(server.port, "/livez")[0] == 200
        server.stop()
    assert [entry["log_level"] for entry in logs] == ["warning", "info"]


def test_ipv6_is_served():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with serving(host="::1") as server:
        assert get(server.port, "/livez", host="::1")[0] == 200


def test_the_file_for_the_startup_probe_exists_only_once_this_server_has_the_port(tmp_path, monkeypatch):
    marker = tmp_path / "listening"
    marker.touch()  # from before the container restarted
    monkeypatch.setenv("PODPATCH_LISTENING_FILE", str(marker))
    monkeypatch.setattr(limits, "RETRY_SECONDS", 0.01)
    with capture_logs() as logs, socket.create_server(("127.0.0.1", 0)) as other:
        server = Server(other.getsockname(), {})
        server.start()
        deadline = time.monotonic() + PATIENCE
        while not logs and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not marker.exists()
    assert (server.listening.wait(PATIENCE), marker.exists()) == (True, True)
    server.stop()
