"""What `status` and the hub say about the rollout as a whole."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import after_a_failed_change
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import PodReport, State
from podpatch.core.rollout.state import describe_failures
from podpatch.core.rollout.verdicts import AttemptResult, CanaryAttempt
from podpatch.core.terminal import counted, some_of

SWITCH_WORDS = {Switch.PAUSE: "paused", Switch.REVERT: "reverted and paused", Switch.UNINSTALL: "being uninstalled"}


class Halt(Struct, frozen=True, kw_only=True):
    """A failed change. `cause`, `change_summary` and `log_tail` may quote a manifest or a log."""

    headline: str
    nodes: tuple[str, ...]  # where it failed
    cause: str
    change_summary: tuple[str, ...]
    log_tail: str
    commands: tuple[str, ...]


def halts(fleet: Fleet, suggest: Suggestions) -> Iterator[Halt]:
    """One for each change that has failed."""
    for key, group in groupby(fleet.state.failures, key=lambda it: it.key):
        first, *others = failures = list(group)
        pods = {node.name: pod for node in fleet.everywhere for pod in node.pods if pod.change == key}
        pod = pods.get(first.attempt.node) or PodReport(pod=first.verdict.pod, state=State.HELD)
        # An older agent stores no patch names on the Lease.
        named = first._replace(verdict=replace(first.verdict, names=first.verdict.names or pod.attempted_patches))
        sentences = [f"Rollout halted: {describe_failures([named])}{_health(pod, first.attempt)}."]
        if others:
            sentences.append(f"It also failed on {some_of([it.attempt.node for it in others], 3)}.")
        running = sum(it.state == State.PATCHED for it in pods.values())
        sentences.append(f"{running:,} of {counted(len(fleet.everywhere), 'node')} run it.")
        yield Halt(
            headline=" ".join(sentences),
            nodes=tuple(it.attempt.node for it in failures),
            # What the node did next is in the headline, and may have changed since.
            cause=(first.attempt.reason or pod.reason).partition("; rolled back to ")[0],
            change_summary=first.verdict.summary or pod.change_summary,
            log_tail=next((it.attempt.log_tail for it in failures if it.attempt.log_tail), ""),
            commands=after_a_failed_change(fleet, suggest),
        )


def _health(pod: PodReport, attempt: CanaryAttempt) -> str:
    """From the node's latest report, since the Lease only knows how the attempt ended."""
    if attempt.result in (AttemptResult.NOT_RECOVERED, AttemptResult.LOST, AttemptResult.FAILED_BAKE):
        return f". {attempt.node} is healthy now" if pod.healthy else ""
    if pod.state in (State.APPLYING, State.UNVERIFIED):
        return ", which is rolling back"
    if pod.state == State.FAILED or pod.healthy is False:
        return ", which is still unhealthy"
    if pod.state == State.ROLLED_BACK:
        return ", which rolled back and is healthy" if pod.healthy else ", which rolled back"
    return ", whose health is not known yet"


def summary(fleet: Fleet) -> str:
    nodes, rollout = counted(len(fleet.selected), "node"), fleet.rollout
    if fleet.ok:
        return f"Up to date on {nodes}."
    none = "the DaemonSet selects no node" + (" that matches" if fleet.filtered_out else "")
    why = [f"{fleet.up_to_date:,} of {nodes} up to date" if fleet.selected else none]
    if fleet.state.halted:
        why.append("the patches are rolled back" if fleet.state.rolled_back else "the rollout is halted")
    if fleet.refusals:
        why.append(f"the patches are refused on {counted(len(fleet.refusals), 'node')}")
    if fleet.switch != Switch.RUN:
        why.append(f"all nodes are {SWITCH_WORDS[fleet.switch]}")
    if not rollout.observed:
        why.append("the controller has not yet seen the latest DaemonSet")
    elif rollout.updated < rollout.agents:
        why.append(f"the rollout has updated {rollout.updated:,} of {counted(rollout.agents, 'agent')}")
    if fleet.stalled and not fleet.state.halted:
        why.append(f"it has stalled, since failed nodes use up maxUnavailable ({rollout.max_unavailable:,})")
    return f"Not done: {'; '.join(why)}."
