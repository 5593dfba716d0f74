"""How to run each control-plane program beside the live one, so that it reads all its settings and touches nothing.

The runs serve on a loopback port of their own, and their mounts are read-only: see core/pod/preflight_pod.py.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

NO_ETCD = "unix:///podpatch-preflight-has-no-etcd"
NO_API_SERVER = "https://127.0.0.1:1"

# How these programs report the error that they exit on: klog's text and JSON, a bad flag, klog.Fatal, and a panic.
_EXIT = re.compile(
    r'"command failed"(?: err=|,"err":)("(?:[^"\\]|\\.)*"|.*)|^Error: (.*)|^F[0-9]{4} [^]]*\] (.*)|^(panic: .*)'
)


class Preflight(NamedTuple):
    flags: Mapping[str, str | None]  # None removes one
    accepted: str  # what it logs once it has accepted its settings
    log_flags: tuple[str, ...] = ()  # each names a file that it writes, and takes - for its standard output


PREFLIGHTS = {
    # It reads its settings and files, and then waits for etcd for 20 s. It serves no request before that.
    "kube-apiserver": Preflight(
        flags={"etcd-servers": NO_ETCD, "etcd-servers-overrides": None, "debug-socket-path": None},
        accepted="Using reconciler",
        log_flags=("audit-log-path",),
    ),
    # It builds its plugins, writes its configuration and exits, before any election. Its one request asks
    # which API for Events there is. --master would stop that too, but hide a configuration that names no kubeconfig.
    "kube-scheduler": Preflight(
        flags={"write-config-to": "/dev/null", "authentication-skip-lookup": "true"},
        accepted="Wrote configuration",
    ),
    # --master overrides the server in its kubeconfig, so it can win no election and starts no controller.
    "kube-controller-manager": Preflight(
        flags={"master": NO_API_SERVER, "authentication-skip-lookup": "true"},
        accepted="Serving securely",
    ),
}


def exit_message(log: Sequence[str]) -> str:
    """The error that the program says it exits on, if it says so. Its other errors are routine in a preflight."""
    for number, line in enumerate(log):
        if found := _EXIT.search(line):
            message = next(group for group in found.groups() if group is not None)
            if message == "<":  # klog indents a value of several lines below it
                indented = takewhile(lambda later: later.startswith("\t"), log[number + 1 :])
                return " ".join(map(str.strip, indented))
            return message[1:-1].replace('\\"', '"') if re.fullmatch('".*"', message) else message
    return ""
