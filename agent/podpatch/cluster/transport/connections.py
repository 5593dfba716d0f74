"""The pool of connections to the API server: direct or through a proxy, and with a deadline on every request."""

import contextlib
import http.client
import ipaddress
import os
import time
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from podpatch.cluster.transport.access import Access, tls_context
from podpatch.deadlines import DeadlineConnection, DeadlineResponse

MAX_IDLE_SECONDS = 15.0
MAX_IDLE_CONNECTIONS = 8


class _UpgradableResponse(DeadlineResponse):
    def begin(self) -> None:
        super().begin()
        if self.status == http.client.SWITCHING_PROTOCOLS:  # the WebSocket frames that follow are read as the body
            self.length, self.will_close = None, True


class _TimedConnection(DeadlineConnection, HTTPConnection):
    response_class = _UpgradableResponse
    _used_at = 0.0

    @property
    def is_connected(self) -> bool:
        """A load balancer or NAT may forget an idle connection silently, and that would look like a hung server."""
        return time.monotonic() - self._used_at < MAX_IDLE_SECONDS and super().is_connected

    def send(self, data: Any) -> None:
        self._used_at = time.monotonic()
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
