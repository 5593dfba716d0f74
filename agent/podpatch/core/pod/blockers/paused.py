"""Only a pause stops the repair of drift too."""

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State

PAUSED = Blocker(State.PAUSED, "podpatch changes nothing here until it is resumed")


def check(restart: Restart) -> Blocker | None:
    return PAUSED if restart.config.switch is Switch.PAUSE else None


RULE = BlockerRule(10, {RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REPAIR, RestartKind.NONE}, check)
