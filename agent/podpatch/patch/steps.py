"""Applying patches to a pod, one section at a time. Each step is kept, so that an error can be traced to its line."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import FieldPath, changed_keys
from podpatch.manifest.pod import PodDict
from podpatch.manifest.stamp import annotations
from podpatch.manifest.strategic import BadMerge, strategic_merge
from podpatch.patch.fields import FieldAddress, find, get, mappings, value_at
from podpatch.patch.files import with_files
from podpatch.patch.flags import edit_flags
from podpatch.patch.merges import appends_already_present, apply_operations, json_merge
from podpatch.patch.model import Patch
from podpatch.patch.target import CONTAINER_LISTS, all_containers, container_at, flags_of, with_container
from podpatch.programs.command.words import COMMAND_FIELDS

IDENTITY_FIELDS = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"), ("metadata", "uid"))
IDENTITY_FIX = "A patch changes a pod; it can't turn it into another pod."
OWN_ANNOTATION_PREFIX = "podpatch/"


class Step(NamedTuple):
    """One section of one patch, with the pod before and after it was applied."""

    patch: Patch
    path: FieldPath  # in the patch: ("merge",), ("jsonPatch",), ("jsonPatch", index), ("files",) or ("flags",)
    before: PodDict
    after: PodDict
    container: str = ""  # for files and flags
    operations: tuple[int, ...] = ()  # for a whole jsonPatch, the indexes of those that were applied

    def path_for_field(self, address: FieldAddress) -> FieldPath:
        """The path in the patch that an error about this field of the pod should point to."""
        if self.path == ("merge",):
            return path_in_merge(self.patch, address)
        return last_to_change([self], partial(value_at, address=address)).path

    def path_for_flag(self, name: str) -> FieldPath:
        if self.path == ("merge",):
            for kind in CONTAINER_LISTS:
                for index, container in enumerate(mappings(self.patch.merge, "spec", kind)):
                    for words in COMMAND_FIELDS:
                        if words in container:
                            return ("merge", "spec", kind, index, words)
        if self.path == ("flags",):
            return self.patch.flag_path(name) or self.path
        return last_to_change([self], partial(_flag_in_each_container, name, self.patch.program)).path


def path_in_merge(patch: Patch, address: FieldAddress) -> FieldPath:
    return ("merge", *find(patch.merge, address)[0])


def apply_patches(base: PodDict, patches: Sequence[Patch]) -> list[Step]:
    steps: list[Step] = []
    for patch in patches:
        steps += _steps(base, steps[-1].after if steps else base, patch)
    return steps


def last_to_change(steps: Sequence[Step], view: Callable[[PodDict], object]) -> Step:
    """The last step that changed what `view` returns for the pod."""
    result = view(steps[-1].after)
    step = next((step for step in reversed(steps) if view(step.before) != result), steps[-1])
    return _first_operation_with(step, lambda pod: not _forbidden_change(step.before, pod) and view(pod) == result)


def _first_operation_with(step: Step, has_effect: Callable[[PodDict], bool]) -> Step:
    """Narrows a jsonPatch step to the operation after which `has_effect` is true. Any other step is returned as it is.

    It is searched for only when a message needs its line, since keeping the pod after each one takes quadratic time.
    """
    if not step.operations:
        return step

    def after(count: int) -> Any:
        return _with_operations(step.before, step.patch, step.operations[:count])

    at = bisect_left(range(1, len(step.operations)), True, key=lambda count: has_effect(after(count)))
    return Step(step.patch, ("jsonPatch", step.operations[at]), after(at), after(at + 1))


def _flag_in_each_container(name: str, program: str | None, pod: PodDict) -> object:
    return [(flags_of(container, program) or {}).get(name) for container in all_containers(pod).values()]


def merged(pod: PodDict, patch: Patch) -> PodDict:
    try:
        return (json_merge if patch.kubeadm == "merge" else strategic_merge)(pod, patch.merge)
    except BadMerge as error:
        raise patch.refusal(error.cause, error.fix, "merge", *error.path) from None


def _steps(base: PodDict, pod: PodDict, patch: Patch) -> Iterator[Step]:
    if patch.merge:
        after = _with_name_of(pod, merged(pod, patch), patch)
        yield _checked(Step(patch, ("merge",), pod, after))
        pod = after
    present = appends_already_present(base, patch.json_patch) if patch.kubeadm else set()
    if indexes := tuple(index for index in range(len(patch.json_patch)) if index not in present):
        after = _with_operations(pod, patch, indexes)
        yield _checked(Step(patch, ("jsonPatch",), pod, after, operations=indexes))
        pod = after
    if not (patch.files or patch.flags or patch.items or patch.container):
        return
    kind, index = at = container_at(pod, patch)
    name = str(pod["spec"][kind][index].get("name"))
    if patch.files:
        after = with_files(pod, at, patch.files, patch.file_modes)
        yield Step(patch, ("files",), pod, after, name)
        pod = after
    if patch.flags or patch.items:
        yield Step(patch, ("flags",), pod, with_container(pod, at, _with_flags(pod["spec"][kind][index], patch)), name)


def _with_operations(pod: PodDict, patch: Patch, indexes: Sequence[int]) -> Any:
    try:
        changed = apply_operations(
            pod, {index: patch.json_patch[index] for index in indexes}, kubeadm=bool(patch.kubeadm)
        )
    except BadMerge as error:
        raise patch.refusal(error.cause, error.fix, "jsonPatch", *error.path) from None
    return _with_name_of(pod, changed, patch)


def _with_name_of(before: PodDict, after: Any, patch: Patch) -> Any:
    """kubeadm's patches often repeat the pod's name, which must not rename a mirror pod."""
    if get(after, "metadata", "name") != patch.pod:
        return after
    return {**after, "metadata": {**after["metadata"], "name": before["metadata"]["name"]}}


def _with_flags(container: dict[str, Any], patch: Patch) -> dict[str, Any]:
    try:
        return edit_flags(container, patch.flags, patch.items, patch.program)
    except Refusal as refusal:
        path: FieldPath = ("flags" if patch.flags else "flagItems",)
        for name in (*patch.flags, *patch.items):  # find the flag that causes it, for its line
            flags = {name: patch.flags[name]} if name in patch.flags else {}
            try:
                edit_flags(container, flags, {} if flags else {name: patch.items[name]}, patch.program)
            except Refusal as alone:
                if alone.cause == refusal.cause:
                    path = patch.flag_path(name)
                    break
        raise patch.refusal(refusal.cause, refusal.fix, *path) from None


def _checked(step: Step) -> Step:
    if forbidden := _forbidden_change(step.before, step.after):
        cause, fix, address = forbidden
        step = _first_operation_with(step, lambda pod: _forbidden_change(step.before, pod) == forbidden)
        raise step.patch.refusal(cause, fix, *(step.path_for_field(address) if step.path == ("merge",) else step.path))
    return step


def _forbidden_change(before: PodDict, after: PodDict) -> tuple[str, str, FieldAddress] | None:
    """The cause, fix and field, if a step changed what no patch may, or left no valid list of containers."""
    for address in IDENTITY_FIELDS:
        if get(after, *address) != get(before, *address):
            return f"a patch can't change {'.'.join(address)}", IDENTITY_FIX, address
    for key in changed_keys(annotations(before), annotations(after)):
        if key.startswith(OWN_ANNOTATION_PREFIX):
            return f"the annotation {key!r} is podpatch's own", "Leave it alone.", ("metadata", "annotations", key)
    if not get(after, "spec", "containers"):
        return "the pod is left with no container", "Keep one.", ("spec", "containers")
    for kind in CONTAINER_LISTS:
        if (after["spec"].get(kind) or []) != mappings(after, "spec", kind):
            return f"spec.{kind} must be a list of mappings", "Begin each with '- name: '.", ("spec", kind)
    return None
