"""What a node remembers. These classes are the state file's format: a field may be added with a default, and no more.

Times are seconds since boot, so a clock that jumps can't move a deadline. They mean nothing in another boot.
"""

from enum import StrEnum

from msgspec import Struct, field

from podpatch.core.cluster_view import Switch
from podpatch.core.report import Outcome
from podpatch.patch.source import Source

FORMAT_VERSION = 1

# How many of each a record keeps, which bounds the state's size.
KEPT_OUTPUTS = 3
KEPT_FAILURES = 16
KEPT_PROVEN = 32


class Owner(StrEnum):
    DAEMONSET = "daemonset"
    LOCAL = "local"  # `apply` and `run`


class PatchSet(Struct, frozen=True):
    """Patches for one pod, in a form that can be stored: the files' text, and which of their documents count."""

    sources: tuple[Source, ...] = ()
    chosen: tuple[tuple[int, int], ...] = ()  # the number of a file, and of a document in it


class Output(Struct, frozen=True):
    """A manifest that we wrote, kept so that a hand edit on top of it can be told from our own changes."""

    mark: str  # its podpatch/revision
    uid: str  # the one that we pinned, if any
    data: bytes  # as rendered, or as last edited
    unproven: bool = False  # it holds patches that have not passed a trial, so it may not simply stay


class Purpose(StrEnum):
    CHANGE = "change"
    REPAIR = "repair"
    ROLLBACK = "rollback"
    RESTORE = "restore"  # back to the base's own bytes
    EDIT = "edit"  # a new uid for a hand edit, which would otherwise restart nothing
    CONFIRM = "confirm"  # nothing is written: the file is right, but was not yet seen to work


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A version of the manifest on its way to a verdict."""

    purpose: Purpose
    key: str  # the candidate's; empty for a file that is none
    change: str
    revision: str
    uid: str  # as in the file
    minted: bool  # we made the uid up, so it names the new instance exactly
    previous: bytes  # what the kubelet ran before
    boot: str
    began: float
    url: str
    timeout: float
    soak: float
    worked_before: bool
    passed_elsewhere: bool = False
    unwell_before: bool = False  # so that a failure says nothing about the patches
    old_ended: float | None = None
    started: float | None = None  # None during the handover
    working_since: float | None = None
    restarts: int | None = None  # more than this is a crash; a uid with a past has no such number until it works


class Failure(Struct, frozen=True, kw_only=True):
    key: str
    revision: str
    outcome: Outcome
    reason: str
    log_tail: str = field(name="last_words")
    excused: bool = False  # it counts only until the pod works again, and never against the change


class PodState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One static pod."""

    file: str
    provider: bytes  # the last file that had no mark of ours
    base: bytes  # that, with the hand edits made since
    mode: int  # the base's
    imposed_mode: int | None = None  # by a patch, so not to be taken for the base's
    outputs: tuple[Output, ...] = ()  # newest last, as in all tuples here
    applied: PatchSet = PatchSet()  # behind the newest output
    applied_change: str = ""
    good: PatchSet | None = None  # the last patches that were seen to work
    proven: tuple[str, ...] = ()  # keys of candidates and of changes that were seen to work
    failures: tuple[Failure, ...] = ()
    forced: bool = False  # `retry` asked for a trial, even on a sick pod
    trial: Trial | None = None
    # Of one boot.
    boot: str = ""
    verified: str = ""  # the uid and candidate that were last seen to work
    proof: str = ""  # what was seen
    repairs: tuple[float, ...] = ()
    backoff_until: float = 0
    contested: tuple[str, ...] = ()  # the changes that rest until then


class NodeState(Struct, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    pods: dict[str, PodState] = {}
    # The cluster's last word, for when it can't be reached.
    labels: dict[str, str] | None = None
    switch: Switch = Switch.RUN
    retries: str | None = None
    resumed: str | None = None
