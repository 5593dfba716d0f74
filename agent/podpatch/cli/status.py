"""`podpatch status`: the fleet on one screen, once, as it changes, or until a rollout has ended."""

import json
import math
import os
import sys
from collections.abc import Iterator

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.operator.polling import poll
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet.screen import as_json, screen, tally
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions


@click.command()
@options.output
@click.option("--watch", is_flag=True, help="Show it again at each change, until Ctrl-C.")
@click.option(
    "--wait",
    metavar="DURATION",
    callback=options.seconds,
    help="Wait until every node is up to date. Ignores nodes that join or leave, and ends if the rollout halts.",
)
@connected
def status(api: Api, suggest: Suggestions, output: str, watch: bool, wait: float | None) -> None:
    """Show every node's state, failures first.

    Exits 0 if every node is up to date, 1 if not, and 2 if the cluster can't be read. A line with | is from a pod's
    log, and one with $ is the next command to run.

    \b
    Example:
      podpatch status --wait 10m
    """

    def render(fleet: Fleet) -> str:
        if output == "json":
            return json.dumps(as_json(fleet), indent=None if watch else 2)
        plain = bool(os.environ.get("NO_COLOR"))
        return "\n".join(it.text if plain else click.style(it.text, fg=it.colour) for it in screen(fleet, suggest))

    shown = ""
    for fleet in _follow(api, wait) if watch or wait is not None else [read_fleet(api)]:
        waiting = wait is not None and not (fleet.ok or fleet.failed_changes)
        text = render(fleet) if watch else tally(fleet)
        if text != shown and watch:
            if output == "text" and sys.stdout.isatty():
                click.clear()
            elif output == "text" and shown:
                click.echo("---")
            click.echo(text)
        elif text != shown and waiting:
            click.echo(f"Waiting: {text}", err=True)
        shown = text
        if wait is not None and not waiting:
            break
    if not watch:
        click.echo(render(fleet))
    if waiting:
        click.echo(f"Gave up waiting after {wait:g}s.", err=True)
    sys.exit(0 if fleet.ok else 1)


def _follow(api: Api, wait: float | None) -> Iterator[Fleet]:
    start = None
    seconds = math.inf if wait is None else wait
    for fleet in poll(lambda: read_fleet(api), seconds, lambda outage: click.echo(f"Trying again: {outage}", err=True)):
        start = start or fleet
        yield fleet if wait is None else fleet.staying_since(start)
