"""What one round of an agent's decisions about the cluster starts from: its report, its Node and the Lease."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.report import IN_PROGRESS, REVERT, NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.operator_annotations import Freeze
from podpatch.core.rollout.state import RolloutState
from podpatch.core.rollout.timers import Timers
from podpatch.core.rollout.verdicts import Verdict
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView


class ReportedChange(NamedTuple):
    """One change, as this node reports it."""

    key: str
    pod: PodReport
    outcome: Outcome | None
    desired: bool  # it comes from the agent's own patches, not from the last verified ones or from a rollback

    @property
    def asked(self) -> bool:
        """The node asks the cluster to approve it."""
        return self.pod.asks == self.key

    @property
    def trying(self) -> bool:
        return self.pod.trying == self.key

    @property
    def failed(self) -> bool:
        return self.outcome not in (None, Outcome.PASSED) and not self.asked

    @property
    def pending(self) -> bool:
        """The node has yet to start it: it asks for approval, or it is blocked and so does not ask."""
        blocked = self.desired and self.pod.state in (State.WAITING, State.HELD)
        return self.asked or (blocked and not self.failed and not self.trying)

    @property
    def ready_to_start(self) -> bool:
        """Only the cluster's approval is missing. A change that has passed on this node before needs no more checks."""
        return self.asked or (self.pending and self.outcome == Outcome.PASSED)

    @property
    def may_start_soon(self) -> bool:
        """It is pending, or the node is still checking its pod and may ask for it next."""
        return self.pending or (self.outcome is None and self.pod.state in IN_PROGRESS)


def changes_in(report: NodeReport) -> dict[str, ReportedChange]:
    changes = {}
    for pod in report.pods:
        outcomes = {pod.asks: None, pod.trying: None, pod.fallback: pod.fallback_outcome, pod.change: pod.outcome}
        for key, outcome in outcomes.items():
            if key not in ("", REVERT):
                changes[key] = ReportedChange(key, pod, outcome, key == pod.change and not report.rolled_back)
    return changes


class RolloutContext(Struct, frozen=True, kw_only=True):
    config: AgentConfig
    digest: str  # of the agent's patch files
    timers: Timers
    wall_time: datetime  # written down for people, and compared only with the times of a freeze
    report: NodeReport
    changes: dict[str, ReportedChange]
    node: NodeView
    lease: LeaseView
    state: RolloutState
    switch: Switch
    freeze: Freeze | None
    reachable: bool
    failed_at: float  # when a request to the API server last failed for lack of an answer

    @property
    def stage(self) -> int:
        """The stage that this node belongs to. `state.stage` is the last one that is open."""
        return self.config.strategy.stage_of(self.node.labels)

    @property
    def joined_while_frozen(self) -> bool:
        """Such a node has no patches for the freeze to keep in force, so it takes those that the others run."""
        began, created = self.freeze and self.freeze.at, self.node.created
        return self.node.tainted or bool(began and created and created >= began)

    @property
    def another_node_is_canary(self) -> bool:
        return self.state.canary is not None and self.state.canary.attempt.node != self.config.node

    @property
    def failed_bake_here(self) -> bool:
        return any(it.attempt.node == self.config.node for it in self.state.bake_failures)

    @property
    def stage_has_changed(self) -> bool:
        """Whether the Lease records that this rollout changes some node of this node's stage."""
        progress = self.lease.rollouts.get(self.digest)
        return progress is not None and self.stage in progress.changed

    @property
    def removes_last_patch(self) -> bool:
        unpatched = (pod for pod in self.report.pods if not pod.change)
        return any(pod.asks == REVERT or (pod.patches and pod.state == State.WAITING) for pod in unpatched)

    def verdict(self, key: str) -> Verdict:
        return (self.lease.verdicts or {}).get(key) or Verdict()
