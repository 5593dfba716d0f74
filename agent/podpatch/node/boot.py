"""This boot of this node: its id, a clock that runs through it without a jump, and the size of the machine."""

import os
import re
import socket
import time
from contextlib import suppress
from pathlib import Path

_SO_NETNS_COOKIE = 71  # Linux 5.14
_KUBELET_CONFIG = Path("/var/lib/kubelet/config.yaml")  # where kubeadm puts it
_DEFAULT_MAX_PODS = 110


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def booted_at() -> float:
    """By the wall clock, as it is set now."""
    return time.time() - uptime()


def boot_id() -> str:
    kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    # A node that is itself a container, as under kind, keeps its kernel when it reboots, but not its network.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as any_socket:
        return f"{kernel}/{any_socket.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8).hex()}"
    return kernel


def capacity() -> dict[str, str]:
    """This machine's processors and memory, which stand in for status.allocatable when there is no Node to read."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {"cpu": str(os.sysconf("SC_NPROCESSORS_CONF")), "memory": str(memory)}


def max_pods() -> int:
    """The kubelet's limit, for when there is no Node to read it from."""
    with suppress(OSError):
        if setting := re.search(rb"""\bmaxPods["']?: *([1-9][0-9]{0,8})\b""", _KUBELET_CONFIG.read_bytes()):
            return int(setting[1])
    return _DEFAULT_MAX_PODS
