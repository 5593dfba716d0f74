"""The progress of a staged rollout, stage by stage."""

from datetime import datetime

from msgspec import Struct

from podpatch.core.fleet.node_status import UP_TO_DATE
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.waits import bake_until
from podpatch.core.rollout.ledger import Phase
from podpatch.core.terminal import counted, duration, time_left


class Stage(Struct, frozen=True, kw_only=True):
    name: str  # "stage 1 of 3 (pool=web)"
    selector: str  # empty for the last stage, which has all other nodes
    nodes: int
    up_to_date: int
    state: str  # done, in-progress, baking, halted or waiting
    bake_until: datetime | None
    progress: str  # in words: "baking, 8m left; 2 of 2 nodes up to date"

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


def stages(fleet: Fleet) -> list[Stage]:
    """Empty unless the DaemonSet has stages."""
    strategy = fleet.rollout.strategy
    return [_stage(fleet, index) for index in range(strategy.last_stage + 1)] if strategy.stages else []


def _stage(fleet: Fleet, index: int) -> Stage:
    rollout, strategy, open_stage = fleet.rollout.desired, fleet.rollout.strategy, fleet.rollout.open_stage
    nodes = [node for node in fleet.everywhere if node.observed.stage == index]
    up_to_date = sum(node.state in UP_TO_DATE for node in nodes)
    if index > open_stage:
        state = "waiting"
    elif fleet.rollout.is_rolled_back or (rollout.is_bad and index == open_stage):
        state = "halted"
    elif index == open_stage and rollout.phase is Phase.BAKING:
        state = "baking"
    else:  # an earlier stage may still have work, after `promote` or when a node joins
        is_over = index < open_stage or index == strategy.last_stage
        state = "done" if is_over and up_to_date == len(nodes) else "in-progress"
    until = bake_until(rollout) if state == "baking" else None
    words = state.replace("-", " ") + time_left(until, fleet.now)
    if state == "baking" and rollout.bake_stopped:
        words = f"baking, with {duration(rollout.bake_left)} to go once a node runs the patches again"
    return Stage(
        name=strategy.stage_name(index),
        selector=strategy.stages[index].text if index < strategy.last_stage else "",
        nodes=len(nodes),
        up_to_date=up_to_date,
        state=state,
        bake_until=until,
        progress=f"{words}; {up_to_date:,} of {counted(len(nodes), 'node')} up to date",
    )
