"""The name of a set of patches in the ledger: a hash of what they do."""

from functools import lru_cache

from podpatch.errors import Refusal
from podpatch.manifest.stamp import short_hash
from podpatch.patch.document import Patch, digest, load_patches
from podpatch.patch.source import Source

NO_PATCHES = "none"  # the provider's files
_INVALID = "invalid-"


@lru_cache(maxsize=16)
def digest_of(sources: tuple[Source, ...]) -> str:
    """Comments, layout, and the names and order of files don't count. The ledger stores it, so it may never change."""
    try:
        patches = load_patches(sources)
    except Refusal:
        return _INVALID + short_hash([source.text for source in sources])
    return short_hash(sorted(_patch_digest(patch, patches) for patch in patches)) if patches else NO_PATCHES


def is_valid(patches_digest: str) -> bool:
    return not patches_digest.startswith(_INVALID)


def _patch_digest(patch: Patch, patches: tuple[Patch, ...]) -> str:
    nodes = sorted([rule.key, rule.operator, sorted(rule.values)] for rule in patch.selector.requirements)
    overridden = sorted(digest([other]) for other in patches if other.name in patch.overrides)
    return short_hash([digest([patch]), nodes, overridden])
