"""One HTTP, TCP or gRPC request that ends by a deadline, even if the server sends a byte now and then.

No name is looked up, no redirect is followed and no proxy is used, since any of them could lead somewhere else.
"""

import socket
import ssl

from podpatch.core.pod.checks import ProbeTarget
from podpatch.deadlines import Deadline, DeadlineConnection, current_deadline

TIMEOUT = 2.0
MAX_METRICS = 4 * 1024 * 1024
MAX_ERROR_BODY = 16 * 1024


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def connect(target: ProbeTarget, deadline: Deadline | None = None) -> socket.socket:
    deadline = deadline or Deadline(TIMEOUT)
    with socket.create_connection((target.host, target.port), deadline.next_wait()) as plain:
        plain.settimeout(deadline.next_wait())
        if target.protocol != "https":
            return plain.dup()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # as for the kubelet's probes
        return context.wrap_socket(plain)


def http_get(target: ProbeTarget) -> tuple[int, bytes]:
    """The status, and the body if that is a page of metrics or an error."""
    current_deadline.set(deadline := Deadline(TIMEOUT))
    connection = DeadlineConnection(target.host, target.port)
    with connect(target, deadline) as connection.sock:
        connection.request("GET", target.path, headers=dict(target.headers))
        with connection.getresponse() as response:
            if response.status >= 400:
                return response.status, response.read(MAX_ERROR_BODY)
            is_metrics = target.protocol in ("sync", "metrics")
            return response.status, response.read(MAX_METRICS if is_metrics else 0)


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
    deadline = Deadline(TIMEOUT)
    with connect(target, deadline) as server:
        while True:
            server.settimeout(deadline.next_wait())
            server.sendall(http2.data_to_send())
            if not (size := server.recv_into(buffer)):
                raise ConnectionError("the server closed the connection")
            try:
                received = http2.receive_data(bytes(buffer[:size]))
            except exceptions.H2Error:
                raise ConnectionError("the server does not speak HTTP/2") from None
            body += b"".join(event.data for event in received if isinstance(event, events.DataReceived))
            if any(isinstance(event, events.StreamEnded | events.StreamReset) for event in received):
                return body[5:] == b"\x08\x01"
