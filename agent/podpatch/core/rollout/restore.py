"""A lost Lease fails closed: each agent remembers the last one that it saw, obeys it, and puts the ledger back.

An agent may make things stricter, never looser. It can't write an operator's annotations, so the stops that the lost
Lease had go into the ledger as inherited, and `resume --all` ends them.
"""

from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.assignment import fleet_stops
from podpatch.core.rollout.election import CHECKS_PER_SECOND
from podpatch.core.rollout.ledger import Ledger, Phase
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.reports import Reports
from podpatch.core.rollout.stops import Stops

LOST_WAVE_WAIT = timedelta(minutes=5)  # for nodes in mid-change, whose wave a restored ledger may not have


class Remembered(Struct, frozen=True, kw_only=True):
    """This is in the node's state, so it is a stored format."""

    lease_uid: str
    lease_version: int
    ledger: Ledger  # with the Lease's orders applied
    stops: Stops


def remember(uid: str, version: int, ledger: Ledger, orders: Orders) -> Remembered | None:
    """None during `podpatch uninstall`, which is meant to end with the Lease.

    `helm uninstall` may only come between two tries of one install, so the stops and failures outlast it.
    """
    if orders.stops.switch is Switch.UNINSTALL:
        return None
    stops, ledger = fleet_stops(ledger, replace(orders, removal=None)), with_orders(ledger, orders)
    has_failures = any(rollout.is_bad or rollout.counted_failures for rollout in ledger.rollouts)
    if orders.removal and stops == Stops() and not has_failures:
        return None
    return Remembered(lease_uid=uid, lease_version=version, ledger=ledger, stops=stops)


def with_later_orders(remembered: Remembered, orders: Orders) -> Remembered:
    """Those on a new Lease that has no ledger yet, in case that one is lost too."""
    if orders.stops.switch is Switch.UNINSTALL:
        return remembered
    stops = remembered.stops.after(orders.resume).and_also(orders.stops)
    return replace(remembered, ledger=with_orders(remembered.ledger, orders), stops=stops)


def is_missing(remembered: Remembered, uid: str, stored: Ledger | None) -> bool:
    """Whether the Lease, which has this uid and this ledger, lacks something that the agent remembers."""
    if stored is None:
        return remembered.lease_uid != uid or remembered.ledger.serial > 0
    if remembered.lease_uid == uid:
        return remembered.ledger.serial > stored.serial  # etcd was restored from a backup
    return remembered.lease_version > stored.restored_from


def restored(remembered: Remembered, uid: str, stored: Ledger | None, now: datetime) -> Ledger:
    """The ledger to obey and to write, if `is_missing`. What either of the two knows to be bad is bad."""
    ledger = stored or _with_waves_closed(replace(remembered.ledger, inherited=Stops()))
    for rollout in reversed(remembered.ledger.rollouts):
        known = ledger.rollout(rollout.digest)
        is_stricter = rollout.phase is Phase.ROLLED_BACK or (rollout.is_bad and not known.is_bad)
        if is_stricter or known not in ledger.rollouts:
            ledger = ledger.with_rollout(rollout)
    # On the same Lease the operator's annotations are still there, and only what it had inherited is not.
    inherited = remembered.ledger.inherited if remembered.lease_uid == uid else remembered.stops
    return replace(
        ledger,
        serial=max(ledger.serial, remembered.ledger.serial),
        waves=max(ledger.waves, remembered.ledger.waves),
        inherited=ledger.inherited.and_also(inherited),
        restored_from=max(ledger.restored_from, remembered.lease_version),
        restored_at=now,
    )


def _with_waves_closed(ledger: Ledger) -> Ledger:
    """They may have ended since the agent saw them."""
    canary, wave = (wave and replace(wave, closed_in=ledger.serial + 1) for wave in (ledger.canary, ledger.wave))
    return replace(ledger, canary=canary, wave=wave)


def is_recovering(ledger: Ledger, reports: Reports, now: datetime) -> bool:
    """Whether no wave may open yet. The agent that has restored the ledger may have missed its last writes."""
    if ledger.restored_at is None or now >= ledger.restored_at + LOST_WAVE_WAIT:
        return False
    # The others look at the coordinator's Lease one after another, and then add what they remember.
    others_need = timedelta(seconds=min(10 + len(reports.nodes) / CHECKS_PER_SECOND, 45))
    is_changing = any(report.reachable and report.claim and report.claim.changing for report in reports.nodes)
    return is_changing or now < ledger.restored_at + others_need


def read_remembered(text: str) -> Remembered | None:
    try:
        return msgspec.json.decode(text, type=Remembered)
    except msgspec.DecodeError:
        return None


def write_remembered(remembered: Remembered | None) -> str:
    return msgspec.json.encode(remembered).decode() if remembered else ""
