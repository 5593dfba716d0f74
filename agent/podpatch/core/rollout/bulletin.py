"""When a node's report is worth a write. Much of the control plane watches every Node, so writes are kept few."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from podpatch.core.cluster_view import Switch
from podpatch.core.report import FAILURES, IN_PROGRESS, NodeReport
from podpatch.core.rollout.annotations import ReportAnnotation, read_report, write_report
from podpatch.core.rollout.condition import Event, condition_of, events_between
from podpatch.core.rollout.spread import share
from podpatch.core.rollout.timers import Allowance, Timers
from podpatch.core.rollout.views import NodeView
from podpatch.names import REPORT_ANNOTATION

# How long a state on the way must last to be written, and how long if the Node says "on the way" already.
BRIEF_SECONDS = 3.0
PROGRESS_SECONDS = 60.0


class Bulletin(NamedTuple):
    annotation: str
    condition: dict[str, str]
    events: tuple[Event, ...]


class Bulletins:
    def __init__(self, node: str, patches_digest: str, spread: float, timers: Timers) -> None:
        self.allowance = Allowance()
        self._digest = patches_digest
        self._hush = share(node) * spread / 3
        self._timers = timers
        self._news: Hashable = None
        self._quiet_until = -math.inf
        self._marked_while_uninstalling = False

    def hear(self, news: Hashable) -> None:
        """What every node learns at the same moment. They answer it one after another."""
        if self._news not in (None, news):
            self._quiet_until = self._timers.now + self._hush
        self._news = news

    def next_write(self, report: NodeReport, node: NodeView, switch: Switch | None, stamp: str) -> Bulletin | None:
        text = write_report(ReportAnnotation(boot_id=node.boot_id, patches=self._digest, report=report))
        stored_text = node.annotations.get(REPORT_ANNOTATION)
        condition = condition_of(report)
        uninstalling = switch == Switch.UNINSTALL
        self._marked_while_uninstalling = uninstalling and (self._marked_while_uninstalling or bool(stored_text))
        if text == stored_text and (uninstalling or condition.is_in(node.condition)):
            return None
        if self._marked_while_uninstalling and not stored_text:
            return None  # `uninstall` has removed it

        stored = read_report(node.annotations) or ReportAnnotation()
        waited = True
        if _is_in_passing(report):
            current = (stored.boot_id, stored.patches, stored.report.switch) == (
                node.boot_id,
                self._digest,
                report.switch,
            )
            told = current and _is_in_passing(stored.report)
            waited = self._timers.lasted(("in passing", told), PROGRESS_SECONDS if told else BRIEF_SECONDS)
        if not (
            waited and self._timers.reached(max(self.allowance.free_at, -math.inf if node.gated else self._quiet_until))
        ):
            return None
        before = stored.report if stored.boot_id == node.boot_id else NodeReport()
        events = () if uninstalling else tuple(events_between(before, report))
        return Bulletin(text, condition.replacing(node.condition, stamp), events)


def _is_in_passing(report: NodeReport) -> bool:
    """Nothing has gone wrong, and the node is not there yet."""
    states = {pod.state for pod in report.pods}
    return not report.problem and not states & FAILURES and (bool(states & IN_PROGRESS) or not report.settled)
