"""`podpatch bases`, a hidden command that `diff --node` and `snapshot` run in an agent's container.

The caller may be of another release, so fields may be added to the output, but never changed or removed.
"""

from pathlib import Path

import click
import msgspec

from podpatch.cli import node_options
from podpatch.core.pod import base
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.listing import ManifestFile, find_manifest
from podpatch.core.pod.state import Owner
from podpatch.errors import Refusal
from podpatch.node.folder import Folder
from podpatch.node.store import Store


@click.command(hidden=True)
@node_options.manifests
@node_options.state
def bases(manifests: Path, state: Path) -> None:
    """Print each static pod's base and current file, as JSON. Writes nothing."""
    try:
        entries, states = Folder(manifests).scan(), Store(state).read().pods
    except (OSError, ValueError) as error:
        raise Refusal(f"the node's files can't be read: {error}") from None
    pods = {}
    for pod in sorted({entry.manifest.name for entry in entries.values() if isinstance(entry, ManifestFile)}):
        pod_state = states.get(pod)
        file = find_manifest(pod, entries, str(manifests), pod_state.file if pod_state else "")
        updated = file if isinstance(file, Blocker) else base.update_base(pod_state, file, Owner.DAEMONSET)
        if isinstance(updated, Blocker):
            raise Refusal(updated.reason)
        if isinstance(file, ManifestFile):
            pods[pod] = {"file": file.name, "base": updated.base, "current": file.manifest.data}
    click.echo(msgspec.json.encode({"version": 1, "pods": pods}))
