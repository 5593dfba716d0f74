"""Dropping some flags does lasting harm, so that may not happen just because a patch was left out."""

from functools import lru_cache

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import profiles_in
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State
from podpatch.manifest.pod import Manifest
from podpatch.patch.target import flags_of
from podpatch.programs.values import last


def check(restart: Restart) -> Blocker | None:
    candidate, observed, applied = restart.candidate, restart.observed, restart.desired.applied
    # A flag that only an unverified attempt has added is not in force yet, and one that drift has removed still is.
    in_force = _one_way_flags(restart.desired.last_good.manifest) if applied else {}
    if not observed.file_is_unverified:
        in_force = in_force | _one_way_flags(observed.file.manifest)
    removed_by_name = {name for patch in candidate.patches for name in patch.flags}
    dropped = sorted(in_force.keys() - _one_way_flags(candidate.manifest).keys() - removed_by_name)
    if not dropped or restart.config.force:
        return None
    source = [it.name for it in (applied.patches if applied else ()) if dropped[0] in it.flags]
    origin = f", which the patch '{source[0]}' sets" if source else ""
    cause = f"this would drop --{dropped[0]} from {candidate.manifest.name}{origin}"
    fix = "Keep that patch, remove the flag by name in a patch, or add --force."
    return Blocker(State.REFUSED, f"{cause}: {in_force[dropped[0]].rstrip('.')}. {fix}")


@lru_cache(maxsize=8)
def _one_way_flags(manifest: Manifest) -> dict[str, str]:
    """Those that the pod has, each with what dropping it does."""
    return {
        name: consequence
        for container, profile in zip(manifest.pod["spec"]["containers"], profiles_in(manifest), strict=True)
        for name, consequence in profile.one_way_flags.items()
        if last(flags_of(container, profile.program) or {}, name)
    }


RULE = BlockerRule(40, {RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REVERT}, check)
