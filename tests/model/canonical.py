"""Gives one form to states that differ only in numbers that grow for ever, so that the search ends.

The protocol compares times, serials, wave numbers and versions, but never depends on their size. So each is replaced
with the smallest value that compares in the same way.
"""

from functools import cache

from msgspec.structs import replace

from podpatch.core.rollout.ledger import Phase
from podpatch.core.rollout.strategy import DEFAULT_BAKE_SECONDS
from tests.model.world import LONG_AGO, NOW

# Every ledger has the serial SERIAL, and the coordinator has always listed the Nodes after the serial LISTED. So a wave
# is closed in LISTED if it has listed them since, and in SERIAL if it has not.
LISTED, SERIAL = 1, 2


def canonical(world):
    world = _with_small_versions(_with_small_wave_numbers(world))
    since, ledger = world.coordinator_since, world.lease.ledger
    if since and ledger and since <= _oldest_time(ledger):
        return replace(world, coordinator_since=LONG_AGO)
    return world


@cache
def plain(ledger):
    """A ledger that was just written, without what no later decision reads."""
    current = ledger.current
    canary, wave = (
        wave and replace(wave, closed_in=min(wave.closed_in, SERIAL)) for wave in (ledger.canary, ledger.wave)
    )
    ended = ledger.last_wave_ended
    is_awaited = ended and current.is_under_way and ended > current.since
    return replace(
        ledger,
        serial=SERIAL,
        nodes=0,
        rollouts=tuple(_plain_rollout(rollout, rollout is current) for rollout in ledger.rollouts),
        canary=canary,
        wave=wave,
        last_wave_ended=ended if is_awaited else None,
        restored_at=None if ledger.restored_at == LONG_AGO else ledger.restored_at,
    )


def _plain_rollout(rollout, is_current):
    has_deadline = (is_current and rollout.is_under_way) or (rollout.phase is Phase.COMPLETE and not rollout.settled)
    return replace(
        rollout,
        since=rollout.since if has_deadline else LONG_AGO,
        started=min(rollout.started, 2),  # from here on, a wave may hold all three nodes
        bake_left=rollout.bake_left and DEFAULT_BAKE_SECONDS,
        passes=tuple(sorted(rollout.passes)),
        failures=tuple(replace(failure, at=None) for failure in rollout.failures),
    )


@cache
def _oldest_time(ledger):
    times = [wave.opened for wave in ledger.open_waves]
    return min(times + [ledger.current.since] * ledger.current.is_under_way, default=NOW)


def _with_small_wave_numbers(world):
    """Numbers with no limit between them become one. A limit is what a request or a claim is compared with."""
    numbers, limits = _wave_numbers_of_ledger(world.lease.ledger)
    for node in world.nodes:
        of_node, limits_of_node = _wave_numbers_of_node(node)
        numbers, limits = numbers | of_node, limits | limits_of_node
    for report in world.stale_reports or ():
        numbers = numbers | _wave_numbers_of_report(report)
    smaller = _renumbering(numbers, limits)
    if smaller is None:
        return world
    return replace(
        world,
        lease=_renumbered_holder(world.lease, smaller),
        nodes=tuple(_renumbered_node(node, smaller) for node in world.nodes),
        stale_reports=world.stale_reports and tuple(_renumbered_report(it, smaller) for it in world.stale_reports),
    )


@cache
def _renumbering(numbers, limits):
    """The new number at the index of each old one. None if they are the same."""
    smaller, next_number, is_taken = [], 0, False
    for number in range(max(numbers | limits, default=0) + 1):
        if number in limits and is_taken:
            next_number, is_taken = next_number + 1, False
        is_taken = is_taken or number in numbers
        smaller.append(next_number)
    return None if smaller == list(range(len(smaller))) else tuple(smaller)


@cache
def _wave_numbers_of_ledger(ledger):
    if ledger is None:
        return frozenset({0}), frozenset({1})
    waves = {wave.number for wave in ledger.open_waves}
    limits = {ledger.waves + 1, ledger.oldest_request, *(rollout.first_wave for rollout in ledger.rollouts)}
    return frozenset({ledger.waves, *waves}), frozenset(limits | waves | {number + 1 for number in waves})


@cache
def _wave_numbers_of_node(node):
    numbers, limits = _wave_numbers_of_report(node) | _wave_numbers_of_report(node.report), frozenset()
    for holder in filter(None, (node.remembered, node.stale_lease)):
        of_ledger, limits_of_ledger = _wave_numbers_of_ledger(holder.ledger)
        numbers, limits = numbers | of_ledger, limits | limits_of_ledger
    return numbers, limits


def _wave_numbers_of_report(report):
    request, claim = report.request, report.claim
    return frozenset({request and request.after_wave, claim and claim.wave} - {None})


@cache
def _renumbered_holder(holder, smaller):
    """`holder` is a Lease, or the memory of one."""
    if holder is None or holder.ledger is None:
        return holder
    ledger = holder.ledger
    canary, wave = (wave and replace(wave, number=smaller[wave.number]) for wave in (ledger.canary, ledger.wave))
    rollouts = tuple(replace(rollout, first_wave=smaller[rollout.first_wave]) for rollout in ledger.rollouts)
    ledger = replace(ledger, canary=canary, wave=wave, rollouts=rollouts)
    ledger = replace(ledger, waves=smaller[ledger.waves], oldest_request=smaller[ledger.oldest_request])
    return replace(holder, ledger=ledger)


@cache
def _renumbered_node(node, smaller):
    return replace(
        _renumbered_report(node, smaller),
        report=_renumbered_report(node.report, smaller),
        remembered=_renumbered_holder(node.remembered, smaller),
        stale_lease=_renumbered_holder(node.stale_lease, smaller),
    )


def _renumbered_report(report, smaller):
    request, claim = report.request, report.claim
    return replace(
        report,
        request=request and replace(request, after_wave=smaller[request.after_wave]),
        claim=claim and replace(claim, wave=smaller[claim.wave]),
    )


def _with_small_versions(world):
    """A Lease's version is compared only with those that nodes remember, or are stuck on."""
    lease = world.lease
    if not any(node.remembered or node.stale_lease for node in world.nodes):
        ledger = replace(lease.ledger, restored_from=0) if lease.ledger and lease.ledger.restored_from else lease.ledger
        return replace(world, lease=replace(lease, uid=min(lease.uid, 1), version=min(lease.version, 1), ledger=ledger))
    leases = [lease, *(node.stale_lease for node in world.nodes if node.stale_lease)]
    memories = [node.remembered for node in world.nodes if node.remembered]
    versions = {0, *(lease.version for lease in leases), *(memory.lease_version for memory in memories)}
    versions |= {holder.ledger.restored_from for holder in (*leases, *memories) if holder.ledger}
    smaller = sorted(versions).index

    def with_versions(holder, field):
        if holder is None:
            return None
        ledger = holder.ledger and replace(holder.ledger, restored_from=smaller(holder.ledger.restored_from))
        return replace(holder, ledger=ledger, **{field: smaller(getattr(holder, field))})

    nodes = (
        replace(
            node,
            remembered=with_versions(node.remembered, "lease_version"),
            stale_lease=with_versions(node.stale_lease, "version"),
        )
        for node in world.nodes
    )
    return replace(world, lease=with_versions(lease, "version"), nodes=tuple(nodes))
