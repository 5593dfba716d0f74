"""A snapshot of a cluster for `check`: each distinct base, and the labels of the nodes that have it."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from podpatch.core.network import NodeNetwork
from podpatch.errors import Refusal

INDEX = "snapshot.json"
BASES = "bases"
HOSTNAME = "kubernetes.io/hostname"
MIRROR_NOTE = "read from mirror pods, which have the API server's defaults added and no file modes"
_BASE_NAME = r"\w[\w.-]*"


class SnapshotGroup(Struct, frozen=True):
    """Nodes that differ in nothing but their names."""

    labels: dict[str, str]
    pods: dict[str, str]  # each static pod's base, as a file in BASES
    hostnames: list[str]

    def nodes(self) -> Iterator[tuple[str, dict[str, str]]]:
        return ((name, self.labels | {HOSTNAME: name}) for name in self.hostnames)


class SnapshotIndex(Struct, frozen=True, omit_defaults=True):
    version: Literal[1]
    groups: list[SnapshotGroup]
    from_mirror_pods: bool = False
    networks: dict[str, NodeNetwork] = {}  # by hostname

    @property
    def bases(self) -> set[str]:
        return {base for group in self.groups for base in group.pods.values()}


class SnapshotBuilder:
    """Keeps each base and each set of labels once, however many nodes have it."""

    def __init__(self, *, from_mirror_pods: bool = False) -> None:
        self.from_mirror_pods = from_mirror_pods
        self.bases: dict[str, bytes] = {}
        self._networks: dict[str, NodeNetwork] = {}
        self._groups: dict[bytes, SnapshotGroup] = {}

    def add(
        self, node: str, labels: Mapping[str, str], bases: Mapping[str, bytes], network: NodeNetwork | None = None
    ) -> None:
        if network:
            self._networks[labels.get(HOSTNAME, node)] = network
        pods = {pod: _base_name(pod, node, data) for pod, data in bases.items()}
        for pod, data in bases.items():
            self.bases.setdefault(pods[pod], data)
        shared = {key: value for key, value in labels.items() if key != HOSTNAME}
        key = msgspec.json.encode([shared, pods], order="sorted")
        self._groups.setdefault(key, SnapshotGroup(shared, pods, [])).hostnames.append(labels.get(HOSTNAME, node))

    def index(self) -> SnapshotIndex:
        groups = [self._groups[key] for key in sorted(self._groups)]
        return SnapshotIndex(1, groups, self.from_mirror_pods, self._networks)


def _base_name(pod: str, node: str, data: bytes) -> str:
    # Some providers write a node's name into its manifests. Only one such file is kept.
    nameless = re.sub(rb"(?<![\w.-])" + re.escape(node.encode()) + rb"(?![\w.-])", b"\0", data)
    stem = re.sub(r"[^a-z0-9]+", "-", pod).strip("-")[:100] or "pod"
    return f"{stem}-{hashlib.sha256(nameless).hexdigest()[:10]}.yaml"


def write_index(index: SnapshotIndex) -> bytes:
    return msgspec.json.format(msgspec.json.encode(index, order="deterministic")) + b"\n"


def read_index(text: str, file: str) -> SnapshotIndex:
    fix = "Take a new one with `podpatch snapshot`, into an empty folder."
    try:
        index = msgspec.json.decode(text, type=SnapshotIndex)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(f"this is not a snapshot that this podpatch can read: {error}", fix, file=file) from None
    if odd := [name for name in index.bases if not re.fullmatch(_BASE_NAME, name)]:
        raise Refusal(f"{odd[0]!r} is not the name of a file in {BASES}/", fix, file=file)
    if not any(group.hostnames for group in index.groups):
        raise Refusal("this snapshot has no nodes", fix, file=file)
    return index
