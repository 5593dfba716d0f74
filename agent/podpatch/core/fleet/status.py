"""Whether the fleet as a whole is up to date, from the state of each node and the Lease."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.node_status import (
    FAILURES,
    RANK,
    UP_TO_DATE,
    DaemonSetStatus,
    DerivedState,
    DisplayState,
    NodeStatus,
    ObservedNode,
    node_status,
)
from podpatch.core.fleet.waits import Waits
from podpatch.core.report import State
from podpatch.core.rollout.operator_annotations import OperatorState, read_operator_state
from podpatch.core.rollout.state import RolloutState, entries, rollout_state
from podpatch.core.rollout.verdicts import Verdict
from podpatch.core.rollout.views import LeaseView
from podpatch.core.terminal import natural_key


class Fleet(Struct, frozen=True, kw_only=True):
    rollout: DaemonSetStatus
    nodes: tuple[NodeStatus, ...]  # the worst first, then by name
    filtered_out: tuple[NodeStatus, ...]  # by `status -l`; they still count toward a halt and the stages
    operator: OperatorState  # for all nodes
    state: RolloutState
    failed_on: frozenset[str]  # the nodes on which a current change has failed since the last `retry`
    now: datetime

    @property
    def switch(self) -> Switch:
        return self.operator.switch

    @property
    def everywhere(self) -> list[NodeStatus]:
        """The nodes that the DaemonSet selects, whether or not `status -l` does."""
        return [node for node in (*self.nodes, *self.filtered_out) if node.state != DerivedState.EXCLUDED]

    @property
    def updated(self) -> list[NodeStatus]:
        """The nodes whose agent has the DaemonSet's current patches."""
        return [
            it for it in self.nodes if (report := it.observed.annotation) and report.patches == self.rollout.patches
        ]

    @property
    def refusals(self) -> list[NodeStatus]:
        return [node for node in self.updated if _refuses(node, self.rollout.patch_files)]

    @property
    def stopped(self) -> bool:
        """Whether the rollout can't finish until somebody acts."""
        # One failure is not a halt, but there may be no second node to try the change.
        has_failed = any(map(self._has_failed, self.nodes))
        all_are_done = len(self.updated) >= len(self.selected) and self.counts.keys() <= UP_TO_DATE | FAILURES
        return self.state.halted or bool(self.refusals) or (has_failed and all_are_done) or self.stalled

    @property
    def stalled(self) -> bool:
        """Whether the DaemonSet replaces no more agents, because those on failed nodes use up its maxUnavailable."""
        unready = [it for it in self.everywhere if not (it.observed.agent and it.observed.agent.ready)]
        is_used_up = 0 < self.rollout.max_unavailable <= len(unready) and all(map(self._has_failed, unready))
        return is_used_up and self.rollout.observed and self.rollout.updated < self.rollout.agents

    def _has_failed(self, node: NodeStatus) -> bool:
        return node.state in FAILURES and node.name in self.failed_on

    @property
    def failed_changes(self) -> tuple[Verdict, ...]:
        return tuple({it.key: it.verdict for it in self.state.failures}.values())

    @property
    def counts(self) -> dict[DisplayState, int]:
        return dict(Counter(node.state for node in self.nodes))

    @property
    def selected(self) -> list[NodeStatus]:
        return [node for node in self.nodes if node.state != DerivedState.EXCLUDED]

    @property
    def up_to_date(self) -> int:
        return sum(node.state in UP_TO_DATE for node in self.selected)

    @property
    def ok(self) -> bool:
        rolled_out = self.rollout.observed and (self.rollout.updated >= self.rollout.agents or bool(self.filtered_out))
        up_to_date = bool(self.selected) and self.counts.keys() <= UP_TO_DATE
        return rolled_out and up_to_date and self.switch == Switch.RUN and not self.state.halted

    def staying_since(self, start: "Fleet") -> "Fleet":
        """Without the nodes that have joined since `start` or are leaving, unless no selected node would be left."""
        uids = {node.observed.uid for node in start.nodes}
        staying = [node for node in self.nodes if not node.observed.leaving]
        original = [node for node in staying if node.observed.uid in uids]
        choices = (replace(self, nodes=tuple(nodes)) for nodes in (original, staying))
        return next((it for it in choices if it.selected), self)


def fleet_status(rollout: DaemonSetStatus, nodes: Iterable[ObservedNode], lease: LeaseView, now: datetime) -> Fleet:
    nodes = list(nodes)
    reports = [node.annotation for node in nodes if node.annotation]
    changes = {pod.change for it in reports if it.patches == rollout.patches for pod in it.report.pods}
    images = {pod.image for it in reports for pod in it.report.pods}
    state = rollout_state(lease, rollout.patches, rollout.strategy, changes)
    operator = read_operator_state(lease.annotations, lease.annotations, now)
    waits = Waits(rollout.strategy, state, operator.freeze, now)
    statuses = [node_status(it, rollout, waits) for it in nodes]
    statuses.sort(key=lambda it: (RANK[it.state], natural_key(it.name)))
    # A failure on an image that no node runs any more is not shown, unless it still holds a node back.
    current = any(it.key in changes or it.verdict.image in images for it in state.failures)
    if not (current or state.rolled_back or any(node.state == State.HELD for node in statuses)):
        state = replace(state, failures=())
    attempts = entries(lease.verdicts or {})
    failed_on = frozenset(it.attempt.node for it in attempts if it.attempt.failed and it.key in changes)
    shown, hidden = (tuple(it for it in statuses if it.observed.filtered_out is out) for out in (False, True))
    return Fleet(
        rollout=rollout, nodes=shown, filtered_out=hidden, operator=operator, state=state, failed_on=failed_on, now=now
    )


def _refuses(node: NodeStatus, patch_files: Iterable[str]) -> bool:
    current = node.observed.current_report
    if not current or node.state == DerivedState.UNKNOWN or current.switch != node.observed.switch:
        return False  # such as the refusal of a revert that `resume` has called off
    # An agent that can't read its first patches knows of no pod, and has only its error, which names the file.
    unreadable = current.problem.startswith(tuple(f"{name}:" for name in patch_files))
    return unreadable or any(pod.state == State.REFUSED for pod in node.pods)
