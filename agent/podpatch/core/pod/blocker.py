"""Why podpatch does not write a manifest now."""

from typing import NamedTuple

from podpatch.core.report import State


class Blocker(NamedTuple):
    state: State  # what the pod is reported as
    reason: str
    asks: str = ""  # the change that the node is ready to start, as soon as the cluster approves it
    brief: bool = False  # it ends within seconds, so it is not worth a restart onto other patches
    until: float = 0  # when it ends at the latest, in seconds since boot, if that is known; for a countdown
    name: str = ""  # of its file in blockers/, filled in by the gate
