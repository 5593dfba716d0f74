"""The agent's HTTP port: a few fixed pages, for the kubelet's probes and for Prometheus.

Anyone on the node's network can reach it, and the process is root. The standard library's servers give each client a
thread or let one client stall the rest, so this one reads nothing but a request line, and bounds all that a client can
use: connections, bytes and time. It runs on asyncio, which structlog loads anyway, and sleeps while nobody calls.
"""

import asyncio
import os
import re
import socket
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, Protocol

import structlog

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
    """A page fetched from another server. Its context ends once it is sent, so the relay can limit pages in memory."""

    path: str

    def page(self, client: str) -> AbstractAsyncContextManager[Page]: ...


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
        self._clients: dict[asyncio.Task[None], str] = {}  # each connection's source address, oldest first
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
        self._loop.close()

    def _run(self) -> None:
        self._loop.run_until_complete(self._serve_until_stopped())

    async def _serve_until_stopped(self) -> None:
        accepting = asyncio.create_task(self._accept())
        await self._stopping.wait()
        tasks = [accepting, *self._clients]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _listen(self) -> socket.socket:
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
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self.port = listener.getsockname()[1]
                log.info("Listening", host=self._host, port=self.port)
                if marker:
                    Path(marker).touch()
                self.listening.set()
                return listener

    async def _accept(self) -> None:
        with await self._listen() as listener:
            while True:
                try:
                    connection, source = await self._loop.sock_accept(listener)
                except OSError:  # out of descriptors, say: the listener stays readable, so don't spin on it
                    await asyncio.sleep(RETRY_SECONDS / 10)
                    continue
                if len(self._clients) >= MAX_CONNECTIONS:
                    self._evict()
                self._admit(connection, source[0])
                await asyncio.sleep(0)  # under a flood accept never waits, and nobody else would get a turn

    def _admit(self, connection: socket.socket, client: str) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            self._clients.pop(task, None)
            connection.close()

        task = asyncio.create_task(self._answer(connection, client))
        task.add_done_callback(forget)
        self._clients[task] = client

    def _evict(self) -> None:
        """Drops the oldest connection of the address that holds the most, so that a flood pushes out only itself."""
        held = Counter(self._clients.values())
        victim = max(self._clients, key=lambda task: held[self._clients[task]])
        del self._clients[victim]
        victim.cancel()

    async def _answer(self, connection: socket.socket, client: str) -> None:
        with suppress(OSError):  # the client went away, or ran out of time
            async with asyncio.timeout(CONNECTION_SECONDS):
                request = b""
                while not END_OF_HEADERS.search(request) and len(request) < MAX_REQUEST_BYTES:
                    if not (more := await self._loop.sock_recv(connection, MAX_REQUEST_BYTES - len(request))):
                        return
                    request += more
                async with self._route(request, client) as page:
                    await self._loop.sock_sendall(connection, _response(page))

    def _route(self, request: bytes, client: str) -> AbstractAsyncContextManager[Page]:
        if not END_OF_HEADERS.search(request):
            return nullcontext(plain(431, "The request is too long."))
        if not (line := REQUEST_LINE.match(request)):
            return nullcontext(plain(400, "This port speaks plain HTTP/1."))
        if line[1] != b"GET":
            return nullcontext(plain(405, "Only GET is served."))
        path = line[2].partition(b"?")[0].decode()
        if self._relay and path == self._relay.path:
            return self._relay.page(client)
        return nullcontext(self._page(path))

    def _page(self, path: str) -> Page:
        if path not in self._pages:
            paths = [*self._pages, self._relay.path] if self._relay else self._pages
            return plain(404, f"No such page. There are: {', '.join(paths)}")
        try:
            return self._pages[path]()
        except Exception:
            log.exception("A page failed", path=path)
            return plain(500, "The page failed: see the agent's log.")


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
