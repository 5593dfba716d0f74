"""What holds a rollout back other than a failure: a pause, a freeze, a rollback or a canary, with who, when and why."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.status import Fleet, NodeStatus
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import SWITCH_WORDS
from podpatch.core.rollout.operator_annotations import Freeze, OperatorAction, OperatorState
from podpatch.core.terminal import counted, duration, some_of, timestamp


class Notice(Struct, frozen=True):
    kind: str  # pause, freeze, rollback, canary or old-agents
    headline: str
    reason: str = ""  # the operator's own text
    commands: tuple[str, ...] = ()


def notices(fleet: Fleet, suggest: Suggestions) -> Iterator[Notice]:
    yield from _pause_and_freeze("all nodes", fleet.operator, fleet.now, suggest.podpatch("resume", "--all"))
    groups: dict[OperatorState, list[str]] = {}
    for node in fleet.nodes:
        groups.setdefault(node.observed.operator, []).append(node.name)
    for state, names in groups.items():
        resume = suggest.podpatch("resume", *names if len(names) <= 3 else ["NODE..."])
        yield from _pause_and_freeze(some_of(names, 3), state, fleet.now, resume)
    for change in fleet.verdicts.values():
        if canary := next((it.node for it in change.attempts if it.open), ""):
            yield Notice("canary", f"Canary: {canary} is trying the change to {change.pod}.")
    frozen = [node for node in fleet.nodes if fleet.operator.freeze or node.observed.operator.freeze]
    if warning := old_agents_warning(frozen, "a freeze"):
        yield Notice("old-agents", f"Warning: {warning}")


def old_agents_warning(nodes: Sequence[NodeStatus], ignored: str) -> str:
    names = [node.name for node in nodes if node.observed.has_old_agent]
    where = f"{counted(len(names), 'node')} ({some_of(names, 3)})"
    return f"the agent on {where} is too old to know {ignored}, and ignores it. Upgrade it, or use `pause`." * bool(
        names
    )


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
        headline = (
            f"{SWITCH_WORDS[state.switch].capitalize()}: {nodes}{',' * bool(state.pause)}{who_and_when(state.pause)}."
        )
        yield Notice("pause", headline, state.pause.reason if state.pause else "", (resume,))
    if freeze := state.freeze:
        headline = f"Frozen: {nodes},{who_and_when(freeze)} {freeze_end(freeze, now)}."
        yield Notice("freeze", headline, freeze.reason, (resume,))
