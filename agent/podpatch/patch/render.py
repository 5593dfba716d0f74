"""The manifest as a pure function of the provider's file and the patches. `diff`, `render` and the agent share it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import FieldPath, same
from podpatch.manifest.pod import Manifest
from podpatch.manifest.splice import rewrite
from podpatch.manifest.stamp import with_content_hash
from podpatch.manifest.validate import shape_problems
from podpatch.patch.conflicts import applied_settings, conflicts, mode_setting
from podpatch.patch.document import selects
from podpatch.patch.health import Health, combined_health
from podpatch.patch.model import Patch
from podpatch.patch.steps import Step, apply_patches
from podpatch.patch.target import image_for, is_named
from podpatch.patch.validate import validate_steps
from podpatch.patch.versions import Version, dotted
from podpatch.programs.images import image_version


class Rendered(NamedTuple):
    manifest: Manifest
    mode: int | None  # None: as the file has it
    health: Health
    applied: tuple[Patch, ...]
    skipped: tuple[tuple[Patch, str], ...]  # patches for this pod, each with the reason
    warnings: tuple[str, ...]


def render(
    base: Manifest, patches: Sequence[Patch], labels: Mapping[str, str] | None = None, *, version: Version | None = None
) -> Rendered:
    """Apply the patches for this pod, all or none. `version` overrides that in the image's tag.

    An unchanged pod gives `base` itself; a changed one carries its revision.
    """
    reasons = [
        (patch, _why_skipped(base, patch, labels, version)) for patch in patches if is_named(base.pod, patch.pod)
    ]
    applied = tuple(patch for patch, reason in reasons if not reason)
    try:
        manifest, warnings = _patched(base, applied, labels, version) if applied else (base, ())
    except Refusal as refusal:
        raise _likelier_cause(base, applied, version, refusal.file) or refusal from None
    mode = next((patch.mode for patch in reversed(applied) if patch.mode is not None), None)
    skipped = tuple((patch, reason) for patch, reason in reasons if reason)
    return Rendered(manifest, mode, combined_health(applied), applied, skipped, warnings)


def _patched(
    base: Manifest, patches: Sequence[Patch], labels: Mapping[str, str] | None, version: Version | None
) -> tuple[Manifest, tuple[str, ...]]:
    steps = apply_patches(base.pod, patches)
    if len(patches) > 1:
        _refuse_conflicts(patches, steps, labels)
    pod = steps[-1].after if steps else base.pod
    warnings = validate_steps(steps, version) if steps else ()
    faults = _type_errors(base)
    if faults and any(not problem.unknown_field for problem in shape_problems(pod)):  # the patches did not mend them
        warnings += tuple(str(refusal) for _, refusal in faults)
    manifest = base if same(pod, base.pod) else _rewritten(base, steps[-1])
    return manifest, warnings


def _type_errors(base: Manifest) -> list[tuple[FieldPath, Refusal]]:
    """Values of the wrong type in the provider's file itself. For one of them the kubelet ignores the whole file."""
    errors = []
    for path, cause, fix, unknown_field in shape_problems(base.pod):
        if not unknown_field:
            if base.document.ends_in_colon(*path):
                cause, fix = "this item ends in a colon, so YAML reads it as a mapping", "Put it in quotes."
            cause = f"the kubelet can't read this manifest: {cause}"
            errors.append((path, Refusal(cause, fix, file=base.file, line=base.document.line(*path))))
    return errors


def _likelier_cause(base: Manifest, patches: Sequence[Patch], version: Version | None, file: str) -> Refusal | None:
    """A better error for two mistakes that otherwise show up elsewhere. `file` is where the first error pointed.

    One is a command in the provider's file that YAML misreads. The other is a +merge patch that should be +strategic.
    """
    if any(patch.flags or patch.items for patch in patches):
        for path, refusal in _type_errors(base):
            if "command" in path or "args" in path:
                return refusal
    for patch in patches:
        if patch.kubeadm != "merge" or patch.source.name != file:
            continue
        as_strategic = [replace(other, kubeadm="strategic") if other is patch else other for other in patches]
        with suppress(Refusal):
            _patched(base, as_strategic, {}, version)
            fix = "Name the file +strategic, which merges the items of a list by their names."
            return patch.refusal("+merge replaces each whole list, and the pod needs what that drops", fix, "merge")
    return None


def _why_skipped(base: Manifest, patch: Patch, labels: Mapping[str, str] | None, version: Version | None) -> str:
    if not selects(patch, labels):
        return f"the node's labels don't match '{patch.selector.text}'"
    if patch.versions is None:
        return ""
    image = image_for(base.pod, patch)
    version = version or image_version(image)
    if version is None:
        return f"it is for versions {patch.versions}, and the image {image!r} has no version in its tag"
    return "" if patch.versions.holds(version) else f"it is for versions {patch.versions}, not {dotted(version)}"


def _refuse_conflicts(patches: Sequence[Patch], steps: Sequence[Step], labels: Mapping[str, str] | None) -> None:
    for conflict in conflicts(chain(applied_settings(steps), *map(mode_setting, patches))):
        one, other = conflict.earlier.patch, conflict.later.patch
        guessed = labels is None and one.needs_labels and other.needs_labels
        raise conflict.refusal("If no node has both, give one node's labels with --label." if guessed else "")


def _rewritten(base: Manifest, last: Step) -> Manifest:
    try:
        return rewrite(base, with_content_hash(last.after))
    except Refusal as refusal:
        raise last.patch.refusal(f"{base.file} can't take this patch: {refusal.cause}", refusal.fix) from None
