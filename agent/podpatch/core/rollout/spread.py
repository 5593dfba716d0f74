"""Orders and delays that keep thousands of nodes from acting at once on an event that they all see at once."""

import hashlib
import math

_RANKS = 1 << 48  # so many that two nodes do not share one
_MOST_NODES = 30_000  # twice the largest cluster


def rank(node: str, draw: int) -> int:
    """The node's place in a hash order, which is another for each draw. A wave's cut-off is one of these."""
    return int.from_bytes(hashlib.blake2b(f"{draw}/{node}".encode(), digest_size=6).digest())


def share(node: str, draw: int = 0) -> float:
    """A number in (0, 1], evenly distributed."""
    return (rank(node, draw) + 1) / _RANKS


def volunteer_delay(window: float, node: str, draw: int = 0) -> float:
    """How long to wait before doing what only one node needs to do.

    The number of nodes whose wait is over grows exponentially through the window. So whatever the size of the fleet,
    only a few act right after the first, and the rest see its write before their turn.
    """
    return window * max(0.0, 1 + math.log(share(node, draw), _MOST_NODES))
