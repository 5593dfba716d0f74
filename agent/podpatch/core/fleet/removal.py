"""The decisions of `uninstall`: who would undo it, whom to wait for, which nodes need a visit, and the visiting pod."""

from typing import Any

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.daemonset import Json, agent_container, agent_option
from podpatch.core.fleet.status import ObservedNode
from podpatch.core.report import FAILURES, NodeReport, State
from podpatch.core.rollout.spread import UNINSTALL_WIDTH
from podpatch.names import NAME
from podpatch.programs.durations import parse_duration

VISITOR = f"{NAME}-revert"
REVERT_SECONDS = 300  # for a node to give its pods back and see them work

# Each tool's field managers, and the groups of the labels and annotations by which it tracks what it owns.
_KEEPERS = {
    "Argo CD": {"argocd-controller", "argocd-application-controller", "argocd.argoproj.io"},
    "Flux": {"kustomize-controller", "helm-controller", "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"},
}


def keeper(daemonset: Json) -> str:
    """The GitOps tool that would put the DaemonSet back, if there is one."""
    metadata = daemonset["metadata"]
    signs = {key.partition("/")[0] for key in (*metadata.get("labels", ()), *metadata.get("annotations", ()))}
    signs |= {entry.get("manager") for entry in metadata.get("managedFields", ())}
    return next((tool for tool, its_signs in _KEEPERS.items() if signs & its_signs), "")


def patience_seconds(pod_spec: Json) -> float:
    spread = parse_duration(agent_option(pod_spec, "--spread"))
    return UNINSTALL_WIDTH * (30 if spread is None else spread) + REVERT_SECONDS


def is_clean(node: ObservedNode) -> bool:
    said = node.annotation.report if node.annotation else NodeReport()
    return said.switch == Switch.UNINSTALL and said.state_deleted and not _has_failed(said)


def refusal(node: ObservedNode) -> str:
    """Why the node's agent refuses to revert it without --force, if it does."""
    if not node.annotation or node.annotation.report.switch != Switch.UNINSTALL:
        return ""
    return next((f"{it.pod}: {it.reason}" for it in node.annotation.report.pods if it.state == State.REFUSED), "")


def is_at_work(node: ObservedNode, force: bool) -> bool:
    """Whether the node's own agent may yet clean it."""
    if is_clean(node) or not node.reachable or not node.agent or node.agent.trouble:
        return False
    if (
        not node.annotation
        or node.annotation.boot_id != node.boot_id
        or node.annotation.report.switch != Switch.UNINSTALL
    ):
        return True
    return not _has_failed(node.annotation.report) or (force and bool(refusal(node)))


def _has_failed(said: NodeReport) -> bool:
    return bool(said.problem) or (said.settled and any(pod.state in FAILURES for pod in said.pods))


def needs_a_visit(node: ObservedNode, had_an_agent: bool) -> bool:
    """An agent that never reached the API server left no report, but may have left state."""
    return (had_an_agent or node.annotation is not None) and not is_clean(node)


def visitor(pod_spec: Json, image: str, node: str, force: bool = False) -> dict[str, Any]:
    """The agent's pod, to run once with no token. It asks for no resources, so that it fits on a full node."""
    agent = agent_container(pod_spec)
    folders = [f"{name}={value}" for name in ("--manifests", "--state") if (value := agent_option(pod_spec, name))]
    environment = {"PODPATCH_OWNER": "daemonset"} | ({"PODPATCH_FORCE": "1"} if force else {})
    container = _only(agent, "name", "command", "securityContext", "volumeMounts", "imagePullPolicy") | {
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
    labels = {"app.kubernetes.io/name": VISITOR, "app.kubernetes.io/part-of": NAME}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": f"{VISITOR}-", "labels": labels},
        "spec": spec,
    }


def visit_outcome(pod: Json) -> str | None:
    """Empty for success, else what went wrong. None while it lasts."""
    status = pod.get("status", {})
    state: Json = next((it.get("state", {}) for it in status.get("containerStatuses", ())), {})
    if status.get("phase") == "Succeeded":
        return ""
    if status.get("phase") == "Failed":
        words = state.get("terminated", {}).get("message") or status.get("message") or "`podpatch revert` failed"
        return str(words).strip().rpartition("\n")[2] or "`podpatch revert` failed"
    reason = state.get("waiting", {}).get("reason")
    if reason in ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"):
        return f"the pod that would revert it can't start ({reason})"
    return None


def _only(fields: Json, *keys: str) -> dict[str, Any]:
    return {key: fields[key] for key in keys if key in fields}
