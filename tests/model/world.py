"""One state of the modelled cluster. Every value is frozen and hashable, and the present is always NOW."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from podpatch.core.digest import NO_PATCHES
from podpatch.core.report import Outcome
from podpatch.core.rollout.ledger import Ledger
from podpatch.core.rollout.orders import Order, Orders
from podpatch.core.rollout.report_annotation import Claim, Request
from podpatch.core.rollout.reports import Report
from podpatch.core.rollout.restore import Remembered
from podpatch.core.rollout.stops import Resume, Stops
from podpatch.core.rollout.strategy import Strategy

# Each of these is both the digest of a revision and the key of its change. BAD passes its checks, but is wrong.
GOOD, CRASHING, BAD = "good", "crashing", "bad"

NOW = datetime(2030, 1, 1, tzinfo=UTC)
A_MINUTE_AGO = NOW - timedelta(seconds=61)  # every short wait has ended: for a claim, a straggler, the spread
LONG_AGO = NOW - timedelta(hours=1)  # every other one too: an overdue node, a bake, a skipped stage, settling
TRIAL_SECONDS = 60


class Value(Struct, frozen=True, kw_only=True, gc=False):
    pass


class Lease(Value, frozen=True, kw_only=True):
    uid: int = 0
    version: int = 0  # 0 if there is no Lease
    ledger: Ledger | None = None
    commands: tuple[Order, ...] = ()
    stops: Stops = Stops()
    resume: Resume | None = None


class DaemonSet(Value, frozen=True, kw_only=True):
    desired: str
    revisions: frozenset[str]
    strategy: Strategy


class Attempt(Value, frozen=True, kw_only=True):
    digest: str
    in_wave: bool  # otherwise the node was booting, or the operator has named it in a revert


class Node(Value, frozen=True, kw_only=True):
    name: str
    stage: int
    stops: Stops = Stops()
    report: Report  # what its Node says. It stays as it is while the agent can't write

    # On the node.
    running: str = NO_PATCHES
    verified: str = NO_PATCHES
    verified_before: str = NO_PATCHES  # kept only while it runs BAD, which alone can fail late
    attempt: Attempt | None = None
    failed: tuple[tuple[str, Outcome, bool], ...] = ()  # a digest, how it failed, and whether it had passed before
    last_retry: str = ""  # as of those failures
    booting: bool = False
    new: bool = False
    remembered: Remembered | None = None  # kept only while it is not simply the Lease

    # Its side of a wave.
    request: Request | None = None
    claim: Claim | None = None
    was_read: bool = False  # the open wave was drawn from Nodes that had this request

    # Faults.
    away: str = ""  # "unreachable", "without an agent" or "rebooting"
    broken: str = ""  # "failing" fails every patch, and "orphaned" can take none
    stale_lease: Lease | None = None
    stale_daemonset: DaemonSet | None = None
    agent_is_current: bool = True

    def has_failed(self, digest):
        return any(failed == digest for failed, _, _ in self.failed)


class Truth(Value, frozen=True, kw_only=True):
    """What has really happened, for the invariants. No agent can read it, and no fault can lose it."""

    halted: frozenset[str] = frozenset()
    rolled_back: frozenset[str] = frozenset()
    chosen: frozenset[str] = frozenset()  # by `rollback --to-revision`
    completed: frozenset[tuple[str, int]] = frozenset()  # a digest and a stage, as a ledger has recorded
    passed: frozenset[tuple[str, int]] = frozenset()
    failures: tuple[tuple[str, int], ...] = ()  # since the last `retry`, of what had not passed in that stage
    stops: Stops = Stops()  # of all nodes


class World(Value, frozen=True, kw_only=True):
    daemonset: DaemonSet
    lease: Lease = Lease()
    nodes: tuple[Node, ...]
    coordinator_since: datetime | None = None  # None while there is no coordinator
    stale_reports: tuple[Report, ...] | None = None  # the coordinator's
    truth: Truth = Truth()
    commands_left: int = 0
    faults_left: int = 0


def orders_of(lease, daemonset):
    return Orders(
        desired=daemonset.desired,
        available=daemonset.revisions,
        strategy=daemonset.strategy,
        commands=lease.commands,
        stops=lease.stops,
        resume=lease.resume,
    )
