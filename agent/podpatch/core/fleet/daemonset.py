"""What the installed DaemonSet says about podpatch's configuration."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from podpatch.core.rollout.strategy import Strategy
from podpatch.errors import Refusal
from podpatch.names import NAME, RELAY_ONLY, STARTUP_TAINT

Json = Mapping[str, Any]

# Each tool's field managers, and the prefixes of the labels and annotations by which it tracks what it owns.
_GITOPS_TOOLS = {
    "Argo CD": {"argocd-controller", "argocd-application-controller", "argocd.argoproj.io"},
    "Flux": {"kustomize-controller", "helm-controller", "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"},
}


def agent_container(pod_spec: Json) -> Json:
    containers: Sequence[Json] = pod_spec["containers"]
    return next((it for it in containers if it["name"] == NAME), containers[0])


def agent_option(pod_spec: Json, name: str) -> str:
    """The value of one of the agent's options, or "". Of several, the agent takes the last."""
    args: Sequence[str] = agent_container(pod_spec).get("args", ())
    words = [part for arg in args for part in (arg.split("=", 1) if arg.startswith("--") else [arg])]
    return dict(pairwise(words)).get(name, "")


def is_relay_only(pod_spec: Json) -> bool:
    return RELAY_ONLY in agent_container(pod_spec).get("args", ())


def startup_taint(pod_spec: Json) -> str:
    return agent_option(pod_spec, "--startup-taint") or STARTUP_TAINT


def strategy_of(pod_spec: Json) -> Strategy:
    """No stages if a selector is invalid: such agents don't start, and `status` must still be able to show that."""
    try:
        return Strategy.from_args(agent_container(pod_spec).get("args", ()))
    except Refusal:
        return Strategy()


def helm_release(daemonset: Json) -> tuple[str, str] | None:
    """Its name and namespace, if Helm installed the DaemonSet."""
    annotations = daemonset["metadata"].get("annotations", {})
    name = annotations.get("meta.helm.sh/release-name")
    return (name, annotations.get("meta.helm.sh/release-namespace", NAME)) if name else None


def pod_spec_of(daemonset: Json) -> Json:
    pod_spec: Json = daemonset["spec"]["template"]["spec"]
    return pod_spec


def gitops_tool(daemonset: Json) -> str:
    """The tool that would undo an edit to the DaemonSet, if there is one."""
    metadata = daemonset["metadata"]
    signs = {key.partition("/")[0] for key in (*metadata.get("labels", ()), *metadata.get("annotations", ()))}
    signs |= {entry.get("manager") for entry in metadata.get("managedFields", ())}
    return next((tool for tool, its_signs in _GITOPS_TOOLS.items() if signs & its_signs), "")
