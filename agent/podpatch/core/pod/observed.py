"""What is true of one pod on its node right now, and the questions that the decisions ask about it."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from podpatch.core.pod import base
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.checks import ProbeResult
from podpatch.core.pod.etcd_quota import quota_of
from podpatch.core.pod.etcd_status import EtcdStatus
from podpatch.core.pod.ids import CandidateKey, Uid
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.state import Failure, PodState

# Misses in a row, so that one slow answer does not pass for an outage.
DOWN_MISSES = 3

_NO_LOG = (
    "the kubelet has no container log for it "
    "(if its podLogsDir was moved, give --pod-logs; for a folder with no kubelet, use --no-verify)"
)


class PodInstance(NamedTuple):
    """One run of a pod, as its folder under /var/log/pods shows it."""

    uid: Uid
    started: bool  # every container has a log
    restarts: int
    logged: float  # when a log was last written, by the wall clock


class LogTail(NamedTuple):
    last_error: str = ""
    exit_line: str = ""  # a line that says why the process ended, if there is one


class Observed(Struct, frozen=True, kw_only=True):
    now: float  # seconds since boot
    time_of_day: str = ""  # for people only
    booted_at: float = 0  # by the wall clock; likewise
    state: PodState
    file: ManifestFile
    unused_uid: Uid  # for the next handover. The caller generates it, so that the decisions stay pure
    instances: tuple[PodInstance, ...] = ()  # the one that logged last comes first
    probe: ProbeResult | None = None  # the latest result of the check in force
    baseline: frozenset[str] = frozenset()  # the probe's abilities, as last seen with no attempt under way
    log_tail: LogTail = LogTail()
    watched_since: float = 0  # when this process began to observe the pod
    has_started: bool = False  # the kubelet has started the pod in this boot, so it is safe to replace
    unhealthy_since: float = 0  # when it last passed its checks, or its manifest last changed
    other_pods: Mapping[str, PodState] = {}  # on this node, of either owner
    etcd: Mapping[str, EtcdStatus | None] = {}  # of each member here; None until it is read
    preflight_done: CandidateKey | None = None  # its preflight has just passed, or was skipped

    # The file on disk.

    def is_on_disk(self, candidate: Candidate) -> bool:
        """Whether writing this candidate would change nothing that runs."""
        if candidate.restores_base:
            return not base.is_output(self.file, self.state)
        return self.file.content_hash == candidate.content_hash and not self.file_is_edited

    @property
    def attempt_is_on_disk(self) -> bool:
        attempt = self.state.attempt
        return attempt is not None and (attempt.uid, attempt.content_hash) == (self.file.uid, self.file.content_hash)

    @property
    def file_is_edited(self) -> bool:
        return base.is_edited(self.file, self.state)

    @property
    def file_has_failed(self) -> bool:
        return self.state.has_failed(self.file.content_hash)

    @property
    def file_is_unverified(self) -> bool:
        """It has patches that have not passed on this node. They stay on disk only while an attempt tests them."""
        origin = base.origin_of(self.file, self.state)
        return origin is not None and origin.unverified

    def has_drifted_from(self, candidate: Candidate) -> bool:
        """Whether podpatch had written this change, and another writer has taken it away."""
        interrupted = self.file_is_unverified and not self.file_is_edited
        return bool(candidate.change) and candidate.change == self.state.applied_change and not interrupted

    @property
    def is_contested(self) -> bool:
        """Whether podpatch is backing off from another writer that keeps overwriting the file."""
        return self.now < self.state.backoff_until

    # What is known of a candidate.

    def has_passed(self, candidate: Candidate) -> bool:
        return candidate.change in self.state.passed

    def is_verified(self, candidate: Candidate) -> bool:
        """It is on disk, and this very instance was seen to work with it, in this boot."""
        seen = self.state.verified == verified_token(self.file.uid, candidate.key)
        return seen and self.is_on_disk(candidate) and (self.has_passed(candidate) or not candidate.change)

    def failure_of(self, candidate: Candidate) -> Failure | None:
        matches = (
            failure
            for failure in self.state.failures
            if candidate.key == failure.key or candidate.content_hash == failure.content_hash
        )
        return next(matches, None)

    # The running pod. A problem is empty if there is none, and None until a probe has returned.

    @property
    def problem(self) -> str | None:
        """What the built-in check finds wrong. Patches' checks are left out, since the next change may fix them."""
        if self.probe is None:
            return None
        if not any(instance.started for instance in self.instances):
            return _NO_LOG
        return "" if self.probe.works else self.probe.detail

    @property
    def any_problem(self) -> str | None:
        """What the built-in check or a patch's check finds wrong."""
        return self.problem or (self.probe and ("" if self.probe.passes else self.probe.detail))

    @property
    def instance(self) -> PodInstance | None:
        """That of the file on disk."""
        return self.instance_with(self.file.uid)

    def instance_with(self, uid: str) -> PodInstance | None:
        """With no uid, the kubelet has derived one, so it is the instance that logged last."""
        return next((instance for instance in self.instances if instance.uid == uid or not uid), None)

    @property
    def is_down(self) -> bool:
        keeps_failing = self.probe is not None and self.probe.built_in_misses >= DOWN_MISSES
        return keeps_failing or self.is_over_quota

    @property
    def is_over_quota(self) -> bool:
        """The file gives etcd less than its database has. That stops the cluster as soon as the kubelet runs it."""
        status = self.etcd.get(self.file.manifest.name)
        return status is not None and (status.database_bytes or 0) >= quota_of(self.file.manifest)

    def is_unhealthy_for(self, seconds: float) -> bool:
        return bool(self.any_problem) and self.now - self.unhealthy_since >= seconds


def verified_token(uid: Uid, key: CandidateKey) -> str:
    return f"{uid}/{key}"
