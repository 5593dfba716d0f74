"""What `status` and the hub say about the rollout as a whole."""

from collections.abc import Iterator

from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import after_a_failed_change
from podpatch.core.fleet.status import UP_TO_DATE, Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import PodReport, State
from podpatch.core.rollout.annotations import ChangeStatus
from podpatch.core.terminal import counted, some_of

SWITCH_WORDS = {Switch.PAUSE: "paused", Switch.REVERT: "reverted and paused", Switch.UNINSTALL: "being uninstalled"}
_FAILURE_VERBS = {
    "crashed": "crashed {}",
    "unhealthy": "made {} fail its checks",
    "not-started": "kept {} from starting",
}


class Halt(Struct, frozen=True, kw_only=True):
    """A failed change. `cause`, `change_summary` and `log_tail` may quote a manifest or a log."""

    headline: str
    nodes: tuple[str, ...]  # where it failed
    cause: str
    change_summary: tuple[str, ...]
    log_tail: str
    commands: tuple[str, ...]


def halts(fleet: Fleet, suggest: Suggestions) -> Iterator[Halt]:
    for key, verdict in fleet.verdicts.items():
        if verdict.status != ChangeStatus.FAILED:
            continue
        pods = {node.name: pod for node in fleet.everywhere for pod in node.pods if pod.change == key}
        first, *others = verdict.failures
        pod = pods.get(first.node) or PodReport(pod=verdict.pod, state=State.HELD)
        what = _FAILURE_VERBS.get(first.result, "failed for {}").format(verdict.pod)
        also = f" It also failed on {some_of([it.node for it in others], 3)}." if others else ""
        running = sum(it.state == State.PATCHED for it in pods.values())
        total = counted(len(fleet.everywhere), "node")
        failure = f"{_patch_names(pod.desired_patches)} {what} on {first.node}, {_health(pod)}"
        yield Halt(
            headline=f"Rollout halted: {failure}.{also} {running:,} of {total} run it.",
            nodes=tuple(it.node for it in verdict.failures),
            cause=pod.reason,
            change_summary=pod.change_summary,
            log_tail=next((it.log_tail for it in verdict.failures if it.log_tail), ""),
            commands=after_a_failed_change(fleet, suggest),
        )


def _patch_names(names: tuple[str, ...]) -> str:
    quoted = some_of([f'"{name}"' for name in names], 3)
    return "a change" if not names else f"patch {quoted}" if len(names) == 1 else f"a change to patches {quoted}"


def _health(pod: PodReport) -> str:
    if pod.state == State.FAILED or pod.healthy is False:
        return "which is still unhealthy"
    if pod.state == State.ROLLED_BACK:
        return "which rolled back and is healthy" if pod.healthy else "which rolled back"
    return "whose health is not known yet"


def summary(fleet: Fleet) -> str:
    nodes, rollout = counted(len(fleet.selected), "node"), fleet.rollout
    if fleet.ok:
        return f"Up to date on {nodes}."
    good = sum(node.state in UP_TO_DATE for node in fleet.selected)
    none = f"the DaemonSet selects no node{' that matches' * bool(fleet.filtered_out)}"
    why = [f"{good:,} of {nodes} up to date" if fleet.selected else none]
    if fleet.failed_changes:
        why.append("the rollout is halted")
    if fleet.refusals:
        why.append(f"the patches are refused on {counted(len(fleet.refusals), 'node')}")
    if fleet.switch != Switch.RUN:
        why.append(f"all nodes are {SWITCH_WORDS[fleet.switch]}")
    if not rollout.observed:
        why.append("the controller has not yet seen the latest DaemonSet")
    elif rollout.updated < rollout.agents:
        why.append(f"the rollout has updated {rollout.updated:,} of {counted(rollout.agents, 'agent')}")
    return f"Not done: {'; '.join(why)}."
