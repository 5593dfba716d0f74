"""Some of kube-proxy's flags must agree with the node's name and addresses. That needs no restart to find out."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.pod.network_flags import network_problem
from podpatch.core.report import State
from podpatch.manifest.pod import Manifest


def check(restart: Restart) -> Blocker | None:
    candidate = restart.candidate
    # With --no-verify the folder may be another machine's.
    if not (candidate.change and restart.config.verify):
        return None
    accepted = accepted_manifests(restart.desired)
    problem = network_problem(candidate.manifest, accepted, restart.config.cluster.network, candidate.health.skip)
    return Blocker(State.REFUSED, f"{problem}.") if problem else None


def accepted_manifests(desired: Desired) -> list[Manifest]:
    """The provider's, and then the one with the patches that this node has verified, if there are any."""
    return [desired.base.manifest, *([desired.last_good.manifest] if desired.verified_change else [])]


RULE = BlockerRule(55, {RestartKind.CHANGE}, check)
