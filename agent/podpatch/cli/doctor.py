"""`podpatch doctor`."""

import json
import os
import sys
from pathlib import Path

import click
import msgspec

from podpatch.cli import options
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.doctor.finding import Diagnosis, as_text
from podpatch.errors import Refusal


@click.command()
@click.option("--local", is_flag=True, help="Look at this node's processes and files, not at a cluster.")
@options.output
@options.cluster
def doctor(local: bool, output: str, kubeconfig: Path | None, context: str | None) -> None:
    """Say what runs kube-proxy here, and how to change it.

    It only reads, needs no agent, and works with whatever rights you have. Exits 1 if it finds a problem, or could
    not see everything.

    \b
    Example:
      podpatch doctor
      sudo podpatch doctor --local
      kubectl debug node/NODE --profile=sysadmin --image=IMAGE -- podpatch doctor --local
      kubectl logs --follow POD
    """
    if local and (kubeconfig or context):
        raise click.UsageError("--local uses no cluster, so it takes neither --kubeconfig nor --context.")
    diagnosis = _of_this_node() if local else _of_cluster(kubeconfig, context)
    text = json.dumps(msgspec.to_builtins(diagnosis), indent=2) if output == "json" else as_text(diagnosis)
    click.echo(click.unstyle(text) if os.environ.get("NO_COLOR") else text)
    sys.exit(1 if diagnosis.problems or diagnosis.unseen else 0)


def _of_cluster(kubeconfig: Path | None, context: str | None) -> Diagnosis:
    from podpatch.cluster.transport.api import connect
    from podpatch.doctor.cluster.diagnosis import diagnose
    from podpatch.doctor.cluster.survey import survey

    with connect(kubeconfig, context) as api:
        return diagnose(survey(api, Suggestions(kubeconfig, context)))


def _of_this_node() -> Diagnosis:
    if sys.platform != "linux":
        raise Refusal("--local needs Linux", "Run it on a node, or from `kubectl debug node`.")
    from podpatch.doctor.local.diagnosis import diagnose
    from podpatch.doctor.local.survey import PROC, host_root, survey

    return diagnose(survey(PROC, host_root()))
