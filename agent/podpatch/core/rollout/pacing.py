"""When an agent acts: its deadlines, its rate limits, and the hash order that keeps nodes from all acting at once."""

import hashlib
import math

_RANKS = 1 << 48  # so many that two nodes do not share one


class Timers:
    """The time of one round of planning, and the earliest deadline that the round has found in the future."""

    def __init__(self) -> None:
        self.now = 0.0
        self.next_due = math.inf

    def new_round(self, now: float) -> None:
        self.now, self.next_due = now, math.inf

    def wake_at(self, moment: float) -> None:
        """Schedules the next round for this moment at the latest."""
        self.next_due = min(self.next_due, moment)

    def reached(self, moment: float) -> bool:
        """Whether the moment has come. If it has not, the next round is scheduled for it at the latest."""
        if moment > self.now:
            self.wake_at(moment)
        return moment <= self.now


class RateLimit:
    """A burst of writes, then one every so often: a flapping pod or another controller must not flood the API."""

    def __init__(self, burst: int = 10, every: float = 30) -> None:
        self._every = every
        self._credit = (burst - 1) * every
        self.free_at = -math.inf

    def spend(self, now: float) -> None:
        self.free_at = max(self.free_at, now - self._credit) + self._every


def rank(node: str, draw: int) -> int:
    """The node's place in a hash order, which is another for each draw. A wave's cut-off is one of these."""
    return int.from_bytes(hashlib.blake2b(f"{draw}/{node}".encode(), digest_size=6).digest())


def share(node: str, draw: int = 0) -> float:
    """A number in (0, 1], evenly distributed."""
    return (rank(node, draw) + 1) / _RANKS
