"""The options and help of `apply` and `revert`. local_run.py does the work, and is imported only on Linux."""

from pathlib import Path
from typing import Any

import click

from podpatch.cli import node_options, options

_force = click.option(
    "--force",
    is_flag=True,
    envvar="PODPATCH_FORCE",
    help="Drop a one-way flag if need be, restart with an etcd member down, and include the DaemonSet's pods.",
)


@click.command()
@options.patches()
@click.option(
    "--keep", is_flag=True, help="Add to the patches that are applied here, replacing those of the same name."
)
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing. Exit codes as for diff.")
@click.option("--yes", is_flag=True, help="Don't ask before removing a patch.")
@_force
@node_options.node
@options.labels
@node_options.retry
def apply(patch_paths: tuple[Path, ...], keep: bool, dry_run: bool, yes: bool, **settings: Any) -> None:
    """Patch this machine's static pods once, and see that they work.

    -p is the whole set: a patch that an earlier `apply` put on any pod is removed if it is left out, unless you give
    --keep. A change that breaks its pod is rolled back. Exits 0 if every pod is up to date, 1 if not (after a rollback,
    say), and 2 for bad input, which writes nothing.

    \b
    Example:
      sudo podpatch apply -p examples/faster-sync.yaml
    """
    node_options.require_linux()
    from podpatch.cli import local_run

    local_run.apply(patch_paths, settings, keep=keep, dry_run=dry_run, ask=not yes)


@click.command()
@node_options.node
@click.option("--forget", is_flag=True, help="Then delete podpatch's state. Not while an agent runs here.")
@_force
@click.option("--owner", type=click.Choice(["daemonset", "local"]), envvar="PODPATCH_OWNER", hidden=True)
def revert(forget: bool, owner: str | None, **settings: Any) -> None:
    """Restore the provider's manifests, byte for byte.

    An agent that is running here does the work, and is paused from then on. If both `apply` and the DaemonSet have
    patched pods here, only those of `apply` are reverted, unless you give --force.

    \b
    Example:
      sudo podpatch revert
    """
    node_options.require_linux()
    from podpatch.cli import local_run

    local_run.revert(settings, owner, forget=forget)
