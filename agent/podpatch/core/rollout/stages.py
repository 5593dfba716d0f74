"""Moving a rollout from stage to stage, with no controller.

Nodes don't record their own progress on the Lease, since each write of it is sent to every node. Instead one agent at a
time, chosen by a write of the Lease, polls: it lists the Nodes of the open stage and reads their reports. Any agent may
make the next poll, so the rollout goes on if that one is lost.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.report import IN_PROGRESS, UP_TO_DATE, NodeReport, State
from podpatch.core.rollout import canary
from podpatch.core.rollout.context import RolloutContext
from podpatch.core.rollout.operator_annotations import read_freeze
from podpatch.core.rollout.report_annotation import read_report
from podpatch.core.rollout.spread import volunteer_delay
from podpatch.core.rollout.stage_progress import StageProgress
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.switch import read_switch
from podpatch.core.rollout.views import NodeView

POLL_STEP_SECONDS = 3.0  # each poll of a stage waits this much longer than the one before
LONGEST_POLL_SECONDS = 60.0
BAKE_STEP_SECONDS = 600.0  # the time left is saved this often, so a bake outlasts the agents that time it


class ListedNode(NamedTuple):
    """A Node that the DaemonSet selects."""

    name: str
    view: NodeView
    reachable: bool


class _NodeProgress(Enum):
    PENDING = auto()
    UPDATED = auto()
    LEFT_OUT = auto()  # unreachable, paused, frozen or broken


class NodePoll(NamedTuple):
    """One question about the other nodes: whether the stage is done, or else whether none of them can be a canary."""

    digest: str
    strategy: Strategy
    progress: StageProgress
    failed_nodes: frozenset[str]  # those that have failed during the bake
    canary_for: str  # the key of the change that needs a canary. Empty: the question is whether the stage is done

    @property
    def selector(self) -> str:
        if self.canary_for and self.strategy.canary_nodes:
            return self.strategy.canary_nodes.text
        return self.strategy.stages[self.progress.stage].text

    def answer(self, nodes: Iterable[ListedNode], now: datetime) -> bool:
        """Stops at the first node that settles it, so most polls of a large stage read one page."""
        if self.canary_for:
            return not any(self._can_be_canary(node, now) for node in nodes)
        seen = set()
        for node in nodes:
            if self.strategy.stage_of(node.view.labels) == self.progress.stage:
                seen.add(self._progress_of(node, now))
                if _NodeProgress.PENDING in seen:
                    return False
        # A node that is left out holds nothing up, unless no node of the stage has shown the change to work.
        return seen != {_NodeProgress.LEFT_OUT}

    def _progress_of(self, node: ListedNode, now: datetime) -> _NodeProgress:
        if _takes_no_changes(node, now) or node.name in self.failed_nodes:
            return _NodeProgress.LEFT_OUT
        report = self._report(node)
        if report is None or report.rolled_back or any(it.state in IN_PROGRESS | {State.HELD} for it in report.pods):
            return _NodeProgress.PENDING
        unhealthy = {pod.state for pod in report.pods if pod.healthy is False}
        if State.PATCHED in unhealthy and self.progress.stage in self.progress.changed:
            return _NodeProgress.PENDING  # it is about to recover, or to record a failure
        if unhealthy or report.problem or any(pod.state not in UP_TO_DATE | {State.SKIPPED} for pod in report.pods):
            return _NodeProgress.LEFT_OUT
        return _NodeProgress.UPDATED if report.settled else _NodeProgress.PENDING

    def _can_be_canary(self, node: ListedNode, now: datetime) -> bool:
        labels, report = node.view.labels, self._report(node)
        if _takes_no_changes(node, now) or not self.strategy.may_be_canary(labels):
            return False
        if self.strategy.stage_of(labels) > self.progress.stage:
            return False
        if report is None or not (report.pods or report.settled):
            return True  # its agent has not reported on these patches yet, and may still become the canary
        return any(pod.change in (self.canary_for, "") and pod.state in IN_PROGRESS for pod in report.pods)

    def _report(self, node: ListedNode) -> NodeReport | None:
        stored = read_report(node.view.annotations)
        return (
            stored.report if stored and (stored.patches, stored.boot_id) == (self.digest, node.view.boot_id) else None
        )


class AnsweredPoll(NamedTuple):
    question: NodePoll
    answer: bool


def _takes_no_changes(node: ListedNode, now: datetime) -> bool:
    annotations = node.view.annotations
    return not node.reachable or read_switch(annotations) != Switch.RUN or read_freeze(annotations, now) is not None


def next_stage_step(
    context: RolloutContext, needs_canary: str, answered: AnsweredPoll | None
) -> StageProgress | NodePoll | None:
    """The progress to write to the Lease, the poll to make now, or None if this agent has nothing to do."""
    strategy = context.config.strategy
    if not (strategy.stages or needs_canary) or not context.reachable:
        return None
    progress = context.lease.rollouts.get(context.digest) or _first_progress(context)
    if (corrected := _corrected(progress, context)) != progress:
        return corrected if _has_turn(context, ("correct", corrected.stage, corrected.changed), 0) else None
    if context.state.halted or (progress.stage >= strategy.last_stage and not needs_canary):
        return None
    if progress.bake_left and not needs_canary:
        return _count_bake_down(progress, context)
    return _poll_step(progress, context, needs_canary, answered)


def _poll_step(
    progress: StageProgress, context: RolloutContext, needs_canary: str, answered: AnsweredPoll | None
) -> StageProgress | NodePoll | None:
    """An agent writes its name to the Lease as `polled_by`, then polls, and then writes what follows from that."""
    config, annotations = context.config, context.lease.annotations
    cluster_waits = read_switch(annotations) != Switch.RUN or read_freeze(annotations, context.wall_time)
    if cluster_waits or context.state.canary or any(pod.state == State.APPLYING for pod in context.report.pods):
        return None
    if progress.polled_by == config.node:
        failed = frozenset(it.attempt.node for it in context.state.bake_failures)
        poll = NodePoll(context.digest, config.strategy, progress, failed, needs_canary)
        if answered is None or answered.question.progress != progress:
            return poll
        if answered == AnsweredPoll(poll, True) and not needs_canary:
            return _after_stage(progress, context)
    wait = min(POLL_STEP_SECONDS * progress.polls, LONGEST_POLL_SECONDS)
    if config.strategy.canary_nodes and not needs_canary:
        wait += canary.VOLUNTEER_SECONDS  # a node that needs a canary polls first, since the stage waits for it too
    if not _has_turn(context, ("poll", progress), wait):
        return None
    return replace(progress, polled_by=config.node, polls=progress.polls + 1)


def _first_progress(context: RolloutContext) -> StageProgress:
    """If the patches are edited in mid-rollout, the stages that the unfinished rollout changed still get their bake."""
    before = next(reversed(list(context.lease.rollouts.values())), None)
    unfinished = before is not None and before.stage < context.config.strategy.last_stage
    return StageProgress(changed=before.changed if before and unfinished else ())


def _corrected(progress: StageProgress, context: RolloutContext) -> StageProgress:
    """The progress with what the Lease does not record yet: a rollback, a promotion, or a change in the open stage."""
    state = context.state
    if state.rolled_back:
        return StageProgress(changed=progress.changed)  # so that `retry` goes through the stages again
    if state.stage > progress.stage:
        progress = StageProgress(stage=state.stage, changed=progress.changed)  # by `promote`
    waits = context.removes_last_patch or any(it.desired and it.pending for it in context.changes.values())
    if waits and context.stage == state.stage < context.config.strategy.last_stage:
        return replace(progress, changed=tuple(sorted({*progress.changed, context.stage})))
    return progress


def _count_bake_down(progress: StageProgress, context: RolloutContext) -> StageProgress | None:
    left = progress.bake_left or 0
    step = min(left, BAKE_STEP_SECONDS)
    return _baking(progress, left - step, context) if _has_turn(context, ("bake", progress.stage, left), step) else None


def _after_stage(progress: StageProgress, context: RolloutContext) -> StageProgress:
    """A stage is polled before its bake and again after it. One in which no node changed has nothing to bake."""
    bake = context.config.strategy.bake
    if bake and progress.bake_left is None and progress.stage in progress.changed:
        return _baking(progress, bake, context)
    return StageProgress(stage=progress.stage + 1, changed=progress.changed)


def _baking(progress: StageProgress, left: float, context: RolloutContext) -> StageProgress:
    until = context.wall_time.replace(microsecond=0) + timedelta(seconds=round(min(left, 1e9)))
    return StageProgress(stage=progress.stage, changed=progress.changed, bake_left=left, bake_until=until)


def _has_turn(context: RolloutContext, timer: tuple[object, ...], seconds: float) -> bool:
    delay = volunteer_delay(canary.VOLUNTEER_SECONDS, context.config.node, context.digest, timer[0])
    return context.timers.lasted(timer, seconds + delay)
