"""The agent's HTTP port: a few fixed pages, for the kubelet's probes and for Prometheus.

Anyone on the node's network can reach it, and the process is root. The standard library's servers give each client a
thread or let one client stall the rest, so this one reads nothing but a request line, and bounds all that a client can
use: connections, bytes and time. It sleeps while nobody calls. asyncio would take 1.7 MiB more on every node.
"""

import os
import re
import selectors
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, Protocol

import structlog

from podpatch.deadlines import Deadline
from podpatch.names import LISTENING_VARIABLE

log = structlog.get_logger()

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 8 * 1024
SEND_BUFFER_BYTES = 32 * 1024
CONNECTION_SECONDS = 10.0
RETRY_SECONDS = 1.0

REQUEST_LINE = re.compile(rb"([A-Z]+) (/[!-~]*) HTTP/1\.[01]\r?\n")
END_OF_HEADERS = re.compile(rb"\n\r?\n")


class Page(NamedTuple):
    status: int
    content_type: str
    body: bytes


def plain(status: int, text: str) -> Page:
    return Page(status, "text/plain; charset=utf-8", f"{text}\n".encode())


class Relayed(Protocol):
    """A page fetched from another server."""

    path: str

    def admit(self, client: str) -> Page | None:
        """Either the page that turns this client away, or None, after which `page` must be called once."""

    def page(self) -> AbstractContextManager[Page]:
        """Blocks. Its context ends once the page is sent, so the relay can limit the pages in memory."""


@dataclass
class _Client:
    address: str
    deadline: Deadline
    request: bytes = b""
    unsent: bytes = b""


class Server:
    """Serves from a thread of its own. The functions in `pages` are called there, and must not block."""

    def __init__(
        self, address: tuple[str, int], pages: Mapping[str, Callable[[], Page]], relay: Relayed | None = None
    ) -> None:
        self.listening = threading.Event()
        self.port = address[1]  # the real one once `listening` is set, if 0 was asked for
        self._host = address[0]
        self._pages = pages
        self._relay = relay
        self._clients: dict[socket.socket, _Client] = {}  # oldest first
        self._selector = selectors.DefaultSelector()
        self._stop_sender, self._stop_receiver = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop_sender.close()
        self._thread.join()

    def _run(self) -> None:
        with self._selector, self._stop_receiver:
            self._selector.register(self._stop_receiver, selectors.EVENT_READ)
            if listener := self._listen():
                with listener:
                    self._serve(listener)
            for connection in list(self._clients):
                self._close(connection)

    def _listen(self) -> socket.socket | None:
        """None if the server was stopped before it got the port."""
        # On the host's network, a probe may be answered by whoever else has the port, such as a second agent.
        marker = os.environ.get(LISTENING_VARIABLE)
        if marker:
            Path(marker).unlink(missing_ok=True)
        last_error = ""
        while True:
            try:
                listener = _listener(self._host, self.port)
            except (OSError, UnicodeError) as error:
                if str(error) != last_error:
                    last_error = str(error)
                    log.warning("Can't listen, and will keep trying", host=self._host, port=self.port, error=last_error)
                if self._selector.select(RETRY_SECONDS):
                    return None
            else:
                self.port = listener.getsockname()[1]
                log.info("Listening", host=self._host, port=self.port)
                if marker:
                    Path(marker).touch()
                self.listening.set()
                return listener

    def _serve(self, listener: socket.socket) -> None:
        self._selector.register(listener, selectors.EVENT_READ)
        while True:
            until_next_deadline = self._close_expired()
            ready = {key.fileobj for key, _ in self._selector.select(until_next_deadline)}
            if self._stop_receiver in ready:
                return
            for connection in [connection for connection in self._clients if connection in ready]:
                self._advance(connection)
            if listener in ready:
                self._accept(listener)

    def _close_expired(self) -> float | None:
        """Returns the time that the oldest of the other connections has left."""
        for connection, client in list(self._clients.items()):
            try:
                return client.deadline.next_wait()
            except TimeoutError:
                self._close(connection)
        return None

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, source = listener.accept()
        except OSError:  # out of descriptors, say: the listener stays readable, so don't spin on it
            time.sleep(RETRY_SECONDS / 100)
            return
        if len(self._clients) >= MAX_CONNECTIONS:
            self._evict()
        connection.setblocking(False)
        self._clients[connection] = _Client(source[0], Deadline(CONNECTION_SECONDS))
        self._selector.register(connection, selectors.EVENT_READ)

    def _evict(self) -> None:
        """Drops the oldest connection of the address that holds the most, so that a flood pushes out only itself."""
        held = Counter(client.address for client in self._clients.values())
        self._close(max(self._clients, key=lambda connection: held[self._clients[connection].address]))

    def _close(self, connection: socket.socket) -> None:
        self._release(connection)
        connection.close()

    def _release(self, connection: socket.socket) -> None:
        del self._clients[connection]
        self._selector.unregister(connection)

    def _advance(self, connection: socket.socket) -> None:
        client = self._clients[connection]
        try:
            if client.unsent:
                self._send(connection, client)
            else:
                self._receive(connection, client)
        except BlockingIOError:
            pass  # it only seemed ready
        except OSError:
            self._close(connection)

    def _send(self, connection: socket.socket, client: _Client) -> None:
        client.unsent = client.unsent[connection.send(client.unsent) :]
        if not client.unsent:
            self._close(connection)

    def _receive(self, connection: socket.socket, client: _Client) -> None:
        if not (more := connection.recv(MAX_REQUEST_BYTES - len(client.request))):
            raise ConnectionError("the client went away")
        client.request += more
        is_complete = END_OF_HEADERS.search(client.request) or len(client.request) == MAX_REQUEST_BYTES
        if is_complete and (page := self._route(connection, client)):
            client.unsent = _response(page)
            self._selector.modify(connection, selectors.EVENT_WRITE)

    def _route(self, connection: socket.socket, client: _Client) -> Page | None:
        """None if another thread has taken over the connection."""
        if not END_OF_HEADERS.search(client.request):
            return plain(431, "The request is too long.")
        if not (line := REQUEST_LINE.match(client.request)):
            return plain(400, "This port speaks plain HTTP/1.")
        if line[1] != b"GET":
            return plain(405, "Only GET is served.")
        path = line[2].partition(b"?")[0].decode()
        if not self._relay or path != self._relay.path:
            return self._page(path)
        if refusal := self._relay.admit(client.address):
            return refusal
        self._release(connection)
        arguments = (self._relay, connection, client.deadline)
        threading.Thread(target=_send_relayed, args=arguments, name="relay", daemon=True).start()
        return None

    def _page(self, path: str) -> Page:
        if path not in self._pages:
            paths = [*self._pages, self._relay.path] if self._relay else self._pages
            return plain(404, f"No such page. There are: {', '.join(paths)}")
        try:
            return self._pages[path]()
        except Exception:
            log.exception("A page failed", path=path)
            return plain(500, "The page failed: see the agent's log.")


def _send_relayed(relay: Relayed, connection: socket.socket, deadline: Deadline) -> None:
    with connection, relay.page() as page, suppress(OSError):  # the client went away, or ran out of time
        connection.settimeout(deadline.next_wait())
        connection.sendall(_response(page))


def _listener(host: str, port: int) -> socket.socket:
    """No host, or ::, is every address of both families."""
    both = host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=both)
    listener.setblocking(False)
    # The kernel keeps a connection until its first bytes come, so a probe is answered before it could be evicted.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, int(CONNECTION_SECONDS))
    # Connections inherit these two, which bound what the kernel holds for a client that never reads, and for how long.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(CONNECTION_SECONDS * 1000))
    return listener


def _response(page: Page) -> bytes:
    head = (
        f"HTTP/1.1 {page.status} {HTTPStatus(page.status).phrase}\r\n"
        f"Content-Type: {page.content_type}\r\n"
        f"Content-Length: {len(page.body)}\r\n"
        "Allow: GET\r\n"
        "X-Content-Type-Options: nosniff\r\n"
        "Connection: close\r\n\r\n"
    )
    return head.encode() + page.body
