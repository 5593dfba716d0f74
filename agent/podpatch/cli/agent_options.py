"""Options that `daemonset` writes into the agent's args, and that `run` reads from them.

`daemonset` checks most values more strictly than `run`, so each command passes its own `type=` or `callback=`.
"""

from functools import partial

import click

from podpatch.core.rollout.strategy import DEFAULT_BAKE_SECONDS, parse_max_unavailable
from podpatch.core.rollout.windows import Window, parse_window
from podpatch.errors import Refusal
from podpatch.install.settings import InstallSettings
from podpatch.patch.selector import Selector, parse_selector

max_unavailable = partial(
    click.option,
    "--max-unavailable",
    metavar="N|N%",
    default=InstallSettings.max_unavailable,
    show_default=True,
    help="How many nodes may be in the middle of a change at once.",
)
spread = partial(
    click.option,
    "--spread",
    metavar="DURATION",
    default=InstallSettings.spread,
    show_default=True,
    help="The least time over which the restarts of a stage are spread.",
)
stage = partial(
    click.option,
    "--stage",
    "stages",
    metavar="SELECTOR",
    multiple=True,
    help="Nodes that take a change before the next stage does. Repeats. Nodes that match none go last.",
)
bake = partial(
    click.option,
    "--bake",
    metavar="DURATION",
    help=f"How long a stage runs a change before the next one opens. Default: {DEFAULT_BAKE_SECONDS // 60:g}m.",
)
canary_nodes = partial(
    click.option, "--canary-nodes", metavar="SELECTOR", help="Only these nodes try a change first. Default: any node."
)
window = partial(
    click.option,
    "--window",
    "windows",
    metavar='"[DAYS ]HH:MM-HH:MM[ ZONE]"',
    multiple=True,
    help='Changes start only in a window, such as "Mon-Fri 02:00-04:00 Europe/Paris". Repeats. Default: at any time.',
)
startup_taint = partial(
    click.option,
    "--startup-taint",
    metavar="KEY",
    default=InstallSettings.startup_taint,
    show_default=True,
    help="The taint that an agent removes from its node once the node is patched.",
)


def selector(text: str) -> Selector:
    try:
        return parse_selector(text)
    except Refusal as refusal:
        raise click.BadParameter(f"{text!r} is not a label selector. {refusal.fix}") from None


def maintenance_window(text: str) -> Window:
    try:
        return parse_window(text)
    except Refusal as refusal:
        raise click.BadParameter(str(refusal)) from None


def number_of_nodes(text: str) -> str:
    try:
        return parse_max_unavailable(text)
    except Refusal as refusal:
        raise click.BadParameter(str(refusal)) from None
