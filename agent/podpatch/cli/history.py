"""`podpatch history`: the DaemonSet's revisions, flag by flag."""

import json

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import read_daemonset, read_rollout
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet import history as model


@click.command()
@options.output
@connected
def history(api: Api, _: object, output: str) -> None:
    """Show what each revision changed, and whether it passed.

    Oldest first, as far back as the DaemonSet keeps revisions. It needs read rights only.

    \b
    Example:
      podpatch history
    """
    entries = list(model.history(read_rollout(api, read_daemonset(api), needs_revisions=True)))
    if output == "json":
        click.echo(json.dumps(model.history_json(entries), indent=2))
    else:
        click.echo("\n".join(model.history_table(entries)) if entries else "The DaemonSet has no revision yet.")
