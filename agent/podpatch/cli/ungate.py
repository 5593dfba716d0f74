"""`podpatch ungate` removes the startup taint when agents fail to. So it needs no agent, and rights on Nodes only."""

import sys
from datetime import UTC, datetime

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import read_node, read_startup_taint
from podpatch.cluster.operator.switches import on_each, remove_taint
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.objects import Node
from podpatch.core.terminal import counted, printable


@click.command()
@click.argument("names", metavar="[NODE...]", nargs=-1)
@click.option(
    "--older-than", metavar="DURATION", type=options.seconds, help="Skip newer nodes, whose agent may still start."
)
@options.startup_taint
@connected
def ungate(api: Api, _: object, names: tuple[str, ...], older_than: float | None, taint: str | None) -> None:
    """Remove the startup taint where no agent does.

    With no NODE, from every node that has it. Those nodes then take workloads, patched or not. Exits 1 if the taint
    could not be removed from one.

    \b
    Example:
      podpatch ungate --older-than 10m
    """

    def is_old_enough(node: Node) -> bool:
        created = node.metadata.creation_timestamp
        return not older_than or created is None or (datetime.now(UTC) - created).total_seconds() >= older_than

    key = taint or read_startup_taint(api)
    nodes = [read_node(api, name) for name in names] or api.list(NODES, Node)
    # For each node that has the taint, whether to remove it.
    tainted = {node.metadata.name: is_old_enough(node) for node in nodes if node.tainted(key)}
    errors = dict(on_each(filter(tainted.get, tainted), lambda name: remove_taint(api, name, key)))
    for name, error in errors.items():
        click.echo(f"{name} still has the taint: {error}" if error else f"{name} ungated", err=bool(error))
    if skipped := list(tainted.values()).count(False):
        click.echo(f"Left the taint on {counted(skipped, 'node')} newer than {older_than:g}s.")
    if not tainted:
        click.echo(f"No {'such ' if names else ''}node has the startup taint {printable(key)}.")
    sys.exit(1 if any(errors.values()) else 0)
