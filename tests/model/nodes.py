"""A model of an agent with one pod, around the real `assignment`, `restore` and `report_of`.

It hears of every change at once and reports at once, unless a fault keeps it from that. Starting a change and ending
one are events of their own. tests/core/rollout/ runs the real loop and planner, which this stands for.
"""

from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import NO_PATCHES
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout import assignment, permits, restore
from podpatch.core.rollout.advance import has_work
from podpatch.core.rollout.ledger import Ledger, Move
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.report_annotation import Claim, ReportAnnotation, Request
from podpatch.core.rollout.reports import Report, report_of
from podpatch.core.rollout.results import is_news
from podpatch.core.rollout.situation import Situation
from podpatch.core.rollout.waves import includes
from tests.model.world import BAD, CRASHING, GOOD, NOW, TRIAL_SECONDS, Attempt, orders_of

NEEDS_WAVE = (permits.WaitingForCanary, permits.WaitingForWave)


class Plan(NamedTuple):
    assigned: assignment.Assignment
    moves: dict  # by digest
    stand_in: str  # what it runs while its target has failed or is held back
    repair: bool  # it puts `stand_in` back, which takes no permit if that is its own or the provider's
    move: Move | None  # otherwise the move that it may make, or asks for

    def permit(self, digest):
        return self.assigned.permits.get(self.moves.get(digest))


@cache
def situation_of(lease, daemonset, remembered):
    """As the real one, but from values that were never written as annotations."""
    orders, uid = orders_of(lease, daemonset), str(lease.uid)
    must_restore = remembered is not None and restore.is_missing(remembered, uid, lease.ledger)
    if must_restore:
        ledger = restore.restored(remembered, uid, lease.ledger, NOW)
        remembered = remembered if lease.ledger else restore.with_later_orders(remembered, orders)
    else:
        ledger = lease.ledger or Ledger()
        remembered = restore.remember(uid, lease.version, ledger, orders) if lease.version else None
    return Situation(
        lease_version=lease.version,
        revisions=(),
        orders=orders,
        stored=lease.ledger,
        ledger=ledger,
        must_restore=must_restore,
        remembered=remembered,
    )


def seen_by(node, lease, daemonset):
    return situation_of(node.stale_lease or lease, node.stale_daemonset or daemonset, node.remembered)


def plan_of(node, situation, joined=None):
    return _plan(
        situation, node.stage, node.stops, node.running, node.verified, node.failed, node.booting, node.new, joined
    )


@cache
def _plan(situation, stage, stops, running, verified, failures, booting, new, joined):
    ledger, orders = situation.ledger, situation.orders
    failed = {digest for digest, _, _ in failures}
    own = NO_PATCHES if verified in _rolled_back(situation) else verified
    facts = assignment.NodeFacts(
        name="",
        now=NOW,
        stage=stage,
        stops=stops,
        running=frozenset({running} - {NO_PATCHES}),
        verified=frozenset({verified} - {NO_PATCHES}),
        own_changes=frozenset({own} - {NO_PATCHES}),
        booting=booting,
        new=new and booting,
        wants=tuple((digest, change_of(digest)) for digest in (NO_PATCHES, GOOD, CRASHING, BAD)),
        joined=joined,
    )
    target, fallback, _, stops = assigned = assignment.assignment(ledger, orders, facts)
    stand_ins = () if stops.reverts else (own, fallback)
    stand_in = next((digest for digest in stand_ins if digest not in (NO_PATCHES, *failed)), NO_PATCHES)
    plan = Plan(assigned, {move.digest: move for move in assigned.permits}, stand_in, repair=False, move=None)
    if running == target or stops.switch is Switch.PAUSE:
        return plan

    if target in failed and running != stand_in == NO_PATCHES:
        return plan._replace(repair=True)
    candidates = (target,) if stand_in == NO_PATCHES else (target, stand_in)
    wanted = [digest for digest in candidates if digest not in failed and digest != running]
    granted = [digest for digest in wanted if isinstance(plan.permit(digest), permits.Granted)]
    waiting = [digest for digest in wanted if isinstance(plan.permit(digest), NEEDS_WAVE)]
    if running != own == stand_in != NO_PATCHES and (target == own or target not in granted):
        return plan._replace(repair=True)
    return plan._replace(move=next((plan.moves[digest] for digest in granted + waiting), None))


@cache
def _rolled_back(situation):
    return with_orders(situation.ledger, situation.orders).rolled_back


def change_of(digest):
    return "" if digest == NO_PATCHES else digest


@cache
def informed(node, lease, daemonset):
    """The node once it has read what it can read, and has reported."""
    if node.away:
        return replace(node, report=replace(node.report, stops=node.stops))
    situation = seen_by(node, lease, daemonset)
    node = replace(node, remembered=situation.remembered if situation.must_restore else None)
    if situation.orders.last_retry not in ("", node.last_retry):
        node = replace(node, failed=())
    node = replace(node, last_retry=situation.orders.last_retry if node.failed else "")
    plan = plan_of(node, situation)
    is_busy = node.attempt or plan.repair or _is_granted(plan)
    if node.booting and not is_busy and (node.running != NO_PATCHES or plan.move is None):
        node = replace(node, booting=False, new=False)
        plan = plan_of(node, situation)
    if not situation.must_restore:
        node = _with_request(node, situation.ledger, plan)
    return replace(node, report=_report(node, situation, plan))


def _is_granted(plan):
    return plan.move is not None and isinstance(plan.assigned.permits[plan.move], permits.Granted)


def _with_request(node, ledger, plan):
    """As Turn.update."""
    if node.attempt and node.claim and node.claim.changing:
        return node
    claim, request = node.claim and replace(node.claim, changing=False), node.request
    if node.attempt or plan.move is None or _is_granted(plan) or node.broken == "orphaned":
        request = None
    elif (
        request is None or request.move != plan.move or not ledger.oldest_request <= request.after_wave <= ledger.waves
    ):
        request = Request(plan.move, ledger.waves, TRIAL_SECONDS)
    elif (wave := _wave_for(node, ledger)) and (wave.closed_in or not (wave.node or node.was_read)):
        request = replace(request, after_wave=ledger.waves)
    was_read = node.was_read and request == node.request and ledger.wave is not None
    return replace(node, claim=claim, request=request, was_read=was_read)


def _wave_for(node, ledger):
    return next((wave for wave in ledger.open_waves if node.request and includes(wave, node.name, node.request)), None)


def annotation_of(node, situation, plan):
    target, outcomes = plan.assigned.target, {digest: outcome for digest, outcome, _ in node.failed}
    if node.running == node.verified != NO_PATCHES:
        outcomes[node.running] = Outcome.PASSED
    permit = plan.permit(target)
    state = _state(node, plan, situation.orders.desired in _rolled_back(situation))
    pod = PodReport(
        pod="kube-proxy",
        state=state,
        wait=permits.approval_for(permit, situation.orders.strategy).wait if state is State.WAITING else None,
        stable=node.attempt is None and not plan.repair,
        healthy=None if node.attempt else True,
        change=change_of(target),
        outcome=outcomes.get(target),
        failed_after_passing=any(digest == target and is_late for digest, _, is_late in node.failed),
        failed_changes=tuple((digest, outcome) for digest, outcome, _ in node.failed if digest != target),
        running_change=change_of(node.running),
        running_digest=change_of(node.running),
        fallback=change_of(plan.stand_in),
        fallback_digest=change_of(plan.stand_in),
        fallback_outcome=outcomes.get(plan.stand_in),
    )
    return ReportAnnotation(
        report=NodeReport(pods=(pod,), ready=True, settled=True, switch=plan.assigned.stops.switch, target=target),
        desired=situation.orders.desired,
        request=node.request,
        claim=node.claim,
        has_seen_ledger=situation.remembered is not None and situation.remembered.ledger.serial > 0,
    )


def _report(node, situation, plan):
    listed = Report(node=node.name, stage=node.stage, stops=node.stops, agent_is_current=node.agent_is_current)
    return report_of(annotation_of(node, situation, plan), listed)


def _state(node, plan, is_rolled_back):
    target, stops = plan.assigned.target, plan.assigned.stops
    if node.broken == "orphaned":
        return State.ORPHANED
    if node.attempt:
        return State.APPLYING
    if stops.switch is Switch.PAUSE:
        return State.PAUSED
    if node.running == target and stops.reverts:
        return State.REVERTED
    if node.running == target:
        return State.HELD if is_rolled_back else State.UNPATCHED if target == NO_PATCHES else State.PATCHED
    if node.has_failed(target):
        return State.ROLLED_BACK
    return State.HELD if isinstance(plan.permit(target), permits.Halted) else State.WAITING


@cache
def next_event(node, lease, daemonset):
    """What the node does next by itself, in words, and the node after that. None if it has nothing to do."""
    if node.away == "rebooting":
        return "has booted", replace(node, away="", booting=True, was_read=False)
    if node.away:
        return None
    situation = seen_by(node, lease, daemonset)
    plan = plan_of(node, situation)
    if node.attempt:
        return _end_of_attempt(node, situation, plan)
    if node.broken == "orphaned":
        return None
    if plan.repair:
        return f"puts {plan.stand_in} back", replace(node, running=plan.stand_in, verified=plan.stand_in)
    if _is_granted(plan):
        return _start(node, plan.move, in_wave=False)
    if not situation.must_restore and (wave := _wave_for(node, situation.ledger)):
        return _claim(node, wave, lease, daemonset)
    return None


def _claim(node, wave, lease, daemonset):
    """As Turn.confirm: the read of the Lease that follows a claim is never stale."""
    move = node.request.move
    node = replace(node, request=None, claim=Claim(wave.number, move, changing=True), was_read=False)
    node = with_fresh_lease(node, daemonset)
    situation = seen_by(node, lease, daemonset)
    is_open = any(it.number == wave.number and not it.closed_in for it in situation.ledger.open_waves)
    plan = plan_of(node, situation, (wave.number, move))
    if is_open and not situation.must_restore and plan.move == move and _is_granted(plan):
        return _start(node, move, in_wave=True)
    return "claims a wave in vain", node


def with_fresh_lease(node, daemonset):
    if node.stale_lease is None:
        return node
    return replace(node, stale_lease=None, remembered=seen_by(node, None, daemonset).remembered)


def _start(node, move, in_wave):
    attempt = Attempt(digest=move.digest, in_wave=in_wave)
    return f"starts {move.digest}", replace(node, attempt=attempt, running=move.digest)


def _end_of_attempt(node, situation, plan):
    digest = node.attempt.digest
    is_wanted = digest in (plan.assigned.target, plan.stand_in)
    if not is_wanted or isinstance(plan.permit(digest), (permits.Halted, permits.Paused)):
        return f"gives {digest} up", _undone(node, plan)
    return attempt_result(node, situation)


def attempt_result(node, situation):
    digest, node = node.attempt.digest, replace(node, last_retry=situation.orders.last_retry)
    if digest == CRASHING or (node.broken and digest != NO_PATCHES):
        failure = (digest, Outcome.CRASHED if digest == CRASHING else Outcome.UNHEALTHY, False)
        failed = replace(node, failed=tuple(sorted({*node.failed, failure})))
        return f"fails {digest}", _undone(failed, plan_of(node, situation))
    before = node.verified if digest == BAD != node.verified else NO_PATCHES
    return f"passes {digest}", replace(node, attempt=None, running=digest, verified=digest, verified_before=before)


def _undone(node, plan):
    """The node's own rollback, which takes no permit."""
    works = plan.stand_in == node.verified or not (node.broken or plan.stand_in == node.attempt.digest)
    digest = plan.stand_in if works else NO_PATCHES
    return replace(node, attempt=None, running=digest, verified=digest)


@cache
def needs_coordinator(node, situation):
    """As Planner._need."""
    has_news = any(is_news(situation.ledger, node.report, *failure) for failure in node.report.failures)
    return situation.must_restore or has_work(situation.ledger, situation.orders) or bool(node.request) or has_news
