"""A node's one decision about the rollout: which patches it should run, and whether it may restart a pod for them.

`status` asks the same functions, so it gives the reason that the node has.
"""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import NO_PATCHES
from podpatch.core.report import REVERT
from podpatch.core.rollout import permits
from podpatch.core.rollout.ledger import Ledger, Move, Phase
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.permits import Permit
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.stops import Stops


class NodeFacts(Struct, frozen=True, kw_only=True):
    name: str
    now: datetime  # only to tell whether a freeze has expired
    stage: int = 0
    stops: Stops = Stops()  # on its Node
    running: frozenset[str] = frozenset()  # the digests of the patches in its manifests
    verified: frozenset[str] = frozenset()  # those that last worked here, whose text is in the node's state
    own_changes: frozenset[str] = frozenset()  # the key of each pod's last verified patches, on its present image
    booting: bool = False  # it is new or has rebooted, and has not been patched since
    new: bool = False  # it is booting for the first time
    wants: tuple[tuple[str, str], ...] = ()  # a digest and a change for each target and fallback of its pods
    joined: tuple[int, Move] | None = None  # the wave that it has claimed, and found open after that, with its move


class Assignment(NamedTuple):
    target: str  # the digest of the patches that the node should run
    fallback: str  # of those that stand in for them on a node that has no good patches of its own
    permits: dict[Move, Permit]  # for each of `wants`
    stops: Stops  # all that apply to the node


def assignment(ledger: Ledger, orders: Orders, node: NodeFacts) -> Assignment:
    ledger = with_orders(ledger, orders)
    stops = node.stops.and_also(fleet_stops(ledger, orders)).at(node.now)
    fallback = ledger.known_good(node.stage, orders.available | node.verified)
    must_leave = not node.running.isdisjoint(ledger.rolled_back)
    desired_is_rolled_back = ledger.rollout(orders.desired).phase is Phase.ROLLED_BACK
    if stops.reverts:
        target = NO_PATCHES
    elif must_leave or desired_is_rolled_back:
        target = fallback
    else:
        target = orders.desired

    def move_to(digest: str, change: str) -> Move:
        is_back = stops.reverts or must_leave or desired_is_rolled_back
        return Move(digest, change or REVERT, node.stage, back=is_back and digest == target)

    moves = [move_to(digest, change) for digest, change in node.wants if digest in (target, fallback, *node.verified)]
    return Assignment(
        target, fallback, {move: _permit(ledger, orders, node, stops, move, must_leave) for move in moves}, stops
    )


def fleet_stops(ledger: Ledger, orders: Orders) -> Stops:
    """The pause and the freeze of all nodes: those on the Lease, and those that it has inherited from a lost one."""
    return orders.stops_with_removal.and_also(ledger.inherited.after(orders.resume))


def _permit(ledger: Ledger, orders: Orders, node: NodeFacts, stops: Stops, move: Move, must_leave: bool) -> Permit:
    if stops.switch is Switch.PAUSE:
        return permits.Paused()
    if stops.reverts and stops.pause and stops.pause.one_node:
        return permits.Granted()
    if not move.is_revert and (refusal := _refusal(ledger, move)):
        return refusal
    if not (stops.reverts or must_leave) and (delay := _delay(ledger, orders, node, stops, move)):
        return delay
    return _turn(ledger, node, move)


def _refusal(ledger: Ledger, move: Move) -> permits.Halted | None:
    rollout = ledger.rollout(move.digest)
    if rollout.is_bad:
        return permits.Halted(rollout.counted_failures)
    failures = rollout.failures_that_halt(move.change)
    return permits.Halted(failures) if failures else None


def _delay(ledger: Ledger, orders: Orders, node: NodeFacts, stops: Stops, move: Move) -> Permit | None:
    """What keeps a node from taking patches that are new to it."""
    rollout = ledger.rollout(move.digest)
    if move.change in node.own_changes:
        return None  # it only puts its own patches on a new image
    if node.new and move.digest == ledger.known_good(node.stage, orders.available):
        return None  # it gets what the other nodes run
    if stops.freeze:
        return permits.Frozen(stops.freeze)
    if move.digest != orders.desired or (node.booting and rollout.has_completed(node.stage)):
        return None
    if ledger.current is None or ledger.current.digest != move.digest:
        return permits.NotRecorded()
    if not rollout.is_open(node.stage):
        return permits.StageClosed(node.stage)
    return permits.WindowClosed(ledger.window_opens) if ledger.window_opens else None


def _turn(ledger: Ledger, node: NodeFacts, move: Move) -> Permit:
    rollout, has_passed = ledger.rollout(move.digest), ledger.has_passed(move)
    if node.booting and has_passed and (move.is_revert or rollout.has_completed(node.stage)):
        return permits.Granted()
    for wave in ledger.open_waves:
        # A wave from before `retry` may be for a change that needs a canary again.
        if node.joined == (wave.number, move) and (has_passed or wave.node) and not ledger.is_from_before_retry(wave):
            return permits.Granted(as_canary=bool(wave.node))
    return permits.WaitingForWave() if has_passed else permits.WaitingForCanary()
