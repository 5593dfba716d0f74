"""A proposal to put one version of the manifest in force, and what kind of restart that is."""

from enum import Enum, auto
from typing import NamedTuple

from podpatch.core.cluster_view import ApprovalStatus, Switch
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.desired import Desired, NodeConfig
from podpatch.core.pod.observed import Observed


class RestartKind(Enum):
    CHANGE = auto()  # a new change, removing a patch included
    IN_PLACE = auto()  # a new change that restarts nothing: other checks, a file mode, or a file that is right already
    REVERT = auto()  # ordered by the operator
    REPAIR = auto()  # the last verified patches again, after drift or a reboot
    ROLLBACK = auto()  # to what worked before, after an attempt on this node failed or was interrupted
    NONE = auto()  # the candidate is in force already


class Restart(NamedTuple):
    """A proposal to put one candidate in force, which each rule may block."""

    kind: RestartKind
    candidate: Candidate
    observed: Observed
    desired: Desired

    @property
    def config(self) -> NodeConfig:
        return self.desired.config

    @property
    def resumes_attempt(self) -> bool:
        """The same change had passed the gate, and was interrupted by drift, a reboot or a new agent.

        Most rules let it go on, since blocking it now would roll it back, at the cost of another restart.
        """
        state = self.observed.state
        if state.attempt:
            return state.attempt.change == self.candidate.change
        return self.observed.file_is_unverified and state.applied_change == self.candidate.change

    @property
    def is_known_good(self) -> bool:
        """These patches have passed: on this node, perhaps before an upgrade of the image, or on the canary."""
        was_good = self.desired.is_last_verified(self.candidate)
        approved = self.config.approval_status(self.candidate) is ApprovalStatus.APPROVED
        return was_good or approved or self.observed.has_passed(self.candidate)


def restart_for(candidate: Candidate, observed: Observed, desired: Desired) -> Restart:
    return Restart(_kind(candidate, observed, desired), candidate, observed, desired)


def must_replace_file(observed: Observed, config: NodeConfig) -> bool:
    """Patches that have not passed come off the disk even in a pause. Any other failed file stays during one."""
    return observed.file_is_unverified or (observed.file_has_failed and config.switch is not Switch.PAUSE)


def _kind(candidate: Candidate, observed: Observed, desired: Desired) -> RestartKind:
    is_target = candidate is desired.target
    on_disk = observed.is_on_disk(candidate) and not observed.file_is_unverified
    if is_target and desired.config.reverting:
        return RestartKind.NONE if on_disk else RestartKind.REVERT
    is_new = _is_new(candidate, observed, desired, on_disk)
    if on_disk:
        return RestartKind.IN_PLACE if is_new else RestartKind.NONE
    if must_replace_file(observed, desired.config) and not (is_new and is_target):
        return RestartKind.ROLLBACK
    if is_new and not _may_skip_canary(candidate, observed, desired):
        return RestartKind.CHANGE
    return RestartKind.REPAIR


def _is_new(candidate: Candidate, observed: Observed, desired: Desired, on_disk: bool) -> bool:
    """Whether going to this candidate is a change, and not a return to what the node had settled on."""
    if candidate.change:
        return not observed.has_passed(candidate) or candidate.change != desired.verified_change
    if candidate is not desired.target:
        return False  # the unpatched pod, as a fallback
    return not on_disk or bool(observed.state.applied_change)


def _may_skip_canary(candidate: Candidate, observed: Observed, desired: Desired) -> bool:
    """Whether these are the last verified patches, on the new image of an etcd or API server that is down.

    That happens in a kubeadm upgrade. A new image makes them a new change, but they count as a repair.
    They can't wait for a canary: an API server may need them to work at all, and the canary needs an API server.
    """
    if not desired.is_last_verified(candidate) or desired.config.approval_status(candidate) is ApprovalStatus.HALTED:
        return False
    return observed.is_down and is_one_node_at_a_time(observed.file.manifest)
