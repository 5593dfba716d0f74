"""The type of a program profile: all that podpatch knows of one program. The profiles are in programs/profiles/."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from podpatch.programs.values import Flags


class MetricsAddress(NamedTuple):
    host: str  # as the program binds it, so it may be 0.0.0.0, or a variable such as $(NODE_IP)
    port: int
    certain: bool  # False when the flags can't tell, and host and port are only the program's defaults


class Profile(NamedTuple):
    program: str
    # Other executables that run this program, with flags of their own.
    supervisors: tuple[str, ...] = ()
    # Flags that can't safely be taken away once they are in use, each with a sentence on what dropping it does.
    one_way_flags: Mapping[str, str] = {}
    one_node_at_a_time: bool = False
    # The built-in check: where the metrics show a completed sync. With None, the pod's own probes are the check.
    sync_metrics: Callable[[Flags], MetricsAddress] | None = None
