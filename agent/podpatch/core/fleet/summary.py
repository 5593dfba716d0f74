"""What `status` and the hub say about the rollout as a whole."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import after_a_failed_change
from podpatch.core.fleet.changes import change_lines
from podpatch.core.fleet.node_status import NodeStatus
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import PodReport, State
from podpatch.core.rollout.ledger import Cause, Failure, Phase
from podpatch.core.rollout.permits import describe_failures
from podpatch.core.terminal import ago, counted, some_of, timestamp

SWITCH_WORDS = {Switch.PAUSE: "paused", Switch.REVERT: "reverted and paused", Switch.UNINSTALL: "being uninstalled"}
_PHASE_WORDS = {
    Phase.PENDING: "pending",
    Phase.PROGRESSING: "in progress",
    Phase.BAKING: "baking",
    Phase.COMPLETE: "complete",
    Phase.HALTED: "halted",
    Phase.ROLLED_BACK: "rolled back",
}
MOST_REVISIONS = 4  # in one sentence
MOST_CHANGES = 3


class Halt(Struct, frozen=True, kw_only=True):
    """A failed change. `cause`, `change_summary` and `log_tail` may quote a manifest or a log."""

    headline: str
    nodes: tuple[str, ...]  # where it failed
    cause: str
    change_summary: tuple[str, ...]
    log_tail: str
    commands: tuple[str, ...]


class RevisionSummary(NamedTuple):
    sentence: str  # which revision is desired, and which ones run
    heading: str  # of `changes`: "From revision 2 to revision 3"
    changes: tuple[str, ...]  # may quote a patch


def failures_by_change(fleet: Fleet) -> dict[str, list[Failure]]:
    by_change: dict[str, list[Failure]] = {}
    for failure in fleet.failures:
        by_change.setdefault(failure.change, []).append(failure)
    return by_change


def halts(fleet: Fleet, suggest: Suggestions) -> Iterator[Halt]:
    """One for each change that has failed."""
    for change, failures in failures_by_change(fleet).items():
        first, *others = failures
        sentences = [f"Rollout halted: {describe_failures([first])}{_health(first, fleet)}."]
        if others:
            sentences.append(f"It also failed on {some_of([failure.node for failure in others], 3)}.")
        when = f" at {time_and_age(first.at, fleet.now)}" if first.at else ""
        running = sum(any(pod.running_change == change for pod in node.pods) for node in fleet.everywhere)
        sentences.append(
            f"{fleet.rollout.name_of(fleet.rollout.orders.desired).capitalize()} failed{when}; "
            f"{running:,} of {counted(len(fleet.everywhere), 'node')} run it."
        )
        yield Halt(
            headline=" ".join(sentences),
            nodes=tuple(failure.node for failure in failures),
            # What the node did next is in the headline, and may have changed since.
            cause=first.reason.partition("; rolled back to ")[0],
            change_summary=first.summary,
            log_tail=next((failure.log_tail for failure in failures if failure.log_tail), ""),
            commands=after_a_failed_change(fleet, suggest),
        )


def _health(failure: Failure, fleet: Fleet) -> str:
    """From the node's latest report, since the ledger only knows how the attempt ended."""
    node = fleet.node(failure.node)
    pods = (pod for pod in (node.pods if node else ()) if failure.pod in ("", pod.pod))
    pod = next(pods, PodReport(pod=failure.pod, state=State.HELD))
    if failure.in_preflight:
        return ", so nothing was restarted"
    if failure.after_passing or failure.cause in (Cause.NOT_RECOVERED, Cause.LOST):
        return f". {failure.node} is healthy now" if pod.healthy else ""
    if pod.state in (State.APPLYING, State.UNVERIFIED):
        return ", which is rolling back"
    if pod.state == State.FAILED or pod.healthy is False:
        return ", which is still unhealthy"
    if pod.state == State.ROLLED_BACK:
        return ", which rolled back and is healthy" if pod.healthy else ", which rolled back"
    return ", which is healthy now" if pod.healthy else ", whose health is not known yet"


def time_and_age(time: datetime, now: datetime) -> str:
    return f"{timestamp(time)} ({ago(min(time, now), now)})"


def report_age(node: NodeStatus, now: datetime) -> str:
    """Only where it matters: a step of a restart may be over by now, while the ledger tells what a node waits for."""
    at = node.observed.reported_at
    return ago(min(at, now), now) if at and node.state in (State.APPLYING, State.UNVERIFIED) else ""


def revision_summary(fleet: Fleet) -> RevisionSummary | None:
    """None if the agents only relay."""
    if fleet.daemonset.relay_only:
        return None
    rollout = fleet.rollout
    sentence = f"Desired: {rollout.name_of(rollout.orders.desired)} ({_PHASE_WORDS[rollout.desired.phase]})."
    running = Counter(names_of(node.runs, rollout) for node in fleet.selected if node.runs)
    if parts := [f"{name} on {counted(nodes, 'node')}" for name, nodes in running.most_common(MOST_REVISIONS)]:
        sentence += f" Running: {', '.join(parts)}{', and others' if len(running) > len(parts) else ''}."
    moves = Counter((digest, node.target) for node in fleet.selected for digest in node.runs if digest != node.target)
    if not moves:
        return RevisionSummary(sentence, "", ())
    before, after = moves.most_common(1)[0][0]
    heading = f"From {rollout.name_of(before)} to {rollout.name_of(after)}"
    return RevisionSummary(sentence, heading, change_lines(rollout, before, after, MOST_CHANGES))


def names_of(digests: tuple[str, ...], rollout: RolloutView) -> str:
    return " and ".join(map(rollout.name_of, digests))


def runs_and_target(node: NodeStatus, rollout: RolloutView) -> str:
    """Such as "Runs revision 2, and should run revision 3". Empty if it is not known what the node runs."""
    if not node.runs:
        return ""
    runs = f"Runs {names_of(node.runs, rollout)}"
    if node.runs == (node.target,):
        return runs
    if rollout.ledger.rollout(node.target).is_bad:
        return f"{runs}, since {rollout.name_of(node.target)} is halted"
    return f"{runs}, and should run {rollout.name_of(node.target)}"


def destination(fleet: Fleet) -> str:
    """Where a rollback goes. Each stage has its own last completed revision."""
    targets = dict.fromkeys(map(fleet.rollout.known_good, fleet.stages_with_nodes))
    return " or ".join(map(fleet.rollout.name_of, targets))


def summary(fleet: Fleet) -> str:
    nodes, daemonset, rollout = counted(len(fleet.selected), "node"), fleet.daemonset, fleet.rollout
    if fleet.ok:
        return f"Up to date on {nodes}."
    if fleet.is_back:
        desired = rollout.name_of(rollout.orders.desired)
        return f"Rolled back to {destination(fleet)} on {nodes}. The DaemonSet still has {desired}."
    if not fleet.selected:
        why = ["the DaemonSet selects no node" + (" that matches" if fleet.filtered_out else "")]
    elif rollout.is_rolled_back:
        why = [f"{fleet.arrived:,} of {nodes} back on {destination(fleet)}"]
    else:
        why = [f"{fleet.up_to_date:,} of {nodes} up to date"]
    if fleet.halted and not rollout.is_rolled_back:
        why.append("the rollout is halted")
    if fleet.blocked:
        why.append(f"the rollout is blocked by {fleet.blocked.node}")
    if fleet.ledger_is_lost:
        why.append("the ledger is being restored")
    if fleet.refusals:
        why.append(f"the patches are refused on {counted(len(fleet.refusals), 'node')}")
    if fleet.switch != Switch.RUN:
        why.append(f"all nodes are {SWITCH_WORDS[fleet.switch]}")
    if not daemonset.observed:
        why.append("the controller has not yet seen the latest DaemonSet")
    elif daemonset.updated < daemonset.agents and not rollout.is_rolled_back:
        why.append(f"the rollout has updated {daemonset.updated:,} of {counted(daemonset.agents, 'agent')}")
    return f"{'Rolling back' if rollout.is_rolled_back else 'Not done'}: {'; '.join(why)}."
