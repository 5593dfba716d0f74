"""The canary runs a change's checks on the old pod first.

If one passes there and fails on the new pod, the change has broken it, and no second node needs to try.
"""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.checks import upcoming_checks
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    probe, candidate = restart.observed.probe, restart.candidate
    to_run = set(candidate.checks).intersection(upcoming_checks(restart.observed.state, restart.desired))
    if restart.config.verify and not to_run <= (probe.upcoming.keys() if probe else set()):
        return Blocker(State.WAITING, "running the change's checks on the old pod", candidate.change, brief=True)
    return None


RULE = BlockerRule(320, {RestartKind.CHANGE}, check)
