"""The manifest as a pure function of the provider's file and the patches. `diff`, `render` and the agent share it."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.manifest.compare import same
from podpatch.manifest.pod import Manifest
from podpatch.manifest.splice import rewrite
from podpatch.manifest.stamp import with_revision
from podpatch.patch.alone import patch_warnings
from podpatch.patch.conflicts import applied_settings, conflicts, mode_setting
from podpatch.patch.document import Patch, selects
from podpatch.patch.health import Health, combined_health
from podpatch.patch.steps import Step, apply_patches
from podpatch.patch.target import image_for, is_named
from podpatch.patch.validate import judge
from podpatch.patch.versions import Version, dotted
from podpatch.programs.images import image_version

__all__ = ["Rendered", "patch_warnings", "render"]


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
    """Apply the patches for this pod, all or none. `version` stands in for the image's.

    An unchanged pod gives `base` itself; a changed one carries its revision.
    """
    reasons = [(it, _why_skipped(base, it, labels, version)) for it in patches if is_named(base.pod, it.pod)]
    applied = tuple(patch for patch, reason in reasons if not reason)
    steps = apply_patches(base.pod, applied)
    if len(applied) > 1:
        _refuse_conflicts(applied, steps, labels)
    manifest, warnings = base, tuple[str, ...]()
    if steps and not same(steps[-1].after, base.pod):
        warnings = judge(steps, version)
        manifest = _written(base, steps[-1])
    mode = next((patch.mode for patch in reversed(applied) if patch.mode is not None), None)
    skipped = tuple((patch, reason) for patch, reason in reasons if reason)
    return Rendered(manifest, mode, combined_health(applied), applied, skipped, warnings)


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


def _written(base: Manifest, last: Step) -> Manifest:
    try:
        return rewrite(base, with_revision(last.after))
    except Refusal as refusal:
        raise last.patch.refusal(f"{base.file} can't take this patch: {refusal.cause}", refusal.fix) from None
