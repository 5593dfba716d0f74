"""Joins the node's loop to the ledger: asks `assignment` about what the loop reports, and takes the node's turn."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Approval, ApprovalStatus, Target, WaitKind
from podpatch.core.digest import NO_PATCHES
from podpatch.core.pod.control_plane import LOCK_BLOCKER
from podpatch.core.report import REVERT, NodeReport, PodReport, State
from podpatch.core.rollout import permits
from podpatch.core.rollout.assignment import Assignment, NodeFacts, assignment
from podpatch.core.rollout.ledger import Move, Phase
from podpatch.core.rollout.pacing import Timers
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.report_annotation import Claim, ReportAnnotation, Request
from podpatch.core.rollout.revisions import Sources, newest_with
from podpatch.core.rollout.situation import Situation
from podpatch.core.rollout.stops import Stops, read_stops
from podpatch.core.rollout.turn import Turn
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView

NEW_NODE_AGE = timedelta(minutes=10)  # an older Node that gets its first agent has workloads, so it waits for a wave
BOOT_SECONDS = 300  # the longest that a node counts as booting
LOCK_DELAY = 30  # seconds

_NEEDS_WAVE = (permits.WaitingForCanary, permits.WaitingForWave)


class Following(Struct, frozen=True, kw_only=True):
    target: Target
    fallback: Sources | None
    approvals: dict[str, Approval]
    stops: Stops
    stage: int
    rollback_is_forced: bool
    is_current: bool  # the loop's report is not about an earlier target
    request: Request | None
    claim: Claim | None
    needs_read: bool


class Follower:
    def __init__(self, config: AgentConfig, timers: Timers) -> None:
        self._node, self._timers = config.node, timers
        self._turn: Turn | None = None
        self._is_new = self._is_booting = False
        self._boot_ends = 0.0
        self._may_lock_at = math.inf
        # Rolled-back patches that it refuses to leave, as when that would drop a one-way flag. It still takes a fix.
        self._refused_to_leave: frozenset[str] = frozenset()

    def follow(
        self,
        situation: Situation,
        node: NodeView,
        lease: LeaseView,
        stored: ReportAnnotation,
        report: NodeReport,
        verified: Mapping[str, str],
        wall_time: datetime,
    ) -> Following:
        if self._turn is None:
            self._turn = Turn(self._node, self._timers, stored)
            self._note_boot(node, stored, bool(verified), wall_time)
        turn, ledger, orders = self._turn, situation.ledger, situation.orders
        if not situation.must_restore:
            turn.confirm(ledger, stored, lease.read_at)

        facts = self._facts(situation, node, report, verified, wall_time)
        assigned = assignment(ledger, orders, facts)
        if (freeze := assigned.stops.freeze) and freeze.until:
            self._timers.wake_at(self._timers.now + (freeze.until - wall_time).total_seconds())
        # A loop that can't even read the node's state has no target, and must be able to say so.
        is_current = report.target == assigned.target or (bool(report.problem) and not report.target)
        moves = _moves_by_change(assigned) if is_current else {}
        if is_current and not situation.must_restore:
            asked = {moves[pod.asks]: pod.trial_seconds for pod in report.pods if pod.asks in moves}
            self._take_turn(turn, situation, node, stored, report, assigned, asked)

        recorded = with_orders(ledger, orders)
        desired = recorded.rollout(orders.desired)
        left = [recorded.rollout(digest) for digest in (orders.desired, *facts.running) if digest != assigned.target]
        if is_current and any(pod.state is State.REFUSED for pod in report.pods) and not assigned.stops.reverts:
            self._refused_to_leave |= facts.running & set(recorded.rolled_back)
        target = newest_with(situation.revisions, assigned.target)
        fallback = newest_with(situation.revisions, assigned.fallback)
        approvals = {key: permits.approval_for(assigned.permits[move], orders.strategy) for key, move in moves.items()}
        if not orders.strategy.may_be_canary(node.labels):
            approvals |= self._leaving_the_lock_to_canary_nodes(report, approvals)
        return Following(
            target=Target(
                assigned.target,
                target.sources if target else () if assigned.target == NO_PATCHES else None,
                target.number if target else 0,
                rolled_back=desired.phase is Phase.ROLLED_BACK and not assigned.stops.reverts,
            ),
            fallback=fallback.sources if fallback else None,
            approvals=approvals,
            stops=assigned.stops,
            stage=facts.stage,
            rollback_is_forced=any(rollout.rollback_forced for rollout in left),
            is_current=is_current,
            request=turn.request,
            claim=turn.claim,
            needs_read=turn.needs_read,
        )

    def _leaving_the_lock_to_canary_nodes(
        self, report: NodeReport, approvals: Mapping[str, Approval]
    ) -> dict[str, Approval]:
        """The first to take the control-plane lock becomes the canary, so those outside --canary-nodes hang back."""
        changes = (pod.change for pod in report.pods if pod.one_node_at_a_time and pod.change in approvals)
        untried = [change for change in changes if approvals[change].wait is WaitKind.CANARY]
        self._may_lock_at = min(self._may_lock_at, self._timers.now + LOCK_DELAY) if untried else math.inf
        if self._timers.reached(self._may_lock_at):
            return {}
        return {change: replace(approvals[change], status=ApprovalStatus.DEFERRED) for change in untried}

    def _note_boot(self, node: NodeView, stored: ReportAnnotation, has_state: bool, wall_time: datetime) -> None:
        has_reported = stored != ReportAnnotation()
        is_young = node.tainted or (node.created is not None and wall_time < node.created + NEW_NODE_AGE)
        self._is_new = is_young and not has_reported and not has_state
        self._is_booting = stored.boot_id != node.boot_id if has_reported else is_young
        self._boot_ends = self._timers.now + BOOT_SECONDS

    def _facts(
        self, situation: Situation, node: NodeView, report: NodeReport, verified: Mapping[str, str], now: datetime
    ) -> NodeFacts:
        wants = [(report.target, pod.change) for pod in report.pods]
        wants += [(pod.fallback_digest, pod.fallback) for pod in report.pods if pod.fallback]
        return NodeFacts(
            name=self._node,
            now=now,
            stage=situation.orders.strategy.stage_of(node.labels),
            stops=read_stops(node.annotations),
            running=frozenset(pod.running_digest for pod in report.pods if pod.running_digest) - self._refused_to_leave,
            verified=frozenset(verified.values()),
            own_changes=frozenset(pod.fallback for pod in report.pods if pod.fallback_is_own),
            booting=self._is_booting,
            new=self._is_new and self._is_booting,
            wants=tuple(wants),
            joined=self._turn.joined if self._turn else None,
        )

    def _take_turn(
        self,
        turn: Turn,
        situation: Situation,
        node: NodeView,
        stored: ReportAnnotation,
        report: NodeReport,
        assigned: Assignment,
        asked: dict[Move, float],
    ) -> None:
        joined = turn.joined[1] if turn.joined else None
        needs_wave = {
            move: seconds
            for move, seconds in asked.items()
            if move == joined or isinstance(assigned.permits[move], _NEEDS_WAVE)
        }
        is_busy = turn.claim is not None and any(_is_changing(pod, turn.claim.move) for pod in report.pods)
        turn.update(situation.ledger, node, stored, needs_wave, is_busy=is_busy)
        waits_patched = any(
            pod.wait not in (None, WaitKind.LEDGER) and pod.stable and pod.patches for pod in report.pods
        )
        if report.settled or waits_patched or self._timers.now >= self._boot_ends:
            self._is_booting = False


def _moves_by_change(assigned: Assignment) -> dict[str, Move]:
    """A pod's target and its fallback may be the same change. Then the target's move stands, unless it is held back."""
    moves: dict[str, Move] = {}
    for move in assigned.permits:
        first = moves.setdefault(move.change, move)
        if not _may_go(assigned, first) and _may_go(assigned, move):
            moves[move.change] = move
    return moves


def _may_go(assigned: Assignment, move: Move) -> bool:
    return isinstance(assigned.permits[move], (permits.Granted, *_NEEDS_WAVE))


def _is_changing(pod: PodReport, claimed: Move) -> bool:
    """Whether the pod restarts, or is between the steps of the claimed move, as when it must first work again."""
    if pod.state in (State.APPLYING, State.UNVERIFIED):
        return True
    is_claimed = claimed.change in (pod.change or REVERT, pod.fallback)
    return is_claimed and pod.state is State.WAITING and pod.wait is None and pod.blocker != LOCK_BLOCKER
