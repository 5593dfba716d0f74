"""What an operator should know of a rollout besides a failure: who has stopped it and why, and what it waits for."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import after_a_failed_change, to_resume, to_unblock
from podpatch.core.fleet.node_status import NodeStatus
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import SWITCH_WORDS, destination, time_and_age
from podpatch.core.rollout.ledger import Blocked
from podpatch.core.rollout.stops import Freeze, OperatorAction, Stops
from podpatch.core.terminal import ago, counted, duration, natural_key, some_of, timestamp

RESTORE_SHOWN_FOR = timedelta(days=1)


class Notice(Struct, frozen=True):
    headline: str
    reason: str = ""  # the operator's own text, or a node's
    commands: tuple[str, ...] = ()


def notices(fleet: Fleet, suggest: Suggestions, *, count_nodes: bool = True) -> Iterator[Notice]:
    """`count_nodes` is False where only one node was read."""
    rollout = fleet.rollout
    if error := fleet.daemonset.option_error:
        yield Notice("The DaemonSet has an invalid option, so its new agents exit. Fix it, and apply it again.", error)
    if rollout.is_rolled_back:
        yield _rollback(fleet, suggest, count_nodes)
    if fleet.blocked:
        yield Notice(f"Blocked: {why_blocked(fleet.blocked)}.", commands=(to_unblock(fleet.blocked, suggest),))
    yield from _canary(fleet)
    yield from _pause_and_freeze("all nodes", rollout.stops, fleet.now, to_resume([], rollout.stops, suggest))
    yield from _restored_ledger(fleet)
    for stops, names in by_own_stops(fleet.nodes).items():
        yield from _pause_and_freeze(some_of(names, 3), stops, fleet.now, to_resume(names, stops, suggest))
    if opens := rollout.window_opens:
        left = duration((opens - fleet.now).total_seconds())
        yield Notice(f"The next maintenance window opens at {timestamp(opens)}, in {left}. No change starts before.")
    yield from _failing_checks(fleet.nodes)
    yield from _restarts(fleet.nodes)


def by_own_stops(nodes: Sequence[NodeStatus]) -> dict[Stops, list[str]]:
    """The nodes that one command has stopped stay together."""
    groups: dict[Stops, list[str]] = {}
    stopped = (node for node in nodes if node.observed.stops != Stops())
    for node in sorted(stopped, key=lambda node: natural_key(node.name)):
        groups.setdefault(node.observed.stops, []).append(node.name)
    return groups


def why_blocked(blocked: Blocked) -> str:
    why = "is paused or frozen" if blocked.stopped else "can't take the change"
    return f"{blocked.node} {why}, and no other node of its stage can try it"


def who_and_when(action: OperatorAction | None) -> str:
    """To follow a verb: " by alice at 2026-01-01 12:00 UTC". Empty where that was not recorded."""
    action = action or OperatorAction()
    return (f" by {action.by}" if action.by else "") + (f" at {timestamp(action.at)}" if action.at else "")


def freeze_end(freeze: Freeze, now: datetime) -> str:
    if not freeze.until:
        return "until `resume`"
    return f"until {timestamp(freeze.until)} ({duration((freeze.until - now).total_seconds())} left)"


def _rollback(fleet: Fleet, suggest: Suggestions, count_nodes: bool) -> Notice:
    rollout, nodes = fleet.rollout.desired, fleet.everywhere
    when = f" at {timestamp(rollout.since)}" if rollout.since else ""
    cause = who_and_when(rollout.rollback) if rollout.rollback else f"{when} after failures on nodes that had passed"
    headline = f"Rolled back{cause}: from {fleet.rollout.name_of(rollout.digest)} to {destination(fleet)}."
    if count_nodes:
        headline += f" {sum(node.is_back for node in nodes):,} of {counted(len(nodes), 'node')} back."
    return Notice(headline, rollout.rollback.reason if rollout.rollback else "", after_a_failed_change(fleet, suggest))


def _canary(fleet: Fleet) -> Iterator[Notice]:
    if canary := fleet.rollout.ledger.canary:
        digest = canary.moves[0].digest
        has_failed = any(failure.node == canary.node for failure in fleet.rollout.ledger.rollout(digest).failures)
        doing = f"{'is undoing' if has_failed else 'is trying'} {fleet.rollout.name_of(digest)}"
        yield Notice(f"Canary: {canary.node} {doing}, chosen {ago(min(canary.opened, fleet.now), fleet.now)}.")


def _pause_and_freeze(nodes: str, stops: Stops, now: datetime, resume: str) -> Iterator[Notice]:
    if stops.switch != Switch.RUN:
        record = f",{who_and_when(stops.pause)}" if who_and_when(stops.pause) else ""
        headline = f"{SWITCH_WORDS[stops.switch].capitalize()}: {nodes}{record}."
        yield Notice(headline, stops.pause.reason if stops.pause else "", (resume,))
    if freeze := stops.freeze:
        headline = f"Frozen: {nodes},{who_and_when(freeze)} {freeze_end(freeze, now)}."
        yield Notice(headline, freeze.reason, (resume,))


def _restored_ledger(fleet: Fleet) -> Iterator[Notice]:
    restored_at, inherited = fleet.rollout.ledger.restored_at, fleet.rollout.inherited_stops
    if fleet.ledger_is_lost:
        yield Notice("The Lease has lost its ledger. Agents obey the last one that they saw, and are putting it back.")
    elif restored_at and (inherited != Stops() or fleet.now < restored_at + RESTORE_SHOWN_FOR):
        headline = f"The Lease was lost, and agents restored its ledger at {time_and_age(restored_at, fleet.now)}."
        kinds = ["pause"] * (inherited.switch != Switch.RUN) + ["freeze"] * bool(inherited.freeze)
        if kinds:
            headline += f" It has inherited the {' and the '.join(kinds)} of all nodes, until `resume --all`."
        yield Notice(headline)


def _failing_checks(nodes: Sequence[NodeStatus]) -> Iterator[Notice]:
    failing = {node.name: pod for node in nodes for pod in node.pods if pod.failing_check}
    if failing:
        pod, where = next(iter(failing.values())), f"{counted(len(failing), 'node')} ({some_of(list(failing), 3)})"
        headline = f"Warning: a patch's own check fails on {where}. The change had passed, so it stays."
        yield Notice(headline, f"{pod.pod}: {pod.failing_check}")


def _restarts(nodes: Sequence[NodeStatus]) -> Iterator[Notice]:
    pods = sorted(
        ((node.name, pod) for node in nodes for pod in node.pods if pod.restarts), key=lambda entry: -entry[1].restarts
    )
    if counts := [f"{pod.restarts:,} of {pod.pod} on {node}" for node, pod in pods]:
        yield Notice(f"Restarts: {some_of(counts, 3)}.")
