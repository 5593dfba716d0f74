"""What the commands that talk to a cluster share."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from podpatch.cli import options
from podpatch.cluster.transport.api import connect
from podpatch.core.fleet.screen import Line
from podpatch.core.fleet.suggestions import Suggestions


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --kubeconfig and --context. The command gets that cluster's Api and Suggestions as its first arguments."""

    @functools.wraps(command)
    def run(kubeconfig: Path | None, context: str | None, **arguments: Any) -> None:
        with connect(kubeconfig, context) as api:
            command(api, Suggestions(kubeconfig, context), **arguments)

    return options.cluster(run)


def styled(lines: Iterable[Line]) -> str:
    """The lines in their colours, unless NO_COLOR is set."""
    plain = bool(os.environ.get("NO_COLOR"))
    return "\n".join(line.text if plain else click.style(line.text, fg=line.colour) for line in lines)
