"""The ledger: what has happened to each set of patches, and which nodes may restart a pod now.

The coordinator stores it on the Lease `podpatch`, so these classes are a stored format: a field may be added with a
default, and no more. Its size does not depend on the number of nodes. It holds digests, and never a patch's text.
"""

from collections.abc import Collection
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.digest import NO_PATCHES
from podpatch.core.report import REVERT
from podpatch.core.rollout.annotations import VERSION, Annotations, Time, decode_versioned
from podpatch.core.rollout.stops import OperatorAction, Stops
from podpatch.errors import Refusal
from podpatch.names import LEDGER_ANNOTATION

KEPT_IN_FULL = 12  # rollouts; a DaemonSet keeps ten earlier revisions
KEPT_AS_BAD = 200  # older rollouts, of which only the digest and the phase are left


class Phase(StrEnum):
    PENDING = "Pending"
    PROGRESSING = "Progressing"
    BAKING = "Baking"
    COMPLETE = "Complete"
    HALTED = "Halted"
    ROLLED_BACK = "RolledBack"


class Cause(StrEnum):
    """How a change failed on a node. The first four are the node's own Outcome."""

    CRASHED = "crashed"
    UNHEALTHY = "unhealthy"
    BROKE_CHECK = "broke-check"
    NOT_STARTED = "not-started"
    NOT_RECOVERED = "not-recovered"  # the pod does not work after the node's rollback either
    LOST = "lost"  # the node stopped answering while it was the canary


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True):
    node: str
    change: str
    cause: Cause
    after_passing: bool = False  # the change had passed on this node before it failed
    control_plane: bool = False  # the pod runs etcd or an API server
    # The coordinator fills these in.
    at: Time | None = None
    conclusive: bool = False  # it halts the rollout with no second node trying
    excused: bool = False  # the change then passed on another node, so the fault was this node's own
    # For people. All of it is a node's word, and may quote a manifest.
    in_preflight: bool = False  # so nothing was restarted
    pod: str = ""
    patches: tuple[str, ...] = ()  # their names
    summary: tuple[str, ...] = ()  # "--v: 2 -> 4"
    reason: str = ""
    log_tail: str = ""


class Pass(Struct, frozen=True, order=True, array_like=True):
    """A node of this stage has run this change, and it worked."""

    change: str
    stage: int


class Blocked(Struct, frozen=True):
    """No node of the open stage can take the change until somebody acts on this one."""

    node: str
    stopped: bool  # it is paused or frozen. Otherwise it is unreachable, broken or without an agent


class Rollout(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The record of one set of patches. phases.py says how it moves from one phase to the next."""

    digest: str
    phase: Phase = Phase.PENDING
    stage: int = 0  # the last one that is open, counted from 0
    since: Time | None = None  # when the phase or the stage began. None until the coordinator has noted it
    started: int = 0  # how many nodes of the stage have been let through
    first_wave: int = 0  # a failure counts only on a node that joined this wave or a later one
    bake_left: float = 0  # seconds, as of `since`
    bake_stopped: bool = False  # no node of the stage runs the patches
    held: bool = False  # a pause, a freeze or a closed window keeps the stage from ending
    settled: bool = False  # it has been Complete for so long that single nodes can no longer roll it back
    completed: tuple[int, ...] = ()  # stages
    completed_everywhere: bool = False  # this still holds if the stages are drawn differently later
    passes: tuple[Pass, ...] = ()
    failures: tuple[Failure, ...] = ()
    blocked: Blocked | None = None
    retried: bool = False
    rollback: OperatorAction | None = None  # who rolled it back. None if its own failures did
    rollback_to: str = ""  # the digest that --to-revision named
    rollback_forced: bool = False

    @property
    def is_bad(self) -> bool:
        return self.phase in (Phase.HALTED, Phase.ROLLED_BACK)

    @property
    def is_under_way(self) -> bool:
        return self.phase in (Phase.PENDING, Phase.PROGRESSING, Phase.BAKING)

    @property
    def counted_failures(self) -> tuple[Failure, ...]:
        return tuple(failure for failure in self.failures if not failure.excused)

    def has_completed(self, stage: int) -> bool:
        return not self.is_bad and (self.completed_everywhere or stage in self.completed)

    def is_open(self, stage: int) -> bool:
        return stage <= self.stage or self.phase is Phase.COMPLETE or self.has_completed(stage)

    def failures_that_halt(self, change: str) -> tuple[Failure, ...]:
        """Those that rule out one change, such as the patches on a new image, whatever the rollout's phase."""
        if any(passed.change == change for passed in self.passes) and not self.is_bad:
            return ()
        failures = tuple(failure for failure in self.counted_failures if failure.change == change)
        return failures if are_enough_to_halt(failures) else ()


def are_enough_to_halt(failures: Collection[Failure]) -> bool:
    return len(failures) >= 2 or any(failure.conclusive for failure in failures)


class Move(Struct, frozen=True, order=True, array_like=True):
    """One restart that a node wants to make."""

    digest: str  # of the patches that it would then run
    change: str  # the key of what they do to one pod and image, or REVERT
    stage: int  # the node's
    back: bool = False  # it leaves rolled-back patches, or the operator has ordered a revert

    @property
    def is_revert(self) -> bool:
        """Going back to the provider's file is always possible, even if a revision with no patches was rolled back."""
        return self.back and self.digest == NO_PATCHES


class Wave(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The nodes that may make a move. waves.py says how they are chosen, and how a node knows that it is one."""

    number: int
    moves: tuple[Move, ...]
    node: str = ""  # the canary. Any other wave is named by the next two fields
    cutoff: int = 0
    nodes_version: int = 0  # the resourceVersion of the Nodes from which it was drawn
    size: int = 1
    opened: Time
    seconds: float  # the longest that a move can take
    closed_in: int = 0  # the serial of the ledger from which on no more nodes may join


class Ledger(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int = msgspec.field(default_factory=lambda: VERSION)  # a factory's value is never omitted
    serial: int = 0  # counts the writes
    rollouts: tuple[Rollout, ...] = ()  # in the order in which they were last desired
    last_order: str = ""  # the id of the last order that is recorded here
    nodes: int = 0  # roughly, so that agents can space out their requests
    waves: int = 0  # how many have been opened, canaries included
    canary: Wave | None = None
    wave: Wave | None = None
    last_wave_ended: Time | None = None  # or the last hold. The wait for nodes that do not ask begins then
    oldest_request: int = 0  # a request counts only if its node had seen this wave. The others are made again
    window_opens: Time | None = None  # set while every maintenance window is closed
    # After the Lease was lost.
    restored_from: int = 0  # the resourceVersion of the lost Lease, as an agent remembered it
    restored_at: Time | None = None
    inherited: Stops = Stops()  # the pause and the freeze that it had

    @property
    def current(self) -> Rollout | None:
        """The rollout of the DaemonSet's patches, when the ledger was written."""
        return self.rollouts[-1] if self.rollouts else None

    @property
    def open_waves(self) -> tuple[Wave, ...]:
        return tuple(wave for wave in (self.canary, self.wave) if wave)

    @property
    def rolled_back(self) -> tuple[str, ...]:
        return tuple(rollout.digest for rollout in self.rollouts if rollout.phase is Phase.ROLLED_BACK)

    def rollout(self, digest: str) -> Rollout:
        """Patches that have no record have not been tried."""
        return next((rollout for rollout in self.rollouts if rollout.digest == digest), Rollout(digest=digest))

    def with_rollout(self, new: Rollout) -> "Ledger":
        """A record that is new goes first, where it is neither the current one nor the latest that completed."""
        if all(rollout.digest != new.digest for rollout in self.rollouts):
            return replace(self, rollouts=(new, *self.rollouts))
        return replace(self, rollouts=tuple(new if old.digest == new.digest else old for old in self.rollouts))

    def known_good(self, stage: int, available: Collection[str]) -> str:
        """The patches that a node of this stage goes back to. `available` are the digests whose text is at hand."""
        for rollout in reversed(self.rollouts):
            chosen = rollout.rollback_to
            if chosen and not self.rollout(chosen).is_bad and (chosen in available or chosen == NO_PATCHES):
                return chosen
            if rollout.has_completed(stage) and (rollout.digest in available or rollout.digest == NO_PATCHES):
                return rollout.digest
        return NO_PATCHES

    def is_from_before_retry(self, wave: Wave) -> bool:
        """A canary's failure in such a wave would not count, so it may start no attempt in it."""
        return bool(wave.node) and wave.number < self.rollout(wave.moves[0].digest).first_wave

    def has_passed(self, move: Move) -> bool:
        """Whether the move needs no canary. Once its patches have completed the stage, a pass in any stage will do."""
        if move.change == REVERT:
            return True
        good = (rollout for rollout in self.rollouts if not rollout.is_bad)
        stages = {passed.stage for rollout in good for passed in rollout.passes if passed.change == move.change}
        return move.stage in stages or (bool(stages) and self.rollout(move.digest).has_completed(move.stage))

    def trimmed(self, reported: Collection[str]) -> "Ledger":
        """Old records go, but for those of bad patches, the latest that completed, and those that nodes report on."""
        old, recent = self.rollouts[:-KEPT_IN_FULL], self.rollouts[-KEPT_IN_FULL:]
        good = [rollout for rollout in self.rollouts if rollout.completed_everywhere and not rollout.is_bad][-2:]
        in_use = [rollout for rollout in old if rollout.digest in reported and not rollout.is_bad][-KEPT_IN_FULL:]
        bad = [rollout for rollout in old if rollout.is_bad][-KEPT_AS_BAD:]
        digests = {rollout.digest for rollout in (*good, *in_use, *bad)}
        kept = (_in_brief(rollout) if rollout.is_bad else rollout for rollout in old if rollout.digest in digests)
        return replace(self, rollouts=(*kept, *recent))


def _in_brief(bad: Rollout) -> Rollout:
    """It keeps what a rollback that is still on the Lease would set again."""
    brief = Rollout(digest=bad.digest, phase=bad.phase, since=bad.since)
    return replace(brief, rollback_to=bad.rollback_to, rollback_forced=bad.rollback_forced)


def read_ledger(annotations: Annotations) -> Ledger | None:
    """None if there is none, or garbage, which agents then replace. Raises Refusal if a newer release wrote it."""
    fields = decode_versioned(annotations.get(LEDGER_ANNOTATION))
    if fields and fields["version"] > VERSION:
        raise Refusal("a newer podpatch wrote the ledger on the Lease", "Upgrade this one to read it.")
    try:
        return msgspec.convert(fields, Ledger)
    except msgspec.ValidationError:
        return None


def write_ledger(ledger: Ledger) -> str:
    return msgspec.json.encode(ledger).decode()
