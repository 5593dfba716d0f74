"""What `apply` and `revert` do: run the agent's reconcile loop in this process until each pod is done."""

import logging
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from podpatch.cli import local_preview, say, warn
from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.pod.base import update_base
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import load
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.preview import with_kept_patches
from podpatch.core.pod.state import NodeState, Owner
from podpatch.core.report import FAILURES, IN_PROGRESS, PodReport, State
from podpatch.core.terminal import printable, time_left
from podpatch.errors import Refusal
from podpatch.node.folder import Folder
from podpatch.node.locks import StateLocks
from podpatch.node.patch_files import read_sources
from podpatch.node.store import REVERTED, Store
from podpatch.runtime import logs
from podpatch.runtime.agent import Agent, on_stop_signals
from podpatch.runtime.node_state import writing
from podpatch.runtime.patches import Patches
from podpatch.runtime.settings import AgentSettings

# Longer than any pod's grace period, start and default health timeout together.
REVERT_SECONDS = 300
# A running agent that knows a pod's base saves it at once when it is asked to revert.
ANSWER_SECONDS = 5
COUNTDOWN_SECONDS = 10  # how often a wait is printed again, with the time that is left


def apply(patch_paths: tuple[Path, ...], options: dict[str, Any], *, keep: bool, dry_run: bool, ask: bool) -> None:
    settings, sources = AgentSettings(**options), read_sources(patch_paths)
    if not load(sources):
        fix = "To remove every patch, run `podpatch revert`."
        raise Refusal("there is no patch here", fix, file=", ".join(map(str, patch_paths)))
    state = local_preview.read_state(settings)
    if keep:
        sources = with_kept_patches(sources, state.pods_of(Owner.LOCAL).values())
    local_preview.note_unselected(sources, settings)
    node = local_preview.preview_node(settings, sources, Switch.RUN)
    removes = local_preview.show_warnings(node, sources)
    if dry_run:
        sys.exit(1 if local_preview.show_diff(node) else 0)
    if removes and ask and sys.stdin.isatty():
        click.confirm("Go on?", abort=True, err=True)

    _end_earlier_revert(settings, state)
    pods = _run_until_done(Agent(settings, Patches.fixed(sources)))
    if not pods:
        say("No patch selects this node, and nothing is patched here.")
    sys.exit(_show_outcomes(pods))


def revert(options: dict[str, Any], owner: str | None, *, forget: bool) -> None:
    settings, locks = AgentSettings(**options), StateLocks(options["state"])
    state = local_preview.read_state(settings)
    # Without --force, revert one owner's pods only: those of `apply` if it has any, else the DaemonSet's.
    present = [owner for owner in (Owner.LOCAL, Owner.DAEMONSET) if state.pods_of(owner) or locks.is_taken(owner)]
    owners = [Owner(owner)] if owner else (present if settings.force else present[:1]) or [Owner.LOCAL]
    switch = Switch.UNINSTALL if forget else Switch.REVERT
    for each in owners:
        local_preview.preview_node(replace(settings, owner=each), (), switch)  # exits on bad input, before any write

    exit_code = 0
    for each in owners:
        if not forget and locks.is_taken(each):
            exit_code = max(exit_code, _revert_through_agent(replace(settings, owner=each)))
            continue
        pods = _run_until_done(Agent(replace(settings, owner=each), Patches.fixed(()), ClusterView(switch=switch)))
        if not pods:
            say("Nothing is patched here.")
        exit_code = max(exit_code, _show_outcomes(pods))
    if Owner.DAEMONSET not in owners and (others := state.pods_of(Owner.DAEMONSET)):
        say(f"The DaemonSet's patches on {', '.join(others)} stay. To revert them too: podpatch revert --force")
    sys.exit(exit_code)


def _end_earlier_revert(settings: AgentSettings, state: NodeState) -> None:
    """Clears the request that `revert` left on disk for a running agent, which would keep `apply` paused too.

    On a node of a cluster, which is one with cached labels, the DaemonSet's request stays until `podpatch resume`.
    """
    if not StateLocks(settings.state).is_taken(Owner.LOCAL):
        with writing("state", str(settings.state)):
            for owner in Owner if state.labels is None else [Owner.LOCAL]:
                Store(settings.state).end_revert(owner)


def _run_until_done(agent: Agent) -> tuple[PodReport, ...]:
    """Runs the agent, printing its progress, until no pod is in progress. Returns each pod's last report."""
    logs.configure(logging.CRITICAL)
    began = time.monotonic()
    last: dict[str, PodReport] = {}  # a pod leaves the report once it has the provider's file back
    shown: dict[str, tuple[str, float]] = {}  # for each pod, the last reason that was printed, and when

    signals: list[int] = []

    def stop(number: int) -> None:
        signals.append(number)
        agent.stop(finish_seconds=0)

    def has_ended() -> bool:
        report, now = agent.loop.report, time.monotonic()
        for pod in report.pods:
            if pod.warning and (pod.pod not in last or last[pod.pod].warning != pod.warning):
                _say_if_possible(f"Warning: {pod.warning}")
        last.update({pod.pod: pod for pod in report.pods})
        in_progress = [pod for pod in report.pods if pod.state in IN_PROGRESS]
        for pod in in_progress:
            reason, at = shown.get(pod.pod, ("", 0))
            if reason != pod.reason or now >= at + COUNTDOWN_SECONDS:
                shown[pod.pod] = pod.reason, now
                left = time_left(pod.until, datetime.now(UTC)) if reason == pod.reason else ""
                _say_if_possible(f"{now - began:5.1f}s {pod.pod}: {pod.reason}{left}")
        return agent.loop.has_run and not in_progress

    with on_stop_signals(stop):
        agent.run(until=has_ended)
    if signals:
        for pod in last.values():
            _say_if_possible(f"Interrupted: {_what_is_left(pod)}")
        sys.exit(128 + signals[0])
    if problem := agent.loop.report.problem:
        if not any(pod.state in FAILURES for pod in last.values()):
            raise Refusal(problem)
        if all(pod.reason != problem for pod in last.values()):
            warn(problem)
    return tuple(last.values())


def _say_if_possible(text: str) -> None:
    """A terminal or a pipe that is gone must not end the command in the middle of an attempt."""
    try:
        say(text)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _what_is_left(pod: PodReport) -> str:
    runs = " and ".join(f'patch "{name}"' for name in pod.patches) or "no patch"
    works = "it works" if pod.stable else "it has not been seen to work yet"
    return f"{pod.pod} is left with {runs}, and {works}."


def _show_outcomes(pods: tuple[PodReport, ...]) -> int:
    """Prints each pod's outcome, and returns the exit code."""
    for pod in pods:
        if pod.state in local_preview.BAD_INPUT:
            say(f"Error: {pod.reason}")
            continue
        lines = [f"{pod.pod}: {pod.state}: {pod.reason}"]
        lines += [f"  {line}" for line in pod.change_summary if pod.state in FAILURES]
        lines += [f"  log tail: {pod.log_tail}"] if pod.log_tail else []
        if pod.state in (State.ROLLED_BACK, State.FAILED):
            lines.append("  Fix the patch, or add --retry to try it again as it is.")
        click.echo("\n".join(map(printable, lines)))
    states = {pod.state for pod in pods}
    return 2 if states & local_preview.BAD_INPUT else 1 if states & FAILURES else 0


def _revert_through_agent(settings: AgentSettings) -> int:
    """Asks the agent that runs on this node to revert, and waits for it. Returns the exit code."""
    store, locks, owner = Store(settings.state), StateLocks(settings.state), settings.owner
    orphans, known = _pods_to_revert(settings)
    pods = sorted({*orphans, *known})
    with writing("state", str(store.path)):
        store.request_revert(owner, force=settings.force)
    say("An agent is running here, and was asked to restore the provider's files.")
    began = time.monotonic()
    while (orphans or known) and locks.is_taken(owner):
        if time.monotonic() > began + (REVERT_SECONDS if known else ANSWER_SECONDS):
            break
        time.sleep(0.1)
        orphans, known = _pods_to_revert(settings)
    left = dict.fromkeys(known, "not seen to work: see the agent's log") | orphans
    for pod in pods:
        click.echo(printable(f"{pod}: {left.get(pod, 'reverted')}"))
    click.echo(f"The agent is paused until `podpatch resume NODE`, or until you delete {store.path / REVERTED}.")
    return 1 if left else 0


def _pods_to_revert(settings: AgentSettings) -> tuple[dict[str, str], set[str]]:
    """The patched pods that the state does not know, each with what to do about it, and the owner's pods in the state.

    The agent saves its state before it writes a manifest, so reading them in the other order misses no pod.
    """
    files: list[ManifestFile] = []
    with suppress(OSError):
        files = [
            manifest for manifest in Folder(settings.manifests).scan().values() if isinstance(manifest, ManifestFile)
        ]
    state = local_preview.read_state(settings)
    unknown = {
        file.manifest.name: update_base(None, file, settings.owner)
        for file in files
        if file.manifest.name not in state.pods
    }
    orphans = {pod: f"{base.state}: {base.reason}" for pod, base in unknown.items() if isinstance(base, Blocker)}
    return orphans, set(state.pods_of(settings.owner))
