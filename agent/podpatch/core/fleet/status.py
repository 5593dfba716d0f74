"""Whether the fleet as a whole is up to date, from the state of each node and the ledger."""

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
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.report import State
from podpatch.core.rollout.ledger import Blocked, Failure, Phase
from podpatch.core.rollout.stops import Stops
from podpatch.core.terminal import natural_key


class Fleet(Struct, frozen=True, kw_only=True):
    daemonset: DaemonSetStatus
    rollout: RolloutView
    nodes: tuple[NodeStatus, ...]  # the worst first, then by name
    filtered_out: tuple[NodeStatus, ...]  # by `status -l`; they still count toward a halt and the stages
    failures: tuple[Failure, ...]  # those that halt the DaemonSet's patches, or what they do on some node's image
    ledger_is_lost: bool  # agents remember a ledger that the Lease no longer has

    @property
    def now(self) -> datetime:
        return self.rollout.now

    @property
    def switch(self) -> Switch:
        return self.rollout.stops.switch

    @property
    def everywhere(self) -> list[NodeStatus]:
        """The nodes that the DaemonSet selects, whether or not `status -l` does."""
        return [node for node in (*self.nodes, *self.filtered_out) if node.state != DerivedState.EXCLUDED]

    @property
    def selected(self) -> list[NodeStatus]:
        return [node for node in self.nodes if node.state != DerivedState.EXCLUDED]

    @property
    def stages_with_nodes(self) -> list[int]:
        return sorted({node.observed.stage for node in self.everywhere}) or [self.rollout.strategy.last_stage]

    def node(self, name: str) -> NodeStatus | None:
        return next((node for node in self.everywhere if node.name == name), None)

    @property
    def counts(self) -> dict[DisplayState, int]:
        return dict(Counter(node.state for node in self.nodes))

    @property
    def up_to_date(self) -> int:
        return sum(node.state in UP_TO_DATE for node in self.selected)

    @property
    def arrived(self) -> int:
        """How many nodes are where the fleet is going, which in a rollback is not the DaemonSet's patches."""
        return sum(node.is_back for node in self.selected) if self.rollout.is_rolled_back else self.up_to_date

    @property
    def is_back(self) -> bool:
        """Whether a rollback has finished."""
        return self.rollout.is_rolled_back and 0 < len(self.selected) == self.arrived

    @property
    def halted(self) -> bool:
        return self.rollout.desired.is_bad or bool(self.failures)

    @property
    def blocked(self) -> Blocked | None:
        """The ledger's, unless the node has been resumed since."""
        blocked = self.rollout.desired.blocked
        node = self.node(blocked.node) if blocked and blocked.stopped else None
        is_resumed = node and node.observed.stops == Stops() and node.state not in (State.PAUSED, State.REVERTED)
        return None if is_resumed else blocked

    @property
    def refusals(self) -> list[NodeStatus]:
        return [node for node in self.nodes if _refuses(node, self)]

    @property
    def ok(self) -> bool:
        daemonset = self.daemonset
        rolled_out = daemonset.observed and (daemonset.updated >= daemonset.agents or bool(self.filtered_out))
        up_to_date = bool(self.selected) and self.counts.keys() <= UP_TO_DATE
        has_problem = self.halted or self.ledger_is_lost or daemonset.option_error
        return rolled_out and up_to_date and self.switch == Switch.RUN and not has_problem

    @property
    def is_worth_waiting(self) -> bool:
        """Whether `status --wait` goes on."""
        desired = self.rollout.desired
        is_moving = any(node.is_moving for node in self.nodes)
        if self.rollout.is_rolled_back:
            return is_moving
        if self.ok:
            # Patches that are replaced before the ledger has them as complete are no target for a rollback.
            is_recorded = desired.phase not in (Phase.PENDING, Phase.PROGRESSING) or not self.rollout.ledger.serial
            return not (is_recorded or self.filtered_out or self.daemonset.relay_only)
        if self.halted or self.refusals or self.daemonset.option_error:
            return False
        # A node's own fault does not halt a rollout. After `retry` the ledger forgets it sooner than the node does.
        failed_on = {failure.node for failure in desired.failures}
        has_failed = any(node.state in FAILURES and node.name in failed_on for node in self.nodes)
        return is_moving or not has_failed

    def staying_since(self, start: "Fleet") -> "Fleet":
        """Without the nodes that have joined since `start` or are leaving, unless no selected node would be left."""
        uids = {node.observed.uid for node in start.nodes}
        staying = [node for node in self.nodes if not node.observed.leaving]
        original = [node for node in staying if node.observed.uid in uids]
        choices = (replace(self, nodes=tuple(nodes)) for nodes in (original, staying))
        return next((fleet for fleet in choices if fleet.selected), self)


def fleet_status(daemonset: DaemonSetStatus, rollout: RolloutView, nodes: Iterable[ObservedNode]) -> Fleet:
    statuses = [node_status(node, daemonset, rollout) for node in nodes]
    statuses.sort(key=lambda node: (RANK[node.state], natural_key(node.name)))
    desired = rollout.desired
    # A failure on an image that no node runs any more halts nothing.
    changes = sorted({pod.change for node in statuses if node.is_informed for pod in node.pods})
    on_some_image = tuple(failure for change in changes for failure in desired.failures_that_halt(change))
    remember = any(
        node.observed.annotation.has_seen_ledger for node in statuses if node.pods and node.observed.annotation
    )
    return Fleet(
        daemonset=daemonset,
        rollout=rollout,
        nodes=tuple(node for node in statuses if not node.observed.filtered_out),
        filtered_out=tuple(node for node in statuses if node.observed.filtered_out),
        failures=desired.counted_failures if desired.is_bad else on_some_image,
        ledger_is_lost=remember and not rollout.ledger.serial,
    )


def _refuses(node: NodeStatus, fleet: Fleet) -> bool:
    current = node.observed.current_report
    if not current or not node.is_informed or current.switch != node.stops.switch:
        return False  # such as the refusal of a revert that `resume` has called off
    # An agent that can't read its first patches knows of no pod, and has only its error, which names the file.
    unreadable = current.problem.startswith(tuple(f"{name}:" for name in fleet.daemonset.patch_files))
    return unreadable or any(pod.state == State.REFUSED for pod in node.pods)
