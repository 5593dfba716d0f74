"""What a seed decides: an endless series of changes, each with the faults that land while it rolls out."""

import random
from itertools import count
from typing import NamedTuple

NODE_POOLS = ("a", "a", "b")
STOCK_PERIOD = "10s"
BAD_FLAGS = {"crashes": {"kubeconfig": "/no/such/kubeconfig"}, "never syncs": {"master": "https://127.0.0.1:1"}}
FAULTS = ("agent kill", "kubelet restart", "reboot", "drift", "hung API server", "deleted Lease", "deleted canary")


class Fault(NamedTuple):
    kind: str
    delay: float  # after the change's first write, or after the fault before it
    node: int | None  # None is the canary
    severity: float  # from 0 to 1: how long an outage lasts


class Change(NamedTuple):
    number: int
    kind: str  # "good", or a key of BAD_FLAGS
    staged: bool = False
    all_agents_at_once: bool = True
    frozen_node: int | None = None
    faults: tuple[Fault, ...] = ()

    @property
    def name(self):
        return f"change-{self.number}"

    @property
    def is_good(self):
        return self.kind == "good"

    @property
    def period(self):
        """Its own iptables-min-sync-period, by which a kube-proxy process shows which change it runs."""
        return f"{100 + self.number}ms"


def changes(seed):
    dice = random.Random(seed)
    for number in count(1):
        # No kind comes twice in a change: two lost canaries halt a rollout by design, and quick drifts end repairs.
        kinds = dice.sample(FAULTS, dice.randint(1, 3))
        yield Change(
            number,
            kind=dice.choices(["good", *BAD_FLAGS], weights=[3, 1, 1])[0],
            staged=dice.random() < 0.3,
            all_agents_at_once=dice.random() < 0.7,
            frozen_node=_some_node(dice, 0.25),
            faults=tuple(Fault(kind, 4 * dice.random() ** 2, _some_node(dice, 0.3), dice.random()) for kind in kinds),
        )


def _some_node(dice, chance):
    return dice.randrange(len(NODE_POOLS)) if dice.random() < chance else None
