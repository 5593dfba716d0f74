"""`podpatch history`: the DaemonSet's revisions, flag by flag."""

import json

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset
from podpatch.cluster.operator.revisions import read_revisions
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet import history as model
from podpatch.core.rollout.views import LeaseView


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
    read_daemonset(api)  # for its error if podpatch is not installed
    entries = list(model.history(read_revisions(api), LeaseView.from_annotations(lease_annotations(api))))
    if output == "json":
        click.echo(json.dumps(model.history_json(entries), indent=2))
    else:
        click.echo("\n".join(model.history_table(entries)) if entries else "The DaemonSet has no revision yet.")
