"""`podpatch uninstall`: every node gets the provider's files back, and then every trace goes."""

import sys
from functools import partial
from pathlib import Path

import click

from podpatch.cli import options
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.terminal import counted, one_line, printable
from podpatch.names import NAME, STARTUP_TAINT


@click.command()
@click.option("--yes", is_flag=True, help="Don't ask.")
@click.option("--image", metavar="IMAGE", help="podpatch's image, for when the DaemonSet is already gone.")
@options.force_revert
@options.startup_taint
@options.cluster
def uninstall(
    yes: bool, image: str | None, force: bool, taint: str | None, kubeconfig: Path | None, context: str | None
) -> None:
    """Revert every node, wait, then remove every trace of podpatch.

    Each patched pod restarts once, and may be away for about 15 s; nodes take turns. It is safe to interrupt and to run
    again. Exits 1, and names them, if nodes could not be reverted.

    \b
    Example:
      podpatch uninstall
    """
    from podpatch.cluster.operator import uninstall as steps
    from podpatch.cluster.transport.api import connect

    suggest = Suggestions(kubeconfig, context)
    with connect(kubeconfig, context) as api:
        plan = steps.plan(api, image, taint, force)
        if plan is None:
            click.echo(f"podpatch is not installed in {api.name}, and nothing of it is left there.")
            return
        click.echo(
            f"Warning: if a node pool sets the taint {printable(plan.taint)}, take it off the pool first.\n"
            "It will be lifted from today's nodes, but nothing would lift it from new ones.",
            err=True,
        )
        if not yes:
            click.confirm(f"Revert every node of {api.name} and remove podpatch?", abort=True, err=True)
        left = steps.carry_out(api, plan, partial(click.echo, err=True))

    annotations = (plan.daemonset or {}).get("metadata", {}).get("annotations", {})
    if release := annotations.get("meta.helm.sh/release-name"):
        namespace = annotations.get("meta.helm.sh/release-namespace", NAME)
        if namespace != NAME:
            click.echo(printable(f"Helm still lists the release: `helm uninstall {release} -n {namespace}` drops it."))
    for heading, nodes in (("Not reverted", left.unreverted), ("Still marked", left.marked)):
        if nodes:
            click.echo(f"{heading}: {counted(len(nodes), 'node')}")
            click.echo("\n".join(f"  {node}: {one_line(why)}" for node, why in sorted(nodes.items())))
    if left.namespace:
        click.echo(f"The namespace is still terminating: {suggest.kubectl('describe', 'namespace', NAME)}")
    if left.unreverted or left.marked:
        again = ["--image", plan.image or "IMAGE", *[f"--startup-taint={plan.taint}"] * (plan.taint != STARTUP_TAINT)]
        click.echo(printable(f"To finish later: {suggest.podpatch('uninstall', *again)}"))
    if any(left):
        sys.exit(1)
    click.echo(f"podpatch is gone from {api.name}, and every node has the provider's manifests.")
