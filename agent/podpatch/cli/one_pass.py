"""What `apply` and `revert` do: the agent's own loop, run until every pod has an outcome."""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.report import FAILURES, IN_PROGRESS, PodReport, State
from podpatch.core.terminal import printable
from podpatch.errors import Refusal
from podpatch.node.store import REVERTED, Store
from podpatch.runtime import logs
from podpatch.runtime.agent import Agent
from podpatch.runtime.loop import AgentSettings
from podpatch.runtime.patches import Patches

BAD_INPUT = {State.REFUSED, State.MISSING, State.UNREADABLE, State.BLOCKED}
# Longer than any pod's grace period, start and default health timeout together.
REVERT_SECONDS = 300


def apply(patch_paths: tuple[Path, ...], settings: dict[str, Any]) -> None:
    patches = Patches(patch_paths)
    if isinstance(refusal := patches.current(), Refusal):
        raise refusal
    agent = Agent(AgentSettings(**settings), patches)
    store = agent.loop.store
    if store.reverted and not _is_locked(store.path):
        store.set_reverted(False)
    pods = _run_to_the_end(agent)
    if not pods:
        click.echo("No patch selects this node, and nothing is patched here.", err=True)
    _show_and_exit(pods)


def revert(settings: dict[str, Any], *, forget: bool) -> None:
    here = AgentSettings(**settings)
    if not forget and _is_locked(here.state):
        _revert_through_agent(Store(here.state))
        return
    pods = _run_to_the_end(Agent(here, Patches(()), ClusterView(switch=Switch.UNINSTALL if forget else Switch.REVERT)))
    if not pods:
        click.echo("Nothing is patched here.", err=True)
    _show_and_exit(pods)


def _is_locked(state: Path) -> bool:
    store = Store(state)
    try:
        return not store.lock()
    except OSError:
        return False  # the loop says what is wrong with the folder
    finally:
        store.close()


def _run_to_the_end(agent: Agent) -> tuple[PodReport, ...]:
    logs.configure(logging.CRITICAL)
    show = _progress()

    def has_ended() -> bool:
        report = agent.loop.report
        on_the_way = [pod for pod in report.pods if pod.state in IN_PROGRESS]
        for pod in report.pods:
            last[pod.pod] = pod
        for pod in on_the_way:
            show(pod)
        return not on_the_way

    last: dict[str, PodReport] = {}  # a pod that has its provider's file back leaves the report
    agent.run(until=has_ended)
    if problem := agent.loop.report.problem:
        if not any(pod.state in FAILURES for pod in last.values()):
            raise Refusal(problem)
        if all(pod.reason != problem for pod in last.values()):
            click.echo(f"Warning: {printable(problem)}", err=True)
    return tuple(last.values())


def _progress() -> Callable[[PodReport], None]:
    began, said = time.monotonic(), dict[str, str]()

    def show(pod: PodReport) -> None:
        if said.get(pod.pod) != pod.reason:
            said[pod.pod] = pod.reason
            line = printable(f"{time.monotonic() - began:5.1f}s {pod.pod}: {pod.reason}")
            click.echo(line, err=True)

    return show


def _show_and_exit(pods: tuple[PodReport, ...]) -> None:
    for pod in pods:
        if pod.state in BAD_INPUT:
            click.echo(printable(f"Error: {pod.reason}"), err=True)
            continue
        click.echo(printable(f"{pod.pod}: {pod.state}: {pod.reason}"))
        if pod.log_tail:
            click.echo(printable(f"  its last words: {pod.log_tail}"))
        if pod.state in (State.ROLLED_BACK, State.FAILED):
            click.echo("  Fix the patch, or add --retry to try it again as it is.")
    states = {pod.state for pod in pods}
    sys.exit(2 if states & BAD_INPUT else 1 if states & FAILURES else 0)


def _revert_through_agent(store: Store) -> None:
    try:
        pods = sorted(store.read().pods)
        store.set_reverted(True)
        click.echo("An agent is running here, and was told to give the provider's files back.", err=True)
        deadline = time.monotonic() + REVERT_SECONDS
        while (left := store.read().pods) and time.monotonic() < deadline and _is_locked(store.path):
            time.sleep(0.1)
    except OSError as error:
        raise Refusal(f"can't use the state: {error.strerror}", "Run as root.", file=str(store.path)) from None
    for pod in pods:
        click.echo(printable(f"{pod}: not seen to work: see the agent's log" if pod in left else f"{pod}: reverted"))
    click.echo(f"The agent is paused until `podpatch resume NODE`, or until you delete {store.path / REVERTED}.")
    sys.exit(1 if left else 0)
