"""Loads patch files into patches, in the order in which they apply."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from podpatch.manifest.stamp import short_hash
from podpatch.manifest.yaml import read_documents
from podpatch.patch import kubeadm
from podpatch.patch.lint import refuse_certain_conflicts, validate_patch
from podpatch.patch.model import Patch
from podpatch.patch.reading import read_patch
from podpatch.patch.source import Source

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
        patches += filter(None, (read_patch(source, *numbered) for numbered in enumerate(documents)))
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
    names = [(source.name, kubeadm.read_name(source.name)) for source in sources if source not in used]
    return tuple(
        f"{file}: skipped: "
        + (f"{name.target} is not a pod" if name and name.target in kubeadm.NOT_PODS else "it is empty")
        for file, name in names
    )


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
            (name, {"keys": list(v.items())} if isinstance(v, Mapping) else v) for name, v in patch.flags.items()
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
