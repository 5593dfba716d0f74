"""The command line and the agent accept the server certificates that kubectl accepts, and no others."""

import base64
import json
import select
import shutil
import socket
import ssl
import subprocess
import threading

import pytest

from podpatch.cluster.transport.api import NODES, connect, connect_in_cluster
from podpatch.cluster.transport.errors import NoCluster
from tests.cluster.fake_api import FakeApi, failure

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")

# The root CA has no keyUsage, and the servers have no authorityKeyIdentifier: strict verification rejects both.
MAKE_CERTIFICATES = """
    printf '[req]\\ndistinguished_name=name\\n[name]\\n' > empty.cnf
    make() {
        name=$1; shift
        openssl req -config empty.cnf -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
            -keyout $name.key -out $name.crt -subj /CN=$name "$@"
    }
    server="-addext subjectAltName=IP:127.0.0.1,DNS:api.invalid -addext authorityKeyIdentifier=none"
    make root -addext basicConstraints=CA:TRUE
    make other -addext basicConstraints=CA:TRUE
    make intermediate -CA root.crt -CAkey root.key -addext basicConstraints=CA:TRUE
    make server -CA root.crt -CAkey root.key $server
    make below-intermediate -CA intermediate.crt -CAkey intermediate.key $server
    make misnamed -CA root.crt -CAkey root.key -addext subjectAltName=DNS:api.invalid
    make proxy -CA other.crt -CAkey other.key -addext subjectAltName=IP:127.0.0.1
    make alice -CA root.crt -CAkey root.key
    make bob -CA root.crt -CAkey root.key
"""


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    subprocess.run(["sh", "-ec", MAKE_CERTIFICATES], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(autouse=True)
def defaults_of_python_313(monkeypatch):
    """So that these tests also catch a default context on an older Python."""
    create = ssl.create_default_context

    def strict(*args, **kwargs):
        context = create(*args, **kwargs)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def serving(pki, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / f"{certificate}.crt", pki / f"{certificate}.key")
    tls.load_verify_locations(pki / "root.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL
    return FakeApi(tls)


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def as_command(fake, ca, folder, user=None, **cluster):
    return connect(fake.kubeconfig(folder, user, {"certificate-authority-data": encoded(ca), **cluster}))


def as_agent(fake, ca, folder):
    shutil.copy(ca, folder / "ca.crt")
    return connect_in_cluster(fake.url, fake.service_account(folder))


@pytest.mark.parametrize("client", [as_command, as_agent])
@pytest.mark.parametrize(
    ("certificate", "ca"), [("server", "root"), ("below-intermediate", "intermediate"), ("server", "server")]
)
def test_a_certificate_that_kubectl_accepts_is_accepted(pki, tmp_path, client, certificate, ca):
    with serving(pki, certificate) as fake:
        assert client(fake, pki / f"{ca}.crt", tmp_path).get(NODES)["items"] == []


@pytest.mark.parametrize("client", [as_command, as_agent])
@pytest.mark.parametrize(("certificate", "ca"), [("server", "other"), ("misnamed", "root")])
def test_a_wrong_certificate_gets_no_request(pki, tmp_path, client, certificate, ca):
    with serving(pki, certificate) as fake, pytest.raises(NoCluster, match="certificate verify failed"):
        client(fake, pki / f"{ca}.crt", tmp_path).get(NODES)
    assert fake.requests == []


def test_tls_server_name_is_the_name_that_is_verified(pki, tmp_path):
    with serving(pki, "misnamed") as fake:
        assert as_command(fake, pki / "root.crt", tmp_path, **{"tls-server-name": "api.invalid"}).get(NODES)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_server_is_reached_and_verified_through_a_proxy(pki, tmp_path, monkeypatch, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "other.crt"))  # the proxy's CA is not the cluster's
    asked = []

    def tunnel():
        client = listener.accept()[0]
        if scheme == "https":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(pki / "proxy.crt", pki / "proxy.key")
            client = tls.wrap_socket(client, server_side=True)
        with client, socket.create_connection(("127.0.0.1", int(fake.url.rpartition(":")[2]))) as server:
            asked.append(client.recv(65536).split()[:2])
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while (ready := select.select([client, server], [], [], 10)[0]) and (data := ready[0].recv(65536)):
                (server if ready[0] is client else client).sendall(data)

    with serving(pki, "misnamed") as fake, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, daemon=True).start()
        cluster = {"server": "https://api.invalid", "proxy-url": f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"}
        assert as_command(fake, pki / "root.crt", tmp_path, **cluster).get(NODES)["items"] == []
    assert asked == [[b"CONNECT", b"api.invalid:443"]]


def test_without_a_ca_the_system_decides_unless_verification_is_off(pki, tmp_path, monkeypatch, recwarn):
    with serving(pki, "server") as fake:
        with pytest.raises(NoCluster, match="certificate"):
            connect(fake.kubeconfig(tmp_path, cluster={})).get(NODES)
        assert connect(fake.kubeconfig(tmp_path, cluster={"insecure-skip-tls-verify": True})).get(NODES)
    assert [str(it.message) for it in recwarn if "urllib3" in it.filename] == []


def test_a_client_certificate_is_presented_and_no_plugin_runs(pki, tmp_path):
    user = {
        "client-certificate": str(pki / "alice.crt"),
        "client-key-data": encoded(pki / "alice.key"),
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"},
    }
    with serving(pki, "server") as fake:
        fake.token = None
        as_command(fake, pki / "root.crt", tmp_path, user).get(NODES)
    assert [it.client for it in fake.requests] == ["alice"]


def test_a_plugin_renews_a_rejected_client_certificate(pki, tmp_path):
    def issue(name):
        pem = {"clientCertificateData": f"{name}.crt", "clientKeyData": f"{name}.key"}
        status = {key: (pki / file).read_text() for key, file in pem.items()}
        (tmp_path / "issued").write_text(json.dumps({"status": status}))

    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [str(tmp_path / "issued")]}
    with serving(pki, "server") as fake:
        fake.token = None
        api = as_command(fake, pki / "root.crt", tmp_path, {"exec": plugin})
        issue("alice")
        api.get(NODES)
        issue("bob")
        fake.hooks.append(lambda request: request.client == "alice" and failure(401))
        api.get(NODES)
    assert [it.client for it in fake.requests] == ["alice", "alice", "bob"]
