"""How a manifest differs from the provider's, flag by flag, for the node's report.

Anyone who may read Nodes can see the report, so sensitive values are hidden.
"""

from functools import lru_cache

from podpatch.core.pod.changes import Candidate, parse
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.state import PodState
from podpatch.core.report import Override
from podpatch.manifest.pod import Manifest
from podpatch.patch.document import Patch
from podpatch.patch.summary import Difference, differences, patch_differences

HIDDEN = "(hidden)"
HAND_EDIT = "(hand edit)"
MAX_SUMMARY = 10


def overrides_of(state: PodState, file: ManifestFile, running: Candidate | None) -> tuple[Override, ...]:
    provider, base = parse(state.provider, state.file), parse(state.base, state.file)
    first = parse(state.first_provider, state.file) if state.first_provider else provider
    # Prefer the rendered manifest if the content is the same: each nudge changes the file, which would miss the cache.
    current = running.manifest if running and running.content_hash == file.content_hash else file.manifest
    found = _overrides(first, provider, base, current, running.patches if running else ())
    if running and running.mode is not None and running.mode != state.mode:
        patch = next(patch.name for patch in reversed(running.patches) if patch.mode is not None)
        return (*found, Override(field="mode", provider=f"{state.mode:04o}", running=f"{file.mode:04o}", patch=patch))
    return found


def change_summary(before: Candidate, after: Candidate) -> tuple[str, ...]:
    return _summary(before.manifest, after.manifest, after.patches)


@lru_cache(maxsize=4)
def _summary(before: Manifest, after: Manifest, patches: tuple[Patch, ...]) -> tuple[str, ...]:
    return tuple(str(_redacted(difference)) for difference in differences(before.pod, after.pod, patches)[:MAX_SUMMARY])


@lru_cache(maxsize=8)
def _overrides(
    first: Manifest, provider: Manifest, base: Manifest, current: Manifest, patches: tuple[Patch, ...]
) -> tuple[Override, ...]:
    authors = {difference.field: difference.patch for difference in patch_differences(base.pod, patches)}
    by_provider = {
        difference.field: _redacted(difference) for difference in differences(first.pod, provider.pod, patches)
    }
    return tuple(
        Override(
            field=difference.field,
            provider=difference.before,
            running=difference.after,
            patch=authors.get(difference.field, HAND_EDIT),
            provider_changed=difference.field in by_provider,
            provider_was=by_provider[difference.field].before if difference.field in by_provider else None,
        )
        for difference in map(_redacted, differences(provider.pod, current.pod, patches))
    )


def _redacted(difference: Difference) -> Difference:
    if not difference.sensitive:
        return difference
    return difference._replace(before=difference.before and HIDDEN, after=difference.after and HIDDEN)
