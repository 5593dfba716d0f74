"""The verdicts on the Lease: which nodes have tried each change, and whether it has passed or failed."""

from collections.abc import Mapping
from enum import StrEnum
from itertools import takewhile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.rollout.annotations import Annotations, Time, read_table, write_table
from podpatch.names import RETRIES_ANNOTATION, VERDICTS_ANNOTATION

MAX_VERDICTS_BYTES = 16 * 1024  # every write of the Lease is sent to every node


class AttemptResult(StrEnum):
    """How far an attempt has come. A value from a newer release counts as a failure."""

    TRYING = "trying"
    ROLLING_BACK = "rolling-back"  # it failed, and whether the node recovers is not known yet
    PASSED = "passed"
    CRASHED = "crashed"
    UNHEALTHY = "unhealthy"
    BROKE_CHECK = "broke-check"
    NOT_STARTED = "not-started"
    NOT_RECOVERED = "not-recovered"  # the rollback is unhealthy too
    LOST = "lost"  # the node stopped renewing its attempt
    FAILED_BAKE = "failed-bake"  # it had passed on this node, and then failed its checks


# One of these on a canary halts the rollout. Any other failure may be that node's own, so a second node tries.
_CONCLUSIVE = (AttemptResult.CRASHED, AttemptResult.BROKE_CHECK, AttemptResult.NOT_RECOVERED)


class CanaryAttempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An older agent that writes the Lease drops `reason` and `until`, so no decision may depend on them."""

    node: str
    result: str
    at: str = ""  # by that node's clock: for people, and to tell attempts apart, but never compared with a clock
    seconds: float = 0  # while open: how long others wait, each from when it first saw this
    log_tail: str = msgspec.field(default="", name="last_words")
    reason: str = ""  # of a failure; like the log tail, it may quote a manifest
    until: Time | None = None  # while open: its latest end, for a countdown

    @property
    def open(self) -> bool:
        return self.result in (AttemptResult.TRYING, AttemptResult.ROLLING_BACK)

    @property
    def failed(self) -> bool:
        return not self.open and self.result != AttemptResult.PASSED


class ChangeStatus(StrEnum):
    UNTRIED = "untried"  # or tried once, with a failure that may have been the node's own
    IN_PROGRESS = "in-progress"
    PASSED = "passed"
    FAILED = "failed"


class Verdict(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pod: str = ""
    image: str = ""
    patches: str = ""  # sources_digest() of the last agent to try it, unless that fell back on an earlier revision
    attempts: tuple[CanaryAttempt, ...] = ()  # oldest first; those after a pass are nodes that failed later
    one_node_at_a_time: bool = False  # etcd or an API server. If an older agent drops it, a second node may try
    # For people only, since an older agent drops them.
    names: tuple[str, ...] = ()  # of the patches
    summary: tuple[str, ...] = ()  # after a failure: PodReport.change_summary

    @property
    def failures(self) -> tuple[CanaryAttempt, ...]:
        """Those that count. A pass cancels one failure before it, unless that was conclusive."""
        since_pass = self.attempts[len(self._canary_attempts) :]
        counted = since_pass if since_pass and not self._failed_as_canary else self._canary_attempts
        return tuple(attempt for attempt in counted if attempt.failed)

    @property
    def status(self) -> ChangeStatus:
        if self._failed_as_canary or len(self.failures) >= 2 or self._failed_on_control_plane:
            return ChangeStatus.FAILED
        if any(attempt.result == AttemptResult.PASSED for attempt in self.attempts):
            return ChangeStatus.PASSED
        return ChangeStatus.IN_PROGRESS if any(attempt.open for attempt in self.attempts) else ChangeStatus.UNTRIED

    @property
    def _canary_attempts(self) -> tuple[CanaryAttempt, ...]:
        return tuple(takewhile(lambda attempt: attempt.result != AttemptResult.PASSED, self.attempts))

    @property
    def _failed_as_canary(self) -> bool:
        failed = [attempt.result for attempt in self._canary_attempts if attempt.failed]
        return len(failed) >= 2 or any(it in _CONCLUSIVE for it in failed)

    @property
    def _failed_on_control_plane(self) -> bool:
        """There, no second node is risked. A canary that went silent still holds the lock, and may yet pass."""
        return self.one_node_at_a_time and any(it.result != AttemptResult.LOST for it in self.failures)


Verdicts = Mapping[str, Verdict]  # by change key, the most recently written last


def read_verdicts(annotations: Annotations) -> dict[str, Verdict] | None:
    """None if a newer release wrote them, so that they are left alone. Garbage is dropped, which costs a new canary."""
    return read_table(annotations.get(VERDICTS_ANNOTATION), "changes", Verdict)


def write_verdicts(verdicts: Verdicts) -> str:
    return write_table(verdicts, "changes", MAX_VERDICTS_BYTES)


def after_retry(annotations: Annotations) -> dict[str, str]:
    """The Lease's annotations that `retry` sets, in one write that names the resourceVersion it has read."""
    kept = {}
    for key, verdict in (read_verdicts(annotations) or {}).items():
        # An overturned pass goes too, so that the change is staged again.
        attempts = tuple(attempt for attempt in verdict.attempts if not attempt.failed)
        if attempts and verdict.status != ChangeStatus.FAILED:
            kept[key] = replace(verdict, attempts=attempts)
    count = annotations.get(RETRIES_ANNOTATION, "")
    count = str(int(count) + 1 if count.isdecimal() and len(count) < 18 else 1)
    return {VERDICTS_ANNOTATION: write_verdicts(kept), RETRIES_ANNOTATION: count}
