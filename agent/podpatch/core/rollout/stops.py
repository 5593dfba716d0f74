"""Pauses and freezes. Operators write them on a Node, or on the Lease for all nodes. Agents only read them.

The switch is one plain word, so `kubectl annotate` can set it too. The others are small JSON objects with a version.
No reader raises. A value that can't be read errs on the safe side: it still stops, but it never forces.
"""

from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.annotations import VERSION, Annotations, Time, clip, decode_versioned
from podpatch.names import FREEZE_ANNOTATION, PAUSE_ANNOTATION, RESUME_ANNOTATION, SWITCH_ANNOTATION

MAX_TEXT_BYTES = 256

AnnotationPatch = dict[str, str | None]  # for a merge patch: None removes the annotation


class OperatorAction(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Who ran a command, when and why. The command line fills these in, so they are no audit log."""

    by: str = ""
    at: Time | None = None
    reason: str = ""


class Freeze(OperatorAction, frozen=True, kw_only=True):
    until: Time | None = None  # None: until `resume`


class Pause(OperatorAction, frozen=True, kw_only=True):
    force: bool = False  # the revert may drop a one-way flag
    one_node: bool = False  # the command named a single node, so its revert waits for no wave


class Resume(OperatorAction, frozen=True, kw_only=True):
    """The last `resume` on one object."""

    force: bool = False  # on the Lease: it also ends each `podpatch revert` that was run on a node
    # Whether this or an earlier `resume` on the Lease has ended one. That ends what it inherited from a lost Lease.
    ended_pause: bool = False
    ended_freeze: bool = False


class Stops(Struct, frozen=True, kw_only=True, omit_defaults=True):
    switch: Switch = Switch.RUN
    pause: Pause | None = None  # who set the switch
    freeze: Freeze | None = None  # it may have expired

    @property
    def reverts(self) -> bool:
        return self.switch in (Switch.REVERT, Switch.UNINSTALL)

    @property
    def is_forced(self) -> bool:
        return self.reverts and self.pause is not None and self.pause.force

    def at(self, now: datetime) -> "Stops":
        """Without a freeze that has expired."""
        expired = self.freeze is not None and self.freeze.until is not None and self.freeze.until <= now
        return replace(self, freeze=None) if expired else self

    def and_also(self, other: "Stops") -> "Stops":
        """The stronger pause and the longer freeze. So one node can't be resumed while all are paused."""
        paused = max(self, other, key=lambda stops: (list(Switch).index(stops.switch), stops.is_forced))
        freezes = [freeze for freeze in (self.freeze, other.freeze) if freeze]
        longest = max(freezes, key=lambda freeze: freeze.until or datetime.max.replace(tzinfo=UTC), default=None)
        return replace(paused, freeze=longest)

    def after(self, resume: Resume | None) -> "Stops":
        """What is left of inherited stops."""
        left = Stops(freeze=self.freeze) if resume and resume.ended_pause else self
        return replace(left, freeze=None) if resume and resume.ended_freeze else left


A = TypeVar("A", bound=OperatorAction)


def read_stops(annotations: Annotations) -> Stops:
    switch = parse_switch(annotations.get(SWITCH_ANNOTATION, ""))
    pause = None if switch is Switch.RUN else _decode(annotations.get(PAUSE_ANNOTATION), Pause)
    freeze = None
    if text := annotations.get(FREEZE_ANNOTATION, "").strip():
        # Plain text from `kubectl annotate` is the freeze's reason.
        freeze = _decode(text, Freeze) or Freeze(reason=clip(text, MAX_TEXT_BYTES))
    return Stops(switch=switch, pause=pause, freeze=freeze)


def parse_switch(word: str) -> Switch:
    try:
        return Switch(word.strip().lower() or Switch.RUN)
    except ValueError:
        return Switch.PAUSE  # somebody meant to stop something


def read_resume(annotations: Annotations) -> Resume | None:
    return _decode(annotations.get(RESUME_ANNOTATION), Resume)


def freeze_patch(freeze: Freeze) -> AnnotationPatch:
    return {FREEZE_ANNOTATION: _encode(freeze)}


def pause_patch(switch: Switch, pause: Pause) -> AnnotationPatch:
    return {SWITCH_ANNOTATION: switch.value, PAUSE_ANNOTATION: _encode(pause)}


def resume_patch(resume: Resume, annotations: Annotations) -> AnnotationPatch:
    """Ends what `resume` says that it has ended, on the object that has these annotations."""
    ended = [SWITCH_ANNOTATION, PAUSE_ANNOTATION] if resume.ended_pause else []
    ended += [FREEZE_ANNOTATION] if resume.ended_freeze else []
    earlier = read_resume(annotations) or Resume()
    record = replace(
        resume,
        ended_pause=resume.ended_pause or earlier.ended_pause,
        ended_freeze=resume.ended_freeze or earlier.ended_freeze,
    )
    return {**dict.fromkeys(ended), RESUME_ANNOTATION: _encode(record)}


def bounded(action: A) -> A:
    return replace(action, by=clip(action.by, MAX_TEXT_BYTES), reason=clip(action.reason, MAX_TEXT_BYTES))


def _encode(action: OperatorAction) -> str:
    return msgspec.json.encode({"version": VERSION, **msgspec.to_builtins(bounded(action))}).decode()


def _decode(text: str | None, kind: type[A]) -> A | None:
    fields = decode_versioned(text)
    try:
        return bounded(msgspec.convert(fields, kind)) if fields and fields["version"] == VERSION else None
    except msgspec.ValidationError:
        return None
