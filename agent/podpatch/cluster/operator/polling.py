"""Polling for commands that wait. It slows down on a large cluster, and continues through an outage."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from podpatch.cluster.transport.errors import ApiFailure, Busy, Gone, NoCluster

T = TypeVar("T")

MIN_INTERVAL_SECONDS = 1.0
INTERVAL_PER_READ_SECOND = 3  # so a list of 5,000 nodes keeps the API server busy for a quarter of the time at most


def poll(
    read: Callable[[], T],
    seconds: float,
    on_outage: Callable[[ApiFailure], None] = lambda _: None,
    *,
    expect_outage: bool = False,
) -> Iterator[T]:
    """What `read` returns, now and until the time is up.

    An outage is raised only on the last read, and on the first unless `expect_outage` is set.
    """
    deadline = time.monotonic() + seconds
    must_answer = not expect_outage
    while True:
        began = time.monotonic()
        try:
            result = read()
        except (NoCluster, Busy, Gone) as outage:
            if must_answer or time.monotonic() >= deadline:
                raise
            interval = MIN_INTERVAL_SECONDS
            on_outage(outage)
        else:
            interval = max(MIN_INTERVAL_SECONDS, INTERVAL_PER_READ_SECOND * (time.monotonic() - began))
            yield result
        must_answer = False
        if began >= deadline:
            return
        time.sleep(max(0, min(interval, deadline - time.monotonic())))
