"""Applying patches to a pod, one part at a time. Each step is kept, so that an error can be traced to its line."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import Path
from podpatch.manifest.pod import Pod
from podpatch.manifest.stamp import annotations
from podpatch.manifest.strategic import BadMerge, strategic_merge
from podpatch.patch.fields import Address, find, get, mappings
from podpatch.patch.files import with_files
from podpatch.patch.flags import edit_flags
from podpatch.patch.merges import appends_already_made, apply_operation, json_merge, with_kubeadm_replace
from podpatch.patch.model import Patch
from podpatch.patch.target import CONTAINER_LISTS, container_at, with_container

IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"), ("metadata", "uid"))
IDENTITY_FIX = "A patch changes a pod; it can't turn it into another pod."
OWN_PREFIX = "podpatch/"


class Step(NamedTuple):
    patch: Patch
    key: Path  # the part of the patch: ("merge",), ("jsonPatch", index), ("files",) or ("flags",)
    before: Pod
    after: Pod
    container: str = ""  # for files and flags

    def key_for(self, address: Address) -> Path:
        """The key of the patch that is nearest to a field."""
        return ("merge", *find(self.patch.merge, address)[0]) if self.key == ("merge",) else self.key

    def key_for_flag(self, name: str) -> Path:
        if self.key == ("merge",):
            for kind in CONTAINER_LISTS:
                for index, container in enumerate(mappings(self.patch.merge, "spec", kind)):
                    for words in ("command", "args"):
                        if words in container:
                            return ("merge", "spec", kind, index, words)
        return (self.key == ("flags",) and self.patch.flag_key(name)) or self.key


def apply_patches(base: Pod, patches: Sequence[Patch]) -> list[Step]:
    steps: list[Step] = []
    for patch in patches:
        steps += _steps(base, steps[-1].after if steps else base, patch)
    return steps


def last_to_change(steps: Sequence[Step], view: Callable[[Pod], object]) -> Step:
    """The last step that changed what `view` returns for the pod."""
    result = view(steps[-1].after)
    return next((step for step in reversed(steps) if view(step.before) != result), steps[-1])


def merged(pod: Pod, patch: Patch) -> Pod:
    try:
        return (json_merge if patch.kubeadm == "merge" else strategic_merge)(pod, patch.merge)
    except BadMerge as error:
        raise patch.refusal(error.cause, error.fix, "merge", *error.path) from None


def _steps(base: Pod, pod: Pod, patch: Patch) -> Iterator[Step]:
    if patch.merge:
        yield (step := _checked(Step(patch, ("merge",), pod, merged(pod, patch))))
        pod = step.after
    made = appends_already_made(base, patch.json_patch) if patch.kubeadm else set()
    for index, operation in enumerate(patch.json_patch):
        if index not in made:
            try:
                changed = apply_operation(pod, with_kubeadm_replace(pod, operation) if patch.kubeadm else operation)
            except Refusal as refusal:
                raise patch.refusal(refusal.cause, refusal.fix, "jsonPatch", index) from None
            yield (step := _checked(Step(patch, ("jsonPatch", index), pod, changed)))
            pod = step.after
    if not (patch.files or patch.flags or patch.items or patch.container):
        return
    kind, index = at = container_at(pod, patch)
    name = str(pod["spec"][kind][index].get("name"))
    if patch.files:
        yield (step := Step(patch, ("files",), pod, with_files(pod, at, patch.files), name))
        pod = step.after
    if patch.flags or patch.items:
        yield Step(patch, ("flags",), pod, with_container(pod, at, _with_flags(pod["spec"][kind][index], patch)), name)


def _with_flags(container: dict[str, Any], patch: Patch) -> dict[str, Any]:
    try:
        return edit_flags(container, patch.flags, patch.items, patch.program)
    except Refusal as refusal:
        key: Path = ("flags" if patch.flags else "flagItems",)
        for name in (*patch.flags, *patch.items):  # find the flag that causes it, for its line
            flags = {name: patch.flags[name]} if name in patch.flags else {}
            try:
                edit_flags(container, flags, {} if flags else {name: patch.items[name]}, patch.program)
            except Refusal as alone:
                if alone.cause == refusal.cause:
                    key = patch.flag_key(name)
                    break
        raise patch.refusal(refusal.cause, refusal.fix, *key) from None


def _checked(step: Step) -> Step:
    """Refuse a step after which this is no longer the same pod, or has no containers for the next step to patch."""
    patch, before, after = step.patch, step.before, step.after
    if get(after, "metadata", "name") == patch.pod:  # kubeadm's patches often name the pod, whose mirror this may be
        after = {**after, "metadata": {**after["metadata"], "name": before["metadata"]["name"]}}
    for address in IDENTITY:
        if get(after, *address) != get(before, *address):
            raise patch.refusal(f"a patch can't change {'.'.join(address)}", IDENTITY_FIX, *step.key_for(address))
    old, new = annotations(before), annotations(after)
    for key in (*old, *new):
        if key.startswith(OWN_PREFIX) and old.get(key) != new.get(key):
            where = step.key_for(("metadata", "annotations", key))
            raise patch.refusal(f"the annotation {key!r} is podpatch's own", "Leave it alone.", *where)
    if not get(after, "spec", "containers"):
        raise patch.refusal("the pod is left with no container", "Keep one.", *step.key_for(("spec", "containers")))
    for kind in CONTAINER_LISTS:
        if (after["spec"].get(kind) or []) != mappings(after, "spec", kind):
            cause = f"spec.{kind} must be a list of mappings"
            raise patch.refusal(cause, "Begin each with '- name: '.", *step.key_for(("spec", kind)))
    return step._replace(after=after)
