"""What podpatch stores in the cluster: a Node's report, the Lease's verdicts, and the operator's switch.

Agents and command lines of different releases read each other's annotations, and less privileged accounts can write
them. So each has a version and a bounded size, unknown fields are ignored, no reader raises, and its text is untrusted.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.manifest.stamp import short_hash
from podpatch.names import REPORT_ANNOTATION, RETRIES_ANNOTATION, SWITCH_ANNOTATION, VERDICTS_ANNOTATION
from podpatch.patch.source import Source

VERSION = 1
MAX_REPORT_BYTES = 8 * 1024
MAX_VERDICTS_BYTES = 16 * 1024  # every write of the Lease is sent to every node

Annotations = Mapping[str, str]


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of valid UTF-8. The middle goes, since a message may have its point at either end."""
    data = text.encode(errors="replace")
    if len(data) > limit:
        half = (limit - 5) // 2
        data = data[:half] + b" ... " + data[-half:]
    return data.decode(errors="ignore")


def _fields(text: str | None) -> dict[str, Any] | None:
    try:
        fields = msgspec.json.decode(text or "")
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) and isinstance(fields.get("version"), int) else None


# ---- The Node's report


class ReportAnnotation(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    boot_id: str = msgspec.field(default="", name="bootID")  # the Node's status.nodeInfo.bootID when this was written
    patches: str = ""  # sources_digest() of what the agent runs with
    report: NodeReport = NodeReport()


def sources_digest(sources: Sequence[Source]) -> str:
    """Tells whether a report answers the patch files that the DaemonSet has now."""
    return short_hash([list(source) for source in sources])


def write_report(annotation: ReportAnnotation) -> str:
    """Long text is cut short first. If the pods still don't fit, the last ones go, and `problem` says so."""
    for limit in (1000, 250, 60):
        pods = tuple(_clipped(pod, limit) for pod in annotation.report.pods)
        report = replace(annotation.report, pods=pods, problem=clip(annotation.report.problem, limit))
        if len(data := msgspec.json.encode(replace(annotation, report=report))) <= MAX_REPORT_BYTES:
            return data.decode()
    fewer = replace(
        annotation.report, pods=annotation.report.pods[:-1], problem="the node has more pods than its report can hold"
    )
    return write_report(replace(annotation, report=fewer))


def _clipped(pod: PodReport, limit: int) -> PodReport:
    return replace(
        pod,
        pod=clip(pod.pod, 253),
        reason=clip(pod.reason, limit),
        log_tail=clip(pod.log_tail, limit),
        image=clip(pod.image, 400),
        patches=tuple(clip(name, limit) for name in pod.patches[: limit // 10]),
    )


def read_report(annotations: Annotations) -> ReportAnnotation | None:
    """None if there is no report, or garbage. What only a newer release understands becomes the report's `problem`."""
    fields = _fields(annotations.get(REPORT_ANNOTATION))
    if fields is None:
        return None
    try:
        if fields["version"] > VERSION:
            fields["report"] = {"problem": "the report is from a newer podpatch; upgrade this one to read it"}
        return msgspec.convert({**fields, "report": _with_known_values(fields["report"])}, ReportAnnotation)
    except (msgspec.ValidationError, AttributeError, KeyError, TypeError):
        return None


def _with_known_values(report: dict[str, Any]) -> dict[str, Any]:
    known = {**report, "pods": [], "switch": _switch(report.get("switch", ""))}
    for pod in report.get("pods", ()):
        if pod["state"] in tuple(State):
            known["pods"].append({k: v for k, v in pod.items() if not k.endswith("outcome") or v in tuple(Outcome)})
        else:
            known["problem"] = f"{pod['pod']} is {pod['state']}, which takes a newer podpatch to explain"
    return known


# ---- The Lease's verdicts


class AttemptResult(StrEnum):
    """How far an attempt has come. A value from a newer release counts as a failure."""

    TRYING = "trying"
    ROLLING_BACK = "rolling-back"  # it failed, and whether the node recovers is not known yet
    PASSED = "passed"
    CRASHED = "crashed"
    UNHEALTHY = "unhealthy"
    NOT_STARTED = "not-started"
    NOT_RECOVERED = "not-recovered"  # the rollback is unhealthy too
    LOST = "lost"  # the node gave no verdict in time


class CanaryAttempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    node: str
    result: str
    at: str = ""  # by that node's clock: for people, and to tell attempts apart, but never compared with a clock
    seconds: float = 0  # while open: how long others wait, each from when it first saw this
    log_tail: str = msgspec.field(default="", name="last_words")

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

    @property
    def failures(self) -> tuple[CanaryAttempt, ...]:
        """Those that count. A pass cancels one failure before it, unless that was a crash or had no recovery."""
        since_pass = self.attempts[len(self._canary_attempts) :]
        counted = since_pass if since_pass and not self._failed_as_canary else self._canary_attempts
        return tuple(attempt for attempt in counted if attempt.failed)

    @property
    def status(self) -> ChangeStatus:
        if self._failed_as_canary or len(self.failures) >= 2:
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
        return len(failed) >= 2 or AttemptResult.CRASHED in failed or AttemptResult.NOT_RECOVERED in failed


Attempt = CanaryAttempt  # the former name
Verdicts = Mapping[str, Verdict]  # by change key, the most recently written last


def read_verdicts(annotations: Annotations) -> dict[str, Verdict] | None:
    """None if a newer release wrote them, so that they are left alone. Garbage is dropped, which costs a new canary."""
    fields = _fields(annotations.get(VERDICTS_ANNOTATION)) or {"version": VERSION}
    if fields["version"] > VERSION:
        return None
    changes = fields.get("changes")
    verdicts = {}
    for key, value in changes.items() if isinstance(changes, dict) else ():
        try:
            verdicts[key] = msgspec.convert(value, Verdict)
        except msgspec.ValidationError:
            continue
    return verdicts


def write_verdicts(verdicts: Verdicts) -> str:
    """The oldest go when there is no room."""
    newest_first, room = [], MAX_VERDICTS_BYTES - 100
    for key, verdict in reversed(list(verdicts.items())):
        size = len(msgspec.json.encode({key: verdict}))
        if size <= room:
            newest_first.append((key, verdict))
            room -= size
    return msgspec.json.encode({"version": VERSION, "changes": dict(reversed(newest_first))}).decode()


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


# ---- The switch: one plain word, so that `kubectl annotate` can set it too. No annotation means RUN.


def read_switch(annotations: Annotations) -> Switch:
    return _switch(annotations.get(SWITCH_ANNOTATION, ""))


def _switch(word: str) -> Switch:
    try:
        return Switch(word.strip().lower() or Switch.RUN)
    except ValueError:
        return Switch.PAUSE  # somebody meant to stop something


def switch_for(node: Annotations, lease: Annotations) -> Switch:
    """The stronger of the two. So one node can't be resumed while the fleet is paused, and `resume NODE` refuses."""
    return max(read_switch(node), read_switch(lease), key=list(Switch).index)
