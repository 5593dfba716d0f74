"""`podpatch pause`, `resume` and `retry`. They only ask; `status` shows what the nodes have done."""

import sys
from pathlib import Path

import click

from podpatch.cli import options
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.terminal import counted, some_of
from podpatch.errors import Refusal
from podpatch.names import SWITCH_ANNOTATION

_node = click.argument("node", required=False)
_all = click.option("--all", "everywhere", is_flag=True, help="Every node, and those that join later.")


def _one_or_all(node: str | None, everywhere: bool) -> str:
    if bool(node) == everywhere:
        raise click.UsageError("Give either a NODE or --all.")
    return (node or "").removeprefix("node/")  # as `kubectl get -o name` prints it


@click.command()
@_node
@_all
@click.option("--revert", is_flag=True, help="First give the provider's manifests back.")
@options.force_revert
@options.cluster
def pause(
    node: str | None, everywhere: bool, revert: bool, force: bool, kubeconfig: Path | None, context: str | None
) -> None:
    """Make podpatch keep its hands off a node, or all of them.

    The pause lasts until `resume`, whatever Argo CD, Flux or a rollout does meanwhile. With --revert each patched pod
    restarts once, and may be away for about 15 s; --all spreads that over twice the DaemonSet's --spread.

    \b
    Example:
      podpatch pause --all --revert
    """
    from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset, read_node
    from podpatch.cluster.operator.switches import annotate_lease, annotate_node
    from podpatch.cluster.transport.api import connect
    from podpatch.core.cluster_view import Switch
    from podpatch.core.rollout.annotations import switch_for
    from podpatch.core.rollout.operator_annotations import Pause, pause_patch

    node = _one_or_all(node, everywhere)
    switch = Switch.REVERT if revert else Switch.PAUSE
    if force and not revert:
        raise click.UsageError("--force needs --revert.")
    record = Pause(force=force)
    with connect(kubeconfig, context) as api:
        read_daemonset(api)
        if everywhere:
            annotate_lease(api, lambda lease: pause_patch(switch, record, lease, lease))
        else:
            lease = lease_annotations(api)
            annotate_node(api, node, pause_patch(switch, record, read_node(api, node).metadata.annotations, lease))
            if (stronger := switch_for({SWITCH_ANNOTATION: switch}, lease)) != switch:
                click.echo(f"Warning: the fleet's switch is at '{stronger}', which counts for more.", err=True)
    suggest = Suggestions(kubeconfig, context)
    what = "give the provider's manifests back and pause" if revert else "pause, with the manifests as they are"
    click.echo(f"Asked {node or 'every node'} in {api.name} to {what}.")
    click.echo(f"To see it happen: {suggest.podpatch('status', '--watch')}")
    click.echo(f"To end it: {suggest.podpatch('resume', node or '--all')}")


@click.command()
@_node
@_all
@options.cluster
def resume(node: str | None, everywhere: bool, kubeconfig: Path | None, context: str | None) -> None:
    """End a pause, or a `revert` that was run on a node.

    --all also ends the pauses of single nodes.

    \b
    Example:
      podpatch resume --all
    """
    from podpatch.cluster.operator.fleet import NodeObject, lease_annotations, read_daemonset, read_node
    from podpatch.cluster.operator.switches import annotate_lease, annotate_node, on_each, resuming
    from podpatch.cluster.transport.api import NODES, connect
    from podpatch.core.cluster_view import Switch
    from podpatch.core.rollout.annotations import read_switch

    node = _one_or_all(node, everywhere)
    suggest = Suggestions(kubeconfig, context)
    outcomes: dict[str, Refusal | None] = {}
    with connect(kubeconfig, context) as api:
        read_daemonset(api)
        if everywhere:
            own = [
                it.metadata.name for it in api.list(NODES, NodeObject) if SWITCH_ANNOTATION in it.metadata.annotations
            ]
            annotate_lease(api, lambda _: resuming())
            outcomes = dict(on_each(own, lambda name: annotate_node(api, name, {SWITCH_ANNOTATION: None})))
        else:
            read_node(api, node)
            if read_switch(lease_annotations(api)) != Switch.RUN:
                raise Refusal(
                    "the whole fleet is paused, so one node can't be resumed",
                    f"Run `{suggest.podpatch('resume', '--all')}`, then pause the nodes that should stay paused.",
                )
            annotate_node(api, node, resuming())
    click.echo(f"Asked {node or 'every node'} in {api.name} to resume.")
    if cleared := [name for name, refusal in outcomes.items() if not refusal]:
        click.echo(f"That includes {counted(len(cleared), 'node')} paused by name: {some_of(cleared)}.")
    click.echo(f"To see it happen: {suggest.podpatch('status', '--wait', '10m')}")
    for name in outcomes.keys() - cleared:
        click.echo(f"{name} is still paused: {outcomes[name]}", err=True)
    sys.exit(1 if len(cleared) < len(outcomes) else 0)


@click.command()
@options.cluster
def retry(kubeconfig: Path | None, context: str | None) -> None:
    """Try a failed or held change once more.

    Every node forgets its failures, and a condemned change gets a new canary. A fixed patch needs no retry.

    \b
    Example:
      podpatch retry && podpatch status --wait 10m
    """
    from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset
    from podpatch.cluster.operator.switches import annotate_lease
    from podpatch.cluster.transport.api import connect
    from podpatch.core.cluster_view import Switch
    from podpatch.core.rollout.annotations import after_retry, read_switch, read_verdicts

    suggest = Suggestions(kubeconfig, context)
    with connect(kubeconfig, context) as api:
        read_daemonset(api)
        lease = lease_annotations(api)
        annotate_lease(api, after_retry)
    if read_verdicts(lease) is None:  # after a downgrade, agents wait for just this
        click.echo("Warning: a newer podpatch wrote the canary's verdicts, so its passes were dropped too.", err=True)
    click.echo(f"Asked every node in {api.name} to forget its failures and try again.")
    if read_switch(lease) != Switch.RUN:
        click.echo(
            f"Warning: the fleet is paused, so nothing starts until `{suggest.podpatch('resume', '--all')}`.", err=True
        )
    click.echo(f"To see it happen: {suggest.podpatch('status', '--wait', '10m')}")
