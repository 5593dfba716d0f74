"""What holds a rollout back other than a failure: a pause, a freeze, a rollback or a canary, with who, when and why."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import after_a_failed_change
from podpatch.core.fleet.node_status import UP_TO_DATE, DerivedState, NodeStatus
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import SWITCH_WORDS
from podpatch.core.report import State
from podpatch.core.rollout.operator_annotations import Freeze, OperatorAction, OperatorState
from podpatch.core.rollout.state import describe_patches
from podpatch.core.rollout.verdicts import AttemptResult
from podpatch.core.terminal import counted, duration, some_of, time_left, timestamp


class Notice(Struct, frozen=True):
    headline: str
    reason: str = ""  # the operator's own text
    commands: tuple[str, ...] = ()


def notices(fleet: Fleet, suggest: Suggestions, *, count_nodes: bool = True) -> Iterator[Notice]:
    """`count_nodes` is False where only one node was read."""
    if fleet.state.rolled_back:
        yield from _rollback(fleet, suggest, count_nodes)
    if canary := fleet.state.canary:
        doing = "is trying" if canary.attempt.result == AttemptResult.TRYING else "is rolling back"
        what = f"{describe_patches(canary.verdict.names)} on {canary.verdict.pod}"
        yield Notice(f"Canary: {canary.attempt.node} {doing} {what}{time_left(canary.attempt.until, fleet.now)}.")
    yield from _pause_and_freeze("all nodes", fleet.operator, fleet.now, suggest.podpatch("resume", "--all"))
    for state, names in _by_pause_and_freeze(fleet.nodes).items():
        resume = suggest.podpatch("resume", *(names if len(names) <= 3 else ["NODE..."]))
        yield from _pause_and_freeze(some_of(names, 3), state, fleet.now, resume)
    frozen = [node for node in fleet.nodes if fleet.operator.freeze or node.observed.operator.freeze]
    if warning := old_agents_warning(frozen, "a freeze"):
        yield Notice(f"Warning: {warning}")


def _by_pause_and_freeze(nodes: Sequence[NodeStatus]) -> dict[OperatorState, list[str]]:
    """The nodes of one command stay together, although each has its own record of earlier resumes."""
    groups: dict[OperatorState, list[str]] = {}
    for node in nodes:
        state = node.observed.operator
        if state.switch != Switch.RUN or state.freeze:
            shared = replace(state, resume=None, pause=state.pause and replace(state.pause, scope=""))
            groups.setdefault(shared, []).append(node.name)
    return groups


def _rollback(fleet: Fleet, suggest: Suggestions, count_nodes: bool) -> Iterator[Notice]:
    rollback, nodes = fleet.state.rollback, fleet.everywhere
    back = sum(_is_back(node, rollback.to if rollback else None) for node in nodes)
    cause = who_and_when(rollback) if rollback else " after failures during the bake"
    progress = f": {back:,} of {counted(len(nodes), 'node')} on the previous patches" if count_nodes else ""
    headline = f"Rolled back{cause}{progress}."
    yield Notice(headline, rollback.reason if rollback else "", after_a_failed_change(fleet, suggest))
    if warning := old_agents_warning(fleet.updated, "a rollback"):
        yield Notice(f"Warning: {warning}")


def _is_back(node: NodeStatus, target: str | None) -> bool:
    """An agent that the rollout never replaced may still have the previous patches as its own."""
    if not (annotation := node.observed.annotation) or node.state == DerivedState.UNKNOWN:
        return False
    done = UP_TO_DATE | {State.SKIPPED}
    if annotation.report.rolled_back:
        done |= {State.HELD}
    elif annotation.patches != target:
        return False
    return annotation.report.settled and all(pod.state in done and pod.healthy is not False for pod in node.pods)


def old_agents_warning(nodes: Sequence[NodeStatus], ignored: str) -> str:
    names = [node.name for node in nodes if node.observed.has_old_agent]
    if not names:
        return ""
    where = f"{counted(len(names), 'node')} ({some_of(names, 3)})"
    return f"the agent on {where} is too old to know {ignored}, and ignores it. Upgrade it, or use `pause`."


def who_and_when(action: OperatorAction | None) -> str:
    """To follow a verb: " by alice at 2026-01-01 12:00 UTC". Empty where that was not recorded."""
    action = action or OperatorAction()
    return (f" by {action.by}" if action.by else "") + (f" at {timestamp(action.at)}" if action.at else "")


def freeze_end(freeze: Freeze, now: datetime) -> str:
    if not freeze.until:
        return "until `resume`"
    return f"until {timestamp(freeze.until)} ({duration((freeze.until - now).total_seconds())} left)"


def _pause_and_freeze(nodes: str, state: OperatorState, now: datetime, resume: str) -> Iterator[Notice]:
    if state.switch != Switch.RUN:
        record = f",{who_and_when(state.pause)}" if state.pause else ""
        headline = f"{SWITCH_WORDS[state.switch].capitalize()}: {nodes}{record}."
        yield Notice(headline, state.pause.reason if state.pause else "", (resume,))
    if freeze := state.freeze:
        headline = f"Frozen: {nodes},{who_and_when(freeze)} {freeze_end(freeze, now)}."
        yield Notice(headline, freeze.reason, (resume,))
