"""One pass over the node: read the disk, decide, save, write. It never waits, for a pod or for the API server."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog
from msgspec.structs import replace

from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.pod import listing
from podpatch.core.pod.changes import parse
from podpatch.core.pod.decide import decide
from podpatch.core.pod.describe import summarise
from podpatch.core.pod.facts import File, Hold, Seen, Step, Wanted
from podpatch.core.pod.state import NodeState, Owner, PodState, Purpose
from podpatch.core.pod.wishes import Wishes, remember, retry
from podpatch.core.report import FAILURES, IN_PROGRESS, REVERT, NodeReport, PodReport, State
from podpatch.errors import Refusal
from podpatch.manifest.pod import Manifest
from podpatch.node import boot
from podpatch.node.folder import Folder
from podpatch.node.monitor import Monitor
from podpatch.node.store import Store
from podpatch.patch.source import Source

log = structlog.get_logger()

# Seconds until the next pass, unless something wakes the loop.
JUST_STARTED = 0.01
IN_TRIAL = 0.05
IN_SOAK = 0.25
UNSETTLED = 1.0
IDLE = 10.0
# A pod that exits at once is restarted within so long. A rollback that lands in the 0.1 s which that restart takes
# spares the kubelet one of its looks at the pod, which are a second apart.
FIRST_RESTART_SECONDS = 1.5


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    manifests: Path
    state: Path
    logs: Path
    labels: Mapping[str, str] | None = None
    verify: bool = True
    max_repairs: int = 10
    retry: bool = False
    owner: Owner = Owner.LOCAL


@dataclass
class Watched:
    """What this process knows of a pod, beyond the saved record."""

    monitor: Monitor
    repairs: int = 0
    rollbacks: int = 0
    gap: float | None = None
    said: tuple[str, str] = ("", "")
    rehearsed: str = ""  # the change for which the node has shown that it can write


class Loop:
    def __init__(self, settings: AgentSettings, wake: Callable[[], None]) -> None:
        self.settings = settings
        self.folder = Folder(settings.manifests)
        self.store = Store(settings.state)
        self.report = NodeReport()
        self.entries: dict[str, listing.Entry] = {}
        self.locked_out = False
        self._wake = wake
        self._boot = boot.boot_id()
        self._memory = NodeState()
        self._loaded = False
        self._watched: dict[str, Watched] = {}
        self._pause = IDLE

    def step(self, sources: tuple[Source, ...] | Refusal, orders: ClusterView) -> float:
        """Brings `report` up to date, and gives the seconds until the next pass."""
        self._pause = IDLE
        try:
            self._open_state(orders)
        except Refusal as refusal:
            self._publish(NodeReport(problem=str(refusal), settled=not self.locked_out))
            return UNSETTLED

        in_cluster = orders.approvals is not None
        switch = self._memory.switch if in_cluster else orders.switch or Switch.RUN
        if self.store.reverted and switch is not Switch.UNINSTALL:
            switch, orders = Switch.REVERT, replace(orders, approvals=None)  # a person at the node waits for no cluster
        wishes = Wishes(
            sources=sources,
            labels=self._memory.labels if in_cluster else self.settings.labels,
            orders=orders,
            switch=switch,
            verify=self.settings.verify,
            max_repairs=self.settings.max_repairs,
            retry=self.settings.retry,
        )
        pods = self._tend_all(wishes)
        unsaved = self._close_state(
            delete=switch is Switch.UNINSTALL and all(it.state is State.REVERTED for it in pods)
        )
        problem = str(sources) if isinstance(sources, Refusal) and wishes.switch is Switch.RUN else unsaved
        if in_cluster and wishes.labels is None:
            self._publish(NodeReport(pods=pods, problem=problem))
        else:
            deleted = wishes.switch is Switch.UNINSTALL and self._memory == NodeState() and not unsaved
            self._publish(replace(summarise(pods, problem, wishes.switch, self.report), state_deleted=deleted))
        return min(self._pause, UNSETTLED if unsaved else IDLE)

    def base_of(self, pod: str) -> Manifest | None:
        if record := self._memory.pods.get(pod):
            return parse(record.base, record.file)
        file = listing.find(pod, self.entries, "")
        return file.manifest if isinstance(file, File) else None

    def close(self) -> None:
        self.folder.close()
        self.store.close()

    def _open_state(self, orders: ClusterView) -> None:
        with _writing("state", self.store.path):
            self.locked_out = not self.store.lock()
            if self.locked_out:
                self._loaded = False
                raise Refusal("another podpatch is at work on this node, and holds the lock", file=str(self.store.path))
            if not self._loaded:
                self._memory, self._loaded = self.store.load(), True
                self._memory = retry(self._memory) if self.settings.retry else self._memory
            if None not in (self._memory.resumed, orders.resumed) and self._memory.resumed != orders.resumed:
                self.store.set_reverted(False)
        if orders.approvals is not None:
            self._memory = remember(self._memory, orders)

    def _close_state(self, *, delete: bool) -> str:
        try:
            with _writing("state", self.store.path):
                if delete:
                    self.store.delete()
                    self._memory = NodeState()
                self.store.save(self._memory)
        except Refusal as refusal:
            return str(refusal)
        return ""

    def _tend_all(self, wishes: Wishes) -> tuple[PodReport, ...]:
        no_folder = None
        try:
            self.entries = self.folder.scan()
        except OSError as error:
            self.entries = {}
            reason = f"{self.folder.path} can't be listed: {error.strerror}. Give the kubelet's folder as --manifests."
            no_folder = Hold(State.MISSING if isinstance(error, FileNotFoundError) else State.UNREADABLE, reason)
        marked = {entry.manifest.name for entry in self.entries.values() if isinstance(entry, File) and entry.mark}
        pods = sorted(wishes.pods | self._memory.pods.keys() | marked)
        self._watched = {
            pod: self._watched.get(pod) or Watched(Monitor(self.settings.logs, self._wake)) for pod in pods
        }
        return tuple(self._tend(pod, wishes.of(pod), no_folder) for pod in pods)

    def _tend(self, pod: str, wanted: Wanted, no_folder: Hold | None) -> PodReport:
        watched, record = self._watched[pod], self._memory.pods.get(pod)
        file = no_folder or listing.find(pod, self.entries, str(self.folder.path), record.file if record else "")
        trial = record.trial if record else None
        seen = watched.monitor.look(file, trial, self._boot) if isinstance(file, File) else file
        try:
            decision = decide(pod, seen, wanted, record)
        except Exception as error:  # one odd manifest must not stop the care of other pods, or keep the gate shut
            reason = str(error) if isinstance(error, Refusal) else f"podpatch has failed on this manifest: {error!r}"
            decision = decide(pod, Hold(State.UNREADABLE, reason), wanted, record)
        report = decision.report
        try:
            self._carry_out(pod, decision.step, seen, watched)
            if isinstance(seen, Seen) and report.asks not in ("", REVERT, watched.rehearsed):
                self._rehearse(seen.file)
                watched.rehearsed = report.asks
        except Refusal as refusal:
            watched.rehearsed = ""
            report = replace(report, state=State.BLOCKED, reason=str(refusal), asks="", trying="")

        pause = _pause_after(decision.step, report.state)
        if isinstance(seen, Seen) and wanted.verify:
            watched.monitor.probe(decision.check, every=max(0.1, pause * 0.9))
        self._pause = min(self._pause, pause)
        return replace(report, repairs=watched.repairs, rollbacks=watched.rollbacks, gap_seconds=watched.gap)

    def _carry_out(self, pod: str, step: Step, seen: Seen | Hold, watched: Watched) -> None:
        pods = {name: record for name, record in self._memory.pods.items() if name != pod}
        memory = replace(self._memory, pods={**pods, pod: step.record} if step.record else pods)
        if step.write and isinstance(seen, Seen):
            self._save_before_write(pod, step, memory)
            with _writing("manifest", self.folder.path / seen.file.name):
                if not self.folder.write(seen.file, step.write):
                    return  # someone else was faster, so the decision is void
        self._memory = memory
        watched.repairs += step.begins is Purpose.REPAIR
        watched.rollbacks += step.begins is Purpose.ROLLBACK
        watched.gap = round(step.gap, 3) if step.gap else watched.gap

    def _rehearse(self, file: File) -> None:
        """A canary that can't write would use up the attempts of a good change, and hide its own trouble."""
        with _writing("state", self.store.path):
            self.store.save(self._memory)
        with _writing("manifest", self.folder.path / file.name):
            self.folder.rehearse(file)

    def _save_before_write(self, pod: str, step: Step, memory: NodeState) -> None:
        saved, record = self.store.saved.pods.get(pod), step.record
        if step.begins is Purpose.REPAIR and saved and record and _tells_nothing_new(record, saved):
            return  # it is saved just after
        try:
            with _writing("state", self.store.path):
                self.store.save(memory)
        except Refusal:
            # A full disk must not stop a rollback or a repair. They are safe for as long as the base is saved.
            if step.begins is Purpose.CHANGE or not (saved and record and saved.base == record.base):
                raise

    def _publish(self, report: NodeReport) -> None:
        if report.problem and report.problem != self.report.problem:
            log.error("Can't go on", problem=report.problem)
        for pod in report.pods:
            watched = self._watched[pod.pod]
            if watched.said != (pod.state, pod.reason) and pod.reason != report.problem:
                watched.said = (pod.state, pod.reason)
                words = {"last_words": pod.log_tail} if pod.log_tail else {}
                say = log.error if pod.state in FAILURES else log.info
                say("Static pod", pod=pod.pod, state=pod.state.value, reason=pod.reason, **words)
        self.report = report


def _tells_nothing_new(record: PodState, saved: PodState) -> bool:
    """A successor needs no record to verify what has worked before, on a base that it knows."""
    same_base = (saved.base, saved.imposed_mode) == (record.base, record.imposed_mode)
    return same_base and record.trial is not None and record.trial.worked_before


def _pause_after(step: Step, state: State) -> float:
    trial = step.record.trial if step.record else None
    if state in (State.APPLYING, State.UNVERIFIED) and (step.write or trial):
        if trial and trial.working_since:
            return IN_SOAK
        just_started = trial and trial.started and boot.uptime() < trial.started + FIRST_RESTART_SECONDS
        return JUST_STARTED if just_started else IN_TRIAL
    return UNSETTLED if state in IN_PROGRESS or state in (State.BLOCKED, State.SICK) else IDLE


@contextmanager
def _writing(what: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Run as root, on a disk that is writable and has room."
        raise Refusal(f"the {what} can't be written: {error.strerror}", fix, file=str(path)) from None
