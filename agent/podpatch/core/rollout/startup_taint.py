"""When a new node loses its startup taint."""

from podpatch.core.cluster_view import WaitKind
from podpatch.core.report import IN_PROGRESS, NodeReport, PodReport

TAINT_SECONDS = 300  # the longest that a node stays tainted, since many such nodes can stop the autoscaler

_LONG_WAITS = (WaitKind.FREEZE, WaitKind.STAGE, WaitKind.WINDOW)


def can_take_work(report: NodeReport) -> bool:
    return report.settled or (bool(report.pods) and all(map(_is_good_enough, report.pods)))


def _is_good_enough(pod: PodReport) -> bool:
    """A pod that waits for the rollout will do if it runs earlier patches.

    If there are none, the node waits for the desired ones, unless that could take longer than it may stay tainted.
    """
    if not pod.stable or pod.state not in IN_PROGRESS:
        return pod.stable
    if pod.wait in (None, WaitKind.LEDGER):
        return False
    if pod.fallback:
        return pod.fallback_outcome is not None
    return pod.wait in _LONG_WAITS or (pod.wait is WaitKind.CANARY and pod.trial_seconds > TAINT_SECONDS)
