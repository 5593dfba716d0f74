"""An exec credential plugin, run as kubectl runs it. lightkube's has no time limit, no v1 and no client certificate."""

import os
import ssl
import subprocess
import tempfile
import threading
from typing import Any

import httpx2 as httpx
import msgspec
from lightkube.config.models import UserExec

from podpatch.cluster.transport.access import Flow
from podpatch.cluster.transport.errors import NoRights
from podpatch.core.terminal import one_line

PLUGIN_SECONDS = 60.0  # time enough to log in through a browser


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(msgspec.Struct):
    status: _Issued


class Plugin(httpx.Auth):
    """An exec credential plugin, such as gke-gcloud-auth-plugin. It runs once, and again when its answer expires."""

    def __init__(self, plugin: UserExec, cluster_info: dict[str, Any] | None, tls: ssl.SSLContext) -> None:
        self._plugin = plugin
        self._cluster_info = cluster_info
        self._tls = tls
        self._issued: _Issued | None = None
        self._lock = threading.Lock()

    def auth_flow(self, request: httpx.Request) -> Flow:
        sent = self._sign(request, stale=None)
        if (yield request).status_code == httpx.codes.UNAUTHORIZED:
            self._sign(request, stale=sent)
            yield request

    def _sign(self, request: httpx.Request, stale: _Issued | None) -> _Issued:
        with self._lock:
            if self._issued is None or self._issued is stale:
                self._issued = self._ask()
            if self._issued.token:
                request.headers["Authorization"] = f"Bearer {self._issued.token}"
            return self._issued

    def _ask(self) -> _Issued:
        try:
            issued = msgspec.json.decode(self._run(), type=_ExecCredential).status
            if issued.client_certificate_data:
                with tempfile.NamedTemporaryFile("w") as pem:  # ssl takes a key only from a file
                    print(issued.client_certificate_data, issued.client_key_data, sep="\n", file=pem, flush=True)
                    self._tls.load_cert_chain(pem.name)
        except (msgspec.DecodeError, ssl.SSLError):
            issued = _Issued()
        if not issued.token and not issued.client_certificate_data:
            raise self._failure("printed no credentials", "See whether kubectl works with this context.")
        return issued

    def _run(self) -> bytes:
        plugin = self._plugin
        spec = {"interactive": False} | ({"cluster": self._cluster_info} if self._cluster_info else {})
        info = msgspec.json.encode({"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec})
        env = os.environ | {it.name: it.value for it in plugin.env or ()} | {"KUBERNETES_EXEC_INFO": info.decode()}
        try:
            done = subprocess.run(
                [plugin.command, *(plugin.args or ())],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PLUGIN_SECONDS,
            )
        except FileNotFoundError:
            hint = one_line(plugin.installHint or "Install it, or put it on the PATH")
            raise self._failure("is not installed", f"{hint}.") from None
        except OSError as error:
            raise self._failure(f"can't be run: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise self._failure(f"gave no answer in {PLUGIN_SECONDS:g} s", "Log in with kubectl first.") from None
        if done.returncode:
            raise self._failure(f"failed: {one_line(done.stderr.decode(errors='replace')) or done.returncode}")
        return done.stdout

    def _failure(self, what: str, fix: str = "") -> NoRights:
        return NoRights(f"the kubeconfig's credential plugin {one_line(self._plugin.command)} {what}", fix)
