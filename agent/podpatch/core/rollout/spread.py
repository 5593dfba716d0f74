"""Orders and delays that keep thousands of nodes from acting at once on an event that they all see at once."""

import hashlib

_RANKS = 1 << 48  # so many that two nodes do not share one


def rank(node: str, draw: int) -> int:
    """The node's place in a hash order, which is another for each draw. A wave's cut-off is one of these."""
    return int.from_bytes(hashlib.blake2b(f"{draw}/{node}".encode(), digest_size=6).digest())


def share(node: str, draw: int = 0) -> float:
    """A number in (0, 1], evenly distributed."""
    return (rank(node, draw) + 1) / _RANKS
