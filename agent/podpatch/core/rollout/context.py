"""What one round of an agent's decisions starts from."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.report import IN_PROGRESS, REVERT, NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import Verdict
from podpatch.core.rollout.operator_annotations import Freeze
from podpatch.core.rollout.state import RolloutState
from podpatch.core.rollout.timers import Timers
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView


class ReportedChange(NamedTuple):
    """One change, as this node reports it."""

    key: str
    pod: PodReport
    outcome: Outcome | None
    desired: bool  # it comes from the agent's own patches, not from the last verified ones or from a rollback

    @property
    def asked(self) -> bool:
        return self.pod.asks == self.key

    @property
    def trying(self) -> bool:
        return self.pod.trying == self.key

    @property
    def failed(self) -> bool:
        return self.outcome not in (None, Outcome.PASSED) and not self.asked

    @property
    def pending(self) -> bool:
        """The node has yet to start it. A node that is deferred or held does not ask."""
        blocked = self.desired and self.pod.state in (State.WAITING, State.HELD)
        return self.asked or (blocked and not self.failed and not self.trying)

    @property
    def may_start_soon(self) -> bool:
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
    failed_at: float  # when a request last went unanswered for good

    @property
    def stage(self) -> int:
        """This node's."""
        return self.config.strategy.stage_of(self.node.labels)

    @property
    def joined_while_frozen(self) -> bool:
        """Such a node has nothing to keep, so it takes what the others run."""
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
        progress = self.lease.rollouts.get(self.digest)
        return progress is not None and self.stage in progress.changed

    @property
    def removes_last_patch(self) -> bool:
        unpatched = (pod for pod in self.report.pods if not pod.change)
        return any(pod.asks == REVERT or (pod.patches and pod.state == State.WAITING) for pod in unpatched)

    def verdict(self, key: str) -> Verdict:
        return (self.lease.verdicts or {}).get(key) or Verdict()
