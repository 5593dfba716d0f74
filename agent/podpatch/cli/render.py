"""`podpatch render`: the patched manifest, byte for byte."""

from pathlib import Path

import click

from podpatch.cli import offline, options, say
from podpatch.errors import Refusal
from podpatch.node.patch_files import is_folder


@click.command()
@options.patches()
@options.labels
@click.argument("manifest", type=options.PATH_OR_STDIN)
def render(patch_paths: tuple[Path, ...], labels: dict[str, str] | None, manifest: Path) -> None:
    """Print a manifest with the patches applied.

    MANIFEST is a static pod's file, a pod as `kubectl get pod -o yaml` prints it, or - for standard input.

    \b
    Example:
      podpatch render -p examples/faster-sync.yaml kube-proxy.manifest
    """
    patches = offline.read_patches(patch_paths, manifest)
    if is_folder(manifest):
        raise Refusal("this is a folder", "Name one manifest, or use `podpatch diff`.", file=str(manifest))
    base = offline.open_manifest(manifest)
    rendered = offline.render_and_warn(base, patches, labels)
    offline.warn_unmatched(patches, [rendered], base.file, [base.name])
    if rendered.mode is not None:
        say(f"Note: on a node, the file gets mode {rendered.mode:04o}")
    click.echo(rendered.manifest.data, nl=False)
