"""Turns what releases 0.1 and 0.2 stored on the Lease into a ledger. It is read until a coordinator has written one.

They kept the attempts of each change in `podpatch/verdicts`, and the open stage in `podpatch/rollouts`. An order to
roll back or to promote had a scope: the hash of the patch files' text, and the count of `retry` at the time.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.digest import NO_PATCHES, is_valid
from podpatch.core.rollout.annotations import Annotations, Time, decode_versioned, sources_digest
from podpatch.core.rollout.ledger import Cause, Failure, Ledger, Pass, Phase, Rollout, are_enough_to_halt, read_ledger
from podpatch.core.rollout.revisions import Revision
from podpatch.core.rollout.stops import OperatorAction

_T = TypeVar("_T")
_NO_FAILURE = ("trying", "rolling-back", "passed")
_CONCLUSIVE = ("crashed", "broke-check", "not-recovered")


class _Attempt(Struct):
    node: str
    result: str
    at: Time | None = None
    last_words: str = ""
    reason: str = ""


class _Verdict(Struct):
    pod: str = ""
    patches: str = ""
    attempts: tuple[_Attempt, ...] = ()
    one_node_at_a_time: bool = False
    names: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()

    @property
    def has_passed(self) -> bool:
        return any(attempt.result == "passed" for attempt in self.attempts)


class _Progress(Struct):
    stage: int = 0
    bake_left: float | None = None


class _Order(OperatorAction, frozen=True, kw_only=True):
    scope: str = ""
    to: str = ""
    force: bool = False
    stage: int = 0


def ledger_on(lease: Annotations, revisions: Sequence[Revision]) -> Ledger:
    """The Lease's ledger, migrated if need be. Raises Refusal if a newer release wrote it."""
    return read_ledger(lease) or migrated(lease, revisions)


def migrated(lease: Annotations, revisions: Sequence[Revision]) -> Ledger:
    """`revisions` are oldest first."""
    verdicts = _table(lease.get("podpatch/verdicts"), "changes", _Verdict)
    progress = _table(lease.get("podpatch/rollouts"), "rollouts", _Progress)
    rollback, promotion = _order(lease.get("podpatch/rollback")), _order(lease.get("podpatch/promote"))
    if not (verdicts or progress or rollback):
        return Ledger()
    retries = lease.get("podpatch/retries", "")
    digests = {sources_digest(()): NO_PATCHES} | {
        sources_digest(revision.sources): revision.digest for revision in revisions
    }
    newest = {revision.digest: revision for revision in reversed(revisions) if is_valid(revision.digest)}
    rollouts = []
    for digest in reversed(newest):
        revision = next(revision for revision in reversed(revisions) if revision.digest == digest)
        texts = [text for text, meaning in digests.items() if meaning == digest]
        own = {change: verdict for change, verdict in verdicts.items() if verdict.patches in texts}
        reached = max(
            (progress[text] for text in texts if text in progress), key=lambda reached: reached.stage, default=None
        )
        if promotion and promotion.scope in [f"{text}/{retries}" for text in texts]:
            reached = reached if reached and reached.stage >= promotion.stage else _Progress(promotion.stage)
        rollout = _rollout(revision, own, reached, is_desired=revision is revisions[-1])
        if rollback and rollback.scope.partition("/")[0] in texts:
            # `retry` ended a rollback whichever patches it was meant for. Here it ends only that of the desired ones.
            is_retried = revision is revisions[-1] and rollback.scope.partition("/")[2] != retries
            rollout = rollout if is_retried else _rolled_back(rollout, rollback, digests.get(rollback.to, ""))
        rollouts.append(rollout)
    return Ledger(rollouts=tuple(rollouts))


def _rollout(revision: Revision, verdicts: dict[str, _Verdict], reached: _Progress | None, is_desired: bool) -> Rollout:
    last_stage = revision.strategy.last_stage
    stage = min(reached.stage, last_stage) if reached else 0
    passed = [change for change, verdict in verdicts.items() if verdict.has_passed]
    failures = tuple(failure for change, verdict in verdicts.items() for failure in _failures(change, verdict))
    rollout = Rollout(
        digest=revision.digest,
        phase=Phase.PROGRESSING if verdicts else Phase.PENDING,
        stage=stage,
        completed=tuple(range(stage)) if passed else (),
        passes=tuple(Pass(change, number) for change in passed for number in range(max(stage, 1))),
        failures=failures,
    )
    counted = rollout.counted_failures
    if len({failure.node for failure in counted if failure.after_passing}) >= 2:
        return replace(rollout, phase=Phase.ROLLED_BACK)
    if are_enough_to_halt(counted):
        return replace(rollout, phase=Phase.HALTED)
    if passed and len(passed) == len(verdicts) and stage == last_stage:
        # Whether every node has the desired patches is for their reports to tell.
        phase = Phase.PROGRESSING if is_desired else Phase.COMPLETE
        return replace(rollout, phase=phase, settled=not is_desired, completed_everywhere=True)
    if reached and reached.bake_left is not None and stage < last_stage:
        return replace(rollout, phase=Phase.BAKING, bake_left=reached.bake_left)
    return rollout


def _rolled_back(rollout: Rollout, order: _Order, to: str) -> Rollout:
    action = OperatorAction(by=order.by, at=order.at, reason=order.reason)
    return replace(rollout, phase=Phase.ROLLED_BACK, rollback=action, rollback_to=to, rollback_forced=order.force)


def _failures(change: str, verdict: _Verdict) -> list[Failure]:
    before_pass = list(takewhile(lambda attempt: attempt.result != "passed", verdict.attempts))
    failed_canaries = [attempt for attempt in before_pass if attempt.result not in _NO_FAILURE]
    failures = []
    for attempt in verdict.attempts:
        if attempt.result in _NO_FAILURE:
            continue
        on_canary = attempt in failed_canaries
        on_control_plane = verdict.one_node_at_a_time and attempt.result != "lost"
        conclusive = on_canary and attempt.result in _CONCLUSIVE
        excused = on_canary and verdict.has_passed and len(failed_canaries) == 1 and not conclusive
        failure = Failure(
            node=attempt.node,
            change=change,
            cause=Cause(attempt.result) if attempt.result in tuple(Cause) else Cause.UNHEALTHY,
            after_passing=attempt.result == "failed-bake",
            control_plane=verdict.one_node_at_a_time,
            at=attempt.at,
            conclusive=conclusive or (on_control_plane and not excused),
            excused=excused,
            pod=verdict.pod,
            patches=verdict.names,
            summary=verdict.summary,
            reason=attempt.reason,
            log_tail=attempt.last_words,
        )
        failures.append(failure)
    return failures


def _table(text: str | None, name: str, kind: type[_T]) -> dict[str, _T]:
    """The entries under the key `name`, without any that can't be read."""
    stored, table = (decode_versioned(text) or {}).get(name), {}
    for key, value in stored.items() if isinstance(stored, dict) else ():
        with suppress(msgspec.ValidationError):
            table[key] = msgspec.convert(value, kind)
    return table


def _order(text: str | None) -> _Order | None:
    try:
        return msgspec.convert(decode_versioned(text), _Order)
    except msgspec.ValidationError:
        return None
