"""Which pods one owner has to look after on this node, and the manifest of each."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.desired import NodeConfig
from podpatch.core.pod.listing import ManifestFile, find_manifest
from podpatch.core.pod.state import NodeState
from podpatch.core.report import State
from podpatch.node.folder import Folder


def scan_pods(folder: Folder, state: NodeState, config: NodeConfig) -> dict[str, ManifestFile | Blocker]:
    """The pods that a patch selects, that the owner has patched, or whose patched file has lost its state."""
    # A revert leaves out the other owner's pods, even if a patch names them. The next line adds this owner's again.
    selected = config.pods - state.pods.keys() if config.reverting else config.pods
    pods = selected | state.pods_of(config.owner).keys()
    try:
        entries = folder.scan()
    except OSError as error:
        reason = f"{folder.path} can't be listed: {error.strerror}. Give the kubelet's folder as --manifests."
        blocker = Blocker(State.MISSING if isinstance(error, FileNotFoundError) else State.UNREADABLE, reason)
        return dict.fromkeys(sorted(pods), blocker)
    stamped = {
        entry.manifest.name for entry in entries.values() if isinstance(entry, ManifestFile) and entry.stamped_hash
    }
    known_files = {name: pod.file for name, pod in state.pods.items()}
    return {
        pod: find_manifest(pod, entries, str(folder.path), known_files.get(pod, ""))
        for pod in sorted(pods | (stamped - state.pods.keys()))
    }
