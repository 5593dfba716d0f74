"""The decisions of `uninstall`: which agents to wait for, which nodes need a revert pod, and what that pod is."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.daemonset import agent_container, agent_option, strategy_of
from podpatch.core.fleet.node_status import ObservedNode
from podpatch.core.report import FAILURES, NodeReport, State
from podpatch.core.rollout.annotations import JsonView
from podpatch.names import NAME, NAME_LABEL

REVERT_POD = f"{NAME}-revert"
REVERT_SECONDS = 300  # for a node to restore its manifests and see the pods work
_CANNOT_START = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")


def agent_timeout(pod_spec: JsonView, nodes: Sequence[ObservedNode]) -> float:
    """Control-plane nodes revert one after another, and all others in waves of --max-unavailable."""
    control_plane = sum(map(_is_control_plane, nodes))
    waves = math.ceil((len(nodes) - control_plane) / strategy_of(pod_spec).budget(len(nodes)))
    return max(1, control_plane + waves) * REVERT_SECONDS


def control_plane_order(nodes: Sequence[ObservedNode], lock_holder: str) -> list[str]:
    """Those that must revert one at a time. First the ones that may be down: the lock's holder and the unreachable."""
    control_plane = (node for node in nodes if _is_control_plane(node) or node.name == lock_holder)
    in_order = sorted(control_plane, key=lambda node: (node.reachable, node.name != lock_holder))
    return [node.name for node in in_order]


def _is_control_plane(node: ObservedNode) -> bool:
    return node.annotation is not None and any(pod.one_node_at_a_time for pod in node.annotation.report.pods)


def is_clean(node: ObservedNode) -> bool:
    report = node.annotation.report if node.annotation else NodeReport()
    return report.switch == Switch.UNINSTALL and report.state_deleted and not _has_failed(report)


def refusal(node: ObservedNode) -> str:
    """Why the node's agent refuses to revert it without --force, if it does."""
    report = node.current_report
    pods = report.pods if report and report.switch == Switch.UNINSTALL else ()
    return next((f"{pod.pod}: {pod.reason}" for pod in pods if pod.state == State.REFUSED), "")


def has_working_agent(node: ObservedNode) -> bool:
    return node.reachable and node.agent is not None and not node.agent.problem


def is_reverting(node: ObservedNode, force: bool) -> bool:
    """Whether the node's own agent may still clean it."""
    if is_clean(node) or not has_working_agent(node):
        return False
    report = node.current_report
    return not report or report.switch != Switch.UNINSTALL or not _has_failed(report) or (force and bool(refusal(node)))


def _has_failed(report: NodeReport) -> bool:
    return bool(report.problem) or (report.settled and any(pod.state in FAILURES for pod in report.pods))


def needs_revert_pod(node: ObservedNode, had_an_agent: bool) -> bool:
    """An agent that never reached the API server left no report, but may have left state."""
    return (had_an_agent or node.annotation is not None) and not is_clean(node)


def not_reverted(nodes: Iterable[ObservedNode]) -> dict[str, str]:
    """The nodes that may still be patched, each with the reason why its agent has not reverted it."""
    patched = (node for node in nodes if needs_revert_pod(node, node.agent is not None and node.agent.has_run))
    return {node.name: _why_not_reverted(node) for node in patched}


def _why_not_reverted(node: ObservedNode) -> str:
    if not node.reachable:
        return "the node is unreachable"
    if node.agent is None:
        return "it has no agent"
    if node.agent.problem:
        return f"its agent is not running ({node.agent.problem})"
    if why := refusal(node):
        return f"its agent refuses, so this takes `podpatch uninstall --force`: {why}"
    report = node.current_report or NodeReport()
    failures = (f"{pod.pod}: {pod.reason}" for pod in report.pods if pod.state in FAILURES)
    return report.problem or next(failures, "its agent did not finish in time")


def revert_pod(pod_spec: JsonView, image: str, node: str, force: bool = False) -> dict[str, Any]:
    """The agent's pod, changed to run once with no token. It requests no resources, so that it fits on a full node."""
    folders = [f"{name}={value}" for name in ("--manifests", "--state") if (value := agent_option(pod_spec, name))]
    environment = {"PODPATCH_OWNER": "daemonset"} | ({"PODPATCH_FORCE": "1"} if force else {})
    container = _only(
        agent_container(pod_spec), "name", "command", "securityContext", "volumeMounts", "imagePullPolicy"
    )
    container |= {
        "image": image,
        "args": ["revert", "--forget", *folders],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = _only(pod_spec, "volumes", "hostNetwork", "dnsPolicy", "imagePullSecrets", "securityContext") | {
        "containers": [container],
        "nodeName": node,
        "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    labels = {NAME_LABEL: REVERT_POD, "app.kubernetes.io/part-of": NAME}
    metadata = {"generateName": f"{REVERT_POD}-", "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def revert_pod_error(pod: JsonView) -> str | None:
    """What went wrong, "" if the pod succeeded, or None while it runs."""
    status = pod.get("status", {})
    state: JsonView = next((container.get("state", {}) for container in status.get("containerStatuses", ())), {})
    if status.get("phase") == "Succeeded":
        return ""
    if status.get("phase") == "Failed":
        message = state.get("terminated", {}).get("message") or status.get("message", "")
        return str(message).strip().rpartition("\n")[2] or "`podpatch revert` failed"
    reason = state.get("waiting", {}).get("reason")
    return f"the revert pod can't start ({reason})" if reason in _CANNOT_START else None


def _only(fields: JsonView, *keys: str) -> dict[str, Any]:
    return {key: fields[key] for key in keys if key in fields}
