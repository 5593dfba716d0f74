import socket
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network

import pytest

from podpatch.runtime import relay as limits
from podpatch.runtime.relay import MAX_PAGE_BYTES, MAX_SCRAPES, Relay
from tests.runtime.http_clients import PATIENCE, answer, get, send, serving

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
PAGE = CHUNKED + b"e\r\nkubeproxy_a 1\n\r\n0\r\n\r\n"


@pytest.fixture
def kube_proxy(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        monkeypatch.setattr(limits, "TARGET", listener.getsockname())
        yield listener


def scrape(server, kube_proxy, reply, path=Relay.path, **options):
    """What the client gets when kube-proxy replies so, and what kube-proxy was asked."""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(get, server.port, path, **options)
        with kube_proxy.accept()[0] as connection:
            asked = connection.recv(4096)
            connection.sendall(reply)
        return result.result(), asked


def test_the_page_is_relayed_and_nothing_of_the_request_is(kube_proxy):
    with serving(relay=Relay([])) as server:
        result, asked = scrape(server, kube_proxy, PAGE, f"{Relay.path}?mine", headers={"Cookie": "mine"})
    assert result == (200, "kubeproxy_a 1\n")
    assert asked.startswith(b"GET /metrics HTTP/1.1\r\n")
    assert b"mine" not in asked


@pytest.mark.parametrize("path", ["/kube-proxy/configz", "/kube-proxy/metrics/../configz", "/kube-proxy/metrics/slis"])
def test_no_other_page_is_relayed(kube_proxy, path):
    with serving(relay=Relay([])) as server:
        assert get(server.port, path)[0] == 404


def test_the_relay_is_off_unless_asked_for():
    with serving() as server:
        assert get(server.port, Relay.path)[0] == 404


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "does not answer"),
        (PAGE.removesuffix(b"0\r\n\r\n"), "cut short"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nkubeproxy_a 1\n", "cut short"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: " + b"9" * 30 + b"\r\n\r\n", "cut short"),
        (b"SSH-2.0\r\n", "not HTTP"),
        (b"HTTP/1.1 302 Found\r\nLocation: /configz\r\n\r\n", "status 302"),
        (b"HTTP/1.1 200 OK\r\n\r\n".ljust(MAX_PAGE_BYTES + 1, b"x"), "longer than"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_anything_but_a_whole_page_is_a_failed_scrape(kube_proxy, reply, cause):
    with serving(relay=Relay([])) as server:
        (status, text), _ = scrape(server, kube_proxy, reply)
    assert status == 502
    assert cause in text


def test_kube_proxy_down_is_a_failed_scrape(monkeypatch):
    with socket.socket() as closed_port, serving(relay=Relay([])) as server:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setattr(limits, "TARGET", closed_port.getsockname())
        assert get(server.port, Relay.path)[0] == 502


def test_kube_proxy_hung_is_a_failed_scrape(kube_proxy, monkeypatch):
    monkeypatch.setattr(limits, "FETCH_SECONDS", 0.01)
    with serving(relay=Relay([])) as server:
        assert get(server.port, Relay.path)[0] == 504


def test_scrapes_past_the_limit_are_turned_away_while_probes_are_served(kube_proxy, monkeypatch):
    monkeypatch.setattr(limits, "FETCH_SECONDS", PATIENCE)
    with serving(relay=Relay([])) as server:
        waiting = [send(server.port, b"GET /kube-proxy/metrics HTTP/1.1\r\n\r\n") for _ in range(MAX_SCRAPES)]
        fetches = [kube_proxy.accept()[0] for _ in waiting]
        assert get(server.port, Relay.path)[0] == 503
        assert get(server.port, "/livez")[0] == 200

        for fetch in fetches:
            fetch.close()
        assert [answer(client).split()[1] for client in waiting] == [b"502"] * MAX_SCRAPES
        assert scrape(server, kube_proxy, PAGE)[0][0] == 200


def test_a_client_that_never_reads_its_page_keeps_no_other_from_scraping_for_long(kube_proxy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SCRAPES", 1)
    monkeypatch.setattr("podpatch.runtime.server.CONNECTION_SECONDS", 0.5)
    relay = Relay([])
    with serving(relay=relay) as server, send(server.port, b"GET /kube-proxy/metrics HTTP/1.1\r\n\r\n"):
        with kube_proxy.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n".ljust(MAX_PAGE_BYTES, b"x"))
        deadline = time.monotonic() + PATIENCE
        while refusal := relay.admit("127.0.0.2"):
            assert time.monotonic() < deadline, refusal
            time.sleep(0.01)


def test_the_allow_list_goes_by_the_connection_and_guards_only_the_relay(kube_proxy):
    with serving(relay=Relay([ip_network("127.0.0.2/32")])) as server:
        assert get(server.port, Relay.path, headers={"X-Forwarded-For": "127.0.0.2"})[0] == 403
        assert get(server.port, "/livez")[0] == 200
        assert scrape(server, kube_proxy, PAGE, source="127.0.0.2")[0][0] == 200


@pytest.mark.parametrize(
    ("client", "allowed"),
    [("10.8.0.1", True), ("::ffff:10.8.0.1", True), ("fd00::1", True), ("10.9.0.1", False), ("fe80::1%eth0", False)],
)
def test_the_allow_list_knows_both_families(client, allowed):
    assert Relay([ip_network("10.8.0.0/16"), ip_network("fd00::/8")]).allows(client) is allowed
