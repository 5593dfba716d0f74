"""What podpatch stores in the cluster: a Node's report, the Lease's verdicts and stages, and the operator's switch.

Agents and command lines of different releases read each other's annotations, and less privileged accounts can write
them. So each has a version and a bounded size, unknown fields are ignored, no reader raises, and its text is untrusted.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from itertools import takewhile
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from podpatch.core.cluster_view import Switch
from podpatch.core.report import NodeReport, Outcome, Override, PodReport, State
from podpatch.manifest.stamp import short_hash
from podpatch.names import (
    REPORT_ANNOTATION,
    RETRIES_ANNOTATION,
    ROLLOUTS_ANNOTATION,
    SWITCH_ANNOTATION,
    VERDICTS_ANNOTATION,
)
from podpatch.patch.source import Source

VERSION = 1
MAX_REPORT_BYTES = 8 * 1024
MAX_VERDICTS_BYTES = 16 * 1024  # every write of the Lease is sent to every node
MAX_ROLLOUTS_BYTES = 2 * 1024

Annotations = Mapping[str, str]
_Time = Annotated[datetime, Meta(tz=True)]
_T = TypeVar("_T")


def rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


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


class ReportAnnotation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int = msgspec.field(default_factory=lambda: VERSION)  # a factory's value is never omitted
    boot_id: str = msgspec.field(default="", name="bootID")  # the Node's status.nodeInfo.bootID when this was written
    patches: str = ""  # sources_digest() of what the agent runs with
    report: NodeReport = NodeReport()
    agent_version: str = ""  # empty from an agent that knows no freeze, stages or rollback


def sources_digest(sources: Sequence[Source]) -> str:
    """Tells whether a report answers the patch files that the DaemonSet has now."""
    return short_hash([list(source) for source in sources])


def write_report(annotation: ReportAnnotation) -> str:
    """Long text is cut short first. Then go overrides, and at last whole pods, which `problem` reports."""
    for limits in (
        (1000, 400, 100),
        (250, 400, 100),
        (60, 400, 100),
        (60, 60, 100),
        (60, 60, 20),
        (60, 60, 5),
        (60, 60, 0),
    ):
        pods = tuple(_clipped(pod, *limits) for pod in annotation.report.pods)
        report = replace(annotation.report, pods=pods, problem=clip(annotation.report.problem, limits[0]))
        if len(data := msgspec.json.encode(replace(annotation, report=report))) <= MAX_REPORT_BYTES:
            return data.decode()
    fewer = replace(
        annotation.report, pods=annotation.report.pods[:-1], problem="the node has more pods than its report can hold"
    )
    return write_report(replace(annotation, report=fewer))


def _clipped(pod: PodReport, limit: int, value_limit: int, most_overrides: int) -> PodReport:
    def some(texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(clip(text, limit) for text in texts[: limit // 10])

    def override(it: Override) -> Override:
        texts = {name: text for name, text in asdict(it).items() if isinstance(text, str)}
        return replace(it, **{name: clip(text, value_limit) for name, text in texts.items()})

    overrides = [override(it) for it in pod.overrides[:most_overrides]]
    if left_out := len(pod.overrides) - len(overrides):
        overrides.append(Override(field=f"... and {left_out} more"))
    return replace(
        pod,
        pod=clip(pod.pod, 253),
        reason=clip(pod.reason, limit),
        log_tail=clip(pod.log_tail, limit),
        warning=clip(pod.warning, limit),
        image=clip(pod.image, 400),
        patches=some(pod.patches),
        desired_patches=some(pod.desired_patches),
        changed_patches=some(pod.changed_patches),
        change_summary=some(pod.change_summary),
        overrides=tuple(overrides),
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
    until: _Time | None = None  # while open: its latest end, for a countdown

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
    return _read_table(annotations.get(VERDICTS_ANNOTATION), "changes", Verdict)


def write_verdicts(verdicts: Verdicts) -> str:
    return _write_table(verdicts, "changes", MAX_VERDICTS_BYTES)


def _read_table(text: str | None, name: str, kind: type[_T]) -> dict[str, _T] | None:
    fields = _fields(text) or {"version": VERSION}
    if fields["version"] > VERSION:
        return None
    stored, table = fields.get(name), {}
    for key, value in stored.items() if isinstance(stored, dict) else ():
        with suppress(msgspec.ValidationError):
            table[key] = msgspec.convert(value, kind)
    return table


def _write_table(table: Mapping[str, Struct], name: str, max_bytes: int) -> str:
    """The first entries, which are the oldest, go when there is no room."""
    newest_first, room = [], max_bytes - 100
    for key, value in reversed(list(table.items())):
        size = len(msgspec.json.encode({key: value}))
        if size <= room:
            newest_first.append((key, value))
            room -= size
    return msgspec.json.encode({"version": VERSION, name: dict(reversed(newest_first))}).decode()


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


# ---- The Lease's stages: an annotation of their own, which older agents leave alone


class StageProgress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    stage: Annotated[int, Meta(ge=0)] = 0  # the last one that is open
    changed: tuple[int, ...] = ()  # the stages in which a node has had something to change
    bake_left: float | None = None  # seconds, as of the last write. None until the stage's nodes all have the change
    bake_until: _Time | None = None  # for a countdown
    polled_by: str = ""  # the node whose turn it is to list the others
    polls: int = 0


Rollouts = Mapping[str, StageProgress]  # by sources_digest(), the newest last


def read_rollouts(annotations: Annotations) -> dict[str, StageProgress]:
    """What can't be read starts at the first stage again."""
    return _read_table(annotations.get(ROLLOUTS_ANNOTATION), "rollouts", StageProgress) or {}


def write_rollouts(rollouts: Rollouts) -> str:
    return _write_table(rollouts, "rollouts", MAX_ROLLOUTS_BYTES)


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
