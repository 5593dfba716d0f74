"""When to write a node's report. Much of the control plane watches every Node, so writes are kept few."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from podpatch import __version__
from podpatch.core.cluster_view import Switch
from podpatch.core.report import FAILURES, IN_PROGRESS, NodeReport
from podpatch.core.rollout.condition import NodeEvent, condition_of, events_between
from podpatch.core.rollout.report_annotation import ReportAnnotation, read_report, write_report
from podpatch.core.rollout.timers import RateLimit, Timers
from podpatch.core.rollout.views import AgentConfig, NodeView
from podpatch.names import REPORT_ANNOTATION

BRIEF_SECONDS = 3.0  # a state in progress that ends sooner than this is never written
PROGRESS_SECONDS = 60.0  # the least time before one state in progress on the Node is replaced with another


class StatusUpdate(NamedTuple):
    annotation: str
    condition: dict[str, str]
    events: tuple[NodeEvent, ...]


class Reporter:
    def __init__(self, config: AgentConfig, patches_digest: str, timers: Timers) -> None:
        self.rate_limit = RateLimit()
        self._node, self._digest = config.node, patches_digest
        self._fleet_delay = config.turn / 3
        self._timers = timers
        self._fleet_event: Hashable = None
        self._quiet_until = -math.inf
        self._reported_while_uninstalling = False

    def note_fleet_event(self, event: Hashable) -> None:
        """Every node sees a pause, a retry or a halt at the same moment, so they spread their reports over time."""
        if self._fleet_event not in (None, event):
            self._quiet_until = self._timers.now + self._fleet_delay
        self._fleet_event = event

    def next_write(self, report: NodeReport, node: NodeView, switch: Switch | None, stamp: str) -> StatusUpdate | None:
        new = ReportAnnotation(boot_id=node.boot_id, patches=self._digest, report=report, agent_version=__version__)
        text = write_report(new)
        stored_text = node.annotations.get(REPORT_ANNOTATION)
        condition = condition_of(report, self._node)
        uninstalling = switch == Switch.UNINSTALL
        self._reported_while_uninstalling = uninstalling and (self._reported_while_uninstalling or bool(stored_text))
        if text == stored_text and (uninstalling or condition.is_in(node.condition)):
            return None
        if self._reported_while_uninstalling and not stored_text:
            return None  # `uninstall` has removed it

        stored = read_report(node.annotations) or ReportAnnotation()
        if not (self._is_due(new, stored, node) and self._timers.reached(self.rate_limit.free_at)):
            return None
        before = stored.report if stored.boot_id == node.boot_id else NodeReport()
        events = () if uninstalling else tuple(events_between(before, report, self._node))
        return StatusUpdate(text, condition.replacing(node.condition, stamp), events)

    def _is_due(self, new: ReportAnnotation, stored: ReportAnnotation, node: NodeView) -> bool:
        if stored.boot_id != new.boot_id and node.condition.get("status") == "True":
            return True  # the condition claims a success that the reboot has undone
        if _is_in_progress(new.report):
            shown = _is_in_progress(stored.report) and _subject(stored) == _subject(new)
            if not self._timers.lasted(("in progress", shown), PROGRESS_SECONDS if shown else BRIEF_SECONDS):
                return False
        return node.tainted or self._timers.reached(self._quiet_until)


def _subject(it: ReportAnnotation) -> Hashable:
    """What a report is about. If this differs, the stored report is misleading, and not merely behind."""
    return it.boot_id, it.patches, it.report.switch, it.report.settled, it.report.rolled_back


def _is_in_progress(report: NodeReport) -> bool:
    """Nothing has gone wrong, and the node has not finished."""
    states = {pod.state for pod in report.pods}
    return not report.problem and not states & FAILURES and (bool(states & IN_PROGRESS) or not report.settled)
