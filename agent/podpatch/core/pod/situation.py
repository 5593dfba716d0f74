"""One pod's facts side by side, and the plain questions that the decisions ask of them."""

from dataclasses import dataclass

from podpatch.core.cluster_view import Approval, ApprovalStatus
from podpatch.core.pod import base
from podpatch.core.pod.changes import Candidate, Plan
from podpatch.core.pod.facts import File, Seen, Wanted
from podpatch.core.pod.state import Failure, PodState
from podpatch.core.pod.trial import is_on_disk, probe_of, verified_mark


@dataclass(frozen=True)
class Situation:
    seen: Seen
    wanted: Wanted
    record: PodState
    plan: Plan

    @property
    def file(self) -> File:
        return self.seen.file

    def holds(self, candidate: Candidate) -> bool:
        """Whether the file on disk is this candidate, so that writing it would change nothing that runs."""
        if candidate.exact:
            return not base.is_ours(self.file, self.record)
        return self.file.revision == candidate.revision and not base.is_edited(self.file, self.record)

    def is_verified(self, candidate: Candidate) -> bool:
        return self.holds(candidate) and self.record.verified == verified_mark(self.file.uid, candidate.key)

    def failure_of(self, candidate: Candidate) -> Failure | None:
        if self.wanted.reverting:
            return None  # the operator's word stands
        # The wanted version under a new check is a new trial. A fallback that equals what failed is no way out.
        by_content = candidate is not self.plan.wanted
        failures = self.record.failures
        return next(
            (it for it in failures if it.key == candidate.key or (by_content and it.revision == candidate.revision)),
            None,
        )

    @property
    def file_has_failed(self) -> bool:
        return any(failure.revision == self.file.revision for failure in self.record.failures)

    @property
    def trial_is_on_disk(self) -> bool:
        return self.record.trial is not None and is_on_disk(self.record.trial, self.file)

    @property
    def file_is_unproven(self) -> bool:
        origin = base.origin_of(self.file, self.record)
        return origin is not None and origin.unproven

    def is_undone(self, candidate: Candidate) -> bool:
        """Whether we had written this change, and someone else has taken it away."""
        cut_short = self.file_is_unproven and not base.is_edited(self.file, self.record)
        return bool(candidate.change) and candidate.change == self.record.applied_change and not cut_short

    def permit(self, key: str) -> Approval | None:
        """None where there is no cluster to ask."""
        if self.wanted.approvals is None:
            return None
        return self.wanted.approvals.get(
            key, Approval(ApprovalStatus.WAIT, "waiting for the cluster's word on this change")
        )

    def has_passed(self, candidate: Candidate) -> bool:
        """The change has, on this node or on the canary."""
        permit = self.permit(candidate.change)
        return candidate.change in self.record.proven or (
            permit is not None and permit.status is ApprovalStatus.APPROVED
        )

    @property
    def url(self) -> str:
        """A patch's health.url counts only while that patch is on disk."""
        if self.record.trial and self.trial_is_on_disk:
            return self.record.trial.url
        return next((it.health.url for it in self.plan.candidates if it.revision == self.file.revision), "")

    @property
    def complaint(self) -> str | None:
        """What is wrong with the pod that runs now: empty if nothing is, None if that is not known yet."""
        probe = probe_of(self.seen, self.url)
        if probe is None:
            return None
        if not any(run.started for run in self.seen.runs):
            return "the kubelet has no container log for it (for a folder with no kubelet, use --no-verify)"
        return "" if probe.works else probe.detail

    def is_sick(self, candidate: Candidate) -> bool:
        return bool(self.complaint) and self.seen.now - self.seen.unwell_since >= candidate.health.timeout
