"""One HTTP, TCP or gRPC request that ends by a deadline, even if the server sends a byte now and then.

No name is looked up, no redirect is followed and no proxy is used, since any of them could lead somewhere else.
"""

import http.client
import socket
import ssl
import time
from typing import Any

from podpatch.core.pod.checks import ProbeTarget

TIMEOUT = 2.0
MAX_METRICS = 4 * 1024 * 1024
MAX_ERROR_BODY = 16 * 1024


class _DeadlineSocket(socket.socket):
    """A socket's timeout is for each read. This one's is for all of them together."""

    deadline: float

    def recv_into(self, *args: Any, **kwargs: Any) -> int:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self.settimeout(left)
        return super().recv_into(*args, **kwargs)


class _DeadlineTlsSocket(_DeadlineSocket, ssl.SSLSocket):
    pass


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def connect(target: ProbeTarget) -> socket.socket:
    deadline = time.monotonic() + TIMEOUT
    connection = _DeadlineSocket(fileno=socket.create_connection((target.host, target.port), TIMEOUT).detach())
    connection.settimeout(TIMEOUT)
    if target.protocol == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # as for the kubelet's probes
        context.sslsocket_class = _DeadlineTlsSocket
        connection = context.wrap_socket(connection)  # type: ignore[assignment]
    connection.deadline = deadline
    return connection


def http_get(target: ProbeTarget) -> tuple[int, bytes]:
    """The status, and the body if that is a page of metrics or an error."""
    connection = http.client.HTTPConnection(target.host, target.port)
    with connect(target) as connection.sock:
        connection.request("GET", target.path, headers=dict(target.headers))
        with connection.getresponse() as response:
            is_metrics = target.protocol in ("sync", "metrics")
            limit = MAX_ERROR_BODY if response.status >= 400 else MAX_METRICS if is_metrics else 0
            return response.status, response.read(limit)


def grpc_is_serving(target: ProbeTarget) -> bool:
    """grpc.health.v1, whose two messages have one field each: too little to be worth a gRPC library's memory."""
    from h2 import connection, events, exceptions

    service = target.path.encode()[:127]
    request = bytes([0x0A, len(service)]) + service
    pseudo = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": "/grpc.health.v1.Health/Check"}
    http2, body, buffer = connection.H2Connection(), b"", bytearray(16 * 1024)
    http2.initiate_connection()
    http2.send_headers(1, [*pseudo.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    http2.send_data(1, b"\0" + len(request).to_bytes(4) + request, end_stream=True)
    with connect(target) as server:
        while True:
            server.sendall(http2.data_to_send())
            if not (size := server.recv_into(buffer)):
                raise ConnectionError("the server closed the connection")
            try:
                received = http2.receive_data(bytes(buffer[:size]))
            except exceptions.H2Error:
                raise ConnectionError("the server does not speak HTTP/2") from None
            body += b"".join(it.data for it in received if isinstance(it, events.DataReceived))
            if any(isinstance(it, events.StreamEnded | events.StreamReset) for it in received):
                return body[5:] == b"\x08\x01"
