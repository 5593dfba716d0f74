"""An agent that was told to stop starts nothing new, since no other may come to verify it."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    return None if restart.config.cluster.stop_by is None else Blocker(State.WAITING, "podpatch is stopping")


RULE = BlockerRule(15, {RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REVERT}, check)
