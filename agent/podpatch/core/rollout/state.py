"""Where one rollout stands, from the Lease alone. Agents, `status` and the hub all read it here, so they agree.

A rollout is one value of PODPATCH_PATCHES, named by its sources_digest().
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from podpatch.core.rollout.annotations import clip
from podpatch.core.rollout.operator_annotations import Rollback, read_promotion, read_rollback
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import AttemptResult, CanaryAttempt, ChangeStatus, Verdict, Verdicts
from podpatch.core.rollout.views import LeaseView
from podpatch.core.terminal import one_line

_HOW_IT_FAILED: dict[str, str] = {
    AttemptResult.CRASHED: "crashed {pod} on {node}",
    AttemptResult.UNHEALTHY: "made {pod} fail its check on {node}",
    AttemptResult.BROKE_CHECK: "made {pod} fail a check that had passed on {node}",
    AttemptResult.NOT_STARTED: "kept {pod} from starting on {node}",
    AttemptResult.NOT_RECOVERED: "broke {pod} on {node}, which has not recovered",
    AttemptResult.LOST: "was tried on {node}, which then stopped answering",
    AttemptResult.FAILED_BAKE: "made {pod} fail its check on {node} during the bake",
}


class LeaseEntry(NamedTuple):
    """One attempt, with the change that it belongs to."""

    key: str
    verdict: Verdict
    attempt: CanaryAttempt


class RolloutState(Struct, frozen=True, kw_only=True):
    stage: int = 0  # the last one that is open
    baking: bool = False  # all nodes of that stage have had the change
    bake_until: datetime | None = None  # by an agent's clock, so only for a countdown
    canary: LeaseEntry | None = None  # the Lease's holder, for this rollout or an earlier one
    failures: tuple[LeaseEntry, ...] = ()  # those that have halted the rollout
    bake_failures: tuple[LeaseEntry, ...] = ()  # each of these nodes goes back to the previous patches
    rollback: Rollback | None = None  # from `podpatch rollback`

    @property
    def failed_bake(self) -> bool:
        """A bake fails only when two nodes have failed in it, since one may be broken for reasons of its own."""
        return len({it.attempt.node for it in self.bake_failures}) >= 2

    @property
    def rolled_back(self) -> bool:
        """Every node goes back to the previous patches."""
        return self.rollback is not None or self.failed_bake

    @property
    def halted(self) -> bool:
        return bool(self.failures) or self.rolled_back


def rollout_state(lease: LeaseView, patches: str, strategy: Strategy, changes: Collection[str] = ()) -> RolloutState:
    """`changes` are keys that nodes report for this rollout. Their verdicts count even if an earlier one wrote them."""
    verdicts = lease.verdicts or {}
    own = {key: it for key, it in verdicts.items() if it.patches == patches}
    bake_failures = tuple(it for it in entries(own) if it.attempt.result == AttemptResult.FAILED_BAKE)
    progress, promotion = lease.rollouts.get(patches), read_promotion(lease.annotations, patches)
    stage = min(max(0, progress.stage if progress else 0, promotion.stage if promotion else 0), strategy.last_stage)
    baking = progress is not None and progress.stage == stage and progress.bake_left is not None
    failures = _halting_failures(own | {key: verdicts[key] for key in changes if key in verdicts})
    return RolloutState(
        stage=stage,
        baking=baking,
        bake_until=progress.bake_until if progress and baking else None,
        canary=lease_holder(verdicts),
        failures=failures or (bake_failures if RolloutState(bake_failures=bake_failures).failed_bake else ()),
        bake_failures=bake_failures,
        rollback=read_rollback(lease.annotations, patches),
    )


def entries(verdicts: Verdicts) -> Iterator[LeaseEntry]:
    return (LeaseEntry(key, verdict, attempt) for key, verdict in verdicts.items() for attempt in verdict.attempts)


def lease_holder(verdicts: Verdicts) -> LeaseEntry | None:
    return next((it for it in entries(verdicts) if it.attempt.open), None)


def failures_of(verdicts: Verdicts) -> tuple[LeaseEntry, ...]:
    return tuple(LeaseEntry(key, it, attempt) for key, it in verdicts.items() for attempt in it.failures)


def _halting_failures(verdicts: Verdicts) -> tuple[LeaseEntry, ...]:
    """Pools with different patch sets have different changes. Together they get no more attempts than one change."""
    if failed := failures_of({key: it for key, it in verdicts.items() if it.status == ChangeStatus.FAILED}):
        return failed
    failed = failures_of({key: it for key, it in verdicts.items() if it.status != ChangeStatus.PASSED})
    return failed if len(failed) >= 2 else ()


def describe_failures(failures: Sequence[LeaseEntry]) -> str:
    """Such as 'patch "metrics" crashed kube-proxy on node-1'. It quotes no manifest and no log."""
    ways = (
        _HOW_IT_FAILED.get(attempt.result, "failed on {node}").format(
            pod=clip(verdict.pod, 253) or "the pod", node=clip(attempt.node, 253)
        )
        for _, verdict, attempt in failures[:2]
    )
    return one_line(f"{describe_patches(failures[0].verdict.names)} {' and '.join(ways)}", 1000)


def describe_patches(names: Sequence[str]) -> str:
    """Such as 'patch "a"' or 'patch set "a", "b"': always singular, so that any verb can follow."""
    quoted = ", ".join(f'"{name}"' for name in names)
    return "the change" if not names else f"patch {quoted}" if len(names) == 1 else f"patch set {quoted}"
