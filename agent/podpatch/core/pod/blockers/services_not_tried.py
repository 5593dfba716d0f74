"""A canary first finds out which Services take a connection through the old kube-proxy."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.checks import services_before
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State


def check(restart: Restart) -> Blocker | None:
    probe, services = restart.observed.probe, services_before(restart.candidate, restart.desired)
    if services == () or not restart.config.verify or restart.resumes_attempt or restart.is_known_good:
        return None
    # A kube-proxy that does not work has no traffic to compare with.
    if probe and (probe.traffic.tried == services or not probe.works):
        return None
    return Blocker(State.WAITING, "trying a few Services through the old pod", restart.candidate.change, brief=True)


RULE = BlockerRule(325, {RestartKind.CHANGE}, check)
