"""What podpatch adds to a pod: the revision annotation that hashes its content, and a handover's uid and nudge."""

import hashlib
import json
from typing import Any

from podpatch.manifest.pod import PodDict
from podpatch.names import NUDGE_ANNOTATION, REVISION_ANNOTATION


def short_hash(value: object) -> str:
    """Hashes are stored on nodes and in the Lease, so this may never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:12]


def annotations(pod: PodDict) -> dict[str, Any]:
    found = pod["metadata"].get("annotations")
    return found if isinstance(found, dict) else {}


def without_identity(pod: PodDict) -> PodDict:
    """The pod without its uid and our annotations: what two manifests share if they run the same thing."""
    metadata = {key: value for key, value in pod["metadata"].items() if key not in ("uid", "annotations")}
    ours = (REVISION_ANNOTATION, NUDGE_ANNOTATION)
    if others := {key: value for key, value in annotations(pod).items() if key not in ours}:
        metadata["annotations"] = others
    return {**pod, "metadata": metadata}


def with_identity_of(base: PodDict, pod: PodDict) -> PodDict:
    """Put back what `without_identity` takes from a provider's file: its own uid, and an empty `annotations`."""
    metadata = dict(pod["metadata"])
    for key, value in base["metadata"].items():
        if key == "uid" or (key == "annotations" and not value):
            metadata.setdefault(key, value)
    return {**pod, "metadata": metadata}


def content_hash(pod: PodDict) -> str:
    return short_hash(without_identity(pod))


def annotated_hash(pod: PodDict) -> str:
    """The hash that the pod says it has. An edit makes it differ from content_hash(pod); a provider's file has none."""
    return str(annotations(pod).get(REVISION_ANNOTATION) or "")


def with_content_hash(pod: PodDict) -> PodDict:
    stamped = {**annotations(pod), REVISION_ANNOTATION: content_hash(pod)}
    return {**pod, "metadata": {**pod["metadata"], "annotations": stamped}}


def uid(pod: PodDict) -> str:
    return str(pod["metadata"].get("uid") or "")
