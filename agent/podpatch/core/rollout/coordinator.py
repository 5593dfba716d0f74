"""What the elected agent does with one reading of the cluster: write the next ledger, wait, or step down."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.rollout.advance import advance, has_work
from podpatch.core.rollout.annotations import Annotations
from podpatch.core.rollout.ledger import Ledger
from podpatch.core.rollout.report_annotation import read_report
from podpatch.core.rollout.reports import Progress, Report, Reports, report_of
from podpatch.core.rollout.situation import Situation
from podpatch.core.rollout.stops import read_stops
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.waves import waiting_requests

RESTORE_WAIT = timedelta(seconds=60)  # for an agent that remembers a lost ledger, before a new one is begun


class Step(NamedTuple):
    write: Ledger | None = None
    list_again: bool = False  # a wave was closed, and a node may have claimed it just before
    is_done: bool = False


def next_step(situation: Situation, reports: Reports, now: datetime) -> Step:
    ledger, orders = situation.ledger, situation.orders
    knows_nothing = situation.stored is None and not situation.must_restore
    others_remember = knows_nothing and any(report.has_seen_ledger and report.reachable for report in reports.nodes)
    if others_remember and now < reports.since + RESTORE_WAIT:
        return Step()
    new = advance(ledger, orders, reports, now)
    if new != situation.stored:
        return Step(write=replace(new, serial=ledger.serial + 1))
    if any(wave.closed_in > reports.listed_after for wave in ledger.open_waves):
        return Step(list_again=True)
    return Step(is_done=not has_work(ledger, orders) and not any(waiting_requests(ledger, reports)))


class ListedNode(NamedTuple):
    name: str
    labels: Mapping[str, str]
    annotations: Annotations
    boot_id: str
    reachable: bool


def node_report(node: ListedNode, strategy: Strategy, newest_files: str) -> Report:
    """`newest_files` is the sources_digest() of the newest revision."""
    stage, may_be_canary = strategy.stage_of(node.labels), strategy.may_be_canary(node.labels)
    silent = Report(node=node.name, stage=stage, may_be_canary=may_be_canary, reachable=node.reachable)
    if (stops := read_stops(node.annotations)) != silent.stops:  # the others share one value
        silent = replace(silent, stops=stops)
    annotation = read_report(node.annotations)
    if annotation is None:
        return silent
    report = replace(report_of(annotation, silent), agent_is_current=annotation.patches == newest_files)
    return report if annotation.boot_id == node.boot_id else after_reboot(report)


def after_reboot(report: Report) -> Report:
    """A reboot undoes what a node ran and asked for. Its failures stand, and an interrupted attempt begins again."""
    return replace(report, desired="", progress=Progress.WORKING, changes=(), request=None, passes=())
