"""Which agent is the coordinator: the holder of an ordinary leader Lease, for as long as there is something to decide.

Two coordinators at once would waste writes and do no harm, since each write of the ledger names the version that it
was decided on.
"""

import math
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from podpatch.core.rollout.pacing import share

TERM_SECONDS = 15
RENEW_SECONDS = 5
LEAST_CHECK_SECONDS = 3.0
CHECKS_PER_SECOND = 5  # in the whole cluster. Thousands of agents can't all watch a Lease that is renewed so often
RESTORE_SECONDS = 3.0  # for the holder to restore a lost ledger, before an agent that remembers more takes over


class Need(Enum):
    NONE = auto()
    FLEET = auto()  # every agent sees that the ledger has work to do
    OWN = auto()  # perhaps only this one does: it asks for a wave, or has a failure to report
    RESTORE = auto()  # it remembers what the Lease has lost


class Holder(NamedTuple):
    node: str = ""
    renewed: datetime | None = None


class Candidate:
    """When this agent looks at the leader Lease, and whether it then takes it. `now` is monotonic."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._need = Need.NONE
        self._interval = LEAST_CHECK_SECONDS
        self._needed_since = self.check_at = math.inf
        self._seen, self._seen_since = Holder(), 0.0

    def update(self, need: Need, fleet_size: int, now: float) -> None:
        round_trip = fleet_size / CHECKS_PER_SECOND
        interval = max(LEAST_CHECK_SECONDS, round_trip if need is Need.FLEET else 0)
        if need is self._need and interval <= 2 * self._interval:
            return
        first_check = {Need.NONE: math.inf, Need.OWN: 0, Need.FLEET: round_trip, Need.RESTORE: min(round_trip, 30)}
        self._need, self._interval, self._needed_since = need, interval, now
        self.check_at = now + first_check[need] * share(self._node, int(now))

    def should_take(self, holder: Holder, now: float, wall_time: datetime) -> bool:
        if self._need is Need.NONE:
            return False
        self.check_at = now + self._interval
        if holder != self._seen:
            self._seen, self._seen_since = holder, now
        if holder.node in ("", self._node) or holder.renewed is None:
            return True
        if self._need is Need.RESTORE and now >= self._needed_since + RESTORE_SECONDS:
            return True
        # The holder's time alone is no proof, since this node's clock may be ahead. It only shortens the wait.
        looks_expired = wall_time > holder.renewed + timedelta(seconds=TERM_SECONDS)
        expires_at = self._seen_since + (RENEW_SECONDS + 2 if looks_expired else TERM_SECONDS)
        if looks_expired:
            self.check_at = min(self.check_at, max(expires_at, now + 1))
        return now >= expires_at
