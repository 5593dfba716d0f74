"""What the coordinator knows of each node: the few facts of its Node and its report on which a decision can depend."""

import sys
from collections.abc import Iterator
from datetime import datetime
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch, WaitKind
from podpatch.core.report import IN_PROGRESS, UP_TO_DATE, NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import clip
from podpatch.core.rollout.ledger import Cause, Failure
from podpatch.core.rollout.report_annotation import Claim, ReportAnnotation, Request
from podpatch.core.rollout.stops import Stops


class Progress(Enum):
    """How far a node has come with the patches that it knows as the desired ones."""

    DONE = auto()  # it runs them, and its pods work
    WORKING = auto()  # it is on its way, or waits for something that ends by itself
    STOPPED = auto()  # by a pause, a freeze or a maintenance window
    UNABLE = auto()  # they have failed there or are refused, or the node has a fault of its own


class Report(Struct, frozen=True, kw_only=True):
    node: str
    stage: int = 0
    may_be_canary: bool = True  # it matches --canary-nodes
    reachable: bool = True
    stops: Stops = Stops()  # on its Node. Unlike `progress`, they end with `resume` even if the agent is gone
    agent_is_current: bool = True  # the DaemonSet is not about to replace it
    desired: str = ""  # the digest that `progress` and `changes` are about. Empty if it has not reported in this boot
    progress: Progress = Progress.WORKING
    changes: tuple[str, ...] = ()  # what those patches do on this node, one key for each pod
    request: Request | None = None
    claim: Claim | None = None
    passes: tuple[tuple[str, str], ...] = ()  # the digest and the change of what it runs, and has seen working
    failures: tuple[tuple[str, Failure], ...] = ()  # each with the digest of its patches
    has_seen_ledger: bool = False


class Reports(Struct, frozen=True, kw_only=True):
    """The nodes that the DaemonSet selects. They may be a moment old, but a later value is never older."""

    nodes: tuple[Report, ...]
    version: int  # the resourceVersion of the Nodes
    listed_after: int  # the serial of the ledger that was known before the Nodes were last listed
    since: datetime  # from when the coordinator has been able to hear from them. No deadline counts from earlier


def report_of(annotation: ReportAnnotation, node: Report) -> Report:
    """Adds the agent's own words to what is known from its Node."""
    report = annotation.report
    on_desired = report.target == annotation.desired
    # A coordinator holds thousands of these, and most of their strings are the same.
    return replace(
        node,
        desired=sys.intern(annotation.desired),
        progress=_progress(report, on_desired),
        changes=tuple(sys.intern(pod.change) for pod in report.pods if pod.change and on_desired),
        request=annotation.request,
        claim=annotation.claim,
        passes=tuple((sys.intern(digest), sys.intern(change)) for digest, change in _passes(report)),
        failures=tuple(_failures(report, annotation.claim, node.node)),
        has_seen_ledger=annotation.has_seen_ledger,
    )


def _progress(report: NodeReport, on_desired: bool) -> Progress:
    waits = {pod.wait for pod in report.pods}
    if report.switch is not Switch.RUN or waits & {WaitKind.FREEZE, WaitKind.WINDOW}:
        return Progress.STOPPED
    if report.problem:
        return Progress.UNABLE
    # A node that is held has not heard of a `retry` yet, or is on its way back from other patches.
    if not on_desired or any(pod.state in IN_PROGRESS | {State.HELD} for pod in report.pods):
        return Progress.WORKING
    works = all(pod.state in UP_TO_DATE | {State.SKIPPED} and pod.healthy is not False for pod in report.pods)
    return Progress.DONE if works else Progress.UNABLE


def _passes(report: NodeReport) -> Iterator[tuple[str, str]]:
    for pod in report.pods:
        if not pod.stable or pod.healthy is False:
            continue
        if pod.running_change == pod.change and pod.outcome is Outcome.PASSED:
            yield report.target, pod.change
        elif pod.running_change == pod.fallback and pod.fallback_outcome is Outcome.PASSED:
            yield pod.fallback_digest, pod.fallback


def _failures(report: NodeReport, claim: Claim | None, node: str) -> Iterator[tuple[str, Failure]]:
    for pod in report.pods:
        if pod.outcome not in (None, Outcome.PASSED):
            yield report.target, _target_failure(pod, node)
        # The claimed move may be to a fallback, or to patches that were desired until a moment ago.
        if claim and claim.move.change != pod.change and (outcome := dict(pod.failed_changes).get(claim.move.change)):
            cause, change = Cause(outcome), claim.move.change
            failure = Failure(node=node, change=change, cause=cause, control_plane=pod.one_node_at_a_time, pod=pod.pod)
            yield claim.move.digest, failure


def _target_failure(pod: PodReport, node: str) -> Failure:
    return Failure(
        node=node,
        change=pod.change,
        cause=Cause.NOT_RECOVERED if pod.state is State.FAILED else Cause(str(pod.outcome)),
        after_passing=pod.failed_after_passing,
        control_plane=pod.one_node_at_a_time,
        in_preflight=pod.failed_in_preflight,
        pod=clip(pod.pod, 253),
        patches=tuple(clip(name, 60) for name in pod.attempted_patches[:5]),
        summary=tuple(clip(line, 120) for line in pod.change_summary[:5]),
        reason=clip(pod.failure, 400),
        log_tail=clip(pod.log_tail, 400),
    )
