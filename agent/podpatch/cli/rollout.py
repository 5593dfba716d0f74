"""`podpatch retry`, `promote` and `rollback`, which steer the current rollout through annotations on the Lease."""

import click

from podpatch.cli.cluster import connected, warn
from podpatch.cluster.operator.fleet import lease_annotations, read_daemonset
from podpatch.cluster.operator.switches import annotate_lease
from podpatch.cluster.transport.api import Api
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.rollout.annotations import after_retry, read_switch, read_verdicts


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
