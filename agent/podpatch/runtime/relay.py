"""kube-proxy's metrics page, relayed from the node's loopback, where providers keep it, to where Prometheus can reach.

That port also serves kube-proxy's configuration and, if switched on, its profiler and log level. So the request to it
is a constant: nothing that a client sends is passed on.
"""

import http.client
import io
import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from podpatch.deadlines import Deadline
from podpatch.runtime.server import Page, plain

TARGET = ("127.0.0.1", 10249)
MAX_SCRAPES = 4
MAX_PAGE_BYTES = 1024 * 1024
FETCH_SECONDS = 5.0

FORMAT = "text/plain; version=0.0.4"
REQUEST = f"GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: {FORMAT}\r\nConnection: close\r\n\r\n".encode()


class Relay:
    path = "/kube-proxy/metrics"

    def __init__(self, allowed: Sequence[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> None:
        """With no network in `allowed`, any client may scrape."""
        self._allowed = allowed
        self._scrapes = threading.BoundedSemaphore(MAX_SCRAPES)

    def allows(self, client: str) -> bool:
        address = ipaddress.ip_address(client)
        if isinstance(address, ipaddress.IPv6Address):
            address = address.ipv4_mapped or address  # how a socket of both families shows an IPv4 client
        return not self._allowed or any(address in network for network in self._allowed)

    def admit(self, client: str) -> Page | None:
        if not self.allows(client):
            return plain(403, f"{client} is in none of the networks given with --relay-allow.")
        if not self._scrapes.acquire(blocking=False):
            return plain(503, "Too many scrapes at once.")
        return None

    @contextmanager
    def page(self) -> Iterator[Page]:
        try:
            yield _scrape()
        finally:
            self._scrapes.release()


def _scrape() -> Page:
    """The whole page or an error, never a part: Prometheus would mark the missing series as stale."""
    try:
        answer = _fetch()
        if len(answer) > MAX_PAGE_BYTES:
            return plain(502, f"kube-proxy's page is longer than {MAX_PAGE_BYTES} bytes.")
        response = http.client.HTTPResponse(_Received(answer))  # type: ignore[arg-type]
        response.begin()
        if response.status != 200:
            return plain(502, f"kube-proxy answered with status {response.status}.")
        return Page(200, f"{FORMAT}; charset=utf-8", response.read())
    except TimeoutError:
        return plain(504, f"kube-proxy did not answer within {FETCH_SECONDS:g} s.")
    except OSError:
        return plain(502, f"kube-proxy does not answer at {TARGET[0]}:{TARGET[1]}.")
    except (http.client.HTTPException, ValueError, OverflowError):
        return plain(502, "kube-proxy's answer is cut short, or is not HTTP.")


def _fetch() -> bytes:
    """Stops reading as soon as the answer is too long."""
    deadline, answer = Deadline(FETCH_SECONDS), bytearray()
    with socket.create_connection(TARGET, deadline.next_wait()) as connection:
        connection.sendall(REQUEST)
        while len(answer) <= MAX_PAGE_BYTES:
            connection.settimeout(deadline.next_wait())
            if not (more := connection.recv(64 * 1024)):
                break
            answer += more
    return bytes(answer)


class _Received(io.BytesIO):
    """Bytes that http.client can parse in place of a socket's."""

    def makefile(self, mode: str) -> io.BytesIO:
        return self
