"""Candidates: the versions of a manifest that a node may run, each rendered from a base and a set of patches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from podpatch.core.pod.ids import NO_CHANGE, CandidateKey, ChangeKey, ContentHash
from podpatch.core.pod.state import PatchSet, PodState
from podpatch.errors import Refusal
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.patch.document import Patch, digest, load_patches, selects
from podpatch.patch.fields import get
from podpatch.patch.health import Health
from podpatch.patch.render import render
from podpatch.patch.source import Source
from podpatch.programs.profiles import Profile, profile_of

# Every pass asks for the same few results, and YAML is slow to parse.
parse = lru_cache(maxsize=12)(read_manifest)
load = lru_cache(maxsize=4)(load_patches)

# Some startup probes are written never to give up, and a pod that does not work must still be rolled back.
LONGEST_STARTUP_SECONDS = 1800


class Candidate(Struct, frozen=True, kw_only=True):
    """One version of the manifest that the node may run, with the checks that it has to pass."""

    manifest: Manifest
    content_hash: ContentHash
    key: CandidateKey
    change: ChangeKey = NO_CHANGE  # empty if it has no patches
    patch_set: PatchSet = PatchSet()
    patches: tuple[Patch, ...] = ()  # those of the set that apply to this image
    skipped: str = ""  # why the others don't
    warnings: tuple[str, ...] = ()
    mode: int | None = None  # of the file, if a patch sets it
    health: Health = Health()
    # The target when no patch is desired: the base byte for byte, without podpatch's uid and annotations.
    restores_base: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(patch.name for patch in self.patches)

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.health.url, *self.health.checks))))


@lru_cache(maxsize=12)
def render_candidate(base: Manifest, patch_set: PatchSet) -> Candidate | Refusal:
    if not patch_set.chosen:
        return unpatched(base)
    try:
        rendered = render(base, patches_in(patch_set))
    except Refusal as refusal:
        return refusal.with_traceback(None)
    skipped = "; ".join(f"{patch.name} is skipped: {why}" for patch, why in rendered.skipped)
    if not rendered.applied:
        return unpatched(base, skipped)
    content_hash, health = content_hash_of(rendered.manifest), rendered.health
    # The checks and skips come last, so that a patch without any keeps the key that older releases have stored for it.
    identity = [content_hash, health.url, float(health.timeout), *health.checks, *sorted(health.skip)]
    if not any("timeout" in patch.health for patch in rendered.applied):  # after the identity, for the same reason
        health = health._replace(timeout=max(health.timeout, startup_seconds(rendered.manifest)))
    return Candidate(
        manifest=rendered.manifest,
        content_hash=content_hash,
        key=CandidateKey(stamp.short_hash(identity)),
        change=change_key(base.name, image_of(base), rendered.applied),
        patch_set=patch_set,
        patches=rendered.applied,
        skipped=skipped,
        warnings=rendered.warnings,
        mode=rendered.mode,
        health=health,
    )


@lru_cache(maxsize=8)
def unpatched(base: Manifest, skipped: str = "") -> Candidate:
    content_hash = content_hash_of(base)
    return Candidate(manifest=base, content_hash=content_hash, key=CandidateKey(content_hash), skipped=skipped)


def revert_target(state: PodState) -> bytes:
    """What a revert restores: the base, or the provider's file if a hand edit has broken the base."""
    if state.base == state.provider:
        return state.base
    base, provider = (content_hash_of(parse(data, state.file)) for data in (state.base, state.provider))
    return state.provider if state.has_failed(base) and not state.has_failed(provider) else state.base


def change_key(pod: str, image: str, patches: Sequence[Patch]) -> ChangeKey:
    """Bases differ from node to node, but one image with the same patches behaves alike on all of them."""
    return ChangeKey(stamp.short_hash([pod, image, digest(patches)]))


def content_hash_of(manifest: Manifest) -> ContentHash:
    return ContentHash(stamp.content_hash(manifest.pod))


def image_of(manifest: Manifest) -> str:
    containers = manifest.pod["spec"]["containers"]
    main = next((container for container in containers if container.get("name") == manifest.name), containers[0])
    return str(main.get("image", ""))


@lru_cache(maxsize=8)
def profiles_in(manifest: Manifest) -> tuple[Profile, ...]:
    return tuple(map(profile_of, manifest.pod["spec"]["containers"]))


def patch_set_for(pod: str, sources: tuple[Source, ...], labels: Mapping[str, str] | None) -> PatchSet:
    chosen = tuple(_position(patch, sources) for patch in load(sources) if patch.pod == pod and selects(patch, labels))
    return PatchSet(sources, chosen) if chosen else PatchSet()


def patches_in(patch_set: PatchSet) -> tuple[Patch, ...]:
    loaded = load(patch_set.sources) if patch_set.chosen else ()
    return tuple(patch for patch in loaded if _position(patch, patch_set.sources) in patch_set.chosen)


def _position(patch: Patch, sources: tuple[Source, ...]) -> tuple[int, int]:
    return sources.index(patch.source), patch.position


def startup_seconds(manifest: Manifest) -> float:
    """The time after which the kubelet would give up on its slowest container. 0 if none has a startup probe."""
    probes = (get(container, "startupProbe") for container in manifest.pod["spec"]["containers"])
    return min(max((_probe_seconds(probe) for probe in probes if probe), default=0), LONGEST_STARTUP_SECONDS)


def _probe_seconds(probe: object) -> int:
    def number(field: str, default: int) -> int:
        value = get(probe, field)
        return value if isinstance(value, int) and value > 0 else default

    return number("initialDelaySeconds", 0) + number("failureThreshold", 3) * number("periodSeconds", 10)
