"""A parsed patch: what it changes, where it applies, and the file that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from podpatch.errors import Refusal
from podpatch.manifest.yaml import Document
from podpatch.patch.flags import FlagItems, FlagValue
from podpatch.patch.kubeadm import CONTROL_PLANE
from podpatch.patch.selector import Requirement, Selector
from podpatch.patch.source import Source
from podpatch.patch.versions import VersionRange
from podpatch.programs.command.invocation import flag_name

API_VERSION = "podpatch/v1"

_ROLE = "node-role.kubernetes.io/control-plane"
_CONTROL_PLANE_NODES = Selector(_ROLE, frozenset([Requirement(_ROLE, "exists")]))
_ALL_NODES = Selector("", frozenset())


@dataclass(frozen=True, eq=False, repr=False)
class Patch:
    """One document of a patch file. Its mappings must not be changed."""

    name: str
    pod: str
    source: Source
    position: int  # the index of its YAML document in the file
    document: Document
    kubeadm: str = ""  # strategic, merge or json, for a document that is read by kubeadm's convention

    container: str = ""
    program: str | None = None
    nodes: Selector | None = None
    versions: VersionRange | None = None
    overrides: tuple[str, ...] = ()

    merge: dict[str, Any] = field(default_factory=dict)
    json_patch: tuple[dict[str, Any], ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    file_modes: Mapping[str, int] = field(default_factory=dict)  # for those of `files` that have one
    flags: Mapping[str, FlagValue] = field(default_factory=dict)
    items: Mapping[str, FlagItems] = field(default_factory=dict)  # the flagItems section
    mode: int | None = None
    health: Mapping[str, Any] = field(default_factory=dict)  # only the fields of Health that it sets

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patch) and (self.source, self.position) == (other.source, other.position)

    def __repr__(self) -> str:
        return f"<Patch {self.name} in {self.source.name}>"

    def __hash__(self) -> int:
        return hash((self.source, self.position))

    @property
    def needs_labels(self) -> bool:
        return self.nodes is not None and bool(self.nodes.requirements)

    @property
    def selector(self) -> Selector:
        return self.nodes or (_CONTROL_PLANE_NODES if self.pod in CONTROL_PLANE else _ALL_NODES)

    def line(self, *path: str | int) -> int:
        """The line of a key. For a kubeadm file, the path's leading `merge` or `jsonPatch` is not in the text."""
        return self.document.line(*(path[1:] if self.kubeadm else path))

    def place(self, *path: str | int) -> str:
        return f"{self.source.name}:{self.line(*path)}"

    def refusal(self, cause: str, fix: str, *path: str | int) -> Refusal:
        return Refusal(cause, fix, file=self.source.name, line=self.line(*path))

    def warning(self, cause: str, fix: str, *path: str | int, error: bool = False) -> str:
        """The text of a warning about that key. With `error`, it is raised as a Refusal instead."""
        refusal = self.refusal(cause, fix, *path)
        if error:
            raise refusal
        return str(refusal)

    def flag_path(self, name: str) -> tuple[str, ...]:
        """Where the patch names a flag, such as ("flags", "--log_dir") for log-dir. Empty if it does not."""
        return self._flag_paths.get(name, ())

    @cached_property
    def _flag_paths(self) -> dict[str, tuple[str, ...]]:
        sections = [section for section, names in (("flagItems", self.items), ("flags", self.flags)) if names]
        return {flag_name(key): (section, key) for section in sections for key in self.document.raw_value[section]}
