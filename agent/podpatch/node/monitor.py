"""Watching one pod run: its logs, and its check on a thread of its own, so that the loop never waits for a pod."""

import threading
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from podpatch.core.pod.checks import Check
from podpatch.core.pod.facts import File, Probe, Seen
from podpatch.core.pod.state import Trial
from podpatch.node import boot
from podpatch.node.pod_logs import PodLogs
from podpatch.node.probes import Prober


class Monitor:
    def __init__(self, logs: Path, wake: Callable[[], None]) -> None:
        self._logs = PodLogs(logs)
        self._wake = wake
        self._prober = Prober()
        self._probing: threading.Thread | None = None
        self._probe: Probe | None = None
        self._watched_since = self._unwell_since = boot.uptime()
        self._version = ("", "")
        self._own_log_from = 0
        self._has_started = False

    def look(self, file: File, trial: Trial | None, boot_id: str) -> Seen:
        now, probe = boot.uptime(), self._probe
        runs = self._logs.runs(file.manifest)
        running = [run for run in runs if run.started]
        if self._version != (file.uid, file.revision):
            # An agent that takes a trial over can't know where this instance's lines begin.
            begins = trial is not None and trial.uid == file.uid and any(self._version)
            self._own_log_from = self._logs.own_log_size(file.manifest) if begins else 0
            self._version, self._unwell_since = (file.uid, file.revision), now
        if running and probe and probe.works:
            self._unwell_since = now
        # Logs outlast a reboot, so an old one shows nothing.
        answers = probe is not None and probe.answers
        self._has_started = self._has_started or any(
            run.logged >= boot.booted_at() and (answers or run.logged >= file.modified) for run in running
        )
        on_trial = trial is not None and trial.started is not None and trial.uid == file.uid
        return Seen(
            now=now,
            boot=boot_id,
            file=file,
            unused_uid=str(uuid4()),
            runs=runs,
            probe=probe,
            log_tail=self._logs.log_tail(file.manifest, file.uid, self._own_log_from) if on_trial else "",
            watched_since=self._watched_since,
            has_started=self._has_started,
            unwell_since=self._unwell_since,
        )

    def probe(self, check: Check, every: float) -> None:
        """Starts the check if it is due. The loop is woken if the answer is news."""
        last = self._probe
        due = last is None or last.check != check or boot.uptime() >= last.at + every
        if due and self._probing is None:
            self._probing = threading.Thread(target=self._run, args=(check,), name="probe", daemon=True)
            self._probing.start()

    def _run(self, check: Check) -> None:
        last = self._probe
        try:
            self._probe = new = self._prober(check)
        finally:
            self._probing = None
        if last is None or new._replace(at=0) != last._replace(at=0):
            self._wake()
