"""`podpatch pause`, `resume` and `retry`. They only write annotations; `status` shows what the nodes have done."""

import sys
from datetime import UTC, datetime

import click

from podpatch.cli import options
from podpatch.cli.cluster import connected, warn
from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset, read_node
from podpatch.cluster.operator.switches import annotate_lease, annotate_node, on_each
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.objects import Node
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import SWITCH_WORDS
from podpatch.core.rollout.annotations import after_retry, read_switch, read_verdicts, switch_for
from podpatch.core.rollout.operator_annotations import OperatorAction, Pause, pause_patch, resume_patch
from podpatch.core.terminal import counted, some_of
from podpatch.errors import Refusal
from podpatch.names import SWITCH_ANNOTATION

_node = click.argument("name", metavar="[NODE]", required=False)
_all = click.option("--all", "everywhere", is_flag=True, help="Every node, and those that join later.")


def _read_target(api: Api, name: str | None, everywhere: bool) -> Node | None:
    if bool(name) == everywhere:
        raise click.UsageError("Give either a NODE or --all.")
    read_daemonset(api)
    return read_node(api, name) if name else None


@click.command()
@_node
@_all
@click.option("--revert", is_flag=True, help="First restore the provider's manifests.")
@options.force_revert
@connected
def pause(api: Api, suggest: Suggestions, name: str | None, everywhere: bool, revert: bool, force: bool) -> None:
    """Stop all changes and repairs on a node, or on all of them.

    The pause lasts until `resume`, whatever Argo CD, Flux or a rollout does meanwhile. With --revert each patched pod
    restarts once; --all spreads that over twice the DaemonSet's --spread.

    \b
    Example:
      podpatch pause --all --revert
    """
    if force and not revert:
        raise click.UsageError("--force needs --revert.")
    switch, record = Switch.REVERT if revert else Switch.PAUSE, Pause(force=force)
    if node := _read_target(api, name, everywhere):
        lease = lease_annotations(api)
        annotate_node(api, node.metadata.name, pause_patch(switch, record, node.metadata.annotations, lease))
        if (stronger := switch_for({SWITCH_ANNOTATION: switch}, lease)) != switch:
            warn(f"all nodes are {SWITCH_WORDS[stronger]}, which takes precedence.")
    else:
        annotate_lease(api, lambda lease: pause_patch(switch, record, lease, lease))
    what = "restore the provider's manifests and pause" if revert else "pause, with the manifests as they are"
    click.echo(f"Asked {name or 'every node'} in {api.name} to {what}.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--watch')}")
    click.echo(f"To end it: {suggest.podpatch('resume', name or '--all')}")


@click.command()
@_node
@_all
@connected
def resume(api: Api, suggest: Suggestions, name: str | None, everywhere: bool) -> None:
    """End a pause, or a `revert` that was run on a node.

    --all also ends the pauses of single nodes.

    \b
    Example:
      podpatch resume --all
    """
    patch = resume_patch(OperatorAction(at=datetime.now(UTC)))
    errors: dict[str, Refusal | None] = {}
    if not (node := _read_target(api, name, everywhere)):
        paused = [it.metadata.name for it in api.list(NODES, Node) if SWITCH_ANNOTATION in it.metadata.annotations]
        annotate_lease(api, lambda _: patch)
        errors = dict(on_each(paused, lambda name: annotate_node(api, name, patch)))
    elif read_switch(lease_annotations(api)) == Switch.RUN:
        annotate_node(api, node.metadata.name, patch)
    else:
        fix = f"Run `{suggest.podpatch('resume', '--all')}`, then pause the nodes that should stay paused."
        raise Refusal("all nodes are paused, so a single one can't be resumed", fix)
    click.echo(f"Asked {name or 'every node'} in {api.name} to resume.")
    if resumed := [name for name, error in errors.items() if not error]:
        click.echo(f"That includes {counted(len(resumed), 'node')} paused by name: {some_of(resumed)}.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")
    for failed in errors.keys() - resumed:
        click.echo(f"{failed} is still paused: {errors[failed]}", err=True)
    sys.exit(1 if any(errors.values()) else 0)


@click.command()
@connected
def retry(api: Api, suggest: Suggestions) -> None:
    """Try a failed change once more.

    Every node forgets its failures, and a halted rollout gets a new canary. A fixed patch needs no retry.

    \b
    Example:
      podpatch retry && podpatch status --wait 10m
    """
    read_daemonset(api)
    lease = lease_annotations(api)
    annotate_lease(api, lambda current: {**after_retry(current)})
    if read_verdicts(lease) is None:  # after a downgrade, the agents wait for this
        warn("a newer podpatch wrote the canary's verdicts, so its passes were dropped too.")
    click.echo(f"Asked every node in {api.name} to forget its failures and try again.")
    if read_switch(lease) != Switch.RUN:
        warn(f"all nodes are paused, so nothing starts until `{suggest.podpatch('resume', '--all')}`.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")
