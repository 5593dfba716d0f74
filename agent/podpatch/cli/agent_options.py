"""Options that `daemonset` writes into the agent's args, and that `run` reads from them.

`daemonset` checks most values more strictly than `run`, so each command passes its own `type=` or `callback=`.
"""

from functools import partial

import click

from podpatch.core.rollout.strategy import DEFAULT_BAKE_SECONDS
from podpatch.errors import Refusal
from podpatch.install.settings import InstallSettings
from podpatch.patch.selector import Selector, parse_selector

spread = partial(
    click.option,
    "--spread",
    metavar="DURATION",
    default=InstallSettings.spread,
    show_default=True,
    help="After the canary, nodes restart the pod at moments spread over this time.",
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
