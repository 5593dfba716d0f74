"""What `apply` and `revert` check and say before they write anything."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

from podpatch.cli import say, warn
from podpatch.cli.unified import echo_diff, unified_diff
from podpatch.core.cluster_view import Switch
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.changes import load
from podpatch.core.pod.control_plane import is_one_node_at_a_time
from podpatch.core.pod.desired import NodeConfig
from podpatch.core.pod.etcd_status import EtcdStatus
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.preview import Preview, preview
from podpatch.core.pod.state import NodeState
from podpatch.core.report import State
from podpatch.core.terminal import printable
from podpatch.node.control_plane import wait_for_etcd_status
from podpatch.node.folder import Folder
from podpatch.node.store import Store
from podpatch.patch.document import selects
from podpatch.patch.lint import patch_warnings
from podpatch.patch.source import Source
from podpatch.runtime.agent import local_view
from podpatch.runtime.node_state import reading_state
from podpatch.runtime.scan import scan_pods
from podpatch.runtime.settings import AgentSettings

# The states that mean that a patch or a manifest needs fixing first. They give exit code 2.
BAD_INPUT = {State.REFUSED, State.MISSING, State.UNREADABLE, State.BLOCKED}


class NodePreview(NamedTuple):
    pods: Mapping[str, Preview]
    blocked: Mapping[str, Blocker]


def read_state(settings: AgentSettings) -> NodeState:
    store = Store(settings.state)
    with reading_state(store):
        try:
            return store.read()
        except ValueError:
            return NodeState()  # the loop sets a corrupt file aside, and says so


def preview_node(settings: AgentSettings, sources: tuple[Source, ...], switch: Switch) -> NodePreview:
    """Works out what would happen to each pod, and writes nothing. Exits 2 if the input is bad for any of them."""
    state = read_state(settings)
    config = NodeConfig(
        owner=settings.owner,
        sources=sources,
        labels=settings.labels,
        cluster=local_view(),
        switch=switch,
        force=settings.force,
        verify=settings.verify,
    )
    folder = Folder(settings.manifests)
    files = scan_pods(folder, state, config)
    node = _preview_pods(files, state, config, {})
    restarted = (planned.file.manifest for planned in node.pods.values() if planned.restarts)
    if settings.verify and not settings.force and any(map(is_one_node_at_a_time, restarted)):
        etcd = wait_for_etcd_status(folder.manifests, lambda problem: say(f"Checking etcd's members: {problem}"))
        return _preview_pods(files, state, config, etcd)
    return node


def _preview_pods(
    files: Mapping[str, ManifestFile | Blocker], state: NodeState, config: NodeConfig, etcd: Mapping[str, EtcdStatus]
) -> NodePreview:
    pods, blocked = {}, {}
    for pod, file in files.items():
        result = file if isinstance(file, Blocker) else preview(state.pods.get(pod), file, config, etcd)
        if isinstance(result, Preview):
            pods[pod] = result
            continue
        needs_nothing = result.state is State.MISSING and pod not in config.pods
        # Skip a pod whose manifest is gone and that no patch names. A revert also skips one whose manifest is
        # missing or broken, so that the other pods are still reverted.
        if result.state is State.REFUSED or not (config.reverting or needs_nothing):
            blocked[pod] = result
    if errors := dict.fromkeys(blocker.reason for blocker in blocked.values() if blocker.state in BAD_INPUT):
        for reason in errors:
            say(f"Error: {reason}")
        sys.exit(2)
    return NodePreview(pods, blocked)


def note_unselected(sources: tuple[Source, ...], settings: AgentSettings) -> None:
    for patch in load(sources):
        if not selects(patch, settings.labels):
            say(f"Note: the patch '{patch.name}' is for nodes with {patch.selector.text}, which --label does not give")


def show_warnings(node: NodePreview, sources: tuple[Source, ...]) -> bool:
    """Prints the warnings and the removals. Returns whether a patch would be removed."""
    targets = [planned.target for planned in node.pods.values()]
    rendered = [patch for target in targets for patch in target.patches]
    warnings = [*patch_warnings(load(sources), rendered), *(text for target in targets for text in target.warnings)]
    for warning in dict.fromkeys(warnings):
        warn(warning)
    removals = [f"'{name}' from {pod}" for pod, planned in node.pods.items() for name in planned.removed]
    for removal in removals:
        warn(f"this removes the patch {removal}, which is applied here and was not given. --keep keeps it.")
    return bool(removals)


def show_diff(node: NodePreview) -> bool:
    """Prints the diff for --dry-run. Returns whether anything would change."""
    text = ""
    for planned in node.pods.values():
        if planned.mode != planned.file.mode:
            text += printable(f"{planned.file.name}: mode {planned.file.mode:04o} -> {planned.mode:04o}") + "\n"
        if planned.restarts:
            text += unified_diff(
                planned.current, planned.target.manifest.data, planned.file.name, f"{planned.file.name} (after apply)"
            )
    for pod, blocker in node.blocked.items():
        warn(f"{pod} is {blocker.state}: {blocker.reason}")
    echo_diff(text)
    return bool(text)
