"""podpatch writes gRPC's health check by hand, so it is held to a real server: etcd's."""

import socket
import subprocess

from podpatch.core.pod.checks import ProbeTarget
from podpatch.node.probes import run_check
from tests.e2e.harness.shell import eventually


def test_a_real_grpc_server_is_serving_and_an_unknown_service_is_not(tools, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", "--listen-peer-urls=http://127.0.0.1:0"]
    with subprocess.Popen([tools.path("etcd"), *options], cwd=tmp_path) as etcd:
        try:
            eventually(lambda: run_check((ProbeTarget("grpc", "127.0.0.1", port),)).works, "etcd to serve")
            unknown = run_check((ProbeTarget("grpc", "127.0.0.1", port, "no.such.Service"),))
        finally:
            etcd.kill()
    assert (unknown.works, unknown.answers) == (False, True)
