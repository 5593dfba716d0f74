import http.server
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from podpatch.core.pod.checks import REACHES_CLUSTER_IP, ProbeTarget
from podpatch.node import addresses, boot, connections, probes
from podpatch.node.probes import ONLY_RUNNING, run_check

SYNC = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"


@pytest.fixture(autouse=True)
def _on_an_ipv4_node_outside_a_pod(monkeypatch):
    monkeypatch.setenv("NODE_IP", "127.0.0.1")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["X-Probe"]))
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(server.page.encode())

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.page = [], 200, ""
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def sync_check(server, metrics, age=0):
    server.page = f"# HELP\n{metrics}\nprocess_start_time_seconds {time.time() - age}\n"
    return (ProbeTarget("sync", "0.0.0.0", server.server_port, "/metrics"),)


@pytest.mark.parametrize(
    ("metrics", "works"),
    [("", False), (f"{SYNC} 0", False), (f"{SYNC} 1.7e+09", True), (f'{SYNC}{{ip_family="IPv4"}} 1.7e+09', True)],
)
def test_kube_proxy_works_once_it_has_synced(server, metrics, works):
    probe = run_check(sync_check(server, metrics, age=100))
    assert (probe.works, probe.answers) == (works, True)


def test_a_process_start_is_in_seconds_since_boot_whatever_the_wall_clock_says(server, monkeypatch):
    monkeypatch.setattr(probes, "_kernel_boot_time", lambda: 5_000_000_000)
    check = sync_check(server, "")
    server.page = "\nprocess_start_time_seconds 5.0000001235e+09\n"
    assert run_check(check).process_started == 123.5
    monkeypatch.undo()
    assert probes._kernel_boot_time() == pytest.approx(boot.booted_at(), abs=2)


@pytest.mark.parametrize("ipv4", ["", f'{SYNC}{{ip_family="IPv4"}} 0'])
def test_a_sync_of_the_other_ip_family_does_not_hide_that_of_the_nodes_own(server, ipv4):
    probe = run_check(sync_check(server, f'{ipv4}\n{SYNC}{{ip_family="IPv6"}} 1.7e+09'))
    assert (probe.works, probe.detail) == (False, "kube-proxy has not synced its IPv4 rules")


def test_each_family_that_has_synced_is_noted_and_a_version_with_one_series_has_both(server):
    def families(metrics):
        return sorted(it.split()[2] for it in run_check(sync_check(server, metrics)).abilities if "rules" in it)

    assert families(f'{SYNC}{{ip_family="IPv4"}} 1') == ["IPv4"]
    assert families(f"{SYNC} 1") == ["IPv4", "IPv6"]


def test_a_patchs_check_does_not_stand_in_for_the_sync(server):
    passing = ProbeTarget("http", "$(NODE_IP)", server.server_port, "/", from_patch=True)
    assert not run_check((*sync_check(server, ""), passing)).passes
    assert run_check((*sync_check(server, f"{SYNC} 1"), passing)).passes


def test_an_optional_sync_check_counts_once_something_answers_there(server):
    (unsynced,) = sync_check(server, "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert run_check((unsynced._replace(optional=True, port=closed.getsockname()[1]),)).passes
    assert not run_check((unsynced._replace(optional=True),)).passes


def test_the_cluster_ip_is_tried_only_when_asked_for(server, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    check = sync_check(server, f"{SYNC} 1")
    assert REACHES_CLUSTER_IP in run_check(check, try_cluster_ip=True).abilities
    assert REACHES_CLUSTER_IP not in run_check(check).abilities


def test_a_failed_http_check_gives_the_status_and_the_failing_line(server):
    server.status, server.page = 500, "[+]ping ok\n[-]informer-sync failed: reason withheld\nreadyz check failed\n"
    detail = run_check((ProbeTarget("http", "127.0.0.1", server.server_port, "/readyz"),)).detail
    assert detail.endswith("/readyz answers 500: [-]informer-sync failed: reason withheld")


@pytest.mark.parametrize(
    ("protocol", "beginning"),
    [
        ("http", b"HTTP/1.1 200 OK\r\nX-Slow: "),
        ("https", b"HTTP/1.1 200 OK\r\nX-Slow: "),
        ("sync", b"HTTP/1.1 200 OK\r\n\r\n"),
        ("grpc", b"\x00\x30\x00\x04\x00\x00\x00\x00\x00"),  # the header of a long SETTINGS frame
    ],
)
def test_a_server_that_trickles_its_answer_times_out(protocol, beginning, monkeypatch, tmp_path):
    monkeypatch.setattr(connections, "TIMEOUT", 0.3)
    if protocol == "https":
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key", "-out", "cert"]
        subprocess.run(
            ["openssl", "req", "-x509", *key, "-subj", "/CN=x"], cwd=tmp_path, check=True, capture_output=True
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    gave_up = threading.Event()

    def trickle():
        client = listener.accept()[0]
        with suppress(OSError), tls.wrap_socket(client, server_side=True) if protocol == "https" else client as stream:
            stream.sendall(beginning)
            for _ in range(1500):
                stream.sendall(b"a")
                time.sleep(0.02)
            gave_up.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=trickle)
        thread.start()
        probe = run_check((ProbeTarget(protocol, "127.0.0.1", listener.getsockname()[1], "/"),))
        thread.join()
    assert (probe.works, "timed out" in probe.detail, gave_up.is_set()) == (False, True, False)


@pytest.mark.parametrize(("status", "works"), [(200, True), (302, True), (401, False), (503, False)])
def test_an_http_probe_sends_its_headers_and_follows_no_redirect(server, status, works):
    server.status = status
    assert run_check((ProbeTarget("http", "", server.server_port, "/ready", (("X-Probe", "1"),)),)).works is works
    assert server.requests == [("/ready", "1")]


@pytest.mark.parametrize("kind", ["tcp", "http", "https", "grpc"])
def test_one_closed_port_fails_the_check(server, kind):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        probe = run_check((ProbeTarget("tcp", "127.0.0.1", server.server_port), ProbeTarget(kind, "127.0.0.1", port)))
    assert (probe.works, probe.answers) == (False, False)
    assert f"no answer at 127.0.0.1:{port}" in probe.detail


@pytest.mark.parametrize("host", ["198.51.100.7", "example.invalid", "2001:db8::1"])
def test_another_host_is_never_asked(host, monkeypatch):
    monkeypatch.setattr(addresses, "_interfaces", lambda: iter(["127.0.0.1"]))
    monkeypatch.setattr(probes, "_probe_at", lambda *_: pytest.fail("it was asked"))
    assert run_check((ProbeTarget("http", host, 80),)).detail == ONLY_RUNNING
    unseen = run_check((ProbeTarget("sync", host, 80),))
    assert (unseen.works, unseen.answers) == (False, False)
    assert f"{host}, which is not an address of this node" in unseen.detail


def test_a_patchs_check_is_never_sent_to_a_link_local_address_of_another_host(monkeypatch):
    monkeypatch.setattr(addresses, "_interfaces", lambda: iter(["127.0.0.1"]))
    monkeypatch.setattr(probes, "_probe_at", lambda *_: pytest.fail("it was asked"))
    assert not run_check((ProbeTarget("http", "169.254.20.10", 80, from_patch=True),)).passes


@pytest.mark.parametrize(
    ("configz", "expected"),
    [
        (b'{"ClusterCIDR":"10.8.0.0/14","DetectLocalMode":""}', "10.8.0.0/14"),
        (
            b'{"DetectLocalMode":"ClusterCIDR","DetectLocal":{"ClusterCIDRs":["10.8.0.0/14","fd::/8"]}}',
            "10.8.0.0/14,fd::/8",
        ),
        (b'{"detectLocalMode":"ClusterCIDR","clusterCIDR":"10.8.0.0/14,fd::/8"}', "10.8.0.0/14,fd::/8"),
        (b'{"detectLocalMode":"NodeCIDR","clusterCIDR":"10.8.0.0/14"}', ""),
        (b'{"ClusterCIDRs":null,"NodePortAddresses":["10.0.0.0/8"]}', ""),
        (b"404 page not found", ""),
    ],
)
def test_the_pod_range_is_found_in_each_form_of_configz(configz, expected):
    assert probes.cluster_cidr_in(configz) == expected
