"""The order and the pace in which nodes take a change. It is read from the agent's args in the pod template."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

from msgspec import Struct

from podpatch.core.rollout.windows import Window, parse_window
from podpatch.errors import Refusal
from podpatch.patch.selector import Selector, parse_selector
from podpatch.programs.values import parse_duration

DEFAULT_BAKE_SECONDS = 600.0
DEFAULT_SPREAD_SECONDS = 30.0
DEFAULT_MAX_UNAVAILABLE = "10%"


def option_values(args: Sequence[str], option: str) -> list[str]:
    """Every value of the option in a container's args, whether written `--option=value` or `--option value`."""
    words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--") else [arg])]
    return [value for name, value in pairwise(words) if name == option]


def parse_max_unavailable(text: str) -> str:
    number = text.removesuffix("%")
    if not (number.isascii() and number.isdecimal() and 0 < int(number[:9]) <= (100 if "%" in text else math.inf)):
        raise Refusal(f"{text!r} is not a number of nodes", "Write a count such as 5, or a share such as 10%.")
    return text


class Strategy(Struct, frozen=True):
    """Stages are counted from 0. The nodes that match no selector form one more, the last, which does not bake."""

    stages: tuple[Selector, ...] = ()
    bake: float = DEFAULT_BAKE_SECONDS
    canary_nodes: Selector | None = None
    spread: float = DEFAULT_SPREAD_SECONDS
    max_unavailable: str = DEFAULT_MAX_UNAVAILABLE
    windows: tuple[Window, ...] = ()

    @classmethod
    def from_args(cls, args: Sequence[str]) -> Self:
        """From the args of the agent's container. Raises Refusal for a value that the agent refuses too."""

        def last(option: str) -> str:
            return ["", *option_values(args, option)][-1]

        bake, spread = parse_duration(last("--bake")), parse_duration(last("--spread"))
        return cls(
            stages=tuple(map(parse_selector, option_values(args, "--stage"))),
            bake=DEFAULT_BAKE_SECONDS if bake is None else bake,
            canary_nodes=parse_selector(last("--canary-nodes")) if last("--canary-nodes") else None,
            spread=DEFAULT_SPREAD_SECONDS if spread is None else spread,
            max_unavailable=parse_max_unavailable(last("--max-unavailable") or DEFAULT_MAX_UNAVAILABLE),
            windows=tuple(map(parse_window, option_values(args, "--window"))),
        )

    @property
    def last_stage(self) -> int:
        return len(self.stages)

    def budget(self, nodes: int) -> int:
        """How many nodes may be in mid-change. A percentage is rounded up, as a DaemonSet does."""
        if self.max_unavailable.endswith("%"):
            return max(1, math.ceil(nodes * int(self.max_unavailable[:-1]) / 100))
        return int(self.max_unavailable)

    def stage_of(self, labels: Mapping[str, str]) -> int:
        return next((index for index, stage in enumerate(self.stages) if stage.matches(labels)), self.last_stage)

    def may_be_canary(self, labels: Mapping[str, str]) -> bool:
        return self.canary_nodes is None or self.canary_nodes.matches(labels)

    def stage_name(self, stage: int) -> str:
        return f"stage {self.stage_number(stage)}"

    def stage_number(self, stage: int) -> str:
        """Such as "1 of 3 (pool=web)"."""
        nodes = self.stages[stage].text if stage < self.last_stage else "all other nodes"
        return f"{stage + 1} of {self.last_stage + 1} ({nodes})"
