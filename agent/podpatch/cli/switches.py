"""`podpatch pause`, `freeze` and `resume`. They only write annotations; `status` shows what the nodes have done."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from podpatch.cli import options, warn
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset, read_node, read_rollout
from podpatch.cluster.operator.switches import annotate_lease, annotate_node, on_each, operator_action
from podpatch.cluster.transport.api import NODES, Api
from podpatch.cluster.transport.objects import Node
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import to_resume
from podpatch.core.fleet.notices import freeze_end
from podpatch.core.fleet.resume import describe_stops, ending, left_after
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import SWITCH_WORDS
from podpatch.core.rollout.annotations import Annotations
from podpatch.core.rollout.removal import NO_REMOVAL
from podpatch.core.rollout.stops import (
    AnnotationPatch,
    Freeze,
    Pause,
    Resume,
    Stops,
    freeze_patch,
    pause_patch,
    read_stops,
    resume_patch,
)
from podpatch.core.terminal import counted, printable, some_of
from podpatch.errors import Refusal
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
        nodes = [node for node in api.list(NODES, Node) if selector.matches(node.metadata.labels)]
        arguments = ("-l", selector.text)
        if not nodes:
            raise Refusal(
                f"no node matches '{printable(selector.text)}'", "`kubectl get nodes --show-labels` lists them."
            )
    return _Scope({node.metadata.name: node.metadata.annotations for node in nodes}, arguments)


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
    lose its patches; `freeze` keeps them. With --revert each patched pod restarts once: a single named node at
    once, and several in waves of the DaemonSet's --max-unavailable.

    \b
    Example:
      podpatch pause --all --revert --reason "ruling out the patches"
    """
    if force and not revert:
        raise click.UsageError("--force needs --revert.")
    scope = _read_scope(api, **chosen)
    switch = Switch.REVERT if revert else Switch.PAUSE
    record = operator_action(api, Pause(reason=reason, force=force, one_node=len(scope.nodes) == 1))
    what = "restore the provider's manifests and pause" if revert else "pause, with the manifests as they are"
    ok = _annotate(api, scope, what, lambda _: pause_patch(switch, record))
    if scope.nodes and (stronger := read_stops(lease_annotations(api)).and_also(Stops(switch=switch)).switch) != switch:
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
    end of --for, whatever Argo CD, Flux or a rollout does meanwhile. A second freeze never shortens it.

    \b
    Example:
      podpatch freeze --all --for 12h --reason "peak traffic"
    """
    if seconds is not None and not 1 <= seconds <= timedelta(days=366).total_seconds():
        raise click.BadParameter(
            "Give between 1s and a year, or leave it out to freeze until `resume`.", param_hint="--for"
        )
    scope = _read_scope(api, **chosen)
    now = datetime.now(UTC)
    until = now.replace(microsecond=0) + timedelta(seconds=seconds) if seconds else None
    record = operator_action(api, Freeze(reason=reason, until=until))
    longer: list[Freeze] = []

    def unless_shorter(annotations: Annotations) -> AnnotationPatch:
        longest = Stops(freeze=record).and_also(read_stops(annotations)).freeze
        if longest and longest != record:
            longer.append(longest)
            return {}
        return freeze_patch(record)

    ok = _annotate(api, scope, f"take no new change {freeze_end(record, now)}", unless_shorter)
    if longer:
        warn(f"an earlier freeze lasts {freeze_end(longer[0], now)}, and stays. To shorten it, resume first.")
    click.echo(f"To end it: {suggest.podpatch('resume', *scope.arguments)}")
    sys.exit(0 if ok else 1)


@click.command()
@_choose_nodes
@options.reason
@click.option("--force", is_flag=True, help="End a pause and a freeze together. With --all, those of single nodes too.")
@connected
def resume(api: Api, suggest: Suggestions, reason: str, force: bool, **chosen: Any) -> None:
    """End a pause, a freeze, or a `revert` that was run on a node.

    --all ends only what was set with --all. Where there is both a freeze and a pause, it ends the freeze, and a second
    run ends the pause. --all --force ends every stop in the cluster, and lists them.

    \b
    Example:
      podpatch resume --all
    """
    scope = _read_scope(api, **chosen)
    rollout = read_rollout(api, read_daemonset(api))
    record = operator_action(api, Resume(reason=reason, force=force))
    if scope.nodes:
        ok = _resume_nodes(api, suggest, scope, record, rollout.now)
        if rollout.stops != Stops():
            warn(f"{_still(rollout.stops, 'all nodes')} To end that: {to_resume([], rollout.stops, suggest)}")
    elif rollout.orders.removal:
        ok = _end_removal(api, suggest, replace(rollout, orders=replace(rollout.orders, removal=None)), record)
    else:
        ok = _resume_all(api, suggest, rollout.stops, record, rollout.now)
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")
    sys.exit(0 if ok else 1)


def _resume_nodes(api: Api, suggest: Suggestions, scope: _Scope, record: Resume, now: datetime) -> bool:
    ok = _annotate(api, scope, "resume", lambda own: resume_patch(ending(read_stops(own).at(now), record), own))
    stops = {name: read_stops(annotations).at(now) for name, annotations in scope.nodes.items()}
    if paused := [name for name, own in stops.items() if left_after(own, record) != Stops()]:
        warn(f"only the freeze has ended on {some_of(paused)}. To end the pause: {to_resume(paused, Stops(), suggest)}")
    return ok


def _end_removal(api: Api, suggest: Suggestions, after: RolloutView, record: Resume) -> bool:
    """Calls off an unfinished `helm uninstall`. A pause or a freeze from before it stays, unless this is forced."""
    annotate_lease(api, lambda _: NO_REMOVAL)
    click.echo(f"Ended the revert that `helm uninstall` began in {api.name}.")
    if record.force:
        return _resume_all(api, suggest, after.stops, record, after.now)
    if after.stops != Stops():
        warn(f"{_still(after.stops, 'all nodes')} To end that too: {to_resume([], after.stops, suggest)}")
    return True


def _resume_all(api: Api, suggest: Suggestions, stops: Stops, record: Resume, now: datetime) -> bool:
    """`stops` are those of all nodes."""
    left = left_after(stops, record)
    if stops != Stops() or record.force:
        what = "resume" if left == Stops() else "end the freeze"
        _annotate(api, _Scope({}, ()), what, lambda lease: resume_patch(ending(stops, record), lease))
    else:
        click.echo(f"No pause or freeze was set with --all in {api.name}.")
    for ended in describe_stops(stops if left == Stops() else Stops(freeze=stops.freeze), "all nodes"):
        click.echo(f"Ended {ended}")
    if left != Stops():
        warn(f"{_still(left, 'all nodes')} To end that too, run this again: {to_resume([], left, suggest)}")

    stopped: dict[Stops, dict[str, Annotations]] = {}
    for node in api.list(NODES, Node):
        if (own := read_stops(node.metadata.annotations).at(now)) != Stops():
            stopped.setdefault(own, {})[node.metadata.name] = node.metadata.annotations
    ok = True
    for own, nodes in stopped.items():
        if not record.force:
            warn(f"{_still(own, some_of(list(nodes)))} To end that: {to_resume(list(nodes), own, suggest)}")
        elif _resume_nodes(api, suggest, _Scope(nodes, ()), record, now):
            click.echo("\n".join(f"Ended {ended}" for ended in describe_stops(own, some_of(list(nodes)))))
        else:
            ok = False
    return ok


def _still(stops: Stops, nodes: str) -> str:
    words = [SWITCH_WORDS[stops.switch]] if stops.switch != Switch.RUN else []
    return f"still {' and '.join(words + ['frozen'] * bool(stops.freeze))}: {nodes}."
