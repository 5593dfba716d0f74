"""`status -o json`. Scripts rely on it: keys may be added, but none is renamed, dropped or left out for being empty."""

from datetime import datetime, timedelta
from typing import Any

from podpatch.core.fleet.advice import to_unblock
from podpatch.core.fleet.node_status import NodeStatus
from podpatch.core.fleet.notices import why_blocked
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.stages import Stage, stages
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.fleet.summary import failures_by_change
from podpatch.core.report import Override, PodReport
from podpatch.core.rollout.ledger import Failure
from podpatch.core.rollout.stops import OperatorAction, Resume, Stops

JSON_VERSION = 1


def fleet_json(fleet: Fleet, suggest: Suggestions) -> dict[str, Any]:
    daemonset, rollout, blocked = fleet.daemonset, fleet.rollout, fleet.blocked
    return {
        "version": JSON_VERSION,
        "ok": fleet.ok,
        "switch": fleet.switch,
        **stops_json(rollout.stops, rollout.orders.resume),
        "desiredRevision": rollout.number_of(rollout.orders.desired),
        "phase": rollout.desired.phase,
        "rollout": {"observed": daemonset.observed, "agents": daemonset.agents, "updated": daemonset.updated},
        "rolledBack": rollout.is_rolled_back,
        "rollback": _rollback_json(rollout),
        "nodesBack": sum(node.is_back for node in fleet.nodes),
        "blocked": blocked
        and {"node": blocked.node, "reason": why_blocked(blocked), "command": to_unblock(blocked, suggest)},
        "canary": _canary_json(fleet),
        "windowOpens": time_json(rollout.window_opens),
        "ledgerRestoredAt": time_json(rollout.ledger.restored_at),
        "stopsInherited": rollout.inherited_stops != Stops(),
        "stages": [_stage_json(stage) for stage in stages(fleet)],
        "counts": fleet.counts,
        "condemned": [_failed_change_json(failures, fleet) for failures in failures_by_change(fleet).values()],
        "nodes": [node_json(node, rollout) for node in fleet.nodes],
    }


def node_json(node: NodeStatus, rollout: RolloutView, with_overrides: bool = False) -> dict[str, Any]:
    return {
        "name": node.name,
        "state": node.state,
        "reason": node.pod_and_reason,
        "runningRevision": rollout.number_of(node.runs[0]) if len(node.runs) == 1 else None,
        "targetRevision": rollout.number_of(node.target),
        "reportedAt": time_json(node.observed.reported_at),
        "stage": node.observed.stage + 1,
        "gated": node.observed.tainted,
        **stops_json(node.observed.stops, node.observed.resume),
        "pods": [
            _pod_json(pod)
            | ({"overrides": [_override_json(override) for override in pod.overrides]} if with_overrides else {})
            for pod in node.pods
        ],
    }


def stops_json(stops: Stops, resume: Resume | None) -> dict[str, Any]:
    pause, freeze = stops.pause, stops.freeze
    return {
        "pause": pause and _action_json(pause) | {"force": pause.force},
        "freeze": freeze and _action_json(freeze) | {"until": time_json(freeze.until)},
        "resume": resume and _action_json(resume),
    }


def time_json(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z") if time else None


def _action_json(action: OperatorAction) -> dict[str, Any]:
    return {"by": action.by, "at": time_json(action.at), "reason": action.reason}


def _rollback_json(rollout: RolloutView) -> dict[str, Any] | None:
    desired, to = rollout.desired, rollout.known_good(rollout.strategy.last_stage)
    target = {"to": to, "toRevision": rollout.number_of(to), "force": desired.rollback_forced}
    return _action_json(desired.rollback) | target if desired.rollback else None


def _canary_json(fleet: Fleet) -> dict[str, Any] | None:
    canary = fleet.rollout.ledger.canary
    if canary is None:
        return None
    pod = _pod_with(canary.moves[0].change, fleet)
    until = canary.opened + timedelta(seconds=canary.seconds)
    return {"node": canary.node, "pod": pod.pod if pod else "", "until": time_json(until)}


def _pod_with(change: str, fleet: Fleet) -> PodReport | None:
    return next((pod for node in fleet.everywhere for pod in node.pods if change in (pod.change, pod.fallback)), None)


def _stage_json(stage: Stage) -> dict[str, Any]:
    progress = {"nodes": stage.nodes, "upToDate": stage.up_to_date, "bakeUntil": time_json(stage.bake_until)}
    return {"selector": stage.selector, "state": stage.state, **progress}


def _failed_change_json(failures: list[Failure], fleet: Fleet) -> dict[str, Any]:
    first = failures[0]
    # After a rollback no node reports on the change any more, but the node that it failed on still has the image.
    node = fleet.node(first.node)
    pod = _pod_with(first.change, fleet) or next(
        (pod for pod in (node.pods if node else ()) if pod.pod == first.pod), None
    )
    return {
        "pod": first.pod or (pod.pod if pod else ""),
        "image": pod.image if pod else "",
        "failures": [_failure_json(failure) for failure in failures],
    }


def _failure_json(failure: Failure) -> dict[str, Any]:
    return {
        "node": failure.node,
        "result": "failed-bake" if failure.after_passing else failure.cause,
        "at": time_json(failure.at),
        "cause": failure.reason,
        "lastWords": failure.log_tail,
    }


def _pod_json(pod: PodReport) -> dict[str, Any]:
    same = ("state", "reason", "patches", "revision", "image", "healthy", "since", "blocker", "restarts")
    renamed = {"desiredPatches": pod.desired_patches, "changeSummary": pod.change_summary, "lastWords": pod.log_tail}
    return {"name": pod.pod, **{key: getattr(pod, key) for key in same}, **renamed, "failingCheck": pod.failing_check}


def _override_json(override: Override) -> dict[str, Any]:
    same = {key: getattr(override, key) for key in ("field", "provider", "running", "patch")}
    return same | {"providerChanged": override.provider_changed, "providerWas": override.provider_was}
