"""What `diff` and `render` share: reading a manifest, and printing warnings and skipped patches on stderr."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from podpatch.cli import say, warn
from podpatch.errors import did_you_mean
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.manifest.stamp import annotated_hash
from podpatch.node.patch_files import STDIN, read_bytes, read_sources, read_stdin
from podpatch.patch.document import Patch, load_patches, skipped_files
from podpatch.patch.lint import likely_mistakes
from podpatch.patch.render import Rendered, render
from podpatch.patch.target import static_name


def refuse_stdin_twice(paths: Sequence[Path], others: Sequence[Path | None]) -> None:
    if STDIN in paths and STDIN in others:
        raise click.UsageError("Only one argument can be - for standard input.")


def read_patches(paths: Sequence[Path], manifest: Path | None = None) -> tuple[Patch, ...]:
    refuse_stdin_twice(paths, [manifest])
    sources = read_sources(paths)
    patches = load_patches(sources)
    if not sources:
        warn(f"there is no patch in {', '.join(map(str, paths))}")
    for note in skipped_files(sources, patches):
        say(f"Note: {note}")
    for warning in likely_mistakes(patches):
        warn(warning)
    return patches


def open_manifest(path: Path) -> Manifest:
    if path == STDIN:
        return read_manifest(read_stdin(), "stdin")
    return read_manifest(read_bytes(path, str(path)), str(path))


def render_and_warn(base: Manifest, patches: Sequence[Patch], labels: Mapping[str, str] | None) -> Rendered:
    rendered = render(base, patches, labels)
    if annotated_hash(base.pod):
        warn(
            f"{base.file}: podpatch has patched this pod already, so it is no base: a node may get another result. "
            "Use the provider's file, or `podpatch diff --node NAME`.",
        )
    for patch in rendered.applied:
        if patch.pod == base.name and (own := static_name(base.pod)) != base.name:
            cause = f"{base.name} is the mirror pod's name, which matches nothing on a node"
            warn(patch.warning(cause, f"Write 'pod: {own}'.", "pod"))
        if labels is None and patch.needs_labels:
            say(f"Note: {patch.place('nodes')}: with no --label, '{patch.selector.text}' is taken to match")
    for patch, reason in rendered.skipped:
        say(f"Note: {patch.place('pod')}: skipped {patch.name!r}: {reason}")
    for warning in rendered.warnings:
        warn(warning)
    return rendered


def warn_unmatched(patches: Sequence[Patch], results: Sequence[Rendered], where: str, pods: Sequence[str]) -> None:
    matched = {patch for result in results for patch in (*result.applied, *dict(result.skipped))}
    for patch in patches:
        if patch not in matched:
            fix = did_you_mean(patch.pod, pods) or f"It has {', '.join(pods) or 'none'}."
            warn(patch.warning(f"{patch.name!r} matches no pod: {where} has no {patch.pod}", fix, "pod"))
