"""The ledger and the orders as one agent has them: from the Lease, the DaemonSet's revisions, and its own memory."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from podpatch.core.rollout import restore
from podpatch.core.rollout.ledger import Ledger, read_ledger
from podpatch.core.rollout.migration import migrated
from podpatch.core.rollout.orders import Orders
from podpatch.core.rollout.restore import Remembered
from podpatch.core.rollout.revisions import Revision, orders_of
from podpatch.core.rollout.views import LeaseView


class Situation(Struct, frozen=True, kw_only=True):
    lease_version: int  # 0 if there is no Lease
    revisions: tuple[Revision, ...]
    orders: Orders
    stored: Ledger | None  # on the Lease
    ledger: Ledger  # the one to obey: that, or one that is migrated or restored
    must_restore: bool
    remembered: Remembered | None  # what the agent should remember from now on


def situation_of(
    lease: LeaseView, revisions: Sequence[Revision], remembered: Remembered | None, now: datetime
) -> Situation:
    """Raises Refusal if a newer release wrote the ledger."""
    orders, stored = orders_of(revisions, lease.annotations), read_ledger(lease.annotations)
    must_restore = remembered is not None and restore.is_missing(remembered, lease.uid, stored)
    if remembered and must_restore:
        ledger = restore.restored(remembered, lease.uid, stored, now)
        remembered = remembered if stored else restore.with_later_orders(remembered, orders)
    else:
        ledger = stored or migrated(lease.annotations, revisions)
        remembered = restore.remember(lease.uid, lease.version, ledger, orders) if lease.version else None
    return Situation(
        lease_version=lease.version,
        revisions=tuple(revisions),
        orders=orders,
        stored=stored,
        ledger=ledger,
        must_restore=must_restore,
        remembered=remembered,
    )
