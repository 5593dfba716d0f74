"""The order in which nodes take a change: `--stage`, `--bake` and `--canary-nodes`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

from msgspec import Struct

from podpatch.patch.selector import Selector, parse_selector
from podpatch.programs.durations import parse_duration

DEFAULT_BAKE_SECONDS = 600.0


def option_values(args: Sequence[str], option: str) -> list[str]:
    """Every value of the option in a container's args, whether written `--option=value` or `--option value`."""
    words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--") else [arg])]
    return [value for name, value in pairwise(words) if name == option]


class Strategy(Struct, frozen=True):
    """Stages are counted from 0. The nodes that match no selector form one more, the last, which does not bake."""

    stages: tuple[Selector, ...] = ()
    bake: float = DEFAULT_BAKE_SECONDS
    canary_nodes: Selector | None = None

    @classmethod
    def from_args(cls, args: Sequence[str]) -> Self:
        """From the args of the agent's container. Raises Refusal for a selector that the agent refuses too."""
        bakes = [seconds for text in option_values(args, "--bake") if (seconds := parse_duration(text)) is not None]
        canaries = [parse_selector(text) for text in option_values(args, "--canary-nodes")]
        stages = tuple(map(parse_selector, option_values(args, "--stage")))
        return cls(stages, bakes[-1] if bakes else DEFAULT_BAKE_SECONDS, canaries[-1] if canaries else None)

    @property
    def last_stage(self) -> int:
        return len(self.stages)

    def stage_of(self, labels: Mapping[str, str]) -> int:
        return next((index for index, it in enumerate(self.stages) if it.matches(labels)), self.last_stage)

    def may_be_canary(self, labels: Mapping[str, str]) -> bool:
        return self.canary_nodes is None or self.canary_nodes.matches(labels)

    def stage_name(self, stage: int) -> str:
        return f"stage {self.stage_number(stage)}"

    def stage_number(self, stage: int) -> str:
        """Such as "1 of 3 (pool=web)"."""
        nodes = self.stages[stage].text if stage < self.last_stage else "all other nodes"
        return f"{stage + 1} of {self.last_stage + 1} ({nodes})"
