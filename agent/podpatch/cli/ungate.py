"""`podpatch ungate`. It needs no agent, no DaemonSet and no rights but on Nodes, since it is for when those fail."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import click

from podpatch.cli import options
from podpatch.core.terminal import counted


@click.command()
@click.argument("names", metavar="[NODE...]", nargs=-1)
@click.option(
    "--older-than", metavar="DURATION", callback=options.seconds, help="Spare younger nodes, whose agent may yet come."
)
@options.startup_taint
@options.cluster
def ungate(
    names: tuple[str, ...], older_than: float | None, taint: str | None, kubeconfig: Path | None, context: str | None
) -> None:
    """Lift the start-up taint where no agent does.

    With no NODE, from every node that has it. Those nodes then take workloads, patched or not. Exits 1 if one could
    not be freed.

    \b
    Example:
      podpatch ungate --older-than 10m
    """
    from podpatch.cluster.operator.fleet import NodeObject, read_node, read_startup_taint
    from podpatch.cluster.operator.switches import lift_taint, on_each
    from podpatch.cluster.transport.api import NODES, connect

    def is_due(node: NodeObject) -> bool:
        born = node.metadata.creation_timestamp
        return not older_than or born is None or (datetime.now(UTC) - born).total_seconds() >= older_than

    failed = False
    with connect(kubeconfig, context) as api:
        taint = taint or read_startup_taint(api)
        named = [read_node(api, name) for name in dict.fromkeys(it.removeprefix("node/") for it in names)]
        gated = [node for node in named or api.list(NODES, NodeObject) if node.tainted(taint)]
        due = [node.metadata.name for node in gated if is_due(node)]
        for name, refusal in on_each(due, lambda name: lift_taint(api, name, taint)):
            click.echo(f"{name} is still gated: {refusal}" if refusal else f"{name} ungated", err=bool(refusal))
            failed |= bool(refusal)
    if len(due) < len(gated):
        click.echo(f"Left {counted(len(gated) - len(due), 'node')} younger than {older_than:g}s under the taint.")
    if not gated:
        click.echo(f"No {'such ' if names else ''}node has the startup taint {taint}.")
    sys.exit(1 if failed else 0)
