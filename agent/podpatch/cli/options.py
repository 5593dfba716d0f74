"""Options that several commands share, and functions that parse an option's value, for click's `type=`."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from podpatch.errors import Refusal

Command = TypeVar("Command", bound=Callable[..., Any])

# Not checked for being readable: podpatch's own error for that names the fix.
PATH_OR_STDIN = click.Path(path_type=Path, readable=False, allow_dash=True)


def patches(*, required: bool = True) -> Callable[[Command], Command]:
    return click.option(
        "-p",
        "--patches",
        "patch_paths",
        type=PATH_OR_STDIN,
        multiple=True,
        required=required,
        help="A patch file, a folder of them, podpatch's DaemonSet, the chart's values file, or - for stdin. Repeats.",
    )


def _labels(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [pair.strip() for text in texts for pair in text.split(",")]  # as `kubectl get --show-labels` prints them
    for pair in pairs:
        if not pair.partition("=")[0] or "=" not in pair:
            raise click.BadParameter(f"'{pair}' is not KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs) or None


labels = click.option(
    "--label", "labels", metavar="KEY=VALUE", multiple=True, callback=_labels, help="A label of the node. Repeats."
)


def cluster(command: Command) -> Command:
    kubeconfig = click.option(
        "--kubeconfig", type=click.Path(path_type=Path), help="Default: KUBECONFIG, else ~/.kube/config."
    )
    context = click.option("--context", metavar="NAME", help="Default: the kubeconfig's current context.")
    return kubeconfig(context(command))


output = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text.")

reason = click.option(
    "--reason", metavar="TEXT", default="", help="Why. `status` shows it, with your name and the time."
)

force_revert = click.option(
    "--force", is_flag=True, help="Even if that drops a one-way flag, such as --encryption-provider-config."
)

startup_taint = click.option(
    "--startup-taint",
    "taint",
    metavar="KEY",
    type=lambda text: re.split("[=:]", text)[0],  # a pasted KEY=VALUE:EFFECT works too
    help="The startup taint's key. Default: the DaemonSet's, or podpatch's default if that can't be read.",
)


def selector(help_text: str) -> Callable[[Command], Command]:
    def parse(text: str) -> object:
        from podpatch.patch.selector import parse_selector

        with suppress(Refusal):
            if text.strip():  # an unset shell variable must not select every node
                return parse_selector(text)
        raise click.BadParameter(f"{text!r} is not a label selector, such as pool=web or 'pool in (web, api)'.")

    return click.option("-l", "--selector", metavar="SELECTOR", type=parse, help=help_text)


def seconds(text: str) -> float:
    """Parses a duration such as 30s or 1h30m."""
    from podpatch.programs.values import parse_duration

    value = parse_duration(text)
    if value is None or value < 0:
        raise click.BadParameter(f"'{text}' is not a duration. Write it with a unit, as in 30s or 10m.")
    return value


def address(text: str) -> tuple[str, int]:
    """Parses HOST:PORT. An IPv6 host may be written with or without brackets."""
    match = re.fullmatch(r"\[?(.*?)\]?:([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise click.BadParameter(f"'{text}' is not HOST:PORT, as in 127.0.0.1:8080.")
    return match[1], int(match[2])
