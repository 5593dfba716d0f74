"""podpatch knows a late crash by the restart that follows it, so a patch may not take restarts away."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.blockers.wrong_network import accepted_manifests
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.pod.lifetime import lifetime_problem
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    candidate = restart.candidate
    problem = lifetime_problem(candidate.manifest, accepted_manifests(restart.desired), candidate.health.skip)
    return Blocker(State.REFUSED, f"{problem}.") if problem and candidate.change else None


RULE = BlockerRule(56, {RestartKind.CHANGE}, check)
