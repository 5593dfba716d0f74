"""The ledger and the orders as the operator's commands read them, with revision numbers in place of digests."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.digest import NO_PATCHES
from podpatch.core.rollout.annotations import Annotations
from podpatch.core.rollout.assignment import Assignment, NodeFacts, assignment, fleet_stops
from podpatch.core.rollout.ledger import Ledger, Phase, Rollout
from podpatch.core.rollout.migration import ledger_on
from podpatch.core.rollout.orders import Order, Orders
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.revisions import Revision, Sources, newest_with, orders_of
from podpatch.core.rollout.stops import Stops
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.windows import next_opening


class RolloutView(Struct, frozen=True, kw_only=True):
    ledger: Ledger  # with the orders that the coordinator has not recorded yet
    orders: Orders
    revisions: tuple[Revision, ...]  # oldest first. The last is the DaemonSet's, with the number 0 if it has none yet
    now: datetime

    @property
    def desired(self) -> Rollout:
        """The record of the DaemonSet's patches."""
        return self.ledger.rollout(self.orders.desired)

    @property
    def strategy(self) -> Strategy:
        return self.orders.strategy

    @property
    def is_rolled_back(self) -> bool:
        return self.desired.phase is Phase.ROLLED_BACK

    @property
    def open_stage(self) -> int:
        last = self.strategy.last_stage
        return last if self.desired.phase is Phase.COMPLETE else min(self.desired.stage, last)

    @property
    def stops(self) -> Stops:
        """The pause and the freeze of all nodes."""
        return fleet_stops(self.ledger, self.orders).at(self.now)

    @property
    def inherited_stops(self) -> Stops:
        return self.ledger.inherited.after(self.orders.resume).at(self.now)

    @property
    def window_opens(self) -> datetime | None:
        """None while a change may start. The coordinator's clock decides, but it only looks during a rollout."""
        if self.ledger.current == self.desired and self.desired.is_under_way:
            return self.ledger.window_opens
        return next_opening(self.strategy.windows, self.now)

    def assignment_of(self, node: NodeFacts) -> Assignment:
        # The ledger has the commands already. To apply them again for each of thousands of nodes takes seconds.
        return assignment(self.ledger, replace(self.orders, commands=()), node)

    def known_good(self, stage: int) -> str:
        return self.ledger.known_good(stage, self.orders.available)

    def has_completed(self, digest: str) -> bool:
        rollout = self.ledger.rollout(digest)
        return rollout.completed_everywhere and not rollout.is_bad

    def with_order(self, order: Order) -> "RolloutView":
        orders = replace(self.orders, commands=(*self.orders.commands, order))
        return replace(self, orders=orders, ledger=with_orders(self.ledger, orders))

    def number_of(self, digest: str) -> int | None:
        revision = newest_with(self.revisions, digest)
        return revision.number if revision and revision.number else None

    def name_of(self, digest: str) -> str:
        """Such as "revision 3", to follow "runs" or "go back to"."""
        if number := self.number_of(digest):
            return f"revision {number}"
        if digest == NO_PATCHES:
            return "the provider's files"
        return "the newest revision" if digest == self.orders.desired else "an earlier revision"

    def sources_of(self, digest: str) -> Sources | None:
        revision = newest_with(self.revisions, digest)
        return revision.sources if revision else () if digest == NO_PATCHES else None


def rollout_view(lease: Annotations, revisions: Sequence[Revision] | None, own: Revision, now: datetime) -> RolloutView:
    """`own` is read from the DaemonSet, which may be ahead of its revisions. Those are None if they may not be read."""
    known = tuple(revisions or ())
    if not known or (known[-1].digest, known[-1].strategy) != (own.digest, own.strategy):
        known += (own,)
    ledger, orders = ledger_on(lease, known), orders_of(known, lease)
    if revisions is None:
        orders = replace(orders, available=orders.available | {rollout.digest for rollout in ledger.rollouts})
    return RolloutView(ledger=with_orders(ledger, orders), orders=orders, revisions=known, now=now)
