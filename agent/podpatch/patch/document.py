"""Loads patch files, in podpatch's own format or by kubeadm's convention, in the order in which they apply."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from podpatch.manifest.stamp import short_hash
from podpatch.manifest.yaml import Document, read_documents
from podpatch.patch import kubeadm
from podpatch.patch.lint import refuse_certain_conflicts, validate_patch
from podpatch.patch.model import API_VERSION, Patch
from podpatch.patch.schema import PATCH_KEYS, read_keys, read_operations
from podpatch.patch.source import Source
from podpatch.patch.value import Value

__all__ = ["Patch", "digest", "load_patches", "selects", "skipped_files"]

MAX_PATCHES = 1000


def load_patches(sources: Sequence[Source]) -> tuple[Patch, ...]:
    """Read the patches, and refuse whatever is wrong on every manifest and every node."""
    patches: list[Patch] = []
    empty = []
    for source in dict.fromkeys(sources):
        documents = read_documents(source.text, source.name)
        if not documents:
            empty.append(source)
        for position, document in enumerate(documents):
            if patch := _read_patch(source, position, document):
                patches.append(patch)
    kubeadm_folders = {PurePath(patch.source.name).parent for patch in patches if patch.kubeadm}
    for source in empty:
        if not kubeadm.may_be_empty(source.name, in_kubeadm_folder=PurePath(source.name).parent in kubeadm_folders):
            raise kubeadm.empty_file_refusal(source)
    if len(patches) > MAX_PATCHES:
        raise patches[MAX_PATCHES].refusal(f"there are more than {MAX_PATCHES} patches", "Join some of them.")
    for patch in patches:
        validate_patch(patch)
    ordered = _overridden_first(patches)
    refuse_certain_conflicts(ordered)
    return ordered


def skipped_files(sources: Sequence[Source], patches: Sequence[Patch]) -> tuple[str, ...]:
    """A note for each file that held no patch, as kubeadm's convention allows, with the reason."""
    used = {patch.source for patch in patches}
    notes = []
    for source in sources:
        if source not in used:
            name = kubeadm.read_name(source.name)
            reason = f"{name.target} is not a pod" if name and name.target in kubeadm.NOT_PODS else "it is empty"
            notes.append(f"{source.name}: skipped: {reason}")
    return tuple(notes)


def selects(patch: Patch, labels: Mapping[str, str] | None) -> bool:
    """Whether a patch is for a node with these labels. If the labels are unknown, every patch is."""
    return labels is None or patch.selector.matches(labels)


def digest(patches: Sequence[Patch]) -> str:
    """A hash of what the patches do. It is stored on nodes and in the Lease, so a patch's digest may never change."""
    return short_hash([_effect(patch) for patch in patches])


def _effect(patch: Patch) -> dict[str, object]:
    # Flags and files are lists, since their order matters. Unset keys are left out, so that new ones can be added.
    effect = {
        "pod": patch.pod,
        "kubeadm": patch.kubeadm,
        "container": patch.container,
        "program": patch.program,
        "versions": str(patch.versions or ""),
        "merge": patch.merge,
        "jsonPatch": patch.json_patch,
        "files": list(patch.files.items()),
        "fileModes": list(patch.file_modes.items()),
        "flags": [
            (name, {"keys": list(value.items())} if isinstance(value, Mapping) else value)
            for name, value in patch.flags.items()
        ],
        "flagItems": list(patch.items.items()),
        "mode": patch.mode,
        "health": patch.health,
    }
    return {key: value for key, value in effect.items() if value}


def _overridden_first(patches: Sequence[Patch]) -> tuple[Patch, ...]:
    """The order given, except that a patch comes after those that it overrides, so that it wins."""
    ordered: list[Patch] = []
    waiting: list[Patch] = []
    pending: dict[tuple[str, str], set[Patch]] = {}
    for patch in patches:
        pending.setdefault((patch.pod, patch.name), set()).add(patch)

    def is_ready(patch: Patch) -> bool:
        return not any(pending.get((patch.pod, name), set()) - {patch} for name in patch.overrides)

    for patch in patches:
        waiting.append(patch)
        while ready := next(filter(is_ready, waiting), None):
            waiting.remove(ready)
            pending[ready.pod, ready.name].remove(ready)
            ordered.append(ready)
    if waiting:
        names = " and ".join(dict.fromkeys(repr(patch.name) for patch in waiting))
        raise waiting[0].refusal(f"the overrides of {names} go in a circle", "Let only one win.", "overrides")
    return tuple(ordered)


def _read_patch(source: Source, position: int, document: Document) -> Patch | None:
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
