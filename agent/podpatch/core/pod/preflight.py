"""The preflight: before a control-plane program restarts for a change, the changed pod runs once beside the live one.

If it exits with an error, the live manifest gets the same run. Only if that one passes has the change failed. Anything
unclear skips the preflight, and leaves the change to the usual restart and rollback. Nothing of a run is stored, so an
agent that is killed begins again.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from podpatch.core.pod.changes import Candidate
from podpatch.core.pod.ids import CandidateKey, ContentHash
from podpatch.core.pod.preflight_pod import has_writable_mount, program_to_try
from podpatch.core.pod.state import Failure, PodState
from podpatch.core.report import Outcome
from podpatch.manifest.pod import Manifest
from podpatch.programs.preflight import PREFLIGHTS, exit_message

PREFLIGHT_BLOCKER = "preflight"

# From the write of its manifest. A run usually takes 2 to 4 s.
RUN_SECONDS = 20
# An error that follows the line on which the program has accepted its settings comes within milliseconds.
SETTLE_SECONDS = 0.25
# On a node with its most pods, the kubelet would evict one for a preflight. This leaves room for both runs to be
# ending while the real pod restarts.
PODS_NEEDED = 3

_MAX_MESSAGE = 400


class Verdict(Enum):
    PASSED = auto()
    FAILED = auto()
    SKIPPED = auto()


class PreflightResult(NamedTuple):
    key: CandidateKey
    verdict: Verdict
    detail: str = ""  # the program's own message if it failed, and why if it was skipped


class Run(NamedTuple):
    """One pod of a preflight."""

    candidate: Candidate
    live: Manifest
    pod: Manifest
    began: float
    error: str = ""  # what the candidate exited on. If set, this is the run of the live manifest
    accepted_at: float | None = None


class RunLive(NamedTuple):
    """The candidate has exited, so the live manifest is next."""

    error: str


def next_step(run: Run, log: Sequence[str], now: float) -> Run | RunLive | PreflightResult:
    program, error = program_to_try(run.live), exit_message(log)[:_MAX_MESSAGE]

    def skipped(why: str) -> PreflightResult:
        return PreflightResult(run.candidate.key, Verdict.SKIPPED, why)

    if error and run.error:
        return skipped(f"{program} exits in it without the change too: {error}")
    if error:
        is_own_fault = _comes_from_the_isolation(error, run.candidate.manifest)
        return skipped(f"{program} may have exited only because of it: {error}") if is_own_fault else RunLive(error)
    if run.accepted_at is None and any(PREFLIGHTS[program].accepted in line for line in log):
        return run._replace(accepted_at=now)
    if run.accepted_at is not None:
        result = PreflightResult(run.candidate.key, Verdict.FAILED if run.error else Verdict.PASSED, run.error)
        return result if now >= run.accepted_at + SETTLE_SECONDS else run
    if now < run.began + RUN_SECONDS:
        return run
    why = f"{program} neither accepted nor refused its settings" if log else "the kubelet did not start its pod"
    return skipped(f"{why} within {RUN_SECONDS}s")


def with_failure(state: PodState, candidate: Candidate, message: str) -> PodState:
    """No content hash is recorded, since the same manifest may be tried again with `health.skip`."""
    failure = Failure(
        key=candidate.key,
        change=candidate.change,
        content_hash=ContentHash(""),
        outcome=Outcome.CRASHED,
        reason="the program exited with an error in its preflight",
        log_tail=message,
        in_preflight=True,
    )
    return state.with_failure(failure)


def _comes_from_the_isolation(error: str, manifest: Manifest) -> bool:
    could_not_write = "read-only file system" in error and has_writable_mount(manifest)
    # The deadline is that of its wait for etcd or an API server, which an agent that was held up may get to see.
    return could_not_write or any(words in error for words in ("address already in use", "context deadline exceeded"))
