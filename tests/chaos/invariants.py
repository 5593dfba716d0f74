"""The six invariants of docs/design.md. Each function takes what was seen, and yields a sentence for each violation.

A change is known by its period. `status` is the output of `podpatch status -o json`, and `proxies` has each node's
KubeProxyFacts by its name.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos.plan import STOCK_PERIOD

MOST_FAILED_NODES = 2
HEARING_SECONDS = 3  # for a node to hear of an order


class KubeProxyFacts(NamedTuple):
    """From a node's kube-proxy and its manifest, with no word from podpatch."""

    working: set[str]  # the period of a process that had synced, just before or just after `status` was read
    started: set[str]  # the period of every process that has ever started there, from their log
    on_disk: str = STOCK_PERIOD
    pool: str = "a"
    disturbed: float = math.inf  # seconds since a fault last stopped it, or since the node was added

    @property
    def report_may_lag(self):
        """`status` can't know at once that a node has lost power, or that its pod was overwritten."""
        return self.disturbed < 15

    @property
    def may_be_repairing(self):
        return self.disturbed < 60


class Story:
    """What the operator has done, and where the nodes have been."""

    def __init__(self):
        self.changes = {}  # by name, the newest last
        self.known_good = STOCK_PERIOD  # the last change that has reached every node, and was not rolled back
        self.bad_since = {}  # by period: when it was halted or rolled back
        self.is_rolled_back = False  # the newest change
        self.stopped_since = {}  # by node, or by "--all"
        self.tried_on = set()  # the nodes that have moved to the newest change, since it was applied or retried
        self.passed_in = set()  # the stages in which it has worked
        self._on_disk, self._last_patched = {}, defaultdict(str)

    @property
    def newest(self):
        return list(self.changes.values())[-1]

    @property
    def heading_for(self):
        return self.known_good if self.is_rolled_back or not self.newest.is_good else self.newest.period

    def begin(self, change):
        """An apply, or a `retry`."""
        self.changes[change.name] = change
        self.bad_since.pop(change.period, None)
        self.is_rolled_back, self.tried_on, self.passed_in = False, set(), set()

    def moves(self, proxies):
        """The nodes whose manifest has had other patches since the last call, repairs apart, each with its period."""
        moves = []
        for node, proxy in proxies.items():
            is_repair = proxy.may_be_repairing and proxy.on_disk == self._last_patched[node]
            if proxy.on_disk not in (self._on_disk.get(node), STOCK_PERIOD):
                self._last_patched[node] = proxy.on_disk
                moves += [] if is_repair else [(node, proxy.on_disk)]
            self._on_disk[node] = proxy.on_disk
            if self.newest.period in proxy.working:
                self.passed_in.add(self.newest.stage_of(proxy.pool))
        self.tried_on |= {node for node, period in moves if period == self.newest.period}
        return moves


def wrong_moves(story, moves, now):
    for node, period in moves:
        if now > story.bad_since.get(period, math.inf) + HEARING_SECONDS:
            yield f"1: {node} has moved to {period}, which was halted or rolled back"
        if period not in (story.newest.period, story.known_good):
            yield f"2: {node} has gone back to {period}, and not to {story.known_good}"
        stopped_since = min(story.stopped_since.get(name, math.inf) for name in (node, "--all"))
        if period == story.newest.period and now > stopped_since + HEARING_SECONDS:
            yield f"4: {node} has moved to {period} in a pause or a freeze"


def too_much_harm(story, proxies):
    change = story.newest
    if not change.is_good and len(nodes := sorted(story.tried_on & proxies.keys())) > MOST_FAILED_NODES:
        yield f"3: {change.name}, which {change.kind}, has run on {', '.join(nodes)}"
    period = story.known_good if story.is_rolled_back else change.period
    changing = {
        node: change.stage_of(proxy.pool)
        for node, proxy in proxies.items()
        if proxy.on_disk == period and period not in proxy.working and not proxy.may_be_repairing
    }
    is_untried = not story.is_rolled_back and any(
        count > 1 and stage not in story.passed_in for stage, count in Counter(changing.values()).items()
    )
    if len(changing) > change.max_unavailable or is_untried:
        yield f"3: {', '.join(changing)} are all in mid-change to {period}"


def unsettled(story, status, proxies):
    """For the end of a rollout."""
    change = story.newest
    phase = "RolledBack" if story.is_rolled_back else "Complete" if change.is_good else "Halted"
    if status["phase"] != phase:
        yield f"5: {change.name} is {status['phase']}, and not {phase}"
    for node, proxy in proxies.items():
        if story.heading_for not in proxy.working:
            yield f"5: {node} does not work with {story.heading_for}"
    states = {node["name"]: node["state"] for node in status["nodes"]}
    final = {"patched"} if phase == "Complete" else {"held", "rolled-back"}
    if story.heading_for == STOCK_PERIOD:
        final |= {"unpatched"}
    all_back = status["nodesBack"] == len(proxies) or not story.is_rolled_back
    if states.keys() != proxies.keys() or not set(states.values()) <= final or not all_back:
        yield f"6: at the end of {change.name}, `status` has {states}, and {status['nodesBack']} nodes back"


def successes(story, status):
    """(node, names of the patches) wherever `status` says that a pod works."""
    for node in status["nodes"]:
        for pod in node["pods"]:
            recovered = node["state"] == "rolled-back" and pod["desiredPatches"] == [story.newest.name]
            if node["state"] == "patched" or recovered:
                yield node["name"], pod["patches"]


def false_successes(story, status, proxies):
    claims = dict(successes(story, status))
    for node in claims.keys() & proxies.keys():
        change, proxy = story.changes[claims[node][0]] if claims[node] else None, proxies[node]
        period = change.period if change else STOCK_PERIOD
        has_worked = period in proxy.started and (not change or change.is_good)
        if period not in proxy.working and not (proxy.report_may_lag and has_worked):
            yield f"6: `status` says that {node} works with {period}, but it works with {sorted(proxy.working)}"
    if status["ok"] and any(claims.get(node["name"]) != [story.newest.name] for node in status["nodes"]):
        yield f"6: `status` says that all is up to date, but not every node has {story.newest.name}"


def false_failures(story, status):
    good = {name for name, change in story.changes.items() if change.is_good}
    for node in status["nodes"]:
        for pod in node["pods"]:
            if pod["state"] in ("rolled-back", "failed") and good & set(pod["desiredPatches"]):
                yield f"6: {node['name']} is {pod['state']} on {pod['desiredPatches'][0]}, a good one: {pod['reason']}"
    if story.newest.is_good and status["phase"] in ("Halted", "RolledBack") and not story.is_rolled_back:
        yield f"6: {story.newest.name} is {status['phase']}, though it is good"
