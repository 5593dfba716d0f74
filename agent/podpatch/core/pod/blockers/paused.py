"""The operator has paused the node. Unlike a freeze or a halted rollout, that also stops the repair of drift."""

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State

PAUSED = Blocker(State.PAUSED, "podpatch changes nothing here until it is resumed")


def check(restart: Restart) -> Blocker | None:
    return PAUSED if restart.config.switch is Switch.PAUSE else None


# NONE: a paused agent does not even verify a manifest that is up to date, or set its mode.
RULE = BlockerRule(10, {RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REPAIR, RestartKind.NONE}, check)
