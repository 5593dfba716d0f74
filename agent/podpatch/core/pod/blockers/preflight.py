"""A control-plane program first tries a change beside the live pod. See core/pod/preflight.py.

This comes last, and the preflight runs for as long as it is the blocker that the node reports.
"""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.pod.preflight_pod import program_to_try
from podpatch.core.report import State
from podpatch.patch.health import Skip


def check(restart: Restart) -> Blocker | None:
    _, candidate, observed, desired = restart
    is_new = candidate is desired.target and bool(candidate.change) and candidate.key not in observed.state.passed
    if not (is_new and restart.config.verify) or restart.resumes_attempt or Skip.PREFLIGHT in candidate.health.skip:
        return None
    # A pod that is down has nothing to lose, and the change may be its cure.
    if not program_to_try(candidate.manifest) or observed.is_down or observed.preflight_done == candidate.key:
        return None
    return Blocker(State.WAITING, "preflight: trying the change beside the running pod", candidate.change, brief=True)


RULE = BlockerRule(330, {RestartKind.CHANGE}, check)
