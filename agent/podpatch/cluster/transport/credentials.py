"""Runs a kubeconfig's exec credential plugin, such as gke-gcloud-auth-plugin, as kubectl runs it.

kubectl's preferences file, the kuberc, may forbid a plugin. Nothing else in that file is read.
"""

import math
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from podpatch.cluster.transport.access import Credentials
from podpatch.cluster.transport.config_files import read_config
from podpatch.cluster.transport.errors import NoRights
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal

PLUGIN_SECONDS = 60.0  # time enough to log in through a browser


class _PluginVariable(msgspec.Struct):
    name: str
    value: str = ""


class ExecConfig(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_PluginVariable] = []
    install_hint: str = "Install it, or put it on the PATH"
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class _ExecCredentialStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _ExecCredentialStatus


def load_client_certificate(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:  # the ssl module reads a key only from a file
        pem = Path(folder, "client.pem")
        pem.write_bytes(certificate + b"\n" + key)
        tls.load_cert_chain(pem, password="")  # without a password, an encrypted key would prompt for one


class ExecPlugin(Credentials):
    """Runs before the first request, and again when what it issued has expired or the API server rejects it."""

    def __init__(self, config: ExecConfig, cluster_info: dict[str, Any], tls: ssl.SSLContext) -> None:
        self._config = config
        self._cluster_info = cluster_info
        self._tls = tls
        self._issued_at = -math.inf
        self._expires_at = -math.inf  # by the wall clock, which goes on while a laptop sleeps
        self._lock = threading.Lock()

    def authorization(self) -> str:
        with self._lock:
            if time.time() >= self._expires_at:
                self._issue()
            return self._header

    def renew(self, rejected_at: float) -> bool:
        with self._lock:
            if self._issued_at <= rejected_at:  # otherwise another thread has just renewed it
                self._issue()
        return True

    def _issue(self) -> None:
        try:
            issued = msgspec.json.decode(self._run(), type=_ExecCredential).status
            if issued.client_certificate_data:
                certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
                load_client_certificate(self._tls, certificate, key)
        except (msgspec.DecodeError, UnicodeDecodeError, ssl.SSLError):
            issued = _ExecCredentialStatus()
        if not issued.token and not issued.client_certificate_data:
            raise self._failure("printed no credentials", "See whether kubectl works with this context.")
        self._header = issued.token and f"Bearer {issued.token}"
        self._issued_at = time.monotonic()
        self._expires_at = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf

    def _run(self) -> bytes:
        config = self._config
        _check_plugin_allowed(config.command)
        interactive = config.interactive_mode != "Never" and os.isatty(0)
        if config.interactive_mode == "Always" and not interactive:
            raise self._failure("has interactiveMode: Always, but standard input is not a terminal")
        spec = {"interactive": interactive} | ({"cluster": self._cluster_info} if config.provide_cluster_info else {})
        info = msgspec.json.encode({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec})
        try:
            done = subprocess.run(
                [config.command, *config.args],
                env=os.environ
                | {variable.name: variable.value for variable in config.env}
                | {"KUBERNETES_EXEC_INFO": info.decode()},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if os.isatty(2) else subprocess.PIPE,  # a person must see a prompt or a login URL
                timeout=PLUGIN_SECONDS,
            )
        except FileNotFoundError:
            raise self._failure("is not installed", f"{one_line(config.install_hint)}.") from None
        except (OSError, ValueError) as error:
            raise self._failure(f"can't be run: {one_line(str(error))}") from None
        except subprocess.TimeoutExpired:
            raise self._failure(f"gave no answer in {PLUGIN_SECONDS:g} s", "Log in with kubectl first.") from None
        if done.returncode:
            message = one_line((done.stderr or b"").decode(errors="replace"))
            raise self._failure(f"failed: {message or f'exit code {done.returncode}'}")
        return done.stdout

    def _failure(self, what: str, fix: str = "") -> NoRights:
        return NoRights(f"the kubeconfig's credential plugin {one_line(self._config.command)} {what}", fix)


class _AllowlistEntry(msgspec.Struct):
    command: str = ""
    name: str = ""  # kubectl 1.35's word for it


class _Preference(msgspec.Struct, rename="camel"):
    credential_plugin_policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] | None = None
    credential_plugin_allowlist: list[_AllowlistEntry] | None = None


def _check_plugin_allowed(command: str) -> None:
    """Raises unless the plugin may run. A kuberc that can't be understood allows none."""
    if (path := _kuberc()) is None:
        return
    preference = read_config(path, "kuberc", _Preference)
    policy, allowlist = preference.credential_plugin_policy, preference.credential_plugin_allowlist
    if allowlist is not None and policy != "Allowlist":
        cause = "this kuberc has a credentialPluginAllowlist, but its credentialPluginPolicy is not Allowlist"
        raise Refusal(cause, "Set that policy, or remove the list.", file=str(path))
    is_listed = any(_is_same_program(command, entry.command or entry.name) for entry in allowlist or ())
    if policy == "DenyAll" or (policy == "Allowlist" and not is_listed):
        raise Refusal(
            f"credentialPluginPolicy {policy} forbids the kubeconfig's credential plugin {one_line(command)}",
            "If you trust it, list it under credentialPluginAllowlist, with the policy Allowlist.",
            file=str(path),
        )


def _kuberc() -> Path | None:
    named = os.environ.get("KUBERC")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return None
    if named:
        return Path(named)
    default = os.path.expanduser("~/.kube/kuberc")  # noqa: PTH111 - a pod's user may have no home
    return Path(default) if os.path.exists(default) else None  # noqa: PTH110


def _is_same_program(command: str, allowed: str) -> bool:
    """As in kubectl, a bare name stands for what the PATH gives, and symbolic links are not followed."""
    return os.path.normpath(shutil.which(command) or command) == os.path.normpath(shutil.which(allowed) or allowed)
