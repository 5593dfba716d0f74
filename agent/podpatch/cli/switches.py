"""`podpatch pause`, `freeze` and `resume`. They only write annotations; `status` shows what the nodes have done."""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import click

from podpatch.cli import options, warn
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset, read_fleet, read_node
from podpatch.cluster.operator.switches import annotate_lease, annotate_node, on_each, operator_action
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.objects import Node
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.notices import freeze_end, old_agents_warning
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import SWITCH_WORDS
from podpatch.core.rollout import operator_annotations as operator
from podpatch.core.rollout.annotations import Annotations
from podpatch.core.rollout.operator_annotations import AnnotationPatch, Freeze, OperatorAction, Pause
from podpatch.core.rollout.switch import read_switch, switch_for
from podpatch.core.terminal import counted, printable, some_of
from podpatch.errors import Refusal
from podpatch.names import SWITCH_ANNOTATION
from podpatch.patch.selector import Selector


def _choose_nodes(command: options.Command) -> options.Command:
    """Adds NODE..., -l and --all. The command collects them as `**chosen`, and passes them to `_read_scope`."""
    names = click.argument("names", metavar="[NODE...]", nargs=-1)
    selector = options.selector("The nodes that match now. Nodes that join later are not included.")
    everywhere = click.option("--all", "everywhere", is_flag=True, help="Every node, and those that join later.")
    return names(selector(everywhere(command)))


class _Scope(NamedTuple):
    nodes: dict[str, Annotations]  # each chosen node's annotations. Empty for --all, which is recorded on the Lease
    arguments: tuple[str, ...]  # NODE..., -l SELECTOR or --all, for suggesting a command on the same nodes


def _read_scope(api: Api, names: tuple[str, ...], selector: Selector | None, everywhere: bool) -> _Scope:
    if bool(names) + bool(selector) + everywhere != 1:
        raise click.UsageError("Give one of NODE..., -l SELECTOR and --all.")
    read_daemonset(api)  # for its error if podpatch is not installed
    nodes, arguments = [read_node(api, name) for name in names], names or ("--all",)
    if selector:
        nodes = [it for it in api.list(NODES, Node) if selector.matches(it.metadata.labels)]
        arguments = ("-l", selector.text)
        if not nodes:
            raise Refusal(
                f"no node matches '{printable(selector.text)}'", "`kubectl get nodes --show-labels` lists them."
            )
    return _Scope({it.metadata.name: it.metadata.annotations for it in nodes}, arguments)


def _annotate(api: Api, scope: _Scope, what: str, patch_for: Callable[[Annotations], AnnotationPatch]) -> bool:
    """Writes to each Node, or to the Lease, and says what was asked. Returns whether every write succeeded."""
    if not scope.nodes:
        annotate_lease(api, patch_for)
        click.echo(f"Asked every node in {api.name} to {what}.")
        return True
    errors = dict(on_each(scope.nodes, lambda name: annotate_node(api, name, patch_for(scope.nodes[name]))))
    if done := [name for name, error in errors.items() if not error]:
        nodes = f"{counted(len(done), 'node')} ({some_of(done)})" if done[1:] else done[0]
        click.echo(f"Asked {nodes} in {api.name} to {what}.")
    for name in scope.nodes:
        if error := errors.get(name, "it has left the cluster"):
            click.echo(f"Could not annotate {name}: {error}", err=True)
    return not any(errors.values())


@click.command()
@_choose_nodes
@options.reason
@click.option("--revert", is_flag=True, help="First restore the provider's manifests.")
@options.force_revert
@connected
def pause(api: Api, suggest: Suggestions, reason: str, revert: bool, force: bool, **chosen: Any) -> None:
    """Stop all changes and repairs on some nodes, or on all.

    The pause lasts until `resume`, whatever Argo CD, Flux or a rollout does meanwhile. A paused node that reboots may
    lose its patches; `freeze` keeps them. With --revert each patched pod restarts once: named nodes at once, and with
    --all over twice the DaemonSet's --spread.

    \b
    Example:
      podpatch pause --all --revert --reason "ruling out the patches"
    """
    if force and not revert:
        raise click.UsageError("--force needs --revert.")
    scope = _read_scope(api, **chosen)
    switch, lease = Switch.REVERT if revert else Switch.PAUSE, lease_annotations(api)
    record = operator_action(api, Pause(reason=reason, force=force))
    what = "restore the provider's manifests and pause" if revert else "pause, with the manifests as they are"
    ok = _annotate(
        api, scope, what, lambda own: operator.pause_patch(switch, record, own, lease if scope.nodes else own)
    )
    if scope.nodes and (stronger := switch_for({SWITCH_ANNOTATION: switch}, lease)) != switch:
        warn(f"all nodes are {SWITCH_WORDS[stronger]}, which takes precedence.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--watch')}")
    click.echo(f"To end it: {suggest.podpatch('resume', *scope.arguments)}")
    sys.exit(0 if ok else 1)


@click.command()
@_choose_nodes
@options.reason
@click.option("--for", "seconds", metavar="DURATION", type=options.seconds, help="End by itself after this long.")
@connected
def freeze(api: Api, suggest: Suggestions, reason: str, seconds: float | None, **chosen: Any) -> None:
    """Take no new change, and keep today's patches in force.

    A frozen node still repairs drift, and gets its patches again after a reboot. The freeze lasts until `resume` or the
    end of --for, whatever Argo CD, Flux or a rollout does meanwhile.

    \b
    Example:
      podpatch freeze --all --for 12h --reason "peak traffic"
    """
    if seconds is not None and not 1 <= seconds <= timedelta(days=366).total_seconds():
        raise click.BadParameter(
            "Give between 1s and a year, or leave it out to freeze until `resume`.", param_hint="--for"
        )
    scope = _read_scope(api, **chosen)
    fleet = read_fleet(api)
    until = fleet.now.replace(microsecond=0) + timedelta(seconds=seconds) if seconds else None
    record = operator_action(api, Freeze(reason=reason, until=until))
    what = f"take no new change {freeze_end(record, fleet.now)}"
    ok = _annotate(api, scope, what, lambda _: operator.freeze_patch(record))
    frozen = [it for it in fleet.nodes if not scope.nodes or it.name in scope.nodes]
    if warning := old_agents_warning(frozen, "a freeze"):
        warn(warning)
    click.echo(f"To end it: {suggest.podpatch('resume', *scope.arguments)}")
    sys.exit(0 if ok else 1)


@click.command()
@_choose_nodes
@options.reason
@connected
def resume(api: Api, suggest: Suggestions, reason: str, **chosen: Any) -> None:
    """End a pause, a freeze, or a `revert` that was run on a node.

    --all also ends those of single nodes.

    \b
    Example:
      podpatch resume --all
    """
    scope = _read_scope(api, **chosen)
    lease, resume_all = lease_annotations(api), suggest.podpatch("resume", "--all")
    if scope.nodes and read_switch(lease) != Switch.RUN:
        fix = f"Run `{resume_all}`, then pause the nodes that should stay paused."
        raise Refusal("all nodes are paused, so single ones can't be resumed", fix)
    # --all also resumes the nodes that were paused or frozen by name or by selector.
    keys = {SWITCH_ANNOTATION, operator.FREEZE_ANNOTATION}
    all_nodes = () if scope.nodes else (node.metadata for node in api.list(NODES, Node))
    by_name: dict[str, Annotations] = {it.name: it.annotations for it in all_nodes if keys & it.annotations.keys()}
    record = operator_action(api, OperatorAction(reason=reason))
    patch = operator.resume_patch(record)
    ok = _annotate(api, scope, "resume", lambda _: patch)
    if by_name:
        ok = _annotate(api, _Scope(by_name, ()), "end a pause or freeze by name too", lambda _: patch)
    if scope.nodes and record.at and operator.read_freeze(lease, record.at):
        warn(f"all nodes are frozen, which still applies. `{resume_all}` ends that.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")
    sys.exit(0 if ok else 1)
