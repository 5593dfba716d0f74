"""How far each staged rollout has come. It has its own annotation on the Lease, which agents of 0.1 leave alone."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from podpatch.core.rollout.annotations import Annotations, Time, read_table, write_table
from podpatch.names import ROLLOUTS_ANNOTATION

MAX_ROLLOUTS_BYTES = 2 * 1024


class StageProgress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    stage: Annotated[int, Meta(ge=0)] = 0  # the last one that is open
    changed: tuple[int, ...] = ()  # the stages in which a node has had something to change
    bake_left: float | None = None  # seconds, as of the last write. None until the stage's nodes all have the change
    bake_until: Time | None = None  # for a countdown
    polled_by: str = ""  # the node whose turn it is to list the others
    polls: int = 0


Rollouts = Mapping[str, StageProgress]  # by sources_digest(), the newest last


def read_rollouts(annotations: Annotations) -> dict[str, StageProgress]:
    """What can't be read starts at the first stage again."""
    return read_table(annotations.get(ROLLOUTS_ANNOTATION), "rollouts", StageProgress) or {}


def write_rollouts(rollouts: Rollouts) -> str:
    return write_table(rollouts, "rollouts", MAX_ROLLOUTS_BYTES)
