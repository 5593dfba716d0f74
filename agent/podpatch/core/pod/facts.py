"""What decide() is given and what it answers: plain values, gathered and carried out by the loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from podpatch.core.cluster_view import Approval, Switch
from podpatch.core.pod.checks import Check
from podpatch.core.pod.state import PatchSet, PodState, Purpose
from podpatch.core.report import PodReport, State
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest


class Hold(NamedTuple):
    """Why nothing is written."""

    state: State
    reason: str
    asks: str = ""


@dataclass(frozen=True)
class File:
    name: str
    manifest: Manifest
    mode: int
    modified: float  # by the wall clock, to compare with other files only

    @cached_property
    def revision(self) -> str:
        return stamp.revision(self.manifest.pod)

    @property
    def mark(self) -> str:
        return stamp.revision_mark(self.manifest.pod)

    @property
    def uid(self) -> str:
        return stamp.uid(self.manifest.pod)


class Run(NamedTuple):
    """One instance of a pod, as its folder under /var/log/pods shows it."""

    uid: str
    started: bool  # every container has a log
    restarts: int
    logged: float  # when it last did, by the wall clock


class Probe(NamedTuple):
    check: Check
    at: float  # when it was sent
    works: bool
    answers: bool
    detail: str  # what it proves, or what is wrong
    process_started: float | None = None  # kube-proxy says


@dataclass(frozen=True, kw_only=True)
class Seen:
    """One pod on the node, now."""

    now: float
    boot: str
    file: File
    unused_uid: str
    runs: tuple[Run, ...] = ()  # the one that logged last comes first
    probe: Probe | None = None
    log_tail: str = ""
    watched_since: float = 0  # by this process
    has_started: bool = False  # in this boot, so the kubelet is past its first moments
    unwell_since: float = 0  # when it last worked, or its manifest last changed


@dataclass(frozen=True, kw_only=True)
class Wanted:
    patches: PatchSet | Hold  # a Hold: they are not known, which is not the same as none
    earlier: PatchSet | None = None
    switch: Switch = Switch.RUN
    approvals: Mapping[str, Approval] | None = None
    api_reachable: bool | None = None
    verify: bool = True
    max_repairs: int = 10
    retry: bool = False  # for a pod that has no record yet to note it in

    @property
    def reverting(self) -> bool:
        return self.switch in (Switch.REVERT, Switch.UNINSTALL)


class Write(NamedTuple):
    data: bytes
    mode: int


@dataclass(frozen=True)
class Step:
    """What to remember and what to write, in that order."""

    record: PodState | None  # None: there is nothing left to remember
    write: Write | None = None
    begins: Purpose | None = None
    gap: float | None = None  # a handover has just ended, after so many seconds
    hold: Hold | None = None


@dataclass(frozen=True)
class Decision:
    step: Step
    report: PodReport
    check: Check = ()  # to be run before the next look
