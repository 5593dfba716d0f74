"""A node's report, as its agent stores it in an annotation of the Node."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from podpatch.core.cluster_view import WaitKind
from podpatch.core.report import NodeReport, Outcome, Override, PodReport, State
from podpatch.core.rollout.annotations import VERSION, Annotations, clip, decode_versioned
from podpatch.core.rollout.ledger import Move
from podpatch.core.rollout.stops import parse_switch
from podpatch.names import REPORT_ANNOTATION

MAX_REPORT_BYTES = 8 * 1024


class Request(Struct, frozen=True):
    """The node would restart a pod now, if a wave let it."""

    move: Move
    after_wave: int  # the last wave that the node had seen. Only a later one can be for this request
    seconds: float  # the longest that the move can take


class Claim(Struct, frozen=True):
    """The last wave that the node has joined."""

    wave: int
    move: Move
    changing: bool  # until the pod works again, on the new patches or on the old


class ReportAnnotation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int = msgspec.field(default_factory=lambda: VERSION)  # a factory's value is never omitted
    boot_id: str = msgspec.field(default="", name="bootID")  # the Node's status.nodeInfo.bootID when this was written
    patches: str = ""  # sources_digest() of the patch files in the agent's own pod
    report: NodeReport = NodeReport()
    agent_version: str = ""
    desired: str = ""  # the digest of the newest ControllerRevision that the agent has seen
    request: Request | None = None
    claim: Claim | None = None
    has_seen_ledger: bool = False  # so the agent can restore it, if the Lease is lost
    announced: tuple[tuple[str, State], ...] = ()  # the failed changes that have had their Event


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

    def clipped_override(full: Override) -> Override:
        texts = {name: text for name, text in asdict(full).items() if isinstance(text, str)}
        return replace(full, **{name: clip(text, value_limit) for name, text in texts.items()})

    overrides = [clipped_override(override) for override in pod.overrides[:most_overrides]]
    if left_out := len(pod.overrides) - len(overrides):
        overrides.append(Override(field=f"... and {left_out} more"))
    return replace(
        pod,
        pod=clip(pod.pod, 253),
        reason=clip(pod.reason, limit),
        failure=clip(pod.failure, limit),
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
    fields = decode_versioned(annotations.get(REPORT_ANNOTATION))
    if fields is None:
        return None
    try:
        if fields["version"] > VERSION:
            fields["report"] = {"problem": "the report is from a newer podpatch; upgrade this one to read it"}
        return msgspec.convert({**fields, "report": _with_known_values(fields["report"])}, ReportAnnotation)
    except (msgspec.ValidationError, AttributeError, KeyError, TypeError):
        return None


def _with_known_values(report: dict[str, Any]) -> dict[str, Any]:
    known = {**report, "pods": [], "switch": parse_switch(report.get("switch", ""))}
    for pod in report.get("pods", ()):
        if pod["state"] in tuple(State):
            known["pods"].append({key: value for key, value in pod.items() if _is_known(key, value)})
        else:
            known["problem"] = f"{pod['pod']} is {pod['state']}, which takes a newer podpatch to explain"
    return known


def _is_known(key: str, value: Any) -> bool:
    if key.endswith("outcome"):
        return value in tuple(Outcome)
    return key != "wait" or value in tuple(WaitKind)
