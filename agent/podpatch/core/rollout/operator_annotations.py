"""What operators write on Nodes and on the Lease, beside `podpatch/switch`. Agents only read these annotations.

Each is a small JSON object with a version. Unknown fields are ignored, text is bounded, and no reader raises. A value
that can't be read errs on the safe side: it still freezes, but it never promotes, rolls back or forces.
"""

from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.annotations import Annotations, Time, clip
from podpatch.core.rollout.switch import read_switch
from podpatch.names import RESUMED_ANNOTATION, RETRIES_ANNOTATION, SWITCH_ANNOTATION

# On a Node, or on the Lease for every node.
FREEZE_ANNOTATION = "podpatch/freeze"
PAUSE_ANNOTATION = "podpatch/pause"
RESUME_ANNOTATION = "podpatch/resume"
# On the Lease only.
ROLLBACK_ANNOTATION = "podpatch/rollback"
PROMOTE_ANNOTATION = "podpatch/promote"

VERSION = 1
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
    scope: str = ""  # set by pause_patch


class Rollback(OperatorAction, frozen=True, kw_only=True):
    to: str  # sources_digest() of the ControllerRevision to go back to, or of no patches at all
    force: bool = False
    scope: str = ""  # set by rollback_patch


class Promotion(OperatorAction, frozen=True, kw_only=True):
    stage: int  # this stage and those before it are open, counted from 0
    scope: str = ""  # set by promotion_patch


class OperatorState(Struct, frozen=True, kw_only=True):
    """What operators have set on one Node, or on the Lease."""

    switch: Switch = Switch.RUN
    pause: Pause | None = None
    freeze: Freeze | None = None
    resume: OperatorAction | None = None


A = TypeVar("A", bound=OperatorAction)


def read_freeze(annotations: Annotations, now: datetime) -> Freeze | None:
    """The freeze on this one object, unless it has expired. Plain text from `kubectl annotate` is its reason."""
    text = annotations.get(FREEZE_ANNOTATION, "")
    if not text.strip():
        return None
    freeze = _decode(text, Freeze) or Freeze(reason=clip(text, MAX_TEXT_BYTES))
    return None if freeze.until and freeze.until <= now else freeze


def freeze_for(node: Annotations, lease: Annotations, now: datetime) -> Freeze | None:
    """The node's own freeze or the whole cluster's, whichever lasts longer."""
    freezes = [it for it in (read_freeze(node, now), read_freeze(lease, now)) if it]
    return max(freezes, key=lambda it: it.until or datetime.max.replace(tzinfo=UTC), default=None)


def freeze_patch(freeze: Freeze) -> AnnotationPatch:
    return {FREEZE_ANNOTATION: _encode(freeze)}


def read_pause(annotations: Annotations, lease: Annotations) -> Pause | None:
    """Who set the switch that this object has now. For the Lease's own, pass its annotations twice."""
    pause = _decode(annotations.get(PAUSE_ANNOTATION, ""), Pause)
    return pause if pause and pause.scope == _pause_scope(read_switch(annotations), annotations, lease) else None


def is_forced(node: Annotations, lease: Annotations) -> bool:
    """Whether the revert that `switch_for` asks of this node was ordered with --force."""
    pauses = (read_pause(it, lease) for it in (node, lease) if read_switch(it) in (Switch.REVERT, Switch.UNINSTALL))
    return any(pause and pause.force for pause in pauses)


def pause_patch(switch: Switch, pause: Pause, annotations: Annotations, lease: Annotations) -> AnnotationPatch:
    scoped = replace(pause, scope=_pause_scope(switch, annotations, lease))
    return {SWITCH_ANNOTATION: switch.value, PAUSE_ANNOTATION: _encode(scoped)}


def _pause_scope(switch: Switch, annotations: Annotations, lease: Annotations) -> str:
    """Ties the record to one pause. The `resume` of 0.1 doesn't delete it, and its --force must not apply later."""
    return f"{switch}/{annotations.get(RESUMED_ANNOTATION, '')[:40]}/{lease.get(RESUMED_ANNOTATION, '')[:40]}"


def read_resume(annotations: Annotations) -> OperatorAction | None:
    return _decode(annotations.get(RESUME_ANNOTATION, ""), OperatorAction)


def resume_patch(resume: OperatorAction) -> AnnotationPatch:
    """Ends a pause and a freeze. The new timestamp also ends a `podpatch revert` that was run on the node."""
    ended = dict.fromkeys((SWITCH_ANNOTATION, PAUSE_ANNOTATION, FREEZE_ANNOTATION))
    return ended | {RESUMED_ANNOTATION: resume.at.isoformat() if resume.at else "", RESUME_ANNOTATION: _encode(resume)}


def read_operator_state(annotations: Annotations, lease: Annotations, now: datetime) -> OperatorState:
    pause, freeze = read_pause(annotations, lease), read_freeze(annotations, now)
    return OperatorState(switch=read_switch(annotations), pause=pause, freeze=freeze, resume=read_resume(annotations))


def read_rollback(lease: Annotations, patches: str) -> Rollback | None:
    """The rollback of the patches with this sources_digest(), unless `retry` has been run since."""
    rollback = _decode(lease.get(ROLLBACK_ANNOTATION, ""), Rollback)
    return rollback if rollback and rollback.scope == _rollout_scope(lease, patches) else None


def rollback_patch(rollback: Rollback, lease: Annotations, patches: str) -> AnnotationPatch:
    return {ROLLBACK_ANNOTATION: _encode(replace(rollback, scope=_rollout_scope(lease, patches)))}


def read_promotion(lease: Annotations, patches: str) -> Promotion | None:
    """The last promotion of the patches with this sources_digest(), unless `retry` has been run since."""
    promotion = _decode(lease.get(PROMOTE_ANNOTATION, ""), Promotion)
    return promotion if promotion and promotion.scope == _rollout_scope(lease, patches) else None


def promotion_patch(promotion: Promotion, lease: Annotations, patches: str) -> AnnotationPatch:
    return {PROMOTE_ANNOTATION: _encode(replace(promotion, scope=_rollout_scope(lease, patches)))}


def _rollout_scope(lease: Annotations, patches: str) -> str:
    """Ties a rollback or a promotion to one rollout, so that it ends with new patches or with `retry`."""
    return f"{patches}/{lease.get(RETRIES_ANNOTATION, '')[:40]}"


def _encode(action: OperatorAction) -> str:
    return msgspec.json.encode({"version": VERSION, **msgspec.to_builtins(_bounded(action))}).decode()


def _decode(text: str, kind: type[A]) -> A | None:
    if not text:
        return None
    try:
        fields = msgspec.json.decode(text, type=dict)
        return _bounded(msgspec.convert(fields, kind)) if fields.get("version") == VERSION else None
    except (ValueError, RecursionError):
        return None


def _bounded(action: A) -> A:
    return replace(action, by=clip(action.by, MAX_TEXT_BYTES), reason=clip(action.reason, MAX_TEXT_BYTES))
