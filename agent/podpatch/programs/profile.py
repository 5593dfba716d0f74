"""The types of a program profile: all that podpatch knows of one program. The profiles are in programs/profiles/."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from podpatch.programs.command.words import ContainerDict
from podpatch.programs.flag_table import ONE_ITEM_EACH, REPEATABLE, FlagTable
from podpatch.programs.values import Flags, last


class FlagFinding(NamedTuple):
    """An error or a warning about a program's flags."""

    flags: tuple[str, ...]  # it is reported only if the patches change one of these
    cause: str
    fix: str
    error: bool = True  # otherwise a warning
    lacks: tuple[str, ...] = ()  # flags of which any one would settle it, and which another patch may set


class FlagSet(NamedTuple):
    """The flags that one version of a program runs with."""

    program: str
    flags: Flags
    version: tuple[int, ...] | None
    table: FlagTable  # the one nearest to the version
    complete: bool  # False for one patch's flags, where a flag that is missing may be in the manifest
    container: ContainerDict

    @property
    def exact(self) -> bool:
        """Whether the table is for this very minor version, so that what it lacks can be refused."""
        return self.version is not None and self.version[:2] == self.table.minor

    @property
    def newer(self) -> bool:
        """Whether the program is newer than every table. Its rules may have changed, so most errors become warnings."""
        return self.version is not None and self.version[:2] > self.table.minor

    @property
    def title(self) -> str:
        return "{} {}.{}".format(self.program, *self.table.minor)

    def value(self, name: str) -> str:
        """The value in effect. Empty if it is unknown."""
        return last(self.flags, name, self.table.defaults.get(name, "") if self.complete else "")

    def items(self, name: str) -> list[str]:
        """The items in effect, as the flag's type has the program read them."""
        kind = self.table.types.get(name)
        values = self.flags.get(name, ()) if kind in REPEATABLE else ()
        values = [*filter(None, values or [self.value(name)])]
        return values if kind in ONE_ITEM_EACH else [item for value in values for item in value.split(",")]

    def invalid(self, name: str, fix: str, *related: str) -> FlagFinding:
        return FlagFinding((name, *related), f"{self.program}'s flag '{name}' can't be {self.value(name)!r}", fix)


Rule = Callable[[FlagSet], Iterator[FlagFinding]]
# Takes a configuration file that a patch ships, parsed, and the flags that the program runs with.
FileRule = Callable[[Mapping[str, Any], Flags], Iterator[FlagFinding]]


# Takes a flag's items before and after. Returns words for the warning, such as "turns off", or "" if it doesn't apply.
ChangeTest = Callable[[Sequence[str], Sequence[str]], str]


class Risk(NamedTuple):
    """A change that the program accepts, but that weakens or breaks the cluster. A flag gets its first match only."""

    flag: str
    change: ChangeTest
    consequence: str
    default: str = ""  # the value where the flag is absent
    unless: str = ""  # no warning if this other flag is set, since it takes over the job


class MetricsAddress(NamedTuple):
    host: str  # as the program binds it, so it may be 0.0.0.0, or a variable such as $(NODE_IP)
    port: int
    certain: bool  # False when the flags can't tell, and host and port are only the program's defaults


class Profile(NamedTuple):
    program: str  # also the name of its file in tables/, if it has one
    # Flags that can't safely be taken away once they are in use, each with a sentence on what dropping it does.
    one_way_flags: Mapping[str, str] = {}
    one_node_at_a_time: bool = False  # for etcd and the API server: it restarts under the control-plane lock
    # Where kube-proxy serves the metrics that show it has synced its rules, which is podpatch's built-in health check.
    # With None, the pod's own probes are the check.
    sync_metrics: Callable[[Flags], MetricsAddress] | None = None
    # The flag that names a configuration file, and a pattern for the flags that the file does not override.
    config_file: tuple[str, str] = ("", "")
    # Environment variables with this prefix set the flags in its table, as ETCD_SNAPSHOT_COUNT sets --snapshot-count.
    env_prefix: str = ""
    # If true, a flag that the table lacks is refused only when it looks like a typo.
    adds_flags_in_patch_releases: bool = False
    # kubeadm's values of the flags in `risks`. With no manifest, a patch is compared with these.
    kubeadm_flags: Mapping[str, str] = {}
    # The program's own validation, beyond the names, types and choices in its table.
    rules: tuple[Rule, ...] = ()
    # Warnings about valid changes: first about single flags, then functions of all the flags before and after.
    risks: tuple[Risk, ...] = ()
    risk_rules: tuple[Callable[[FlagSet, FlagSet], Iterator[FlagFinding]], ...] = ()
    # Rules for a file under `files`, by the flag that names it.
    file_rules: Mapping[str, FileRule] = {}
    # What to do instead, for a flag that the program no longer has.
    retired_flags: Mapping[str, str] = {}
    # Flags whose value differs from node to node: those that take the node's name, and those that take its address.
    node_name_flags: tuple[str, ...] = ()
    node_address_flags: tuple[str, ...] = ()
    # The host and port of each server that a probe may go to.
    listeners: Callable[[Flags], Sequence[tuple[str, str]]] = lambda flags: ()

    def one_way_warning(self, flag: str) -> FlagFinding:
        return FlagFinding((flag,), f"this removes the flag '{flag}'", self.one_way_flags[flag], error=False)

    def ignored(self, flags: Flags) -> list[str]:
        """The flags that the program silently ignores, because it reads a configuration file."""
        flag, kept = self.config_file
        return [name for name in flags if name != flag and not re.fullmatch(kept, name)] if last(flags, flag) else []
