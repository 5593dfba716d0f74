"""`podpatch snapshot`: the fleet's bases and labels, saved for `check`."""

import sys
from pathlib import Path

import click

from podpatch.cli import options, say
from podpatch.core.terminal import counted, some_of
from podpatch.errors import Refusal


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.cluster
def snapshot(folder: Path, kubeconfig: Path | None, context: str | None) -> None:
    """Save the fleet's distinct manifests and labels, for `check`.

    It reads each node's static pods, as the provider wrote them, by exec into its agent. Before podpatch is installed,
    it reads the mirror pods in kube-system. An earlier snapshot in DIR is replaced. Exits 1 if a node could not be
    read; the others are saved.

    \b
    Example:
      podpatch snapshot fleet/
    """
    from podpatch.cli.snapshot_folder import load_index, save
    from podpatch.cluster.operator.snapshot import collect
    from podpatch.cluster.transport.api import connect
    from podpatch.core.fleet.snapshot import INDEX, MIRROR_NOTE

    earlier = load_index(folder).bases if (folder / INDEX).exists() else set()
    with connect(kubeconfig, context) as api:
        builder, unread = collect(api)
    for why, nodes in unread.items():
        say(f"Not read: {some_of(nodes)}: {why}")
    index = builder.index()
    if index.from_mirror_pods and not index.bases:
        fix = "podpatch patches only static pods. `podpatch doctor` says how this cluster runs kube-proxy."
        raise Refusal("kube-system has no mirror pod, so nothing was saved", fix)
    if not index.groups:
        raise Refusal("no node could be read, so nothing was saved", "`podpatch status` shows the agents' state.")
    save(folder, builder, earlier)
    if index.from_mirror_pods:
        say(f"Note: {MIRROR_NOTE}. Take a new snapshot once podpatch is installed.")
    saved = counted(sum(len(group.hostnames) for group in index.groups), "node")
    click.echo(
        f"Saved {saved} in {folder}: {counted(len(index.bases), 'base')}, {counted(len(index.groups), 'label set')}."
    )
    sys.exit(1 if unread else 0)
