"""A second sign that etcd's peers are up: what this member hears from them.

etcd 3.5 goes on counting a peer that hangs as active. But every member sends every other a heartbeat of the same size
each 5/3 s. etcd counts the bytes that it sends for each peer, and the heartbeats that it receives only as one sum,
under From="0". Two followers exchange nothing else. So if n peers are up, that sum grows n times as fast as what is
sent to another follower.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

# A count can be off by one heartbeat for each peer, so it takes two heartbeats for each to tell n peers from n - 1.
SECONDS_PER_PEER = 3.5

_HEARTBEATS = "0"
_BYTES = re.compile(
    r'^etcd_network_peer_(sent|received)_bytes_total\{(?:To|From)="(\w+)"\} ([0-9]+(?:\.[0-9]+)?(?:e\+[0-9]{1,2})?)$',
    re.MULTILINE,
)


class Traffic(NamedTuple):
    """etcd's counts of bytes at one moment, by peer."""

    at: float
    sent: Mapping[str, float]
    received: Mapping[str, float]


def with_traffic(earlier: tuple[Traffic, ...], metrics: str, now: float, peers: int) -> tuple[Traffic, ...]:
    """The readings that span the time needed for this many peers, oldest first. Empty if etcd counts no heartbeat."""
    counts = _BYTES.findall(metrics)
    sent, received = (
        {peer: float(size) for kind, peer, size in counts if kind == direction} for direction in ("sent", "received")
    )
    if _HEARTBEATS not in received:
        return ()
    start = now - peers * SECONDS_PER_PEER
    old = [sample for sample in earlier if sample.at <= start]
    recent = [sample for sample in earlier if sample.at > start]
    return (*old[-1:], *recent, Traffic(now, sent, received))


def silent_peers(readings: tuple[Traffic, ...], peers: Collection[str]) -> list[str] | None:
    """The peers of which one at least has stopped sending. Empty if all are heard, and None if it is too early."""
    if not readings:
        return []
    first, last = readings[0], readings[-1]
    quiet = sorted(peer for peer in peers if _growth(first.received, last.received, peer) <= 0)
    if not quiet:
        return []
    if last.at < first.at + len(peers) * SECONDS_PER_PEER:
        return None
    for_one_peer = min(_growth(first.sent, last.sent, peer) for peer in quiet)
    heard = _growth(first.received, last.received, _HEARTBEATS)
    return [] if for_one_peer > 0 and heard >= (len(peers) - 0.5) * for_one_peer else quiet


def _growth(before: Mapping[str, float], after: Mapping[str, float], peer: str) -> float:
    return after.get(peer, 0) - before.get(peer, 0)
