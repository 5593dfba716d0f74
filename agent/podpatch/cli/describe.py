"""`podpatch describe`: how one node differs from the provider's manifests, since when, and what blocks it."""

import json

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected, styled
from podpatch.cluster.operator.description import read_description
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet.description_text import description_json, description_lines
from podpatch.core.fleet.suggestions import Suggestions


@click.command()
@click.argument("node")
@options.output
@connected
def describe(api: Api, suggest: Suggestions, node: str, output: str) -> None:
    """Show what is patched on one node, and why.

    For each pod: the flags and fields that differ from the provider's, the patch behind each, and what blocks a
    change. Then the node's recent Events. It needs read rights only, and exits 0 whatever the node's state.

    \b
    Example:
      podpatch describe node-1
    """
    found = read_description(api, node, suggest)
    click.echo(json.dumps(description_json(found), indent=2) if output == "json" else styled(description_lines(found)))
