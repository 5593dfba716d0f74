"""This node's own addresses. A manifest's probe may name any host, and podpatch runs only those on this node."""

import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from podpatch.patch.health import NODE_IP

_SIOCGIFADDR = 0x8915


def is_own(host: str) -> bool:
    """Whether the host is this node. Names other than localhost are never looked up, and count as another host."""
    if host in ("", "localhost", NODE_IP):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified or address in map(ipaddress.ip_address, _interfaces())


def node_ip() -> str:
    """As the DaemonSet passes it on. Without a DaemonSet: the first address that is not loopback."""
    return os.environ.get("NODE_IP") or next(iter(not_loopback()), "127.0.0.1")


def not_loopback() -> tuple[str, ...]:
    return tuple(address for address in _interfaces() if not ipaddress.ip_address(address).is_loopback)


def to_try(host: str) -> Iterator[str]:
    """The addresses to connect to, in order, for the host of a probe or of a bind address."""
    if host == "localhost":
        yield from ("127.0.0.1", "::1")
    elif host == NODE_IP and os.environ.get("NODE_IP"):
        yield os.environ["NODE_IP"]
    elif host == NODE_IP:
        yield from not_loopback() or ["127.0.0.1"]
    elif not host:
        # The kubelet would probe the node's IP. Outside a DaemonSet that is not known, so try every address.
        yield "127.0.0.1"
        yield from (address for address in _interfaces() if address != "127.0.0.1")
    else:
        yield {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _interfaces() -> Iterator[str]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no address
                answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                if name != "kube-ipvs0":  # Service addresses, which lead off the node
                    yield socket.inet_ntoa(answer[20:24])
    with suppress(FileNotFoundError), open("/proc/net/if_inet6") as table:  # noqa: PTH123
        for address, *_, name in map(str.split, table):
            if not address.startswith("fe80") and name != "kube-ipvs0":
                yield str(ipaddress.IPv6Address(int(address, 16)))
