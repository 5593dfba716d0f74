"""Looking again and again, for commands that wait: gently on a large cluster, and on through an outage."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from podpatch.cluster.transport.errors import ApiFailure, Busy, Gone, NoCluster

T = TypeVar("T")

LEAST_PAUSE_SECONDS = 1.0
PAUSE_PER_LOOK = 3  # so a list of 5,000 nodes keeps the API server busy for a quarter of the time at most


def looks(look: Callable[[], T], seconds: float, on_outage: Callable[[ApiFailure], None] | None = None) -> Iterator[T]:
    """What `look` sees, now and until the time is up. Only the first and the last look raise for an outage."""
    deadline = time.monotonic() + seconds
    first = True
    while True:
        began = time.monotonic()
        try:
            seen = look()
        except (NoCluster, Busy, Gone) as outage:
            if first or time.monotonic() >= deadline:
                raise
            pause = LEAST_PAUSE_SECONDS
            if on_outage:
                on_outage(outage)
        else:
            pause = max(LEAST_PAUSE_SECONDS, PAUSE_PER_LOOK * (time.monotonic() - began))
            yield seen
        first = False
        if began >= deadline:
            return
        time.sleep(max(0, min(pause, deadline - time.monotonic())))


def until(holds: Callable[[], bool], seconds: float) -> bool:
    return any(looks(holds, seconds))
