"""The progress of a staged rollout, stage by stage."""

from datetime import datetime

from msgspec import Struct

from podpatch.core.fleet.node_status import UP_TO_DATE
from podpatch.core.fleet.status import Fleet
from podpatch.core.terminal import counted, time_left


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
    strategy, rollout = fleet.rollout.strategy, fleet.state
    nodes = [node for node in fleet.everywhere if node.observed.stage == index]
    up_to_date = sum(node.state in UP_TO_DATE for node in nodes)
    if index > rollout.stage:
        state = "waiting"
    elif rollout.rolled_back or (rollout.halted and index == rollout.stage):
        state = "halted"
    elif index == rollout.stage and rollout.baking:
        state = "baking"
    else:  # an earlier stage may still have work, after `promote` or when a node joins
        is_over = index < rollout.stage or index == strategy.last_stage
        state = "done" if is_over and up_to_date == len(nodes) else "in-progress"
    bake_until = rollout.bake_until if state == "baking" else None
    words = state.replace("-", " ") + time_left(bake_until, fleet.now)
    return Stage(
        name=strategy.stage_name(index),
        selector=strategy.stages[index].text if index < strategy.last_stage else "",
        nodes=len(nodes),
        up_to_date=up_to_date,
        state=state,
        bake_until=bake_until,
        progress=f"{words}; {up_to_date:,} of {counted(len(nodes), 'node')} up to date",
    )
