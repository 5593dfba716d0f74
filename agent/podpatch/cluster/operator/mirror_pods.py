"""Static pods rebuilt from their mirror pods, for a cluster that has no agents to read the files on its nodes."""

from collections.abc import Iterator
from typing import Any

from podpatch.cluster.transport.api import Api
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.splice import rewrite
from podpatch.patch.target import static_name

SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
_KUBELET_ANNOTATIONS = "kubernetes.io/config."
MIRROR_ANNOTATION = f"{_KUBELET_ANNOTATIONS}mirror"
# The YAML writer edits a file that exists, and takes its style from it.
_TEMPLATE = b"apiVersion: v1\nkind: Pod\nmetadata:\n  name: x\nspec:\n  containers:\n  - name: x\n"


def mirror_manifests(api: Api, node: str = "") -> Iterator[tuple[str, str, bytes]]:
    """The node's name, the pod's name and the manifest of each static pod in kube-system, on one node or on all."""
    template = read_manifest(_TEMPLATE, "mirror pod")
    written: dict[str, bytes] = {}  # most nodes have the same pods, and YAML is slow to write
    for mirror in api.list(SYSTEM_PODS, query={"fieldSelector": f"spec.nodeName={node}"} if node else None):
        if MIRROR_ANNOTATION in mirror["metadata"].get("annotations", {}):
            pod = _static_pod(mirror)
            if repr(pod) not in written:
                written[repr(pod)] = rewrite(template, pod).data
            yield mirror["spec"]["nodeName"], pod["metadata"]["name"], written[repr(pod)]


def _static_pod(mirror: dict[str, Any]) -> dict[str, Any]:
    """Without what the kubelet and the API server add to each copy."""
    metadata = mirror["metadata"]
    annotations = {
        key: value for key, value in metadata["annotations"].items() if not key.startswith(_KUBELET_ANNOTATIONS)
    }
    kept = {"namespace": metadata["namespace"], "labels": metadata.get("labels"), "annotations": annotations}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": static_name(mirror), **{key: value for key, value in kept.items() if value}},
        "spec": {key: value for key, value in mirror["spec"].items() if key != "nodeName"},
    }
