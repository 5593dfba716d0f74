"""The real programs with a preflight's flags: each says whether it accepts its settings, and changes nothing."""

import json
import socket
import subprocess
import threading
from socketserver import StreamRequestHandler, TCPServer

import pytest

from podpatch.core.pod.preflight_pod import preflight_pod
from podpatch.programs.preflight import PREFLIGHTS, exit_message
from tests.e2e.harness.shell import eventually, run, throughout
from tests.patch.samples import control_plane

UID = "00000000-0000-4000-8000-0123456789ab"
MISTAKES = {
    "kube-apiserver": ("--enable-admission-plugins=EventRateLimit", "EventRateLimit"),
    "kube-scheduler": ("--config=absent.yaml", "absent.yaml: no such file"),
    "kube-controller-manager": ("--controllers=*,bootstrap", '"bootstrap" is not in the list of known controllers'),
}


@pytest.fixture
def live_server():
    """Stands for the live etcd and the live API server."""

    class Handler(StreamRequestHandler):
        def handle(self):
            server.requests.append(self.rfile.readline().decode(errors="replace"))
            self.wfile.write(b"HTTP/1.0 404 Not Found\r\n\r\n")

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def live_flags(program, folder, address):
    request = ["req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"]
    run("openssl", *request, "-keyout", "key", "-out", "cert", cwd=folder)
    serving = ["--tls-cert-file=cert", "--tls-private-key-file=key"]
    if program == "kube-apiserver":
        (folder / "policy").write_text("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n")
        return [
            *(*serving, f"--etcd-servers=http://{address}", f"--etcd-servers-overrides=/events#http://{address}"),
            *("--advertise-address=192.0.2.1", "--service-account-issuer=https://issuer.invalid"),
            *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
            *("--audit-policy-file=policy", "--audit-log-path=audit.log"),
        ]
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "live", "cluster": {"server": f"http://{address}"}}],
        "contexts": [{"name": "live", "context": {"cluster": "live"}}],
        "current-context": "live",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return [*serving, *(f"--{kind}kubeconfig=kubeconfig" for kind in ("", "authentication-", "authorization-"))]


@pytest.mark.parametrize(("is_right", "log_format"), [(True, "text"), (False, "text"), (False, "json")])
@pytest.mark.parametrize("program", PREFLIGHTS)
def test_it_gives_its_verdict_and_touches_nothing(tools, tmp_path, live_server, program, is_right, log_format):
    mistake, words = MISTAKES[program]
    flags = live_flags(program, tmp_path, f"127.0.0.1:{live_server.server_address[1]}")
    manifest = control_plane(program, *flags, f"--logging-format={log_format}", *([] if is_right else [mistake]))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    _, *arguments = preflight_pod(manifest, manifest, UID, port).pod["spec"]["containers"][0]["command"]

    log = tmp_path / "log"
    with log.open("w") as output:
        files = set(tmp_path.iterdir())
        process = subprocess.Popen([tools.path(program), *arguments], cwd=tmp_path, stdout=output, stderr=output)
    try:
        if is_right:
            eventually(lambda: PREFLIGHTS[program].accepted in log.read_text() or process.poll() is not None)
            assert PREFLIGHTS[program].accepted in log.read_text()
            throughout(1, lambda: exit_message(log.read_text().splitlines()) == "")
        else:
            assert process.wait(90) != 0
            assert words in exit_message(log.read_text().splitlines())
    finally:
        process.kill()
        process.wait()
    assert set(tmp_path.iterdir()) == files
    assert all(it.startswith("GET /apis/events.k8s.io/v1") for it in live_server.requests), live_server.requests
