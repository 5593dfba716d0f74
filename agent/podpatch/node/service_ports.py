"""Bare TCP connections to Services, made side by side. Nothing is sent, and nothing is read."""

import errno
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from podpatch.core.network import ServicePort
from podpatch.errors import Refusal
from podpatch.node import addresses
from podpatch.patch.health import parse_check

# Long enough for one lost SYN, which the kernel sends again after a second.
TIMEOUT = 1.5


def open_ports(ports: Sequence[ServicePort]) -> frozenset[ServicePort]:
    """Those that take a connection."""
    found, deadline = set(), time.monotonic() + TIMEOUT
    with ExitStack() as sockets, selectors.DefaultSelector() as selector:
        for port in ports:
            with suppress(OSError, Refusal):
                host = port.cluster_ip or addresses.node_ip()
                is_ipv6 = ":" in host
                # An address that no patch may check, such as a link-local one, is not tried for a Service either.
                parse_check(f"tcp://[{host}]:{port.port}" if is_ipv6 else f"tcp://{host}:{port.port}")
                connection = sockets.enter_context(socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET))
                connection.setblocking(False)
                if connection.connect_ex((host, port.port)) in (0, errno.EINPROGRESS):
                    selector.register(connection, selectors.EVENT_WRITE, (port, connection))
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                port, connection = key.data
                selector.unregister(connection)
                if connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0:
                    found.add(port)
    return frozenset(found)
