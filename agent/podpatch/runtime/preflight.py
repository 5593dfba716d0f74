"""Running one pod's preflight, a step in each iteration. core/pod/preflight.py has the rules."""

import socket
from uuid import uuid4

import structlog

from podpatch.core.pod.actions import Action
from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.ids import CandidateKey
from podpatch.core.pod.preflight import (
    PODS_NEEDED,
    PREFLIGHT_BLOCKER,
    PreflightResult,
    Run,
    RunLive,
    Verdict,
    next_step,
    with_failure,
)
from podpatch.core.pod.preflight_pod import preflight_pod
from podpatch.core.pod.state import Owner, PodState
from podpatch.errors import Refusal
from podpatch.manifest.pod import Manifest
from podpatch.node import boot
from podpatch.node.pod_logs import PodLogs
from podpatch.node.preflight_files import PreflightFiles
from podpatch.programs.values import parse_decimal

log = structlog.get_logger()


class PreflightRunner:
    def __init__(self, files: PreflightFiles, logs: PodLogs, owner: Owner) -> None:
        self._files, self._logs, self._owner = files, logs, owner
        self._run: Run | None = None
        self._result: PreflightResult | None = None

    @property
    def done(self) -> CandidateKey | None:
        """The candidate that its preflight holds back no longer."""
        return self._result.key if self._result else None

    @property
    def warning(self) -> str:
        skipped = self._result if self._result and self._result.verdict is Verdict.SKIPPED else None
        return f"the preflight was skipped, since {skipped.detail}" if skipped else ""

    def advance(self, state: PodState) -> PodState:
        """Before the decision: reads the run's log. The state gets the failure, if the change has failed."""
        if run := self._run:
            match next_step(run, self._logs.lines(run.pod), boot.uptime()):
                case Run() as going_on:
                    self._run = going_on
                case RunLive(error):
                    self._start(run.candidate, run.live, error)
                case PreflightResult() as result if result.verdict is Verdict.FAILED:
                    self.stop()
                    return with_failure(state, run.candidate, result.detail)
                case PreflightResult() as result:
                    self._end(result)
        return state

    def follow(self, action: Action, desired: Desired, live: Manifest) -> None:
        """After the decision: a preflight runs for as long as the target waits for it, and for nothing else."""
        target = desired.target
        if action.ended:
            self._result = None  # files on the node may change before a retry
        if not (action.blocker and action.blocker.name == PREFLIGHT_BLOCKER and isinstance(target, Candidate)):
            self.stop()
        elif not self._run or self._run.candidate.key != target.key:
            self._result = None
            limit = parse_decimal((desired.config.cluster.allocatable or {}).get("pods", "")) or boot.max_pods()
            if self._logs.count() + PODS_NEEDED <= limit:
                self._start(target, live, "")
            else:
                self._end(PreflightResult(target.key, Verdict.SKIPPED, f"the node is near its limit of {limit} pods"))

    def stop(self) -> None:
        if self._run:
            self._files.remove(self._run.pod.file)
        self._run = None

    def _start(self, candidate: Candidate, live: Manifest, error: str) -> None:
        self.stop()
        try:
            pod = preflight_pod(live if error else candidate.manifest, live, str(uuid4()), _free_port())
            self._files.put(pod, with_janitor=self._owner is Owner.LOCAL)
        except Refusal as refusal:
            self._end(PreflightResult(candidate.key, Verdict.SKIPPED, refusal.cause))
        except OSError as failure:
            self._end(PreflightResult(candidate.key, Verdict.SKIPPED, f"it can't be set up: {failure.strerror}"))
        else:
            self._run = Run(candidate, live, pod, boot.uptime(), error)

    def _end(self, result: PreflightResult) -> None:
        self.stop()
        self._result = result
        if result.verdict is Verdict.SKIPPED:
            log.warning("Preflight skipped", reason=result.detail)


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])
