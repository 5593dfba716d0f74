"""`status -o json`. Scripts rely on it: keys may be added, but none is renamed, dropped or left out for being empty."""

from datetime import datetime
from typing import Any

from podpatch.core.fleet.node_status import NodeStatus
from podpatch.core.fleet.stages import Stage, stages
from podpatch.core.fleet.status import Fleet
from podpatch.core.report import Override, PodReport
from podpatch.core.rollout.operator_annotations import OperatorAction, OperatorState
from podpatch.core.rollout.verdicts import Verdict

JSON_VERSION = 1


def fleet_json(fleet: Fleet) -> dict[str, Any]:
    rollout, canary = fleet.rollout, fleet.state.canary
    return {
        "version": JSON_VERSION,
        "ok": fleet.ok,
        "switch": fleet.switch,
        **operator_json(fleet.operator),
        "rollout": {"observed": rollout.observed, "agents": rollout.agents, "updated": rollout.updated},
        "rolledBack": fleet.state.rolled_back,
        "rollback": _action_json(fleet.state.rollback),
        "canary": canary
        and {"node": canary.attempt.node, "pod": canary.verdict.pod, "until": time_json(canary.attempt.until)},
        "stages": [_stage_json(it) for it in stages(fleet)],
        "counts": fleet.counts,
        "condemned": [_failed_change_json(it, fleet) for it in fleet.failed_changes],
        "nodes": [node_json(node) for node in fleet.nodes],
    }


def node_json(node: NodeStatus, with_overrides: bool = False) -> dict[str, Any]:
    return {
        "name": node.name,
        "state": node.state,
        "reason": node.pod_and_reason,
        "stage": node.observed.stage + 1,
        "gated": node.observed.tainted,
        **operator_json(node.observed.operator),
        "pods": [
            _pod_json(pod) | ({"overrides": [_override_json(it) for it in pod.overrides]} if with_overrides else {})
            for pod in node.pods
        ],
    }


def operator_json(state: OperatorState) -> dict[str, Any]:
    return {
        "pause": _action_json(state.pause),
        "freeze": _action_json(state.freeze),
        "resume": _action_json(state.resume),
    }


def time_json(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z") if time else None


def _action_json(action: OperatorAction | None) -> dict[str, Any] | None:
    if action is None:
        return None
    fields = {name: getattr(action, name) for name in action.__struct_fields__ if name != "scope"}
    return {name: time_json(value) if isinstance(value, datetime) else value for name, value in fields.items()}


def _stage_json(stage: Stage) -> dict[str, Any]:
    progress = {"nodes": stage.nodes, "upToDate": stage.up_to_date, "bakeUntil": time_json(stage.bake_until)}
    return {"selector": stage.selector, "state": stage.state, **progress}


def _failed_change_json(change: Verdict, fleet: Fleet) -> dict[str, Any]:
    attempts = [it.attempt for it in fleet.state.failures if it.verdict is change]
    failures = [{"node": it.node, "result": it.result, "lastWords": it.log_tail} for it in attempts]
    return {"pod": change.pod, "image": change.image, "failures": failures}


def _pod_json(pod: PodReport) -> dict[str, Any]:
    same = ("state", "reason", "patches", "revision", "image", "healthy", "since", "blocker")
    renamed = {"desiredPatches": pod.desired_patches, "changeSummary": pod.change_summary, "lastWords": pod.log_tail}
    return {"name": pod.pod, **{key: getattr(pod, key) for key in same}, **renamed}


def _override_json(override: Override) -> dict[str, Any]:
    same = {key: getattr(override, key) for key in ("field", "provider", "running", "patch")}
    return same | {"providerChanged": override.provider_changed, "providerWas": override.provider_was}
