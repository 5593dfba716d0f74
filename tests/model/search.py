"""A breadth-first search of every state within a bound, so that the history of a violation is a shortest one."""

import gc
from array import array
from collections.abc import Callable
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple
from unittest import mock

from msgspec.structs import replace

from podpatch.core.rollout import waves
from podpatch.core.rollout.strategy import Strategy
from podpatch.patch.selector import parse_selector
from tests.model import canonical, events, invariants, nodes
from tests.model.world import GOOD, DaemonSet, World


class Bound(NamedTuple):
    """The search begins once GOOD is installed and `after` has been run, each command to its end but the last."""

    after: tuple[str, ...]
    commands: int = 0
    faults: int = 0
    kinds: tuple[Callable, ...] = (*events.COMMANDS, *events.FAULTS)
    stages: tuple[int, ...] = (0, 1, 1)  # of each node
    max_unavailable: int = 1


class Violation(AssertionError):
    pass


def explore(bound):
    """The number of states. Raises Violation."""
    with _model():
        return _Search(bound).run()


@contextmanager
def _model():
    # The real order of nodes is another in each wave, and so depends on a number that grows for ever. One order for all
    # waves is the harder case: a node that is in the way is in the way every time.
    gc.disable()
    try:
        with mock.patch.object(waves, "rank", lambda node, draw: ord(node[0])):
            yield
    finally:
        for module in (canonical, events, nodes):
            for function in vars(module).values():
                getattr(function, "cache_clear", lambda: None)()
        gc.enable()


class _Search:
    def __init__(self, bound):
        self._bound = bound
        self._commands = [kind for kind in bound.kinds if kind not in events.FAULTS]
        self._faults = [kind for kind in bound.kinds if kind in events.FAULTS]
        self._worlds = [_start(bound)]
        self._indexes = {self._worlds[0]: 0}
        self._parents = array("l", [0])
        self._next = []  # for each state, those that follow by themselves

    def run(self):
        for index, world in enumerate(self._worlds):
            following = {self._visit(index, text, after) for text, after in events.by_themselves(world)} - {index}
            # A stale read is a fault that has not ceased, so it ends first.
            caught_up = [self._visit(index, text, after) for text, after in events.catching_up(world)]
            self._next.append(tuple(caught_up or following))
            if not following:
                self._check(index, invariants.of_end(world))
            for text, after in self._from_outside(world):
                self._visit(index, text, after)
        self._check_that_every_path_ends()
        return len(self._worlds)

    def _from_outside(self, world):
        yield from events.recoveries(world)
        for command in self._commands if world.commands_left else ():
            for text, after in command(world):
                yield text, replace(after, commands_left=world.commands_left - 1)
        for fault in self._faults if world.faults_left else ():
            for text, after in fault(world):
                yield text, replace(after, faults_left=world.faults_left - 1)

    def _visit(self, parent, text, after):
        world = events.after_event(after)
        self._check(parent, invariants.of_event(self._worlds[parent], world), (text, world))
        index = self._indexes.setdefault(world, len(self._worlds))
        if index == len(self._worlds):
            self._worlds.append(world)
            self._parents.append(parent)
            self._check(index, invariants.of_state(world))
        return index

    def _check_that_every_path_ends(self):
        """Without commands and faults there must be no cycle, so every path ends in a state that `of_end` has seen."""
        unfinished = [len(following) for following in self._next]
        before = [[] for _ in self._next]
        for index, following in enumerate(self._next):
            for later in following:
                before[later].append(index)
        finished = [index for index, count in enumerate(unfinished) if not count]
        for index in finished:
            for earlier in before[index]:
                unfinished[earlier] -= 1
                if not unfinished[earlier]:
                    finished.append(earlier)
        if len(finished) == len(self._next):
            return
        path = [next(index for index, count in enumerate(unfinished) if count)]
        while path[-1] not in path[:-1]:
            path.append(min(later for later in self._next[path[-1]] if unfinished[later]))
        steps = len(path) - 1 - path.index(path[-1])
        self._check(path[0], [f"5: the last {steps} steps can repeat for ever"], *self._steps(path))

    def _check(self, index, violations, *later_steps):
        for violation in violations:
            path = [index]
            while path[0]:
                path.insert(0, self._parents[path[0]])
            steps = [
                (", ".join(("install good", *self._bound.after)), self._worlds[0]),
                *self._steps(path),
                *later_steps,
            ]
            history = (f"{number:3}. {text}\n       {describe(world)}" for number, (text, world) in enumerate(steps))
            raise Violation("\n".join((f"invariant {violation}", *history)))

    def _steps(self, path):
        for before, after in pairwise(path):
            world = self._worlds[before]
            possible = (*events.by_themselves(world), *self._from_outside(world))
            yield (
                next(text for text, it in possible if events.after_event(it) == self._worlds[after]),
                self._worlds[after],
            )


def _start(bound):
    selectors = tuple(parse_selector(f"stage={stage}") for stage in range(max(bound.stages)))
    strategy = Strategy(stages=selectors, max_unavailable=str(bound.max_unavailable))
    world = World(
        daemonset=DaemonSet(desired=GOOD, revisions=frozenset({GOOD}), strategy=strategy),
        nodes=tuple(
            replace(events.new_node(name, stage), booting=False, new=False)
            for name, stage in zip("abc", bound.stages, strict=True)
        ),
    )
    world = events.after_event(world)
    for number, text in enumerate(bound.after):
        world = replace(_at_rest(world), commands_left=-1 - number)  # an order's id comes from this count
        possible = (event for kind in (*events.COMMANDS, events.apply_slowly) for event in kind(world))
        world = events.after_event(dict(possible)[text])
    return replace(world, commands_left=bound.commands, faults_left=bound.faults)


def _at_rest(world):
    seen = set()
    while world not in seen:
        seen.add(world)
        following = (events.after_event(after) for _, after in events.by_themselves(world))
        world = next((after for after in following if after != world), world)
    return world


def describe(world):
    def of_node(node):
        doing = "tries" if node.attempt else "runs"
        asks = f", asks for {node.request.move.digest}" if node.request else ""
        return f"{node.name} {doing} {node.running}{asks}"

    ledger = world.lease.ledger
    rollouts = [f"{it.digest} {it.phase}({it.stage})" for it in ledger.rollouts] if ledger else ["no ledger"]
    for wave in ledger.open_waves if ledger else ():
        rollouts.append(
            f"{'closed ' * bool(wave.closed_in)}{f'canary {wave.node}' if wave.node else f'wave of {wave.size}'}"
        )
    return f"{'; '.join(map(of_node, world.nodes))} | {', '.join(rollouts)}"
