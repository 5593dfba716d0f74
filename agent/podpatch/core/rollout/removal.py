"""The order by which the chart's pre-delete hook has every node reverted.

It is kept apart from the operator's stops, so it replaces none of them. It names one DaemonSet, so it ends with that
one, even if the hook is killed and the Lease stays.
"""

import msgspec
from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.annotations import VERSION, Annotations, Time, decode_versioned
from podpatch.core.rollout.stops import AnnotationPatch, Pause, Stops
from podpatch.names import REMOVAL_ANNOTATION

NO_REMOVAL: AnnotationPatch = {REMOVAL_ANNOTATION: None}


class Removal(Struct, frozen=True, kw_only=True):
    daemonset_uid: str
    at: Time
    all_reverted: bool = False  # the hook has read every report, so each agent now takes its own off its Node

    @property
    def stops(self) -> Stops:
        return Stops(switch=Switch.UNINSTALL, pause=Pause(by="helm uninstall", at=self.at))


def read_removal(lease: Annotations, daemonset_uid: str) -> Removal | None:
    """None unless it is meant for this DaemonSet."""
    try:
        removal = msgspec.convert(decode_versioned(lease.get(REMOVAL_ANNOTATION)), Removal)
    except msgspec.ValidationError:
        return None
    return removal if removal.daemonset_uid == daemonset_uid else None


def removal_patch(removal: Removal) -> AnnotationPatch:
    return {REMOVAL_ANNOTATION: msgspec.json.encode({"version": VERSION, **msgspec.to_builtins(removal)}).decode()}
