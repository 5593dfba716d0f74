"""Which pod and which container a patch means."""

from collections.abc import Iterable
from typing import Any

from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.pod import PodDict
from podpatch.patch.fields import get, mappings
from podpatch.patch.flags import read_flags
from podpatch.patch.model import Patch

CONTAINER_LISTS = ("containers", "initContainers")


def is_named(pod: PodDict, name: str) -> bool:
    """Whether this is the static pod `name`, or its mirror pod `name-NODE`, even with spec.nodeName removed."""
    own: str = pod["metadata"]["name"]
    if own == name or not own.startswith(f"{name}-"):
        return own == name
    if (without_node := static_name(pod)) != own:
        return without_node == name
    # With the node's name gone, a container or a label still tells kube-proxy-NODE from kube-proxy-helper.
    hints = [container.get("name") for container in mappings(pod, "spec", "containers")]
    hints += [get(pod, "metadata", "labels", key) for key in ("component", "k8s-app", "app")]
    prefixes = [hint for hint in hints if isinstance(hint, str) and f"{own}-".startswith(f"{hint}-")]
    return max(prefixes, key=len) == name if prefixes else is_mirror(pod)


def static_name(pod: PodDict) -> str:
    """The pod's name in its file on the node, as far as a mirror pod says which node it is from."""
    own: str = pod["metadata"]["name"]
    return next((own.removesuffix(f"-{node}") for node in _nodes(pod) if own.endswith(f"-{node}")), own)


def is_mirror(pod: PodDict) -> bool:
    """Whether the pod shows that it came from the API server."""
    return bool(_nodes(pod) or pod.get("status") or get(pod, "metadata", "annotations", "kubernetes.io/config.source"))


def container_at(pod: PodDict, patch: Patch) -> tuple[str, int]:
    """The list under `spec`, and the index in it, of the container that takes the patch's flags and files."""
    places = {
        str(container.get("name")): (kind, index)
        for kind in reversed(CONTAINER_LISTS)
        for index, container in enumerate(mappings(pod, "spec", kind))
    }
    if not patch.container and len(pod["spec"]["containers"]) == 1:
        return "containers", 0
    if (patch.container or patch.pod) in places:
        return places[patch.container or patch.pod]
    names = ", ".join(map(repr, places))
    if patch.container:
        fix = did_you_mean(patch.container, places) or f"It has {names}."
        raise patch.refusal(f"the pod {patch.pod} has no container {patch.container!r}", fix, "container")
    raise patch.refusal(f"the pod {patch.pod} has several containers", f"Add 'container:' with one of {names}.", "pod")


def with_container(pod: PodDict, at: tuple[str, int], container: dict[str, Any]) -> PodDict:
    kind, index = at
    containers = list(pod["spec"][kind])
    containers[index] = container
    return {**pod, "spec": {**pod["spec"], kind: containers}}


def all_containers(pod: PodDict) -> dict[str, dict[str, Any]]:
    return {
        str(container.get("name")): container for kind in CONTAINER_LISTS for container in mappings(pod, "spec", kind)
    }


def mounts_by_path(container: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {str(mount.get("mountPath")).rstrip("/"): mount for mount in mappings(container, "volumeMounts")}


def mount_holding(mounts: dict[str, dict[str, Any]], path: str) -> dict[str, Any]:
    """The innermost volume mount at or above a path in the container. Empty if there is none."""
    while path and path not in mounts:
        path = path.rpartition("/")[0]
    return mounts.get(path, {})


def flags_of(container: dict[str, Any] | None, program: str | None = None) -> dict[str, list[str]] | None:
    """None if there is no container, or if its command can't be parsed."""
    try:
        return None if container is None else read_flags(container, program)
    except Refusal:
        return None


def program_for(container: str, patches: Iterable[Patch]) -> str | None:
    return next((patch.program for patch in patches if patch.program and patch.container in ("", container)), None)


def image_for(pod: PodDict, patch: Patch) -> str:
    """The image whose tag `versions` is compared with: that of the patch's container, else of the pod's first."""
    containers = all_containers(pod)
    container = containers.get(patch.container) or containers.get(patch.pod) or pod["spec"]["containers"][0]
    return str(get(container, "image") or "")


def _nodes(pod: PodDict) -> list[str]:
    owners = [
        owner.get("name") for owner in mappings(pod, "metadata", "ownerReferences") if owner.get("kind") == "Node"
    ]
    return [str(node).lower() for node in (get(pod, "spec", "nodeName"), *owners) if node]
