"""A small client of the API server: paths in, JSON out, a deadline on every request, and one sentence for a failure.

Objects are dicts, or the type that `into` names: see `objects`.
"""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import IncompleteRead
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, overload
from urllib.parse import quote, unquote, urlencode

import msgspec
import urllib3

from podpatch import __version__
from podpatch.cluster.transport.access import SERVICE_ACCOUNT, Access, Credentials, service_account_access
from podpatch.cluster.transport.connections import is_loopback, open_pool
from podpatch.cluster.transport.errors import (
    ApiFailure,
    Busy,
    Conflict,
    ConnectionRefused,
    Gone,
    Interrupted,
    NoCluster,
    NoRights,
    NotFound,
)
from podpatch.core.terminal import one_line
from podpatch.deadlines import Deadline, current_deadline
from podpatch.names import NAME

T = TypeVar("T")
Json = dict[str, Any]
Query = Mapping[str, Any]

NODES = "/api/v1/nodes"
PODS = f"/api/v1/namespaces/{NAME}/pods"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAME}/leases"
LEASE = f"{LEASES}/{NAME}"
DAEMONSET = f"/apis/apps/v1/namespaces/{NAME}/daemonsets/{NAME}"
REVISIONS = f"/apis/apps/v1/namespaces/{NAME}/controllerrevisions"
NODE_EVENTS = "/api/v1/namespaces/default/events"  # the only namespace for an Event about a Node

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 30.0
STREAM_SECONDS = 3600.0
CHUNK_BYTES = 64 * 1024
PAGE_ITEMS = 500
COMMAND_RETRIES = 10  # as in kubectl
RETRY_SECONDS = 1.0  # where the server names no time
_FAILURES = {401: NoRights, 403: NoRights, 404: NotFound, 409: Conflict, 410: Gone, 429: Busy}


def connect(kubeconfig: Path | None = None, context: str | None = None) -> "Api":
    """For a command: with the kubeconfig, or else as the pod's service account. Nothing is sent yet."""
    from podpatch.cluster.transport.kubeconfig import find_access  # an agent never needs it

    return Api(find_access(kubeconfig, context), retries=COMMAND_RETRIES, answer_seconds=ANSWER_SECONDS)


def connect_in_cluster(server: str = "", account: Path = SERVICE_ACCOUNT, answer_seconds: float = 10) -> "Api":
    """For an agent, which retries by itself: as the service account, at `server` or else the Service address."""
    return Api(service_account_access(server, account), retries=0, answer_seconds=answer_seconds)


def node_path(name: str) -> str:
    return f"{NODES}/{quote(name, safe='')}"


class WatchEvent(NamedTuple):
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    object: Json


class _ListMeta(msgspec.Struct):
    token: str = msgspec.field(name="continue", default="")


class _ListPage(msgspec.Struct, Generic[T]):
    items: list[T] | None
    metadata: _ListMeta = msgspec.field(default_factory=_ListMeta)


class _ItemName(msgspec.Struct, frozen=True):
    name: str = ""
    namespace: str = ""


class _NamedItem(msgspec.Struct):
    metadata: _ItemName = _ItemName()


class _FailureStatus(msgspec.Struct):
    message: str = ""


class ApiResponse:
    """An answer whose body is still to be read."""

    def __init__(self, response: urllib3.BaseHTTPResponse, server: str) -> None:
        self.status_code = response.status
        self.headers = response.headers
        self._response = response
        self._server = server

    def iter_raw(self, *, decompress: bool = False) -> Iterator[bytes]:
        with _network_errors(self._server):
            while chunk := self._response.read1(CHUNK_BYTES, decode_content=decompress):
                yield chunk

    def read(self) -> bytes:
        with _network_errors(self._server):
            return self._response.read()

    def failure_message(self) -> str:
        try:
            message = msgspec.json.decode(self.read(), type=_FailureStatus).message
        except (msgspec.DecodeError, UnicodeDecodeError):
            message = ""
        return message or self._response.reason or ""

    def close(self) -> None:
        self._response.close()
        self._response.release_conn()


class Api:
    """Safe to share between threads. Every method raises ApiFailure, and nothing else, for a fault of the cluster.

    A request has `answer_seconds`, or its own `timeout`, in total: to connect, to send, and to read the whole answer.
    With `retries`, each new try has that time again. A request that ran out of time is never tried again.
    """

    def __init__(self, access: Access, *, retries: int, answer_seconds: float = ANSWER_SECONDS) -> None:
        self.name = one_line(f"context '{access.context}'" if access.context else f"the cluster at {access.server}")
        self.answer_seconds = answer_seconds
        self._retries = retries
        try:
            url = urllib3.util.parse_url(access.server if "://" in access.server else f"https://{access.server}")
            if url.scheme not in ("http", "https") or not url.host:
                raise ValueError("its server is not an https:// address")
            self._pool = open_pool(access, url)
        except urllib3.exceptions.LocationParseError:  # its text would quote a password in the address
            raise NoCluster(f"can't talk to {self.name}: the address of its server or proxy is not valid") from None
        except ValueError as error:
            raise NoCluster(f"can't talk to {self.name}: {error}") from None
        self.server = url._replace(auth=None).url.rstrip("/")
        # Credentials never go unencrypted to another machine.
        self._credentials = access.credentials if url.scheme == "https" or is_loopback(url) else Credentials()
        login = url.auth and unquote(url.auth)
        self._headers = urllib3.HTTPHeaderDict(
            urllib3.make_headers(user_agent=f"{NAME}/{__version__}", basic_auth=login)
        )
        self._headers.update({"Accept": "*/*", "Accept-Encoding": "gzip" if access.compression else "identity"})
        self._headers.extend((name, value.encode().decode("latin-1")) for name, value in access.impersonation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.clear()

    @overload
    def get(self, path: str, *, query: Query | None = None, timeout: float | None = None) -> Json: ...
    @overload
    def get(self, path: str, into: type[T], *, query: Query | None = None, timeout: float | None = None) -> T: ...
    def get(self, path: str, into: Any = dict, *, query: Query | None = None, timeout: float | None = None) -> Any:
        return self._decode(self.request("GET", path, query=query, timeout=timeout), into)

    @overload
    def find(self, path: str, *, timeout: float | None = None) -> Json | None: ...
    @overload
    def find(self, path: str, into: type[T], *, timeout: float | None = None) -> T | None: ...
    def find(self, path: str, into: Any = dict, *, timeout: float | None = None) -> Any:
        """The object, or None if there is none."""
        try:
            return self.get(path, into, timeout=timeout)
        except NotFound:
            return None

    @overload
    def list(self, path: str, *, query: Query | None = None) -> Iterator[Json]: ...
    @overload
    def list(self, path: str, into: type[T], *, query: Query | None = None) -> Iterator[T]: ...
    def list(self, path: str, into: Any = dict, *, query: Query | None = None) -> Iterator[Any]:
        """Every item, with one page in memory at a time. A command lists afresh if the list expires between pages."""
        first_page: Query = {"limit": PAGE_ITEMS, **(query or {})}
        next_page = first_page
        listed: set[_ItemName] = set()
        while True:
            try:
                data = self.request("GET", path, query=next_page)
            except Gone:
                if not listed:
                    raise
                yield from self._list_rest(path, into, first_page, listed)
                return
            page = self._decode(data, _ListPage[into])
            if page.metadata.token and self._retries:
                listed.update(self._names(data))
            del data  # the caller may take long over the items
            yield from page.items or ()
            if not page.metadata.token:
                return
            next_page = {**first_page, "continue": page.metadata.token}

    def _list_rest(self, path: str, into: Any, query: Query, listed: set[_ItemName]) -> Iterator[Any]:
        """The items that are not in `listed`. They are asked for in one page, which can't expire."""
        data = self.request("GET", path, query={**query, "limit": 0})
        items = self._decode(data, _ListPage[into]).items or ()
        return (item for name, item in zip(self._names(data), items, strict=True) if name not in listed)

    def _names(self, page: bytes) -> Iterator[_ItemName]:
        return (item.metadata for item in self._decode(page, _ListPage[_NamedItem]).items or ())

    def create(self, path: str, body: Json) -> Json:
        return self._write("POST", path, body)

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
    ) -> Iterator[WatchEvent]:
        """Changes to a collection, until the server ends the watch after `seconds`. A longer `silence` is NoCluster."""
        query = {"watch": "true", "timeoutSeconds": seconds, **(query or {})}
        lifetime = seconds + self.answer_seconds
        with self.stream("GET", path, query=query, lifetime=lifetime, silence=silence or lifetime) as response:
            pending = b""
            for chunk in response.iter_raw(decompress=True):
                *lines, pending = (pending + chunk).split(b"\n")
                for event in (self._decode(line, dict) for line in lines if line.strip()):
                    if event.get("type") == "ERROR":
                        raise self._failure(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield WatchEvent(event["type"], event["object"])

    def request(self, method: str, path: str, **options: Any) -> bytes:
        """The answer's body as it is, such as a pod's log. `options` are those of `stream`."""
        tries = 0
        while True:
            tries += 1
            try:
                with self.stream(method, path, lifetime=None, **options) as response:
                    return response.read()
            except ApiFailure as failure:
                wait = _wait_before_retry(method, failure, is_first_try=tries == 1)
                if wait is None or tries > self._retries:
                    raise
                time.sleep(wait)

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
        lifetime: float | None = STREAM_SECONDS,
        silence: float | None = None,
        check: bool = True,
    ) -> Iterator[ApiResponse]:
        """The answer's headers must arrive within `timeout`. Without `check`, any HTTP status is returned.

        The body then has `lifetime` seconds, with no pause longer than `silence` (by default `timeout`). If `lifetime`
        is None, the body too must arrive within the first `timeout`.
        """
        timeout = timeout or self.answer_seconds
        url = self.server + path + (f"?{urlencode(query, doseq=True)}" if query else "")
        for is_retry in (False, True):
            all_headers = self._headers.copy()
            all_headers.update(headers or {})
            if authorization := self._credentials.authorization():
                all_headers["Authorization"] = authorization
            sent_at, deadline = time.monotonic(), Deadline(timeout)
            with closing(self._send(method, url, body, all_headers, deadline)) as response:
                status = response.status_code
                if status == HTTPStatus.UNAUTHORIZED and not is_retry and self._credentials.renew(sent_at):
                    self._pool.clear()  # open connections still present the old client certificate
                    continue
                if check and status >= HTTPStatus.MULTIPLE_CHOICES:
                    wait = response.headers.get("Retry-After", "")
                    retry_after = max(int(wait), RETRY_SECONDS) if wait.isdecimal() else 0
                    raise self._failure(status, response.failure_message(), retry_after)
                if lifetime:
                    deadline.reset(lifetime, silence or timeout)
                yield response
                return

    def _send(
        self, method: str, url: str, body: bytes | None, headers: urllib3.HTTPHeaderDict, deadline: Deadline
    ) -> ApiResponse:
        current_deadline.set(deadline)
        with _network_errors(self.server):
            connect = min(deadline.next_wait(), CONNECT_SECONDS)
            options = {"timeout": connect, "retries": False, "preload_content": False}
            response = self._pool.urlopen(method, url, redirect=False, body=body, headers=headers, **options)
        return ApiResponse(response, self.server)

    def _failure(self, status: int, message: str, retry_after: float = 0) -> ApiFailure:
        cause, fix = f"the API server answered {status}: {one_line(message)}", ""
        if status == HTTPStatus.UNAUTHORIZED:
            cause, fix = f"{self.name} does not accept your credentials", "Log in again."
        elif status == HTTPStatus.FORBIDDEN:
            cause = f"not allowed: {one_line(message)}"
        kind = _FAILURES.get(status, Busy if status >= HTTPStatus.INTERNAL_SERVER_ERROR else ApiFailure)
        return kind(cause, fix, status=status, retry_after=retry_after)

    def _write(self, method: str, path: str, body: Any, content_type: str = "application/json") -> Json:
        answer = self.request(method, path, body=msgspec.json.encode(body), headers={"Content-Type": content_type})
        return self._decode(answer, dict)

    def _decode(self, data: bytes, into: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=into)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise NoCluster(f"{one_line(self.server)} does not answer as an API server does: {error}") from None


def _wait_before_retry(method: str, failure: ApiFailure, *, is_first_try: bool) -> float | None:
    """None if the request must not be sent again. A write that was cut off may have been made, so it is not."""
    if isinstance(failure, Busy) and failure.retry_after:
        return min(failure.retry_after, CONNECT_SECONDS)
    if failure.status == HTTPStatus.TOO_MANY_REQUESTS:
        return RETRY_SECONDS
    if isinstance(failure, Interrupted) and method == "GET":
        return RETRY_SECONDS
    if isinstance(failure, ConnectionRefused) and not is_first_try:  # it was there a moment ago, so it is restarting
        return RETRY_SECONDS
    return None


@contextmanager
def _network_errors(server: str) -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise _kind_of(error)(f"can't reach the API server at {one_line(server)}: {_reason(error)}") from None


def _inner(error: BaseException) -> BaseException | None:
    return error.__cause__ or next((part for part in error.args if isinstance(part, BaseException)), None)


def _kind_of(error: BaseException) -> type[NoCluster]:
    if inner := _inner(error):
        return _kind_of(inner)
    if isinstance(error, ConnectionRefusedError):
        return ConnectionRefused
    cut_off = (ConnectionError, IncompleteRead, ssl.SSLEOFError, urllib3.exceptions.ProtocolError)
    return Interrupted if isinstance(error, cut_off) else NoCluster


def _reason(error: BaseException) -> str:
    """The innermost error's text, since urllib3's own names its objects and their addresses."""
    prefix = "the proxy failed: " if isinstance(error, urllib3.exceptions.ProxyError) else ""
    if inner := _inner(error):
        return prefix + _reason(inner)
    if isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError):
        return "it did not answer in time"
    if type(error) in (ValueError, UnicodeEncodeError):  # its text would quote the header, and so the token
        return "the request or the credentials contain a character that HTTP does not allow"
    return "the connection broke" if isinstance(error, IncompleteRead) else one_line(str(error))
