"""What the installed DaemonSet says about podpatch's configuration."""

from collections.abc import Sequence

from podpatch.core.rollout.annotations import JsonView
from podpatch.core.rollout.strategy import Strategy, option_values
from podpatch.errors import Refusal
from podpatch.names import NAME, RELAY_ONLY, STARTUP_TAINT

# Each tool's field managers, and the prefixes of the labels and annotations by which it tracks what it owns.
_GITOPS_TOOLS = {
    "Argo CD": {"argocd-controller", "argocd-application-controller", "argocd.argoproj.io"},
    "Flux": {"kustomize-controller", "helm-controller", "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"},
    "Config Sync": {"configsync.gke.io"},
}


def agent_container(pod_spec: JsonView) -> JsonView:
    containers: Sequence[JsonView] = pod_spec["containers"]
    return next((container for container in containers if container["name"] == NAME), containers[0])


def agent_option(pod_spec: JsonView, name: str) -> str:
    """The value of one of the agent's options, or "". Of several, the agent takes the last."""
    values = option_values(agent_container(pod_spec).get("args", ()), name)
    return values[-1] if values else ""


def is_relay_only(pod_spec: JsonView) -> bool:
    return RELAY_ONLY in agent_container(pod_spec).get("args", ())


def startup_taint(pod_spec: JsonView) -> str:
    return agent_option(pod_spec, "--startup-taint") or STARTUP_TAINT


def strategy_of(pod_spec: JsonView) -> Strategy:
    """No stages if a selector is invalid: such agents don't start, and `status` must still be able to show that."""
    try:
        return Strategy.from_args(agent_container(pod_spec).get("args", ()))
    except Refusal:
        return Strategy()


def option_error(pod_spec: JsonView) -> str:
    """Why no agent starts with these args, or "". Helm can't check a time zone's name, for one."""
    try:
        Strategy.from_args(agent_container(pod_spec).get("args", ()))
    except Refusal as refusal:
        return str(refusal)
    return ""


def helm_release(daemonset: JsonView) -> tuple[str, str] | None:
    """Its name and namespace, if Helm installed the DaemonSet."""
    annotations = daemonset["metadata"].get("annotations", {})
    name = annotations.get("meta.helm.sh/release-name")
    return (name, annotations.get("meta.helm.sh/release-namespace", NAME)) if name else None


def pod_spec_of(daemonset: JsonView) -> JsonView:
    pod_spec: JsonView = daemonset["spec"]["template"]["spec"]
    return pod_spec


def gitops_tool(daemonset: JsonView) -> str:
    """The tool that would undo an edit to the DaemonSet, if there is one."""
    metadata = daemonset["metadata"]
    markers = {key.partition("/")[0] for key in (*metadata.get("labels", ()), *metadata.get("annotations", ()))}
    markers |= {entry.get("manager") for entry in metadata.get("managedFields", ())}
    return next((tool for tool, known in _GITOPS_TOOLS.items() if markers & known), "")
