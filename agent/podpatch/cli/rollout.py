"""`podpatch retry`, `promote` and `rollback`, which steer the current rollout through orders on the Lease."""

import secrets
import sys

import click
from msgspec.structs import replace

from podpatch.cli import options, warn
from podpatch.cli.cluster import connected, styled
from podpatch.cli.status import follow
from podpatch.cluster.operator.fleet import read_daemonset, read_fleet, read_rollout
from podpatch.cluster.operator.switches import annotate_lease, operator_action
from podpatch.cluster.transport.api import Api
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.advice import to_resume
from podpatch.core.fleet.rollback import chosen_target, describe_rollback
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.screen import screen, tally
from podpatch.core.fleet.stages import stages
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.rollout.orders import Order, Promote, Retry, Rollback, order_patch
from podpatch.core.rollout.stops import Stops
from podpatch.core.terminal import duration, printable, some_of
from podpatch.errors import Refusal


@click.command()
@connected
def retry(api: Api, suggest: Suggestions) -> None:
    """Try a failed or rolled-back change once more.

    Every node forgets its failures, and the DaemonSet's patches get a new canary. Other revisions that were halted or
    rolled back stay so. A fixed patch needs no retry.

    \b
    Example:
      podpatch retry && podpatch status --wait 10m
    """
    rollout = read_rollout(api, read_daemonset(api))
    _record(api, Retry(id=_new_id(), digest=rollout.orders.desired))
    revision = rollout.name_of(rollout.orders.desired)
    click.echo(f"Asked every node in {api.name} to forget its failures and try {revision} again.")
    _warn_of_stops(rollout, suggest)
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")


@click.command()
@options.reason
@connected
def promote(api: Api, suggest: Suggestions, reason: str) -> None:
    """Open the next stage now, without waiting for the bake.

    It opens one stage, and only for the current patches. That stage still begins with its own canary.

    \b
    Example:
      podpatch promote
    """
    fleet = read_fleet(api)
    rollout = fleet.rollout
    strategy, current = rollout.strategy, rollout.open_stage
    if not strategy.stages:
        raise Refusal(
            "the DaemonSet has no stages", "Give `podpatch daemonset` a --stage, or set the chart's `stages`."
        )
    if rollout.desired.is_bad:
        raise Refusal("the rollout is halted, so no stage can open", f"`{suggest.podpatch('status')}` says why.")
    if current == strategy.last_stage:
        click.echo("Every stage is open already.")
        return
    _record(api, Promote(id=_new_id(), digest=rollout.orders.desired, stage=current + 1, reason=reason))
    click.echo(printable(f"Opened {strategy.stage_name(current + 1)} in {api.name}."))
    if (stage := stages(fleet)[current]).up_to_date < stage.nodes:
        warn(f"{stage.name} is not finished: {stage.progress}.")
    _warn_of_stops(rollout, suggest)
    click.echo(f"To follow it: {suggest.podpatch('status', '--watch')}")


@click.command()
@click.option(
    "--to-revision", metavar="N", type=int, help="Go to this revision of `history`, which must have completed."
)
@click.option("--dry-run", is_flag=True, help="Only say where it would go, and what that changes.")
@click.option("--wait", metavar="DURATION", type=options.seconds, help="Wait until every node is back. Exits 1 if not.")
@options.reason
@click.option("--force", is_flag=True, help="Even if that drops a one-way flag, or if revision N did not complete.")
@connected
def rollback(
    api: Api,
    suggest: Suggestions,
    *,
    to_revision: int | None,
    dry_run: bool,
    wait: float | None,
    reason: str,
    force: bool,
) -> None:
    """Take every node back to the last patches that completed its stage.

    If there are none, it gets the provider's files. The DaemonSet is not edited, so the rollback outlasts Argo CD, Flux
    and Helm. No node takes the rolled-back patches again until `retry`. Repeating it changes nothing more.

    \b
    Example:
      podpatch rollback --reason "NodePorts are down" --wait 5m
    """
    fleet = read_fleet(api, needs_revisions=True)
    before = fleet.rollout
    if fleet.daemonset.relay_only:
        raise Refusal("the agents only relay, so there is nothing to roll back")
    to = "" if to_revision is None else chosen_target(before, to_revision, force, suggest)
    order = Rollback(id=_new_id(), digest=before.orders.desired, to=to, force=force, reason=reason)
    after = before.with_order(order)
    click.echo("\n".join(describe_rollback(replace(fleet, rollout=after))))
    if dry_run:
        click.echo("Nothing was changed, as --dry-run asks.")
        return
    if after.desired == before.desired:
        click.echo("That was ordered already, so nothing more changes.")
    else:
        _record(api, order)
        click.echo(f"Asked every node in {api.name} to go back.")
    if paused := [node.name for node in fleet.selected if node.stops.switch == Switch.PAUSE]:
        warn(f"paused nodes go back only after `resume`: {some_of(paused)}.")
    if wait is not None:
        sys.exit(0 if _wait_until_back(api, suggest, wait) else 1)
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")
    click.echo(f"To go on: roll out a fixed patch, or try this one again with `{suggest.podpatch('retry')}`")


def _wait_until_back(api: Api, suggest: Suggestions, seconds: float) -> bool:
    shown = ""
    for fleet in follow(api, None, seconds):
        if not (is_waiting := fleet.rollout.is_rolled_back and fleet.is_worth_waiting):
            break
        if (line := f"Waiting: {tally(fleet)}") != shown:
            click.echo(shown := line, err=True)
    lines = screen(fleet, suggest)
    click.echo(styled(lines[-1:] if fleet.is_back else lines))
    if is_waiting:
        click.echo(f"Gave up waiting after {duration(seconds)}. The rollback goes on.", err=True)
    return fleet.is_back


def _new_id() -> str:
    return secrets.token_hex(6)


def _record(api: Api, order: Order) -> None:
    signed = operator_action(api, order)
    annotate_lease(api, lambda lease: order_patch(signed, lease))


def _warn_of_stops(rollout: RolloutView, suggest: Suggestions) -> None:
    if rollout.stops != Stops():
        warn(f"all nodes are paused or frozen, so nothing starts before: {to_resume([], rollout.stops, suggest)}")
