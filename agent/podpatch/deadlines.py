"""HTTP connections whose requests end at a deadline, for the API server's client and for a node's probes.

A socket's timeout limits each wait, so a server that sends one byte a second would never time out. These classes cut
every wait to the time that is left. Only the lookup of a host name is left to the system's limits.
"""

import http.client
import io
import math
import socket
import time
from contextvars import ContextVar
from typing import Any


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.reset(seconds)

    def reset(self, seconds: float, silence: float = math.inf) -> None:
        """`silence` also limits each single wait."""
        self._ends_at, self._silence = time.monotonic() + seconds, silence

    def next_wait(self) -> float:
        left = self._ends_at - time.monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        return min(left, self._silence)


# The deadline of the request that this thread is sending. A pool has no argument that would take it to a connection.
current_deadline: ContextVar[Deadline] = ContextVar("current_deadline")


class _DeadlineReader(io.RawIOBase):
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


class DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), sock))


class DeadlineConnection(http.client.HTTPConnection):
    response_class = DeadlineResponse
    _socket: socket.socket | None = None

    @property
    def sock(self) -> Any:
        return self._socket

    @sock.setter
    def sock(self, sock: socket.socket | None) -> None:
        """A socket is set once it has connected, so a TLS handshake gets only the time that connecting has left."""
        self._socket = sock
        if sock:
            sock.settimeout(min(sock.gettimeout() or math.inf, current_deadline.get().next_wait()))

    def send(self, data: Any) -> None:
        if self.sock:
            self.sock.settimeout(current_deadline.get().next_wait())
        super().send(data)
