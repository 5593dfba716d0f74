"""The versions of a manifest that a node may run: the wanted one, and those to fall back on, best first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from podpatch.core.pod.facts import Hold, Wanted
from podpatch.core.pod.state import PatchSet, PodState
from podpatch.core.report import State
from podpatch.errors import Refusal
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.patch.document import Health, Patch, digest, load_patches, selects
from podpatch.patch.render import render
from podpatch.patch.source import Source

# Every pass asks for the same few results, and YAML is slow to parse.
parse = lru_cache(maxsize=12)(read_manifest)
load = lru_cache(maxsize=4)(load_patches)


def change_key(pod: str, image: str, patches: Sequence[Patch]) -> str:
    """Names a change across the fleet, where bases differ by node but one image with the same patches behaves alike."""
    return stamp.short_hash([pod, image, digest(patches)])


def image_of(manifest: Manifest) -> str:
    containers = manifest.pod["spec"]["containers"]
    return str(next((it for it in containers if it.get("name") == manifest.name), containers[0]).get("image", ""))


def recipe_for(pod: str, sources: tuple[Source, ...], labels: Mapping[str, str] | None) -> PatchSet:
    chosen = tuple(_place(it, sources) for it in load(sources) if it.pod == pod and selects(it, labels))
    return PatchSet(sources, chosen) if chosen else PatchSet()


def patches_in(recipe: PatchSet) -> tuple[Patch, ...]:
    loaded = load(recipe.sources) if recipe.chosen else ()
    return tuple(patch for patch in loaded if _place(patch, recipe.sources) in recipe.chosen)


def _place(patch: Patch, sources: tuple[Source, ...]) -> tuple[int, int]:
    return sources.index(patch.source), patch.position


@dataclass(frozen=True, kw_only=True)
class Candidate:
    manifest: Manifest
    revision: str
    key: str  # names a trial on this node: the same pod under another check is another trial
    change: str = ""  # empty if no patch applies
    recipe: PatchSet = PatchSet()  # noqa: RUF009
    names: tuple[str, ...] = ()
    skipped: str = ""
    mode: int | None = None
    health: Health = Health()  # noqa: RUF009
    exact: bool = False  # to be written as it is, with no mark or uid of ours


@dataclass(frozen=True)
class Plan:
    wanted: Candidate | Hold
    fallbacks: tuple[Candidate, ...]

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return (self.wanted, *self.fallbacks) if isinstance(self.wanted, Candidate) else self.fallbacks


def way_back(record: PodState) -> bytes:
    """What a revert gives: the base, unless a hand edit has broken it."""
    if record.base == record.provider:
        return record.base
    failed = {failure.revision for failure in record.failures}
    base, provider = (stamp.revision(parse(it, record.file).pod) for it in (record.base, record.provider))
    return record.provider if base in failed and provider not in failed else record.base


def make_plan(record: PodState, wanted: Wanted) -> Plan:
    base = parse(way_back(record) if wanted.reverting else record.base, record.file)
    patches = PatchSet() if wanted.reverting else wanted.patches
    first = patches if isinstance(patches, Hold) else _candidate(base, patches)
    # The operator's patience holds for the unpatched pod too, but not an address that may need the patches.
    timed = first if isinstance(first, Candidate) and first.change else _candidate(base, record.applied)
    health = timed.health._replace(url="") if isinstance(timed, Candidate) else Health()
    if isinstance(first, Candidate) and not first.change:
        first = replace(first, exact=True, health=health)
    if wanted.reverting:
        return Plan(first, ())

    good = _candidate(base, record.good or wanted.earlier or PatchSet())
    unpatched = (_candidate(parse(data, record.file), PatchSet()) for data in (record.base, record.provider))
    fallbacks = [good] if isinstance(good, Candidate) and good.change else []
    fallbacks += [replace(it, health=health) for it in unpatched if isinstance(it, Candidate)]
    return Plan(first, tuple(fallbacks))


@lru_cache(maxsize=12)
def _candidate(base: Manifest, recipe: PatchSet) -> Candidate | Hold:
    try:
        rendered = render(base, patches_in(recipe)) if recipe.chosen else None
    except Refusal as refusal:
        return Hold(State.REFUSED, str(refusal))
    skipped = "; ".join(f"{patch.name} is skipped: {why}" for patch, why in rendered.skipped) if rendered else ""
    if not rendered or not rendered.applied:
        revision = stamp.revision(base.pod)
        return Candidate(manifest=base, revision=revision, key=revision, skipped=skipped)
    revision = stamp.revision(rendered.manifest.pod)
    return Candidate(
        manifest=rendered.manifest,
        revision=revision,
        key=stamp.short_hash([revision, rendered.health.url, float(rendered.health.timeout)]),
        change=change_key(base.name, image_of(base), rendered.applied),
        recipe=recipe,
        names=tuple(patch.name for patch in rendered.applied),
        skipped=skipped,
        mode=rendered.mode,
        health=rendered.health,
    )
