"""Some of kube-proxy's flags must agree with the node's name and addresses. That needs no restart to find out."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.pod.network_flags import network_problem
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    candidate, desired = restart.candidate, restart.desired
    # With --no-verify the folder may be another machine's.
    if not (candidate.change and restart.config.verify):
        return None
    accepted = [desired.base.manifest, *([desired.last_good.manifest] if desired.verified_change else [])]
    problem = network_problem(candidate.manifest, accepted, restart.config.cluster.network, candidate.health.skip)
    return Blocker(State.REFUSED, f"{problem}.") if problem else None


RULE = BlockerRule(55, {RestartKind.CHANGE}, check)
