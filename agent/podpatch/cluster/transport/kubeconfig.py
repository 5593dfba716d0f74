"""Which cluster, and as whom: chosen as kubectl chooses, so that both always act on the same one.

lightkube reads a single file, prefers a pod's service account even to KUBECONFIG, and fails on entries that are not in
use. So the choice is made here, and lightkube turns the chosen entries into TLS settings and headers.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2 as httpx
import msgspec
import yaml  # type: ignore[import-untyped]
from lightkube import ConfigError
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.models import Cluster, User

from podpatch.cluster.transport.access import Access, TokenFile, service_account_access
from podpatch.cluster.transport.credentials import Plugin
from podpatch.cluster.transport.errors import NoCluster
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal, did_you_mean


class _Entry(msgspec.Struct):
    name: str
    cluster: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    contexts: list[_Entry] | None = None
    users: list[_Entry] | None = None


def find_access(kubeconfig: Path | None, context: str | None) -> Access:
    listed = [Path(it) for it in os.environ.get("KUBECONFIG", "").split(os.pathsep) if it]
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111 - a pod's user may have no home
    if paths := [kubeconfig] if kubeconfig else [it for it in candidates if os.path.exists(it)]:  # noqa: PTH110
        return _from_files({path: _read(path) for path in paths}, context)
    if not listed and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return service_account_access()
    raise NoCluster(
        f"no cluster to talk to: there is no kubeconfig at {' or '.join(map(str, candidates))}",
        "Name one with --kubeconfig or KUBECONFIG.",
    )


def _read(path: Path) -> _File:
    """With lightkube's parser, since ours stops at a size that a kubeconfig of some hundred clusters exceeds."""
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except OSError as error:
        raise Refusal(f"can't read this kubeconfig: {error.strerror}", file=str(path)) from None
    except yaml.MarkedYAMLError as error:  # its full text quotes the file, which holds secrets
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        cause = f"this kubeconfig is not valid YAML: {one_line(error.problem or '')}"
        raise Refusal(cause, file=str(path), line=line) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Refusal(f"this is not a kubeconfig: {one_line(str(error))}", file=str(path)) from None


def _from_files(files: dict[Path, _File], context_name: str | None) -> Access:
    """As in kubectl, the first file to give a name or a current context wins."""
    place = os.pathsep.join(map(str, files))

    def entry(kind: str, name: object) -> tuple[dict[str, Any], Path]:
        entries = [(it, path) for path, file in files.items() for it in getattr(file, f"{kind}s") or ()]
        for it, path in entries:
            if it.name == name:
                return {key: value for key, value in (getattr(it, kind) or {}).items() if value}, path.absolute().parent
        fix = did_you_mean(str(name), (it.name for it, _ in entries))
        raise Refusal(f"the kubeconfig has no {kind} '{one_line(str(name))}'", fix, file=place)

    name = context_name or next((it.current_context for it in files.values() if it.current_context), None)
    if not name:
        raise NoCluster(f"no cluster to talk to: {place} has no current context", "Choose one with --context.")
    context, _ = entry("context", name)
    cluster = _anchored(*entry("cluster", context.get("cluster", "")), ["certificate-authority"])
    user: dict[str, Any] = {}
    try:
        if "user" in context:
            user, folder = entry("user", context["user"])
            user = _anchored(user, folder, ["client-certificate", "client-key", "tokenFile"])
            if "/" in str(user.get("exec", {}).get("command")):
                user["exec"] = _anchored(user["exec"], folder, ["command"])
        return _access(name, cluster, user)
    except (ConfigError, OSError, ValueError, TypeError, AttributeError) as error:
        raise Refusal(f"context '{one_line(name)}' can't be used: {one_line(str(error))}", file=place) from None


def _anchored(entry: dict[str, Any], folder: Path, keys: Sequence[str]) -> dict[str, Any]:
    """A relative path starts at the file that names it."""
    return entry | {key: str(folder / str(entry[key])) for key in keys if key in entry}


def _access(context: str, cluster_entry: dict[str, Any], user_entry: dict[str, Any]) -> Access:
    if "server" not in cluster_entry:
        raise ValueError("its cluster has no server")
    cluster, user = msgspec.convert(cluster_entry, Cluster), msgspec.convert(user_entry, User)
    for file in filter(None, [cluster.certificate_auth, user.client_cert, user.client_key]):
        Path(file).stat()  # unlike ssl's error, this one names the file
    tls = verify_cluster(cluster, user, abs_file=lambda path: path)
    auth: httpx.Auth | None
    if user.token_file:
        auth = TokenFile(Path(user.token_file))
    elif user.exec and not user.token:
        info = {key: value for key, value in cluster_entry.items() if key != "extensions"}
        auth = Plugin(user.exec, info if user_entry["exec"].get("provideClusterInfo") else None, tls)
    else:
        auth = user_auth(user)
    impersonation = [("Impersonate-User", user_entry["as"])] if "as" in user_entry else []
    impersonation += [("Impersonate-Group", group) for group in user_entry.get("as-groups", ())]
    return Access(
        server=cluster.server,
        tls=tls,
        auth=auth,
        context=context,
        proxy=str(cluster_entry.get("proxy-url", "")),
        tls_name=str(cluster_entry.get("tls-server-name", "")),
        impersonation=tuple((header, str(value)) for header, value in impersonation),
    )
