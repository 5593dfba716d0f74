"""`podpatch status`: the fleet on one screen, once, as it changes, or until a rollout has ended."""

import json
import math
import re
import sys
import time
from collections.abc import Iterator

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected, styled
from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.operator.polling import poll
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet.screen import screen, tally, wide
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.status_json import fleet_json
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.terminal import duration
from podpatch.patch.selector import Selector


@click.command()
@click.option(
    "-o", "--output", type=click.Choice(["text", "wide", "json"]), default="text", help="wide: one line for each node."
)
@options.selector("Only the nodes that match.")
@click.option("--watch", is_flag=True, help="Show it again at each change, until Ctrl-C.")
@click.option(
    "--wait",
    metavar="DURATION",
    type=options.seconds,
    help="Wait until all is up to date, or until a rollback has finished. Ends at once on a halt or a refusal.",
)
@connected
def status(
    api: Api, suggest: Suggestions, output: str, selector: Selector | None, watch: bool, wait: float | None
) -> None:
    """Show every node's state, failures first.

    Exits 0 if every node is up to date, 1 if not, and 2 if the cluster can't be read. A line with | is from a pod's
    log, and one with $ is the next command to run.

    \b
    Example:
      podpatch status --wait 10m
    """

    def render(fleet: Fleet) -> str:
        if output == "json":
            return json.dumps(fleet_json(fleet, suggest), indent=None if watch else 2)
        return styled(wide(fleet) if output == "wide" else screen(fleet, suggest))

    shown, deadline = "", time.monotonic() + (wait or 0)
    for fleet in follow(api, selector, wait) if watch or wait is not None else [read_fleet(api, selector)]:
        waiting = wait is not None and fleet.is_worth_waiting
        if watch and (text := render(fleet)) != shown:
            if output != "json":
                _start_next_screen(is_first=not shown)
            click.echo(shown := text)
        elif waiting and not watch:
            line = f"Waiting: {tally(fleet)} (at most {duration(deadline - time.monotonic())} more)"
            if _without_seconds(line) != _without_seconds(shown):
                click.echo(shown := line, err=True)
        if wait is not None and not waiting:
            break
    if not watch:
        click.echo(render(fleet))
    if waiting and not fleet.ok:
        click.echo(f"Gave up waiting after {duration(wait or 0)}.", err=True)
    sys.exit(0 if fleet.ok else 1)


def _start_next_screen(is_first: bool) -> None:
    if sys.stdout.isatty():
        click.clear()
    elif not is_first:
        click.echo("---")


def _without_seconds(line: str) -> str:
    """Strips a countdown's seconds for comparing lines, so that its last minute does not print a line each second."""
    return re.sub(r"\b([0-9]+s|1m) (left|more)", "", line)


def follow(api: Api, selector: Selector | None, wait: float | None) -> Iterator[Fleet]:
    """Polls the cluster. --wait leaves out nodes that join or leave meanwhile, or an autoscaler could keep it going."""
    start = None
    seconds = math.inf if wait is None else wait
    for fleet in poll(
        lambda: read_fleet(api, selector), seconds, lambda outage: click.echo(f"Trying again: {outage}", err=True)
    ):
        start = start or fleet
        yield fleet if wait is None else fleet.staying_since(start)
