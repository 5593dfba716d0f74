"""Waves: which of the nodes that ask may restart a pod now.

A node asks in its report. The coordinator sorts those that ask by a hash, and writes the last hash that fits the
budget as the wave's cut-off, with the resourceVersion of the Nodes that it has read. A node is in the wave only if
its request is no newer than that, so the wave holds exactly the nodes that were counted, without naming any.

A node in the wave writes a claim in its report, reads the Lease once more, and starts if the wave is still open. If
some never claim, the coordinator closes the wave and lists the Nodes again before it opens another. So either it sees
a late claim, or that node sees the closed wave.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from podpatch.core.rollout import phases
from podpatch.core.rollout.ledger import Cause, Failure, Ledger, Move, Phase, Wave
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.pacing import rank
from podpatch.core.rollout.report_annotation import Request
from podpatch.core.rollout.reports import Progress, Report, Reports
from podpatch.core.rollout.results import is_news, with_failure

CLAIM_WAIT = timedelta(seconds=20)  # long enough for the DaemonSet to replace an agent
CURRENT_AGENT_WAIT = timedelta(seconds=20)  # for a canary whose agent will not be replaced in mid-soak
CANARY_NODES_WAIT = timedelta(seconds=60)  # for a node that matches --canary-nodes, and has not asked yet
MOST_MOVES = 32  # different ones in a wave

Waiting = Sequence[tuple[Report, Request]]


def includes(wave: Wave, node: str, request: Request) -> bool:
    """Whether the wave is for this request, provided that the coordinator had read it."""
    if request.move not in wave.moves or request.after_wave >= wave.number:
        return False
    return node == wave.node if wave.node else rank(node, wave.number) <= wave.cutoff


def is_allowed(ledger: Ledger, move: Move) -> bool:
    """Whether the ledger lets a wave have this move. A node that still asks for another has not caught up."""
    rollout = ledger.rollout(move.digest)
    return move.is_revert or not (rollout.is_bad or rollout.failures_that_halt(move.change))


def waiting_requests(ledger: Ledger, reports: Reports) -> Iterator[tuple[Report, Request]]:
    allowed: dict[Move, bool] = {}
    for report in reports.nodes:
        request = report.request
        if request and report.reachable and request.after_wave >= ledger.oldest_request:
            if request.move not in allowed:
                allowed[request.move] = is_allowed(ledger, request.move)
            if allowed[request.move]:
                yield report, request


def with_waves_ended(ledger: Ledger, reports: Reports, now: datetime) -> Ledger:
    if ledger.canary:
        ledger, canary = _follow(ledger, ledger.canary, reports, now)
        ledger = replace(ledger, canary=canary)
    if ledger.wave:
        ledger, wave = _follow(ledger, ledger.wave, reports, now)
        ledger = replace(ledger, wave=wave)
    return ledger


def _follow(ledger: Ledger, wave: Wave, reports: Reports, now: datetime) -> tuple[Ledger, Wave | None]:
    """The wave as it is now, or None if it has ended."""
    age = now - max(wave.opened, reports.since)
    claimed = [report for report in reports.nodes if report.claim and report.claim.wave == wave.number]
    if not wave.closed_in and _has_unclaimed(ledger, wave, reports):
        if age < CLAIM_WAIT:
            return ledger, wave
        if not claimed:
            # Their agents are gone, and have left their requests behind. Agents that are alive ask again.
            ledger = replace(ledger, oldest_request=wave.number)
        return ledger, replace(wave, closed_in=ledger.serial + 1)
    if wave.node and not claimed and not wave.closed_in:
        return ledger, replace(wave, closed_in=ledger.serial + 1)  # a canary may claim even if its Node has changed
    if reports.listed_after < wave.closed_in:
        return ledger, wave

    changing = [report for report in claimed if report.claim and report.claim.changing]
    # A node gets a second attempt after an outage of the API server, and may then have to roll back.
    is_overdue = age >= CLAIM_WAIT + timedelta(seconds=3 * wave.seconds)
    if any(report.reachable for report in changing) and not is_overdue:
        return ledger, wave
    if wave.node and changing:
        ledger = _with_lost_canary(ledger, changing[0], wave.moves[0], now)
    return replace(ledger, last_wave_ended=now), None


def _has_unclaimed(ledger: Ledger, wave: Wave, reports: Reports) -> bool:
    # A node that has become unreachable can't claim: its Node has changed since the wave was drawn.
    requests = ((report.node, report.request) for report in reports.nodes if report.request and report.reachable)
    return any(
        request.after_wave >= ledger.oldest_request and includes(wave, node, request) for node, request in requests
    )


def _with_lost_canary(ledger: Ledger, report: Report, move: Move, now: datetime) -> Ledger:
    """That counts as a failure, since a patch can cut its node off."""
    failure = Failure(node=report.node, change=move.change, cause=Cause.LOST)
    is_lost = is_news(ledger, report, move.digest, failure) and not ledger.has_passed(move)
    return with_failure(ledger, move.digest, move.stage, failure, now) if is_lost else ledger


def with_waves_opened(ledger: Ledger, orders: Orders, reports: Reports, now: datetime) -> Ledger:
    """Going back comes first, then the canary, then the nodes that follow one."""
    waiting = [(report, request) for report, request in waiting_requests(ledger, reports) if _is_free(report, ledger)]
    passed = {move: ledger.has_passed(move) for move in {request.move for _, request in waiting}}
    back = [(report, request) for report, request in waiting if passed[request.move] and request.move.back]
    untried = [(report, request) for report, request in waiting if not passed[request.move]]
    forward = [(report, request) for report, request in waiting if passed[request.move] and not request.move.back]

    def room() -> int:
        return orders.strategy.budget(len(reports.nodes)) - sum(wave.size for wave in ledger.open_waves)

    if back and not ledger.wave and room() > 0:
        ledger = _with_wave(ledger, back, room(), reports, now)
    if untried and not ledger.canary and room() > 0:
        ledger = _with_canary(ledger, untried, reports, now)
    if forward and not ledger.wave and room() > 0 and (size := _forward_size(ledger, orders, forward, room(), now)):
        ledger = _with_wave(ledger, forward, size, reports, now)
    return ledger


def _is_free(report: Report, ledger: Ledger) -> bool:
    """A node is in one wave at a time."""
    request = report.request
    return request is not None and not any(includes(wave, report.node, request) for wave in ledger.open_waves)


def _forward_size(ledger: Ledger, orders: Orders, waiting: Waiting, room: int, now: datetime) -> int:
    """Twice as many nodes as in the wave before. 0 while --spread holds the next wave back."""
    rollout = ledger.current
    if rollout is None or rollout.phase not in (Phase.PENDING, Phase.PROGRESSING):
        return room
    size = min(room, rollout.started + 1, len(waiting))
    if not rollout.started or rollout.since is None:
        return size
    share = (rollout.started + size - 1) / (rollout.started + len(waiting) - 1)
    return size if now >= rollout.since + timedelta(seconds=orders.strategy.spread * share) else 0


def _with_wave(ledger: Ledger, waiting: Waiting, size: int, reports: Reports, now: datetime) -> Ledger:
    number = ledger.waves + 1
    moves = sorted({request.move for _, request in waiting})[:MOST_MOVES]
    ranks = sorted(rank(report.node, number) for report, request in waiting if request.move in moves)[:size]
    wave = Wave(
        number=number,
        moves=tuple(moves),
        cutoff=ranks[-1],
        nodes_version=reports.version,
        size=len(ranks),
        opened=now,
        seconds=max(request.seconds for _, request in waiting),
    )
    return _counted(replace(ledger, waves=number, wave=wave), wave)


def _with_canary(ledger: Ledger, waiting: Waiting, reports: Reports, now: datetime) -> Ledger:
    number = ledger.waves + 1
    # After `retry`, nodes of an earlier wave may still be trying the same change.
    busy = {move.change for wave in ledger.open_waves for move in wave.moves}
    candidates = [(report, request) for report, request in waiting if request.move.change not in busy]
    if not candidates:
        return ledger

    def preference(candidate: tuple[Report, Request]) -> tuple[bool, bool, bool, int]:
        report, request = candidate
        return not request.move.back, not report.may_be_canary, not report.agent_is_current, rank(report.node, number)

    report, request = min(candidates, key=preference)
    if _should_wait_for_better_canary(ledger, report, request.move, reports, now):
        return ledger
    canary = Wave(number=number, moves=(request.move,), node=report.node, opened=now, seconds=request.seconds)
    return _counted(replace(ledger, waves=number, canary=canary), canary)


def _should_wait_for_better_canary(ledger: Ledger, best: Report, move: Move, reports: Reports, now: datetime) -> bool:
    rollout = ledger.rollout(move.digest)
    if rollout is not ledger.current or not rollout.is_under_way:
        return False
    waited = now - (rollout.since or now)
    if not best.agent_is_current and waited < CURRENT_AGENT_WAIT:
        return True
    matching = (
        report for report in reports.nodes if report.may_be_canary and report.reachable and report.stage == move.stage
    )
    may_ask_soon = any(
        report.desired != move.digest or (report.progress is Progress.WORKING and not report.request)
        for report in matching
    )
    return not best.may_be_canary and may_ask_soon and waited < CANARY_NODES_WAIT


def _counted(ledger: Ledger, wave: Wave) -> Ledger:
    rollout = ledger.current
    if rollout is None or not any(move.digest == rollout.digest and not move.back for move in wave.moves):
        return ledger
    return ledger.with_rollout(phases.transition(rollout, phases.WaveOpened(wave.size)))
