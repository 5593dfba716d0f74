"""The hub's HTTP server: the front page, and `/NODE/...` passed to that node's pod through the API server."""

import ipaddress
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import chain
from typing import Any
from urllib.parse import unquote

import msgspec

from podpatch.cluster.operator.description import read_description
from podpatch.cluster.operator.fleet import NodeNotFound
from podpatch.cluster.transport.api import Api
from podpatch.cluster.transport.errors import NoRights
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.terminal import natural_key, one_line
from podpatch.errors import Refusal
from podpatch.hub.addresses import Route, is_allowed_host, parse_route, rewrite_links
from podpatch.hub.front_page import front_page
from podpatch.hub.node_page import node_links, node_page
from podpatch.hub.overview import Overview, read_overview
from podpatch.hub.page import CONTENT_SECURITY_POLICY, Body, Viewer, node_url, page
from podpatch.hub.pods import ProxyTarget, pod_on, proxy_path

MAX_CONNECTIONS = 128
WAIT_SECONDS = 60.0  # for each read or write, at either end
OVERVIEW_SECONDS = 2.0  # how long the front page's data is cached
MAX_REWRITTEN_BYTES = 4 * 1024 * 1024  # of a pod's HTML page. The rest is passed on with its links as they are

# The only headers that are forwarded. In particular no cookie, credential, Impersonate or Upgrade header is.
REQUEST_HEADERS = ("Accept", "Accept-Language", "Range", "If-Range")
RESPONSE_HEADERS = ("Content-Type", "Content-Disposition", "Content-Encoding", "Content-Range", "ETag", "Last-Modified")
# A pod's page is served from the hub's origin. This Content-Security-Policy gives it an origin of its own, and stops
# its scripts and forms, so that it can't make requests with the user's rights.
SANDBOX = "sandbox; default-src 'self' 'unsafe-inline' data:"
MAX_STATUS_BYTES = 64 * 1024


class Hub(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self, address: tuple[str, int], api: Api, target: ProxyTarget, suggest: Suggestions, hosts: Collection[str] = ()
    ) -> None:
        self.api = api
        self.target = target
        self._suggest = suggest
        self.hosts = {host.lower() for host in (*hosts, address[0])}
        self._connection_slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._reading = threading.Lock()
        self._latest: Overview | Refusal | None = None
        self._stale_at = 0.0
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _HubHandler)
        except (OSError, TypeError) as error:  # TypeError: a host name that can't be encoded
            cause = getattr(error, "strerror", None) or error
            raise Refusal(
                f"can't listen on {address[0]}:{address[1]}: {cause}", "Choose another with --listen."
            ) from None
        host, port = self.socket.getsockname()[:2]
        self.loopback = ipaddress.ip_address(host).is_loopback
        self.url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

    @property
    def viewer(self) -> Viewer:
        return Viewer(self.loopback, self._suggest if self.loopback else Suggestions())

    def overview(self) -> Overview:
        """Cached briefly, because reading it lists every node.

        Requests that waited for a read share its failure too. Otherwise each would wait out a timeout in turn, and a
        hung API server would use up the hub's connections.
        """
        asked_at = time.monotonic()
        with self._reading:
            if self._latest is None or asked_at >= self._stale_at:
                try:
                    self._latest = read_overview(self.api, self.target, self.viewer)
                    self._stale_at = time.monotonic() + OVERVIEW_SECONDS
                except Refusal as refusal:
                    self._latest, self._stale_at = refusal, time.monotonic()
            if isinstance(self._latest, Refusal):
                raise self._latest
            return self._latest

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Closes any connection beyond MAX_CONNECTIONS."""
        return self._connection_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._connection_slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that disconnects is not an error
            super().handle_error(request, client_address)


class _HubHandler(BaseHTTPRequestHandler):
    server: Hub
    protocol_version = "HTTP/1.1"
    timeout = WAIT_SECONDS
    disable_nagle_algorithm = True
    response_started = False

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: a query may hold a secret, and the API server's audit log already has each request."""

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not is_allowed_host(hosts[0], loopback=self.server.loopback, names=self.server.hosts):
            return self._send_text(
                HTTPStatus.FORBIDDEN, f"The Host {hosts} is not the hub's. If it is yours, use --allow-host."
            )
        try:
            route = parse_route(self.path)
        except Refusal as refusal:
            return self._send_text(HTTPStatus.BAD_REQUEST, str(refusal))
        try:
            self._serve(route)
        except Refusal as refusal:
            if not self.response_started:  # otherwise the missing last chunk tells the client of the failure
                self._send_failure(route, refusal)
        return None

    do_HEAD = do_GET

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        if code == HTTPStatus.NOT_IMPLEMENTED:  # the base class's answer to any other method
            self._send_text(HTTPStatus.METHOD_NOT_ALLOWED, "The hub takes only GET and HEAD.", {"Allow": "GET, HEAD"})
        else:
            self._send_text(code, HTTPStatus(code).phrase)

    def _serve(self, route: Route) -> None:
        hub = self.server
        if node := self._described_node(route):
            self._describe(node, route)
        elif not route.node:
            self._send_page(HTTPStatus.OK, route, front_page(hub.overview(), hub.target, hub.viewer))
        elif hub.target.is_podpatch and not route.path:
            self._send_text(HTTPStatus.FOUND, f"See ?node={route.node}", {"Location": node_url(unquote(route.node))})
        elif (pod := pod_on(hub.api, hub.target, route.node)) is None:
            self._list_known_nodes(route, f"No node '{route.node}' has a pod of {hub.target}.", "These do:")
        elif not route.path:
            self._send_text(HTTPStatus.FOUND, f"See {route.node}/", {"Location": f"./{route.node}/{route.query}"})
        else:
            self._proxy_to_pod(proxy_path(hub.target, pod), route)

    def _describe(self, node: str, route: Route) -> None:
        hub, read_at = self.server, datetime.now(UTC)
        try:
            description = read_description(hub.api, node, hub.viewer.suggest)
        except NodeNotFound:
            notice = f"The cluster has no node '{one_line(node)}'."
            self._list_known_nodes(route._replace(query=""), notice, f"These have a pod of {hub.target}:")
        else:
            self._send_page(HTTPStatus.OK, route, node_page(description, hub.viewer, read_at))

    def _described_node(self, route: Route) -> str:
        return route.described_node if self.server.target.is_podpatch else ""

    @property
    def _wants_html(self) -> bool:
        return "text/html" in self.headers.get("Accept", "")

    def _list_known_nodes(self, route: Route, notice: str, heading: str) -> None:
        hub = self.server
        overview = hub.overview()
        if self._wants_html:
            body = front_page(overview, hub.target, hub.viewer, route.front_page_url)
            self._send_page(HTTPStatus.NOT_FOUND, route, body, notice)
        else:
            known = sorted(
                (node.name for group in overview.groups for node in group.nodes if node.has_pod), key=natural_key
            )
            self._send_text(HTTPStatus.NOT_FOUND, "\n".join([f"{notice} {heading}", *known]) if known else notice)

    def _send_failure(self, route: Route, refusal: Refusal) -> None:
        """A browser that asked for one of the hub's own pages gets the error in a page, whose script keeps retrying."""
        status = HTTPStatus.FORBIDDEN if isinstance(refusal, NoRights) else HTTPStatus.BAD_GATEWAY
        if route.node or not self._wants_html:
            self._send_text(status, str(refusal))
        else:
            node = self._described_node(route)
            links = node_links(node) if node else None
            self._send_page(status, route, Body("No data", links, error=str(refusal)))

    def _proxy_to_pod(self, proxy: str, route: Route) -> None:
        sent = _forwarded(self.headers.get, REQUEST_HEADERS) | {"Accept-Encoding": "identity"}
        with self.server.api.stream(
            self.command, proxy + route.path + route.query, headers=sent, timeout=WAIT_SECONDS, check=False
        ) as response:
            headers = _forwarded(response.headers.get, RESPONSE_HEADERS)
            if location := response.headers.get("Location"):
                headers["Location"] = rewrite_links(location.encode(), proxy, route).decode("latin-1")
            body = response.iter_raw()
            if response.status_code >= HTTPStatus.BAD_REQUEST and self._wants_html:
                start = _read_ahead(body, MAX_STATUS_BYTES)
                if message := _api_servers_message(start):
                    self._send_text(
                        response.status_code, f"The API server did not pass this on to {route.node}: {message}"
                    )
                    return
                body = chain([start], body)
            if headers.get("Content-Type", "").startswith("text/html") and "Content-Encoding" not in headers:
                start = _read_ahead(body, MAX_REWRITTEN_BYTES)
                body = chain([rewrite_links(start, proxy, route)], body)
            self._send(response.status_code, headers, body)

    def _send_text(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        self._send(status, {"Content-Type": "text/plain; charset=utf-8", **(headers or {})}, [f"{text}\n".encode()])

    def _send_page(self, status: int, route: Route, body: Body, notice: str = "") -> None:
        hub, node, root = self.server, self._described_node(route), route.front_page_url
        cluster, url = hub.viewer.if_loopback(hub.api.name), node_url(node) if node else root
        html = page(body, heading=str(hub.target), cluster=cluster, root=root, refresh_url=url, notice=notice)
        headers = {"Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": CONTENT_SECURITY_POLICY}
        self._send(status, headers, [html.encode()])

    def _send(self, status: int, headers: Mapping[str, str], body: Iterable[bytes]) -> None:
        has_body = self.command != "HEAD" and status not in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
        chunked = has_body and self.request_version == "HTTP/1.1"
        always = {
            "Content-Security-Policy": SANDBOX,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
            "Connection": "close",
        }
        self.response_started = True
        self.send_response_only(status)
        for name, value in {**always, **headers, **({"Transfer-Encoding": "chunked"} if chunked else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, body if has_body else ()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")


def _forwarded(header: Callable[[str], str | None], names: Iterable[str]) -> dict[str, str]:
    return {name: value for name in names if (value := header(name)) and value.isascii() and value.isprintable()}


def _api_servers_message(body: bytes) -> str:
    """Empty unless the body is a Status, which is how the API server refuses to proxy."""
    try:
        status = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return ""
    return (
        one_line(str(status.get("message", ""))) if isinstance(status, dict) and status.get("kind") == "Status" else ""
    )


def _read_ahead(chunks: Iterator[bytes], limit: int) -> bytes:
    start = bytearray()
    while len(start) < limit and (chunk := next(chunks, None)) is not None:
        start += chunk
    return bytes(start)
