"""Why podpatch does not write a manifest now."""

from typing import NamedTuple

from podpatch.core.cluster_view import WaitKind
from podpatch.core.report import State


class Blocker(NamedTuple):
    """A pod's report is made from these fields, so pod_report.py uses the type for any state and reason."""

    state: State  # what the pod is reported as
    reason: str
    asks: str = ""  # the change key (or REVERT) for which the node asks the cluster's approval
    brief: bool = False  # it ends within seconds, so the pod is not restarted onto its last good patches meanwhile
    until: float = 0  # when it ends at the latest, in seconds since boot, if that is known; for a countdown
    wait: WaitKind | None = None  # set if the node waits for the rollout
    name: str = ""  # of its rule, filled in by the gate
