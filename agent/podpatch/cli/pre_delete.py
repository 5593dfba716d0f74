"""`podpatch pre-delete`, a hidden command that the chart's hook runs before Helm deletes anything."""

import sys

import click

from podpatch.cli import say
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.pre_delete import revert_all, still_patched
from podpatch.cluster.transport.api import DAEMONSET, Api
from podpatch.core.fleet.daemonset import gitops_tool, helm_release
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.terminal import counted, one_line


@click.command("pre-delete", hidden=True)
@click.option("--image", metavar="IMAGE", required=True, help="podpatch's image, for the advice after a failure.")
@connected
def pre_delete(api: Api, suggest: Suggestions, image: str) -> None:
    """Have the agents revert every node. Exits 1, and names them, if nodes could not be reverted."""
    daemonset = api.find(DAEMONSET)
    # Argo CD runs a chart's hooks without Helm. `helm template | kubectl apply` starts this Job along with the agents.
    if daemonset and not helm_release(daemonset) and gitops_tool(daemonset) != "Argo CD":
        say("Helm did not install the DaemonSet, so this is no `helm uninstall`. Nothing was changed.")
        return
    unreverted = revert_all(api, daemonset, say) if daemonset else still_patched(api)
    if not unreverted:
        say("No node is patched by the DaemonSet any more.")
        return

    say(f"Not reverted: {counted(len(unreverted), 'node')}")
    for node, why in sorted(unreverted.items()):
        say(f"  {node}: {one_line(why)}")
    if daemonset:
        say("podpatch is still installed, and the other nodes stay reverted. Uninstall again once these can be.")
        say(f"To patch all nodes again instead: {suggest.podpatch('resume', '--all')}")
    later = suggest.podpatch("uninstall", "--image", image)
    say(f"To go on without them, give `helm uninstall` the option --no-hooks, and finish with: {later}")
    sys.exit(1)
