"""From one YAML document to a Patch, in podpatch's own format or by kubeadm's convention."""

from pathlib import PurePath
from typing import Any

from podpatch.manifest.yaml import Document
from podpatch.patch import kubeadm
from podpatch.patch.model import API_VERSION, Patch
from podpatch.patch.schema import PATCH_KEYS, read_keys, read_operations
from podpatch.patch.source import Source
from podpatch.patch.value import Value


def read_patch(source: Source, position: int, document: Document) -> Patch | None:
    """None for a kubeadm patch whose target is not a pod."""
    root, name = Value(source.name, document, (), document.raw_value), PurePath(source.name).stem
    fields = document.value if isinstance(document.value, dict) else {}
    if fields.get("apiVersion") == API_VERSION:
        attributes: dict[str, Any] = {"name": name} | read_keys(root, PATCH_KEYS)
        if "pod" not in attributes:
            raise root.refusal("the patch names no pod", "Add a line such as 'pod: kube-proxy'.", "pod")
        files = attributes.get("files", {})
        attributes["files"] = {path: file["text"] for path, file in files.items()}
        attributes["file_modes"] = {path: file["mode"] for path, file in files.items() if "mode" in file}
        return Patch(source=source, position=position, document=document, **attributes)

    file = kubeadm.read_name(source.name)
    if file and file.target in kubeadm.NOT_PODS:
        return None
    if "podpatch" in str(fields.get("apiVersion")).lower() or fields.keys() & {"pod", "flags", "merge"}:
        found = f"its apiVersion is {fields['apiVersion']!r}" if "apiVersion" in fields else "it has no apiVersion"
        raise root.refusal(f"this is not a patch: {found}", f"Write 'apiVersion: {API_VERSION}'.", "apiVersion")
    if fields.get("kind") and (file is None or fields["kind"] != "Pod"):
        fix = f"-p takes a file with 'apiVersion: {API_VERSION}', a kubeadm patch, or podpatch's DaemonSet or values."
        raise root.refusal(f"this is a {str(fields['kind'])!r} object, not a patch", fix, "kind")
    if file is None:
        fix = f"Begin it with 'apiVersion: {API_VERSION}', or name the file as in kube-apiserver+json.yaml."
        raise root.refusal("this is neither a podpatch patch nor named as one of kubeadm's", fix)
    kind = "strategic" if file.kind is None else file.kind
    if kind not in kubeadm.KINDS:
        raise root.refusal(f"{kind!r} in the file's name is not a kind of patch", "Use +strategic, +merge or +json.")
    if kind == "json":
        return Patch(name, file.target, source, position, document, kind, json_patch=root.read(read_operations))
    if not isinstance(document.value, dict):
        raise root.refusal(f"a {kind} patch must be a mapping", "End a JSON Patch's file name in +json.yaml.")
    return Patch(name, file.target, source, position, document, kind, merge=document.value)
