"""What a seed decides: an endless series of changes, each with a command and the faults that land on its rollout."""

import random
from itertools import count
from typing import NamedTuple

NODE_POOLS = ("a", "a", "b")
STOCK_PERIOD = "10s"
BAD_FLAGS = {"crashes": {"kubeconfig": "/no/such/kubeconfig"}, "never syncs": {"master": "https://127.0.0.1:1"}}
FAULTS = ("agent kill", "kubelet restart", "reboot", "drift", "hung API server", "deleted Lease", "deleted canary")
# They are dealt like cards, so that a short run has most of them. `retry` and "nothing" get a change that fails.
COMMANDS = ("pause --all", "freeze --all", "freeze", "rollback", "rollback, retry", "retry", "nothing")


class Fault(NamedTuple):
    kind: str
    delay: float  # after the change's first write or the command, or after the fault before it
    node: int | None  # None is the canary
    severity: float  # from 0 to 1: how long an outage lasts


class Change(NamedTuple):
    number: int
    kind: str  # "good", or a key of BAD_FLAGS
    command: str = "nothing"
    node: int = 0  # the one that `freeze` names. A `rollback` comes once more than this many nodes run the change
    staged: bool = False
    max_unavailable: int = len(NODE_POOLS)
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

    def stage_of(self, pool):
        return int(self.staged and pool != NODE_POOLS[0])


def changes(seed):
    dice, deck = random.Random(seed), []
    for number in count(1):
        deck = deck or dice.sample(COMMANDS, len(COMMANDS))
        command = deck.pop()
        # No kind comes twice in a change: two lost canaries halt a rollout by design, and quick drifts end repairs.
        kinds = dice.sample(FAULTS, dice.randint(1, 3))
        if command in ("pause --all", "freeze --all", "rollback") and "deleted Lease" not in kinds:
            kinds[0] = "deleted Lease"  # which holds the order
        yield Change(
            number,
            kind=dice.choice(list(BAD_FLAGS)) if command in ("retry", "nothing") else "good",
            command=command,
            node=dice.randrange(len(NODE_POOLS)),
            staged=dice.random() < 0.3,
            max_unavailable=dice.choice((1, 2, len(NODE_POOLS))),
            faults=tuple(Fault(kind, 4 * dice.random() ** 2, _some_node(dice, 0.3), dice.random()) for kind in kinds),
        )


def _some_node(dice, chance):
    return dice.randrange(len(NODE_POOLS)) if dice.random() < chance else None
