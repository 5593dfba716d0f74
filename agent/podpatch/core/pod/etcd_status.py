"""Whether all members of an etcd cluster are up, from the metrics of one member, which need no client certificate.

With one member of three down, /health still answers 200. Only the peer metrics show it, and it takes two of them:

- etcd_network_active_peers is 0 for a peer that has gone. But it has no series for a peer that was down when this
  member started, and it stays 0 for one that was removed from the cluster.
- etcd_network_peer_round_trip_time_seconds counts the probes of each current member, up or down. The first is counted
  5 s after the start, and the next ones at most 30 s apart.

A peer that hangs stays active there, so etcd_heartbeats.py checks that the active ones are heard.

The flag --initial-cluster does not help: kubeadm lists only the members that existed when this one joined.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from podpatch.core.pod.etcd_heartbeats import SECONDS_PER_PEER, Traffic, silent_peers, with_traffic

# A disconnected peer that etcd has not probed for this long is not a member any more.
REMOVED_SECONDS = 40
# A problem that has lasted this long is not just a restart.
LASTING_SECONDS = 60

_HAS_LEADER = re.compile(r"^etcd_server_has_leader (\S+)$", re.MULTILINE)
_DATABASE_BYTES = re.compile(
    r"^etcd_mvcc_db_total_size_in_bytes ([0-9]+(?:\.[0-9]+)?(?:e\+[0-9]{1,2})?)$", re.MULTILINE
)
_ACTIVE = re.compile(r'^etcd_network_active_peers\{[^}\n]*Remote="(\w+)"[^}\n]*\} (\S+)$', re.MULTILINE)
_PROBES = re.compile(
    r'^etcd_network_peer_round_trip_time_seconds_count\{[^}\n]*To="(\w+)"[^}\n]*\} (\S+)$', re.MULTILINE
)


class DisconnectedPeer(NamedTuple):
    probes: str  # etcd's count of them
    since: float  # when that count was first seen
    still_probed: bool = False  # the count has moved, so the peer is a member


class EtcdStatus(NamedTuple):
    at: float
    problem: str = ""  # empty if all members are up
    lasting: bool = False  # waiting a little will not end the problem
    problem_since: float = 0
    has_leader: bool = False  # so this member counts towards the quorum
    members: int = 0  # 0 if that is not known
    disconnected: Mapping[str, DisconnectedPeer] = {}
    traffic: tuple[Traffic, ...] = ()
    silent_since: float | None = None  # when a peer's heartbeats were first missed
    database_bytes: float | None = None  # as last read, so it is known while the member restarts


def read_etcd_status(metrics: str, now: float, last: EtcdStatus | None) -> EtcdStatus:
    status, size = _read_members(metrics, now, last), _DATABASE_BYTES.search(metrics)
    return status._replace(database_bytes=float(size[1])) if size else status


def _read_members(metrics: str, now: float, last: EtcdStatus | None) -> EtcdStatus:
    leader = _HAS_LEADER.search(metrics)
    if leader is None:
        return etcd_problem("this node's etcd serves no metrics of etcd's", now, last)
    if leader[1] == "0":
        return etcd_problem("this node's etcd member has no leader", now, last)
    active, probes = dict(_ACTIVE.findall(metrics)), dict(_PROBES.findall(metrics))
    connected = {peer for peer, value in active.items() if value != "0"}
    traffic = with_traffic(last.traffic if last else (), metrics, now, len(connected))
    if not connected <= probes.keys():
        starting = etcd_problem("this node's etcd member has not probed all of its peers yet", now, last)
        return starting._replace(has_leader=True, traffic=traffic)

    before = last.disconnected if last else {}
    disconnected = {
        peer: _updated_peer(before.get(peer), probes.get(peer, ""), now)
        for peer in sorted((active.keys() | probes.keys()) - connected)
    }
    down = [peer for peer, loss in disconnected.items() if now < loss.since + REMOVED_SECONDS]
    if confirmed := [peer for peer in down if disconnected[peer].still_probed]:
        status = etcd_problem(f"etcd member {confirmed[0]} is down", now, last)._replace(lasting=True)
    elif down:
        status = etcd_problem(f"etcd member {down[0]} is down, or was removed from the cluster", now, last)
    else:
        status = _by_heartbeats(traffic, connected, now, last)
    members = 1 + len(connected) + len(down)
    return status._replace(has_leader=True, members=members, disconnected=disconnected, traffic=traffic)


def _by_heartbeats(traffic: tuple[Traffic, ...], peers: set[str], now: float, last: EtcdStatus | None) -> EtcdStatus:
    silent = silent_peers(traffic, peers)
    if silent is None:
        return etcd_problem("listening for the heartbeats of the other members", now, last)
    span = len(peers) * SECONDS_PER_PEER
    since = last.silent_since if last and last.silent_since is not None else now
    if not silent:
        # While the readings still hold a peer's last heartbeats, the count wavers between "heard" and "silent".
        return last._replace(at=now) if last and since < now < since + span else EtcdStatus(now)
    status = etcd_problem(f"etcd member {' or '.join(silent)} is down: its heartbeats have stopped", now, last)
    # An election upsets the count too, but only until it has left the span of the readings.
    outlasts_an_election = now >= status.problem_since + 3 * span
    return status._replace(lasting=status.lasting or outlasts_an_election, silent_since=since)


def etcd_problem(problem: str, now: float, last: EtcdStatus | None) -> EtcdStatus:
    since = last.problem_since if last and last.problem else now
    return EtcdStatus(
        now, problem, now >= since + LASTING_SECONDS, since, database_bytes=last.database_bytes if last else None
    )


def _updated_peer(before: DisconnectedPeer | None, probes: str, now: float) -> DisconnectedPeer:
    if before is None:
        return DisconnectedPeer(probes, now)
    return before if before.probes == probes else DisconnectedPeer(probes, now, still_probed=True)
