"""A small client of the API server: paths in, JSON out, a time limit on everything, and one sentence for each failure.

Objects are dicts, or whatever `into` names. A msgspec Struct with only the fields needed skips the rest unparsed, which
is what keeps a list of thousands of nodes fast and small.
"""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, overload
from urllib.parse import quote

import httpx2 as httpx
import msgspec

from podpatch import __version__
from podpatch.cluster.transport.access import SERVICE_ACCOUNT, Access, service_account_access
from podpatch.cluster.transport.errors import ApiFailure, Busy, Conflict, Gone, NoCluster, NoRights, NotFound
from podpatch.core.terminal import one_line
from podpatch.names import NAME

T = TypeVar("T")
Json = dict[str, Any]
Query = Mapping[str, Any]

NODES = "/api/v1/nodes"
PODS = f"/api/v1/namespaces/{NAME}/pods"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAME}/leases"
LEASE = f"{LEASES}/{NAME}"
DAEMONSET = f"/apis/apps/v1/namespaces/{NAME}/daemonsets/{NAME}"

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 30.0
PAGE_ITEMS = 500
_FAILURES = {401: NoRights, 403: NoRights, 404: NotFound, 409: Conflict, 410: Gone, 429: Busy}


def connect(kubeconfig: Path | None = None, context: str | None = None) -> "Api":
    """For a command: by the kubeconfig, else as the pod's service account. Nothing is sent yet."""
    from podpatch.cluster.transport.kubeconfig import find_access  # 7 MiB that no agent needs

    return Api(find_access(kubeconfig, context), retries=4, answer_seconds=ANSWER_SECONDS)


def connect_in_cluster(server: str = "", account: Path = SERVICE_ACCOUNT, answer_seconds: float = 10) -> "Api":
    """For an agent, which does its own backing off: as the service account, at `server` or the Service address."""
    return Api(service_account_access(server, account), retries=0, answer_seconds=answer_seconds)


def node_path(name: str) -> str:
    return f"{NODES}/{quote(name, safe='')}"


class Change(NamedTuple):
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    object: Json


class _Rest(msgspec.Struct):
    token: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct, Generic[T]):
    items: list[T] | None
    metadata: _Rest = msgspec.field(default_factory=_Rest)


class _Status(msgspec.Struct):
    message: str = ""


class Api:
    """Safe to share between threads. Every method raises ApiFailure, and nothing else, for a fault of the cluster."""

    def __init__(self, access: Access, *, retries: int, answer_seconds: float = ANSWER_SECONDS) -> None:
        self.server = access.server if "://" in access.server else f"https://{access.server}"
        self.name = one_line(f"context '{access.context}'" if access.context else f"the cluster at {self.server}")
        self.extensions = {"sni_hostname": access.tls_name} if access.tls_name else {}
        self.answer_seconds = answer_seconds
        self._retries = retries
        try:
            url = httpx.URL(self.server)
            local = url.host in ("localhost", "127.0.0.1", "::1")
            self.http = httpx.Client(
                base_url=url,
                verify=access.tls,
                auth=access.auth if url.scheme == "https" or local else None,  # never in the clear
                headers=[("User-Agent", f"{NAME}/{__version__}"), *access.impersonation],
                proxy=access.proxy or None,
                trust_env=not local,  # like kubectl, take no HTTPS_PROXY to this machine
            )
        except (httpx.InvalidURL, ValueError, ImportError) as error:
            raise NoCluster(f"can't talk to {self.name}: {one_line(str(error))}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    @overload
    def get(self, path: str, *, query: Query | None = None) -> Json: ...
    @overload
    def get(self, path: str, into: type[T], *, query: Query | None = None) -> T: ...
    def get(self, path: str, into: Any = dict, *, query: Query | None = None) -> Any:
        return self._decode(self.request("GET", path, query=query), into)

    @overload
    def find(self, path: str) -> Json | None: ...
    @overload
    def find(self, path: str, into: type[T]) -> T | None: ...
    def find(self, path: str, into: Any = dict) -> Any:
        """The object, or None if there is none."""
        try:
            return self.get(path, into)
        except NotFound:
            return None

    @overload
    def list(self, path: str, *, query: Query | None = None) -> Iterator[Json]: ...
    @overload
    def list(self, path: str, into: type[T], *, query: Query | None = None) -> Iterator[T]: ...
    def list(self, path: str, into: Any = dict, *, query: Query | None = None) -> Iterator[Any]:
        """Every item, with one page in memory at a time."""
        rest: Query = {}
        while True:
            page = self.get(path, _Page[into], query={"limit": PAGE_ITEMS, **(query or {}), **rest})
            yield from page.items or ()
            if not page.metadata.token:
                return
            rest = {"continue": page.metadata.token}

    def create(self, path: str, body: Json) -> Json:
        return self._write("POST", path, body)

    def replace(self, path: str, body: Json) -> Json:
        return self._write("PUT", path, body)

    def patch(self, path: str, body: Any, kind: Literal["merge", "strategic-merge", "json"] = "merge") -> Json:
        """Put metadata.resourceVersion in `body` to get a Conflict if the object has changed since."""
        return self._write("PATCH", path, body, f"application/{kind}-patch+json")

    def delete(self, path: str, *, query: Query | None = None) -> bool:
        """Whether there was anything to delete."""
        try:
            self.request("DELETE", path, query=query)
        except NotFound:
            return False
        return True

    def watch(
        self, path: str, *, query: Query | None = None, seconds: int = 300, silence: float | None = None
    ) -> Iterator[Change]:
        """Changes to a collection, until the server ends the watch after `seconds`. A longer `silence` is NoCluster."""
        query = {"watch": "true", "timeoutSeconds": seconds, **(query or {})}
        with self.stream("GET", path, query=query, timeout=silence or seconds + CONNECT_SECONDS) as response:
            pending = b""
            for chunk in response.iter_bytes():  # iter_lines would also break at Unicode line ends within a string
                *lines, pending = (pending + chunk).split(b"\n")
                for event in (self._decode(line, dict) for line in lines if line.strip()):
                    if event.get("type") == "ERROR":
                        raise self.failure(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield Change(event["type"], event["object"])

    def request(self, method: str, path: str, **options: Any) -> bytes:
        """The answer's body as it is, such as a pod's log. `options` are those of `stream`."""
        for _ in range(self._retries):
            try:
                return self._request_once(method, path, **options)
            except Busy as busy:
                if not busy.retry_after:
                    raise
                time.sleep(min(busy.retry_after, CONNECT_SECONDS))
        return self._request_once(method, path, **options)

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> Iterator[httpx.Response]:
        """An answer whose body is still to be read. `timeout` bounds each wait; without `check` any status passes."""
        timeout = timeout or self.answer_seconds
        limits = httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))
        try:
            with self.http.stream(
                method, path, params=query, content=body, headers=headers, timeout=limits, extensions=self.extensions
            ) as response:
                if check and not response.is_success:
                    raise self._refused(response)
                yield response
        except (httpx.HTTPError, httpx.StreamError, httpx.InvalidURL, ssl.SSLError, UnicodeError) as error:
            raise self.unreachable(error) from None

    def unreachable(self, error: Exception) -> NoCluster:
        why = "it did not answer in time" if isinstance(error, httpx.TimeoutException) else one_line(str(error))
        if isinstance(error, httpx.LocalProtocolError):  # its text would quote the header, and so the token
            why = "the credentials hold a character that no header may"
        return NoCluster(f"can't reach the API server at {one_line(self.server)}: {why or 'the connection broke'}")

    def failure(self, status: int, message: str, retry_after: float = 0) -> ApiFailure:
        cause, fix = f"the API server answered {status}: {one_line(message)}", ""
        if status == httpx.codes.UNAUTHORIZED:
            cause, fix = f"{self.name} does not accept your credentials", "Log in again."
        elif status == httpx.codes.FORBIDDEN:
            cause = f"not allowed: {one_line(message)}"
        kind = _FAILURES.get(status, Busy if status >= httpx.codes.INTERNAL_SERVER_ERROR else ApiFailure)
        return kind(cause, fix, status=status, retry_after=retry_after)

    def _refused(self, response: httpx.Response) -> ApiFailure:
        try:
            message = msgspec.json.decode(response.read(), type=_Status).message
        except msgspec.DecodeError:
            message = ""
        wait = response.headers.get("Retry-After", "")
        return self.failure(
            response.status_code, message or response.reason_phrase, int(wait) if wait.isdecimal() else 0
        )

    def _request_once(self, method: str, path: str, **options: Any) -> bytes:
        with self.stream(method, path, **options) as response:
            deadline = time.monotonic() + 4 * (options.get("timeout") or self.answer_seconds)  # for an endless trickle
            chunks = []
            for chunk in response.iter_bytes():
                chunks.append(chunk)
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
            return b"".join(chunks)

    def _write(self, method: str, path: str, body: Any, content_type: str = "application/json") -> Json:
        answer = self.request(method, path, body=msgspec.json.encode(body), headers={"Content-Type": content_type})
        return self._decode(answer, dict)

    def _decode(self, data: bytes, into: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=into)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise NoCluster(f"{one_line(self.server)} does not answer as an API server does: {error}") from None
