"""Chooses the cluster and the user as kubectl does, so that both always act on the same cluster as the same user.

Every field that changes where, how or as whom kubectl connects is either honoured or refused by name.
"""

import base64
import os
import ssl
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from podpatch.cluster.transport.access import Access, Credentials, TokenFile, service_account_access, tls_context
from podpatch.cluster.transport.config_files import read_config
from podpatch.cluster.transport.credentials import ExecConfig, ExecPlugin, load_client_certificate
from podpatch.cluster.transport.errors import NoCluster
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal, did_you_mean

T = TypeVar("T")

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile", "command")


class _Kubeconfig(Struct, rename="kebab"):
    """Entries are checked only once they are chosen, so that a broken one does not block the others."""

    current_context: str | None = None
    clusters: list[dict[str, Any]] | None = None
    contexts: list[dict[str, Any]] | None = None
    users: list[dict[str, Any]] | None = None


class _KubeconfigContext(Struct):
    cluster: str = ""
    user: str = ""


class _KubeconfigCluster(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class _KubeconfigUser(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


def find_access(kubeconfig: Path | None, context: str | None) -> Access:
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111 - a pod's user may have no home
    paths = [kubeconfig] if kubeconfig else list(filter(os.path.exists, candidates))
    if paths:
        return _from_files({path: read_config(path, "kubeconfig", _Kubeconfig) for path in paths}, context)
    if not listed and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return service_account_access()
    raise NoCluster(
        f"no cluster to talk to: there is no kubeconfig at {' or '.join(map(str, candidates))}",
        "Name one with --kubeconfig or KUBECONFIG.",
    )


def _from_files(files: dict[Path, _Kubeconfig], context_name: str | None) -> Access:
    """As in kubectl, the first file that has a name or a current context wins."""
    place = os.pathsep.join(map(str, files))

    def entry(kind: str, name: str, into: type[T]) -> T:
        known = []
        for path, file in files.items():
            for named in getattr(file, f"{kind}s") or ():
                if named.get("name") == name:
                    return msgspec.convert(_normalized(named.get(kind) or {}, path.absolute().parent), into)
                known.append(str(named.get("name")))
        fix = did_you_mean(name, known)
        raise Refusal(f"the kubeconfig has no {kind} '{one_line(name)}'", fix, file=place)

    name = context_name or next((file.current_context for file in files.values() if file.current_context), None)
    if not name:
        raise NoCluster(f"no cluster to talk to: {place} has no current context", "Choose one with --context.")
    try:
        context = entry("context", name, _KubeconfigContext)
        cluster = entry("cluster", context.cluster, _KubeconfigCluster)
        user = entry("user", context.user, _KubeconfigUser) if context.user else _KubeconfigUser()
        return _access(name, cluster, user)
    except (OSError, ValueError) as error:
        raise Refusal(f"context '{one_line(name)}' can't be used: {one_line(str(error))}", file=place) from None


def _normalized(entry: Any, folder: Path) -> Any:
    """Without empty values, and with relative paths resolved from the folder of the file that names them."""
    if not isinstance(entry, dict):
        return entry
    fields = {key: _normalized(value, folder) if key == "exec" else value for key, value in entry.items() if value}
    for key in _PATH_FIELDS:
        if isinstance(path := fields.get(key), str) and (key != "command" or "/" in path):
            fields[key] = str(folder / path)
    return fields


def _access(context: str, cluster: _KubeconfigCluster, user: _KubeconfigUser) -> Access:
    if not cluster.server:
        raise ValueError("its cluster has no server")
    ca = _pem("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)
    tls = _server_verification(ca, cluster.insecure_skip_tls_verify)
    if certificate := _pem("client-certificate", user.client_certificate, user.client_certificate_data):
        try:
            load_client_certificate(tls, certificate, _pem("client-key", user.client_key, user.client_key_data))
        except ssl.SSLError:
            raise ValueError("client-certificate and client-key are not a matching, unencrypted PEM pair") from None
    credentials = _static_credentials(user)
    if user.exec and not credentials and not certificate:  # kubectl, too, runs a plugin only if it has nothing else
        credentials = ExecPlugin(user.exec, _cluster_info(cluster, ca), tls)
    return Access(
        server=cluster.server,
        tls=tls,
        credentials=credentials or Credentials(),
        context=context,
        proxy=cluster.proxy_url,
        tls_name=cluster.tls_server_name,
        impersonation=_impersonation(user),
        compression=not cluster.disable_compression,
    )


def _pem(name: str, path: str, encoded: str) -> bytes:
    if path and encoded:
        raise ValueError(f"it has both {name} and {name}-data")
    try:
        return Path(path).read_bytes() if path else base64.b64decode(encoded)
    except ValueError:
        raise ValueError(f"{name}-data is not base64") from None


def _server_verification(ca: bytes, insecure: bool) -> ssl.SSLContext:
    tls = tls_context()
    if ca:  # kubectl refuses a CA together with insecure-skip-tls-verify; here the safer of the two wins
        try:
            tls.load_verify_locations(cadata=ca.decode("ascii", errors="ignore"))
        except ssl.SSLError:
            raise ValueError("certificate-authority holds no PEM certificate") from None
    elif insecure:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    else:
        import truststore  # the operating system's CAs, which on macOS the ssl module can't read

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return tls


def _static_credentials(user: _KubeconfigUser) -> Credentials | None:
    if user.token_file:
        return TokenFile(Path(user.token_file))
    if user.token:
        return Credentials(f"Bearer {user.token}")
    if user.auth_provider:
        raise ValueError("auth-provider is not supported. Use an exec credential plugin, such as kubelogin")
    if user.username:
        return Credentials(f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}")
    return None


def _cluster_info(cluster: _KubeconfigCluster, ca: bytes) -> dict[str, Any]:
    """What a plugin with provideClusterInfo is told: the CA by value, and its own extension as `config`."""
    inline = msgspec.structs.replace(
        cluster, certificate_authority="", certificate_authority_data=base64.b64encode(ca).decode(), extensions=[]
    )
    config = next(
        (named.get("extension") for named in cluster.extensions if named.get("name") == _EXEC_EXTENSION), None
    )
    return {**msgspec.to_builtins(inline), "config": config}


def _impersonation(user: _KubeconfigUser) -> tuple[tuple[str, str], ...]:
    details = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    details += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        details += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if details and not user.as_user:
        raise ValueError("as-uid, as-groups and as-user-extra need `as`, the user to impersonate")
    return (("Impersonate-User", user.as_user), *details) if user.as_user else ()
