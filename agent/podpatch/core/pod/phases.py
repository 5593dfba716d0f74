"""The phases of the state machine. docs/concepts.md has the diagram, and transitions.py the rules.

Idle, Starting, Checking and Soaking are stored in the node's state. Verified, Failed and Inconclusive end an attempt,
and are acted on in the same pass. Times are seconds since boot, so a clock that jumps can't move a deadline.
"""

from enum import StrEnum

from msgspec import Struct, field

from podpatch.core.network import ServicePort
from podpatch.core.pod.ids import CandidateKey, ChangeKey, ContentHash, Uid
from podpatch.core.report import Outcome


class Purpose(StrEnum):
    CHANGE = "change"
    REPAIR = "repair"  # of drift
    ROLLBACK = "rollback"
    RESTORE = "restore"  # the base's exact bytes
    EDIT = "edit"  # a new uid for a hand edit, which would otherwise restart nothing
    CONFIRM = "confirm"  # nothing is written: the file is right, but its pod has not been seen to work


class Attempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One try at running one version of the manifest."""

    purpose: Purpose
    key: CandidateKey  # empty if the manifest is not one of the candidates, as after a hand edit
    change: ChangeKey
    content_hash: ContentHash = field(name="revision")
    uid: Uid  # as in the file
    new_uid: bool  # podpatch generated it, so it identifies the new instance exactly
    previous: bytes  # the manifest that the kubelet ran before
    boot: str
    began: float
    timeout: float
    soak: float
    checks: tuple[str, ...] = ()  # the patches' own
    passed_before: tuple[str, ...] = ()  # those of them that the canary saw pass on the old pod
    failure_threshold: int = 3
    baseline: frozenset[str] = frozenset()  # the old instance's ProbeResult.abilities, which the new one must have
    # Set only in a handover to the provider's pod, whose uid may have old logs. Only a later log is the new instance's.
    logged_before: float | None = None
    worked_before: bool = False  # on this node
    passed_elsewhere: bool = False  # on the canary, and not yet on this node
    unhealthy_before: bool = False  # the pod did not work before the write, so a failure is inconclusive
    api_outage: bool = False  # the API server was unreachable at some point since `began`
    on_trial: bool = False  # the patches are new, so this attempt judges them. Otherwise only the built-in check counts
    services: tuple[ServicePort, ...] = ()  # those that took a connection through the old instance, on a canary
    cluster_cidr: str | None = None  # the old instance's ProbeResult.cluster_cidr. None: the new one's is not checked
    pod_cidrs: tuple[str, ...] = ()  # the Node's
    restarts: int = 0  # the instance's restart count after the one restart that is forgiven, if that has happened


class _Phase(Struct, frozen=True, tag=True):
    pass


class Idle(_Phase, frozen=True):
    """No attempt is under way."""


class Starting(_Phase, frozen=True):
    """The manifest is written, and the kubelet has not started the new instance yet."""

    attempt: Attempt
    old_stopped: float | None = None  # when the old instance stopped, or will have; None while it still answers


class Checking(_Phase, frozen=True):
    """The new instance has started, and has not passed its checks yet."""

    attempt: Attempt
    since: float


class Soaking(_Phase, frozen=True):
    """The checks have passed, and must keep passing."""

    attempt: Attempt
    since: float
    restarts: int  # any more than this is a crash


class Verified(_Phase, frozen=True):
    proof: str  # what the checks found
    open_services: frozenset[ServicePort] = frozenset()


class Failed(_Phase, frozen=True):
    outcome: Outcome
    reason: str
    lost_services: tuple[ServicePort, ...] = ()


class Inconclusive(_Phase, frozen=True):
    """No verdict on the change, which is tried again later."""

    reason: str
    roll_back: Failed | None = None  # the failure to roll back from. None: the manifest has worked before, and stays


ActivePhase = Starting | Checking | Soaking
FinalPhase = Verified | Failed | Inconclusive
