"""`podpatch retry`, `promote` and `rollback`, which steer the current rollout through annotations on the Lease."""

import click

from podpatch.cli import options, warn
from podpatch.cli.cluster import connected
from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset, read_fleet
from podpatch.cluster.operator.revisions import previous_revision, read_revisions
from podpatch.cluster.operator.switches import annotate_lease, operator_action
from podpatch.cluster.transport.api import Api
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.history import change_text, changes_between
from podpatch.core.fleet.notices import old_agents_warning
from podpatch.core.fleet.stages import stages
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.operator_annotations import Promotion, Rollback, promotion_patch, rollback_patch
from podpatch.core.rollout.switch import read_switch
from podpatch.core.rollout.verdicts import after_retry, read_verdicts
from podpatch.core.rollout.views import LeaseView
from podpatch.core.terminal import printable, some_of
from podpatch.errors import Refusal
from podpatch.install.packing import sources_in


@click.command()
@connected
def retry(api: Api, suggest: Suggestions) -> None:
    """Try a failed or rolled-back change once more.

    Every node forgets its failures, a rollback ends, and a halted rollout gets a new canary. A fixed patch needs no
    retry.

    \b
    Example:
      podpatch retry && podpatch status --wait 10m
    """
    read_daemonset(api)  # for its error if podpatch is not installed
    lease = lease_annotations(api)
    annotate_lease(api, lambda current: {**after_retry(current)})
    if read_verdicts(lease) is None:  # after a downgrade: agents can't read them, and wait for a retry
        warn("a newer podpatch wrote the canary's verdicts, so its passes were dropped too.")
    click.echo(f"Asked every node in {api.name} to forget its failures and try again.")
    if read_switch(lease) != Switch.RUN:
        warn(f"all nodes are paused, so nothing starts until `{suggest.podpatch('resume', '--all')}`.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--wait', '10m')}")


@click.command()
@options.reason
@connected
def promote(api: Api, suggest: Suggestions, reason: str) -> None:
    """Open the next stage now, without waiting for the bake.

    It opens one stage, and only for the current patches. A new change still needs its canary.

    \b
    Example:
      podpatch promote
    """
    fleet = read_fleet(api)
    strategy, current = fleet.rollout.strategy, fleet.state.stage
    if not strategy.stages:
        raise Refusal(
            "the DaemonSet has no stages", "Give `podpatch daemonset` a --stage, or set the chart's `stages`."
        )
    if fleet.state.halted:
        raise Refusal("the rollout is halted, so no stage can open", f"`{suggest.podpatch('status')}` says why.")
    if current == strategy.last_stage:
        click.echo("Every stage is open already.")
        return
    promotion = operator_action(api, Promotion(stage=current + 1, reason=reason))
    annotate_lease(api, lambda lease: promotion_patch(promotion, lease, fleet.rollout.patches))
    click.echo(printable(f"Opened {strategy.stage_name(current + 1)} in {api.name}."))
    if (stage := stages(fleet)[current]).up_to_date < stage.nodes:
        warn(f"{stage.name} is not finished: {stage.progress}.")
    if fleet.switch != Switch.RUN or fleet.operator.freeze:
        warn(f"all nodes are paused or frozen, so nothing starts until `{suggest.podpatch('resume', '--all')}`.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--watch')}")


@click.command()
@options.reason
@options.force_revert
@connected
def rollback(api: Api, suggest: Suggestions, reason: str, force: bool) -> None:
    """Take every node back to the previous patches.

    Those are the newest earlier revision that did not fail. The DaemonSet is not edited, so the rollback outlasts Argo
    CD, Flux and Helm. It ends when the DaemonSet's patches change, or with `retry`.

    \b
    Example:
      podpatch rollback --reason "NodePorts are down"
    """
    fleet, daemonset = read_fleet(api), read_daemonset(api)
    sources = sources_in(daemonset) or ()
    target = previous_revision(read_revisions(api), daemonset, LeaseView.from_annotations(lease_annotations(api)))
    if fleet.rollout.relay_only:
        raise Refusal("the agents only relay, so there is nothing to roll back")
    if target is None:
        revert = suggest.podpatch("pause", "--all", "--revert")
        fix = f"Roll out a fixed patch, or go back to the provider's manifests with `{revert}`."
        raise Refusal("no earlier revision with other patches is left that did not fail", fix)
    record = operator_action(api, Rollback(to=sources_digest(target.sources), reason=reason, force=force))
    annotate_lease(api, lambda lease: rollback_patch(record, lease, sources_digest(sources)))
    click.echo(f"Asked every node in {api.name} to go back to the patches of revision {target.number}.")
    for change in changes_between(sources, target.sources):
        click.echo(f"    {change_text(change)}")
    if warning := old_agents_warning(fleet.updated, "a rollback"):
        warn(warning)
    if paused := [it.name for it in fleet.selected if it.observed.switch != Switch.RUN]:
        warn(f"paused nodes go back only after `resume`: {some_of(paused)}.")
    click.echo(f"To follow it: {suggest.podpatch('status', '--watch')}")
    click.echo(f"To end it: roll out other patches, or try these again with `{suggest.podpatch('retry')}`")
