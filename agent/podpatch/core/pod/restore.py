"""A handover back to the provider's exact bytes, to which podpatch can't add a uid of its own.

The kubelet always derives the same uid from the provider's file, and that uid is in the name of the pod's log folder.
So podpatch nudges the provider's pod with that uid set, and once it runs, writes the exact bytes. The kubelet sees the
same pod, and leaves the process alone. If the uid was wrong, the pod restarts once more, with the kubelet's usual gap.
"""

import re

from msgspec.structs import replace

from podpatch.core.pod import base
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.ids import Uid
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.phases import Attempt, Checking, Purpose, Starting
from podpatch.core.pod.state import PodState

# A pod that has only just started runs on for about 2 s after a write, so only a longer soak shows that it has stayed.
SOAK_SECONDS = 4

_DERIVED_UID = re.compile("[0-9a-f]+")  # podpatch's own have dashes


def with_provider_uid(observed: Observed) -> PodState:
    """Note the uid of the provider's pod, just before podpatch replaces it."""
    file, state = observed.file, observed.state
    derived = [instance for instance in observed.instances if instance.started and _DERIVED_UID.fullmatch(instance.uid)]
    if base.is_output(file, state) or not derived:
        return state
    # An instance that is older than the file may belong to an earlier version of it.
    if derived[0].logged >= file.modified or (not state.outputs and len(derived) == 1):
        return replace(state, provider_uid=(file.content_hash, derived[0].uid))
    return state


def first_phase(attempt: Attempt, candidate: Candidate, observed: Observed) -> Starting | Checking:
    """Starting if a handover is possible and needed. Checking if the exact bytes are to be written at once."""
    file, state = observed.file, observed.state
    content_hash, derived = state.provider_uid or ("", Uid(""))
    uid = attempt.uid or (derived if content_hash == candidate.content_hash else Uid(""))
    can_hand_over = uid and (file.uid == uid or base.has_generated_uid(file, state))
    if not can_hand_over:
        return Checking(attempt, attempt.began)
    attempt = replace(attempt, uid=uid, soak=max(attempt.soak, SOAK_SECONDS))
    if file.uid == uid and file.content_hash == candidate.content_hash:
        # A reboot has interrupted the handover, so whatever has started since is the provider's pod.
        return Checking(replace(attempt, began=0, logged_before=0), attempt.began)
    if file.uid == uid:
        return Checking(attempt, attempt.began)
    logged = max((instance.logged for instance in observed.instances if instance.uid != file.uid), default=0)
    return Starting(replace(attempt, logged_before=logged))


def is_handover(attempt: Attempt) -> bool:
    return attempt.purpose is Purpose.RESTORE and attempt.logged_before is not None


def has_exact_bytes(attempt: Attempt, observed: Observed) -> bool:
    """Whether the handover has made its last write, after which the file no longer has the attempt's uid."""
    file = observed.file
    return (
        is_handover(attempt) and file.content_hash == attempt.content_hash and not base.is_output(file, observed.state)
    )
