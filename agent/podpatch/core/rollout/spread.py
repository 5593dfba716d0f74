"""Delays that keep thousands of nodes from acting at once on an event that they all see at once."""

import math
from functools import lru_cache

from podpatch.manifest.stamp import short_hash

# How long the spread of a revert is, in multiples of --spread. It is longer than that of a change, because a revert
# that gets no handover (see core/pod/restore.py) leaves the node without the pod for about 15 s instead of 2 s.
REVERT_WIDTH = 2
UNINSTALL_WIDTH = 4

_MOST_NODES = 30_000  # twice the largest cluster


@lru_cache(maxsize=64)
def share(node: str, *salt: object) -> float:
    """A number in (0, 1], evenly distributed and fixed by the node's name."""
    digits = short_hash([node, *salt])
    return (int(digits, 16) + 1) / (1 << 4 * len(digits))


def volunteer_delay(window: float, node: str, *salt: object) -> float:
    """How long to wait before doing what only one node needs to do.

    The number of nodes whose wait is over grows exponentially through the window. So whatever the size of the fleet,
    which no node knows, only a few act right after the first, and the rest see its write before their turn.
    """
    return window * max(0.0, 1 + math.log(share(node, *salt), _MOST_NODES))
