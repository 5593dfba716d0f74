"""The manifest during a handover: it has a uid that was never used, and an annotation that keeps changing (the nudge).

The kubelet starts a replacement only once the old pod has ended, and if it looks too early it backs off for 10 to 15
seconds, unless the pod is updated. With a pinned uid a changed annotation is such an update, and restarts nothing.
"""

from functools import lru_cache

from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest
from podpatch.manifest.splice import rewrite
from podpatch.names import NUDGE_ANNOTATION, REVISION_ANNOTATION

UID_COMMENT = "set by podpatch: delete this line when you edit by hand, or the pod may not restart"

# Placeholders, shaped like the real values so that YAML needs the same quotes for them.
_SOME_UID = "7f3d9c1e-5b2a-4e8f-9d6c-0a1b2c3d4e5f"
_SOME_NUDGE = "t7f3d9c1e5b2a"


def with_uid(manifest: Manifest, uid: str, nudge_at: float | None = None, *, stamped: bool = True) -> bytes:
    """The manifest's bytes with this uid and, while the new pod has not started, a nudge that differs with time."""
    nudge = "" if nudge_at is None else f"t{nudge_at * 1000:.0f}"
    # Splicing takes far longer than the rest of a repair, so it is done once, and only the values are swapped.
    template = _spliced(manifest, _SOME_UID, nudge and _SOME_NUDGE, stamped)
    if template.count(_SOME_UID.encode()) != 1:  # as in UTF-16
        return _spliced(manifest, uid, nudge, stamped)
    return template.replace(_SOME_UID.encode(), uid.encode()).replace(_SOME_NUDGE.encode(), nudge.encode())


def is_nudged(manifest: Manifest) -> bool:
    return NUDGE_ANNOTATION in stamp.annotations(manifest.pod)


@lru_cache(maxsize=8)
def _spliced(manifest: Manifest, uid: str, nudge: str, stamped: bool) -> bytes:
    pod = stamp.with_content_hash(stamp.without_identity(manifest.pod))
    if not stamped:  # the mirror pod keeps its first annotations, so the provider's pod would look patched
        del pod["metadata"]["annotations"][REVISION_ANNOTATION]
    pod["metadata"]["uid"] = uid
    if nudge:
        pod["metadata"]["annotations"][NUDGE_ANNOTATION] = nudge
    return rewrite(manifest, pod, {("metadata", "uid"): UID_COMMENT}).data
