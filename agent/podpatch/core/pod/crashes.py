"""What can be said of why a pod's process ended. podpatch sees the restart and the log, but no exit code."""

from collections.abc import Iterator

from podpatch.core.pod.changes import parse
from podpatch.core.pod.ids import ContentHash
from podpatch.core.pod.observed import LogTail
from podpatch.core.pod.state import PodState
from podpatch.manifest.pod import Manifest
from podpatch.patch.fields import get


def explain_crash(reason: str, state: PodState, content_hash: ContentHash, log: LogTail) -> str:
    if log.exit_line:
        return reason
    explained = f"{reason}: its process was killed, or ended with no error in its log"
    output = next((output for output in state.outputs if output.content_hash == content_hash), None)
    before = dict(_ways_to_be_killed(parse(state.base, state.file)))
    after = _ways_to_be_killed(parse(output.data, state.file)) if output else ()
    added = [words for words, value in after if before.get(words) != value]
    return f"{explained}, and the patches set {' and '.join(added)}" if added else explained


def _ways_to_be_killed(manifest: Manifest) -> Iterator[tuple[str, object]]:
    spec = manifest.pod["spec"]
    if limit := get(spec, "resources", "limits", "memory"):
        yield f"a memory limit of {limit} on the pod", limit
    for container in spec["containers"]:
        if limit := get(container, "resources", "limits", "memory"):
            yield f"a memory limit of {limit} on {container.get('name')}", limit
        for name in ("livenessProbe", "startupProbe"):
            if probe := container.get(name):
                yield f"the {name} of {container.get('name')}", probe
