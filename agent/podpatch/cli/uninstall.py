"""`podpatch uninstall`: every node gets the provider's manifests back, and then podpatch's objects are deleted."""

import sys
from functools import partial

import click

from podpatch.cli import options, warn
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.leftovers import has_leftovers
from podpatch.cluster.operator.switches import operator_action
from podpatch.cluster.operator.uninstall import Uninstall
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet.daemonset import helm_release
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.rollout.stops import Pause
from podpatch.core.terminal import counted, one_line, printable
from podpatch.names import NAME, STARTUP_TAINT


@click.command()
@click.option("--yes", is_flag=True, help="Don't ask.")
@click.option("--image", metavar="IMAGE", help="podpatch's image, for when the DaemonSet is already gone.")
@options.force_revert
@options.startup_taint
@connected
def uninstall(api: Api, suggest: Suggestions, yes: bool, image: str | None, force: bool, taint: str | None) -> None:
    """Revert every node, wait, then remove podpatch from the cluster.

    Each patched pod restarts once, and nodes take turns. It is safe to interrupt and to run again. Exits 1, and names
    them, if nodes could not be reverted.

    \b
    Example:
      podpatch uninstall
    """
    job = Uninstall(api, image, taint, operator_action(api, Pause(force=force)))
    if not job.daemonset and not has_leftovers(api, job.taint):
        click.echo(f"podpatch is not installed in {api.name}, and nothing of it is left there.")
        return
    warn(f"if a node pool sets the taint {job.taint}, take it off the pool first, or new nodes will keep it.")
    if not yes:
        click.confirm(f"Revert every node of {api.name} and remove podpatch?", abort=True, err=True)
    left = job.run(partial(click.echo, err=True))

    if job.daemonset and (release := helm_release(job.daemonset)) and release[1] != NAME:
        drop = suggest.helm("uninstall", release[0], "-n", release[1])
        click.echo(printable(f"Helm still lists the release: `{drop}` drops it, and what is left of it."))
    for heading, nodes in (("Not reverted", left.unreverted), ("Reverted, but not cleaned up", left.uncleaned)):
        if nodes:
            click.echo(f"{heading}: {counted(len(nodes), 'node')}")
            click.echo("\n".join(f"  {node}: {one_line(why)}" for node, why in sorted(nodes.items())))
    if left.namespace:
        click.echo(f"The namespace is still terminating: {suggest.kubectl('describe', 'namespace', NAME)}")
    if left.unreverted or left.uncleaned:
        custom_taint = [] if job.taint == STARTUP_TAINT else [f"--startup-taint={job.taint}"]
        again = ["--image", job.image or "IMAGE", *custom_taint]
        click.echo(printable(f"To finish later: {suggest.podpatch('uninstall', *again)}"))
    if any(left):
        sys.exit(1)
    click.echo(f"podpatch is gone from {api.name}, and so are the DaemonSet's patches from every manifest.")
    click.echo("An edit by anything else, such as a sed DaemonSet, stays until the provider rewrites the file.")
