"""What a waiting pod waits for right now, and for how long.

To spare the API server, an agent's reason has no countdown, and may be a minute old. The time left comes from the
Lease, which is current, or from the report for a wait that only the node knows.
"""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core import wait_reasons
from podpatch.core.report import PodReport, State
from podpatch.core.rollout.operator_annotations import Freeze
from podpatch.core.rollout.state import RolloutState, describe_patches
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.terminal import time_left

_KNOWN_FROM_THE_LEASE = (wait_reasons.FROZEN, wait_reasons.CLOSED_STAGE, wait_reasons.THE_CANARY)
_UNTIL_A_CANARY_STARTS = (wait_reasons.ANY_CANARY, wait_reasons.STARTING_STAGE, wait_reasons.READING_THE_LEASE)


class Waits(Struct, frozen=True):
    strategy: Strategy
    rollout: RolloutState
    freeze: Freeze | None  # of all nodes
    now: datetime

    def update(self, pod: PodReport, node: str, stage: int, own_freeze: Freeze | None) -> PodReport:
        """The pod's report, with its reason brought up to date."""
        if pod.state == State.APPLYING and self._has_failed(pod, node):
            return replace(pod, reason=f"{describe_patches(pod.attempted_patches)} failed here, so it is rolling back")
        if pod.until:
            return replace(pod, reason=pod.reason + time_left(pod.until, self.now))
        if pod.state != State.WAITING or pod.healthy is False:
            return pod
        if pod.blocker == "not-approved" and self.rollout.canary and pod.reason.startswith(_UNTIL_A_CANARY_STARTS):
            return replace(pod, reason=self._canary(node))
        if not pod.reason.startswith(_KNOWN_FROM_THE_LEASE):
            return pod
        reason = self._freeze(own_freeze) or self._stage(stage) or self._canary(node)
        return replace(pod, reason=reason or "its wait has ended, and the agent has not reported since")

    def _has_failed(self, pod: PodReport, node: str) -> bool:
        """Whether the Lease shows a failure of the very change that this report still says the node is trying."""
        return any((it.attempt.node, it.key) == (node, pod.trying) for it in self.rollout.failures)

    def _freeze(self, own: Freeze | None) -> str:
        if not (ends := [it.until for it in (own, self.freeze) if it]):
            return ""
        if None in ends:
            return "frozen until `podpatch resume`"
        return f"frozen{time_left(max(filter(None, ends)), self.now)}"

    def _stage(self, stage: int) -> str:
        if stage <= self.rollout.stage:
            return ""
        is_next = stage == self.rollout.stage + 1 and not self.rollout.halted
        left = time_left(self.rollout.bake_until, self.now) if is_next else ""
        return f"waiting for {self.strategy.stage_name(stage)} to open{left}"

    def _canary(self, node: str) -> str:
        canary = self.rollout.canary
        if canary is None:
            return ""
        what = "it is the canary" if canary.attempt.node == node else f"waiting for the canary ({canary.attempt.node})"
        return what + time_left(canary.attempt.until, self.now)
