"""What a node stores. These classes are the state file's format: a field may be added with a default, and no more."""

from enum import StrEnum
from itertools import zip_longest

from msgspec import Struct, field
from msgspec.structs import replace

from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.network import ServicePort
from podpatch.core.pod.ids import NO_CHANGE, CandidateKey, ChangeKey, ContentHash, Uid
from podpatch.core.pod.phases import Attempt, Checking, Idle, Soaking, Starting
from podpatch.core.report import Outcome
from podpatch.patch.source import Source

FORMAT_VERSION = 1

# How many of each a pod keeps, which bounds the size of the state. The oldest go first.
KEPT_OUTPUTS = 3
KEPT_FAILURES = 16
KEPT_PASSES = 32

PROBATION_SECONDS = 600


class Owner(StrEnum):
    """Who manages a pod. Both may work on one node, and neither touches the other's pods."""

    DAEMONSET = "daemonset"
    LOCAL = "local"  # `apply` and `run`


class PatchSet(Struct, frozen=True):
    """The patches for one pod, in a form that can be stored: the files' text, and which of their documents apply."""

    sources: tuple[Source, ...] = ()
    chosen: tuple[tuple[int, int], ...] = ()  # the index of a file, and of a document in it


class Output(Struct, frozen=True):
    """A manifest that podpatch wrote, kept so that a hand edit on top of it can be told from the patches."""

    content_hash: ContentHash = field(name="mark")
    uid: Uid  # the one that podpatch set, if any
    data: bytes  # as rendered, or as last edited
    unverified: bool = field(default=False, name="unproven")  # it has patches that have not passed their checks


class Failure(Struct, frozen=True, kw_only=True):
    """A failed attempt, kept so that the same candidate is not tried again until `retry`."""

    key: CandidateKey
    change: ChangeKey = NO_CHANGE
    content_hash: ContentHash = field(name="revision")  # empty if the same manifest may still pass with other checks
    outcome: Outcome
    reason: str
    log_tail: str = field(name="last_words")
    # The cause may lie elsewhere, so it is not reported as a verdict, and is forgotten once the pod works again.
    inconclusive: bool = field(default=False, name="excused")
    # Services that the new pod did not route. The failure is inconclusive until one works again after the rollback.
    lost_services: tuple[ServicePort, ...] = ()
    restarts: int = 0
    crash_loop: bool = False  # it began long after the pass, so it is forgotten if the earlier patches fail too
    in_preflight: bool = False  # so nothing was restarted


class Probation(Struct, frozen=True, kw_only=True):
    """The time after a new change has passed in which a crash or a failing check still undoes it."""

    key: CandidateKey
    boot: str
    since: float


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The restarts of one instance of the pod in one boot, since it was verified."""

    uid: Uid
    boot: str
    since: float
    last_log: int  # the number of its newest log, which a uid that was used before does not begin at 0
    restarts: int = 0
    recent: tuple[float, ...] = ()  # when the last few were seen that nothing else explains
    quiet_since: float | None  # None while the API server is away, or another pod of the node restarts
    excused_until: float = 0  # a restart is seen late, so it may still be due to that


class PodState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    owner: Owner
    file: str
    provider: bytes  # the last file that was not podpatch's output
    base: bytes  # that file, with the hand edits made since
    mode: int  # the base's file mode
    imposed_mode: int | None = None  # a file mode that a patch set, which must not be taken for the base's
    first_provider: bytes = b""  # the provider's file when podpatch first patched it, if it has changed since
    provider_uid: tuple[ContentHash, Uid] | None = None  # the uid that the kubelet gave that unpatched content hash
    outputs: tuple[Output, ...] = ()  # newest last
    applied: PatchSet = PatchSet()  # the patches that were last written, or found to be in the file already
    applied_change: ChangeKey = NO_CHANGE
    good: PatchSet | None = None  # the last patches that were verified
    earlier: PatchSet | None = None  # those before them, which a late failure goes back to
    passed: tuple[CandidateKey | ChangeKey, ...] = field(default=(), name="proven")  # on this node
    failures: tuple[Failure, ...] = ()
    retried: CandidateKey | None = None  # its last attempt was inconclusive, so the next failure may count
    forced: bool = False  # `retry` asked for an attempt, even on a pod that is already unhealthy
    phase: Idle | Starting | Checking | Soaking = Idle()
    probation: Probation | None = None
    run: Run | None = None
    crashes_anyway: ChangeKey = NO_CHANGE  # the pod failed without this change too, so the change stays

    # These hold for one boot only.
    boot: str = ""
    rebooted: bool = False  # no attempt has passed since the node rebooted
    verified: str = ""  # the uid and candidate that were last seen to work: see verified_token()
    verified_at: str = ""
    proof: str = ""  # what the checks found then, for the report
    repairs: tuple[float, ...] = ()  # when the recent ones began
    interrupted_repairs: int = 0  # in a row, each overwritten before its pod worked
    backoff_until: float = 0  # set when another writer keeps overwriting the file
    contested: tuple[ChangeKey, ...] = ()  # the changes that are not repaired until then

    @property
    def attempt(self) -> Attempt | None:
        return None if isinstance(self.phase, Idle) else self.phase.attempt

    def failure_by_key(self, key: CandidateKey) -> Failure | None:
        return next((failure for failure in self.failures if failure.key == key), None)

    def without_failure(self, key: CandidateKey) -> "PodState":
        return replace(self, failures=tuple(failure for failure in self.failures if failure.key != key))

    def with_failure(self, failure: Failure) -> "PodState":
        """It takes the place of an earlier failure of the same candidate."""
        return replace(self, failures=(*self.without_failure(failure.key).failures, failure)[-KEPT_FAILURES:])

    def output_by_hash(self, content_hash: ContentHash) -> Output | None:
        return next((output for output in self.outputs if output.content_hash == content_hash), None)

    def has_failed(self, content_hash: ContentHash) -> bool:
        return any(failure.content_hash == content_hash for failure in self.failures)

    @property
    def lost_services(self) -> tuple[ServicePort, ...]:
        return next((failure.lost_services for failure in self.failures if failure.lost_services), ())

    def after_retry(self) -> "PodState":
        # A change that failed after it had passed must prove itself again.
        failed = {key for failure in self.failures for key in (failure.key, failure.change)}
        passed = tuple(key for key in self.passed if key not in failed)
        state = replace(self, failures=(), passed=passed, retried=None, forced=True, crashes_anyway=NO_CHANGE)
        return replace(state, repairs=(), interrupted_repairs=0, backoff_until=0)


class NodeState(Struct, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    pods: dict[str, PodState] = {}
    # Cached from the cluster, for when the API server is unreachable.
    labels: dict[str, str] | None = None
    switch: Switch = Switch.RUN
    retries: str | None = None
    resumed: str | None = None
    rolled_back: tuple[str, ...] = ()  # the digests of patches that are no fallback any more
    remembered: str = ""  # the ledger and the stops, in case the Lease is lost: see core/rollout/restore.py

    def pods_of(self, owner: Owner) -> dict[str, PodState]:
        return {name: pod for name, pod in self.pods.items() if pod.owner is owner}

    def after_retry(self, owner: Owner) -> "NodeState":
        return replace(self, pods=self.pods | {name: pod.after_retry() for name, pod in self.pods_of(owner).items()})

    def is_resumed_by(self, cluster: ClusterView) -> bool:
        """Whether `podpatch resume` was run since the last view. `resumed` joins the Node's value and the Lease's."""
        if self.resumed is None or cluster.resumed is None:
            return False
        return any(new and new != old for old, new in zip_longest(self.resumed.split("/"), cluster.resumed.split("/")))

    def updated_from(self, cluster: ClusterView, owner: Owner) -> "NodeState":
        """Cache the node's labels and pause state for API outages. Clear the failures after `podpatch retry`."""
        # A value that turns empty means that the Lease was deleted, which is no retry.
        retried = self.retries is not None and bool(cluster.retries) and cluster.retries != self.retries
        return replace(
            self.after_retry(owner) if retried else self,
            labels=self.labels if cluster.labels is None else dict(cluster.labels),
            switch=cluster.switch or self.switch,
            retries=self.retries if cluster.retries is None else cluster.retries,
            resumed=self.resumed if cluster.resumed is None else cluster.resumed,
            rolled_back=self.rolled_back if cluster.rolled_back is None else cluster.rolled_back,
            remembered=self.remembered if cluster.remembered is None else cluster.remembered,
        )
