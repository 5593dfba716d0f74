"""Options of the commands that work on this machine's manifests."""

import sys
from pathlib import Path

import click

from podpatch import names
from podpatch.cli.options import Command
from podpatch.errors import Refusal

_FOLDER = click.Path(path_type=Path, readable=False)

manifests = click.option(
    "--manifests", type=_FOLDER, default=names.MANIFESTS_FOLDER, show_default=True, help="The kubelet's staticPodPath."
)
state = click.option(
    "--state", type=_FOLDER, default=names.STATE_FOLDER, show_default=True, help="Where the provider's files are kept."
)
retry = click.option("--retry", is_flag=True, help="Forget the failures, and try even if the pod is already unhealthy.")


def node(command: Command) -> Command:
    """Adds --manifests, --state, --logs, --pod-logs and --no-verify."""
    logs = click.option(
        "--logs", type=_FOLDER, default=names.LOGS_FOLDER, show_default=True, help="Holds the kubelet's folder `pods`."
    )
    pod_logs = click.option("--pod-logs", type=_FOLDER, help="The kubelet's podLogsDir, if it is not `pods` in --logs.")
    verify = click.option(
        "--no-verify",
        "verify",
        flag_value=False,
        default=True,
        help="For a folder with no kubelet behind it: one write, no handover, no check.",
    )
    return manifests(state(logs(pod_logs(verify(command)))))


def require_linux() -> None:
    """Call this before importing the agent's modules, since that import fails on other systems."""
    if sys.platform != "linux":
        raise Refusal("this command runs the agent, which needs Linux", "`podpatch diff` works here.")
