"""`podpatch status`: the fleet on one screen, once, as it changes, or until a rollout has ended."""

import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from podpatch.cli import options
from podpatch.core.fleet.suggestions import Suggestions

if TYPE_CHECKING:
    from collections.abc import Iterator

    from podpatch.cluster.transport.api import Api
    from podpatch.core.fleet.status import Fleet


@click.command()
@options.output
@click.option("--watch", is_flag=True, help="Show it again at each change, until Ctrl-C.")
@click.option(
    "--wait",
    metavar="DURATION",
    callback=options.seconds,
    help="Wait until all is as wanted. Ignores nodes that join or leave, and fails at once on a condemned change.",
)
@options.cluster
def status(output: str, watch: bool, wait: float | None, kubeconfig: Path | None, context: str | None) -> None:
    """Show every node's state, failures first.

    Exits 0 if all is as wanted, 1 if not, and 2 if the cluster can't be read. A line with | is a pod's last words,
    and one with $ is the next command to type.

    \b
    Example:
      podpatch status --wait 10m
    """
    from podpatch.cluster.operator.fleet import read_fleet
    from podpatch.cluster.transport.api import connect
    from podpatch.core.fleet.screen import tally

    suggest = Suggestions(kubeconfig, context)
    with connect(kubeconfig, context) as api:
        shown = ""
        for fleet in _follow(api, wait) if watch or wait is not None else [read_fleet(api)]:
            text = _text(fleet, suggest, output, one_line=True) if watch else tally(fleet)
            if text != shown and watch:
                if output == "text" and sys.stdout.isatty():
                    click.clear()
                elif output == "text" and shown:
                    click.echo("---")
                click.echo(text)
            elif text != shown and wait is not None and not (fleet.ok or fleet.failed_changes):
                click.echo(f"Waiting: {text}", err=True)
            shown = text
    if not watch:
        click.echo(_text(fleet, suggest, output, one_line=False))
    if wait is not None and not (fleet.ok or fleet.failed_changes):
        click.echo(f"Gave up waiting after {wait:g}s.", err=True)
    sys.exit(0 if fleet.ok else 1)


def _follow(api: "Api", wait: float | None) -> "Iterator[Fleet]":
    from podpatch.cluster.operator.fleet import read_fleet
    from podpatch.cluster.operator.polling import looks

    def on_outage(outage: Exception) -> None:
        click.echo(f"Trying again: {outage}", err=True)

    start = None
    for fleet in looks(lambda: read_fleet(api), math.inf if wait is None else wait, on_outage):
        start = start or fleet
        if wait is not None:
            fleet = fleet.staying_since(start)
        yield fleet
        if wait is not None and (fleet.ok or fleet.failed_changes):
            return


def _text(fleet: "Fleet", suggest: Suggestions, output: str, *, one_line: bool) -> str:
    from podpatch.core.fleet.screen import as_json, screen

    if output == "json":
        return json.dumps(as_json(fleet), indent=None if one_line else 2)
    plain = bool(os.environ.get("NO_COLOR"))
    return "\n".join(it.text if plain else click.style(it.text, fg=it.colour) for it in screen(fleet, suggest))
