"""Where the API server is and how to sign a request. An agent needs only this, and no kubeconfig reader."""

import os
import ssl
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import httpx2 as httpx

from podpatch.cluster.transport.errors import NoCluster, NoRights

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Flow = Generator[httpx.Request, httpx.Response, None]


class TokenFile(httpx.Auth):
    """Read for each request, since the kubelet rotates a token long before the API server refuses it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def auth_flow(self, request: httpx.Request) -> Flow:
        try:
            token = self._path.read_text(errors="replace").strip()
        except OSError as error:
            raise NoRights(f"can't read the token in {self._path}: {error.strerror}") from None
        request.headers["Authorization"] = f"Bearer {token}"
        yield request


class Access(NamedTuple):
    server: str
    tls: ssl.SSLContext
    auth: httpx.Auth | None
    context: str = ""  # empty in a pod
    proxy: str = ""
    tls_name: str = ""
    impersonation: tuple[tuple[str, str], ...] = ()


def service_account_access(server: str = "", folder: Path = SERVICE_ACCOUNT) -> Access:
    if not server:
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        if not host:
            raise NoCluster("no cluster to talk to: KUBERNETES_SERVICE_HOST is not set, so this is no pod")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not server.startswith("http://"):
            tls.load_verify_locations(folder / "ca.crt")
    except OSError as error:
        raise NoCluster(
            f"can't read {folder / 'ca.crt'}: {error.strerror}", "Give the pod a service account token."
        ) from None
    return Access(server, tls, TokenFile(folder / "token"))
