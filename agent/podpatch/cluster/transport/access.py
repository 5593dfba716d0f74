"""Where the API server is and how to authenticate to it. An agent needs only this, and no kubeconfig reader."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple

from podpatch.cluster.transport.errors import NoCluster, NoRights

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Credentials:
    """A fixed Authorization header, or none. Subclasses get theirs from a file or a program."""

    def __init__(self, header: str = "") -> None:
        self._header = header

    def authorization(self) -> str:
        return self._header

    def renew(self, rejected_at: float) -> bool:
        """Called when a request sent at that time got a 401. Returns whether to send it again."""
        return False


class TokenFile(Credentials):
    """Read for each request, since the kubelet rotates a token long before the API server refuses it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def authorization(self) -> str:
        try:
            return f"Bearer {self._path.read_text(encoding='utf-8-sig', errors='replace').strip()}"
        except OSError as error:
            raise NoRights(f"can't read the token in {self._path}: {error.strerror}") from None


class Access(NamedTuple):
    server: str
    tls: ssl.SSLContext
    credentials: Credentials
    context: str = ""  # empty in a pod
    proxy: str = ""
    tls_name: str = ""
    impersonation: tuple[tuple[str, str], ...] = ()  # HTTP headers
    compression: bool = True


def tls_context() -> ssl.SSLContext:
    """Verifies certificates as kubectl does, once the caller has loaded the cluster's CA.

    Python's default context differs twice. From 3.13 it sets VERIFY_X509_STRICT, which rejects many clusters'
    certificates for a missing extension. Before 3.13 it does not trust an intermediate CA without its root.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def service_account_access(server: str = "", folder: Path = SERVICE_ACCOUNT) -> Access:
    if not server:
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        if not host:
            raise NoCluster("no cluster to talk to: KUBERNETES_SERVICE_HOST is not set, so this is not a pod")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    tls = tls_context()
    try:
        if not server.startswith("http://"):
            tls.load_verify_locations(folder / "ca.crt")
    except OSError as error:
        raise NoCluster(
            f"can't read {folder / 'ca.crt'}: {error.strerror}", "Give the pod a service account token."
        ) from None
    return Access(server, tls, TokenFile(folder / "token"))
