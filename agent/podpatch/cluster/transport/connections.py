"""HTTP connections whose requests end at a deadline.

urllib3's timeouts limit each wait on the socket, so a server that sends one byte a second would never time out. These
subclasses shorten every wait to the time that is left. Only the lookup of a host name is left to the system's limits.
"""

import contextlib
import http.client
import io
import ipaddress
import math
import os
import socket
import time
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from podpatch.cluster.transport.access import Access, tls_context

MAX_IDLE_SECONDS = 15.0
MAX_IDLE_CONNECTIONS = 8


class RequestDeadline:
    def __init__(self, seconds: float) -> None:
        self.reset(seconds)

    def reset(self, seconds: float, silence: float = math.inf) -> None:
        self._ends_at, self._silence = time.monotonic() + seconds, silence

    def next_wait(self) -> float:
        left = self._ends_at - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return min(left, self._silence)


# urllib3 has no argument that reaches a connection, so the deadline of the request being sent is passed here.
current_deadline: ContextVar[RequestDeadline] = ContextVar("current_deadline")


class _TimedReader(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase, sock: socket.socket) -> None:
        self._raw, self._sock, self._deadline = raw, sock, current_deadline.get()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._sock.settimeout(self._deadline.next_wait())
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_TimedReader(self.fp.detach(), sock))

    def begin(self) -> None:
        super().begin()
        if self.status == http.client.SWITCHING_PROTOCOLS:  # the WebSocket frames that follow are read as the body
            self.length, self.will_close = None, True


class _TimedConnection(HTTPConnection):
    response_class = _TimedResponse
    _used_at = 0.0

    @property
    def is_connected(self) -> bool:
        """A load balancer or NAT may forget an idle connection silently, and that would look like a hung server."""
        return time.monotonic() - self._used_at < MAX_IDLE_SECONDS and super().is_connected

    def _new_conn(self) -> socket.socket:
        sock = super()._new_conn()
        sock.settimeout(min(self.timeout, current_deadline.get().next_wait()))  # type: ignore[type-var]
        return sock

    def send(self, data: Any) -> None:
        self._used_at = time.monotonic()
        if self.sock:
            self.sock.settimeout(current_deadline.get().next_wait())
        super().send(data)


class _TimedTlsConnection(_TimedConnection, HTTPSConnection):
    pass


class _TimedPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _TimedConnection


class _TimedTlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TimedTlsConnection


def open_pool(access: Access, server: urllib3.util.Url) -> urllib3.PoolManager:
    options: dict[str, Any] = {"ssl_context": access.tls, "maxsize": MAX_IDLE_CONNECTIONS}
    if access.tls_name:
        options["server_hostname"] = access.tls_name
    if proxy := access.proxy or _proxy_from_environment(server):
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme not in ("http", "https"):
            raise ValueError(f"{'proxy-url' if access.proxy else 'HTTPS_PROXY'} must be http:// or https://")
        if url.scheme == "https":
            options["proxy_ssl_context"] = tls_context()
            options["proxy_ssl_context"].load_default_certs()
        login = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
        pool: urllib3.PoolManager = urllib3.ProxyManager(url.url, proxy_headers=login, **options)
    else:
        pool = urllib3.PoolManager(**options)
    pool.pool_classes_by_scheme = {"http": _TimedPool, "https": _TimedTlsPool}
    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)  # only insecure-skip-tls-verify gets here
    return pool


def is_loopback(server: urllib3.util.Url) -> bool:
    return server.host in ("localhost", "[::1]") or _in_network(server, "127.0.0.0/8")


def _proxy_from_environment(server: urllib3.util.Url) -> str:
    """As in kubectl: loopback is never proxied, and NO_PROXY lists domains, addresses and CIDRs."""

    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    def excludes(entry: str) -> bool:
        domain = "." + entry.lstrip("*.")
        hosts = (f".{server.host}", f".{server.host}:{server.port or 443}")
        return entry == "*" or _in_network(server, entry) or any(host.endswith(domain) for host in hosts)

    entries = variable("no_proxy").lower().replace(",", " ").split()
    return "" if is_loopback(server) or any(map(excludes, entries)) else variable(f"{server.scheme}_proxy")


def _in_network(server: urllib3.util.Url, cidr: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address((server.host or "").strip("[]")) in ipaddress.ip_network(cidr, strict=False)
    return False
