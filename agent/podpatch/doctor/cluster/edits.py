"""kube-proxy as a DaemonSet, which podpatch can't patch: does an edit to it last, and if not, what reverts it?"""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from podpatch.core.terminal import counted
from podpatch.doctor.cluster.objects import ClusterSurvey, InspectedDaemonSet, ManagedObjectMeta, container_flags
from podpatch.doctor.finding import Finding, NextStep, note
from podpatch.programs.values import last

ADDON_MODE = "addonmanager.kubernetes.io/mode"


class ObjectManager(NamedTuple):
    """A controller or tool that writes an object again, and so reverts edits to it."""

    name: str
    behaviour: str
    advice: str
    always_reverts: bool = False


ADDON_MANAGER = ObjectManager(
    "the addon manager",
    "applies the provider's copy again every minute, this label included",
    "That copy is on the control plane, so only the provider's own settings can change it.",
    always_reverts=True,
)
ARGO = ObjectManager("Argo CD", "restores what Git says, within seconds under self-heal", "Change it in Git.", True)
FLUX = ObjectManager("Flux", "restores what Git says when it next reconciles", "Change it in Git.", True)
FLUX_HELM = ObjectManager(
    "Flux",
    "writes it again at the release's next upgrade, or sooner with driftDetection.mode: enabled",
    "Change the release's values in Git.",
)
CONFIG_SYNC = ObjectManager("Config Sync", "watches it, and restores what Git says", "Change it in Git.", True)

BY_FIELD_MANAGER = {
    "argocd-controller": ARGO,
    "kustomize-controller": FLUX,
    "helm-controller": FLUX_HELM,
    "configsync.gke.io": CONFIG_SYNC,
    "eks": ObjectManager("EKS", "may write its fields again at an add-on update", "Set it on the add-on."),
    "helm": ObjectManager("Helm", "writes it again at the next upgrade", "Change the release's values."),
}
BY_TRACKING_KEY = {
    "argocd.argoproj.io/tracking-id": ARGO,
    "kustomize.toolkit.fluxcd.io/name": FLUX,
    "configsync.gke.io/resource-id": CONFIG_SYNC,
}
MANUAL_TOOLS = ("kubectl", "kubeadm", "before-first-apply", "k9s")  # these write only when a person runs them


def kube_proxy_daemonset(cluster: ClusterSurvey, daemonset: InspectedDaemonSet) -> Finding:
    container = daemonset.kube_proxy or daemonset.pod.containers[0]
    config_name = _config_map_name(daemonset, last(container_flags(container) or {}, "config"))
    config_map = cluster.config_maps.get((daemonset.metadata.namespace, config_name))
    evidence = [f"{daemonset} runs {container.image} on {counted(daemonset.nodes, 'node')}"]
    if config_name:
        evidence.append(f"its --config comes from the ConfigMap {config_name}, and overrides nearly all flags")
    managed = {}
    for inspected in (daemonset, config_map):
        if inspected and (likeliest := next(_managers(inspected.metadata), None)):
            managed[str(inspected)] = likeliest

    if managed:
        evidence += [f"{name} {proof}" for name, (_, proof) in managed.items()]
        managers = dict.fromkeys(manager for manager, _ in managed.values())
        verb = "are undone" if any(manager.always_reverts for manager in managers) else "may be undone"
        title = f"kube-proxy is a DaemonSet, and edits {verb} by {' and '.join(manager.name for manager in managers)}"
        meaning = "".join(f"It is managed by {manager.name}, which {manager.behaviour}. " for manager in managers)
        meaning += "podpatch can't patch it either, since it is not a static pod."
        steps = [NextStep(manager.advice) for manager in managers]
        if config_map and str(config_map) not in managed:
            steps += _how_to_edit(cluster, daemonset, config_name, "An edit to the ConfigMap does last:")
        return note("edits-undone", title, evidence, meaning, *steps, _how_to_relay_metrics(cluster))

    steps = _how_to_edit(cluster, daemonset, config_name, "Edit the configuration:")
    meaning = "No controller appears to manage the DaemonSet, so edit it directly: podpatch is not needed."
    if config_name and not config_map:
        title = "kube-proxy is a DaemonSet, whose ConfigMap could not be read"
        return note("edits-unknown", title, evidence, f"{meaning} An edit to the ConfigMap may not last.", *steps)
    if any(entry.manager == "kubeadm" for entry in daemonset.metadata.managed_fields):
        meaning += " `kubeadm upgrade` keeps the ConfigMap's settings, but rewrites the DaemonSet."
    evidence.append(f"no {ADDON_MODE}=Reconcile label, no owner, and no field manager but manual tools")
    return note("edits-last", "kube-proxy is a DaemonSet, and edits last", evidence, meaning, *steps)


def idle_daemonset(daemonset: InspectedDaemonSet) -> Finding:
    selector = ",".join(f"{key}={value}" for key, value in daemonset.pod.node_selector.items())
    evidence = ["its desiredNumberScheduled is 0", *([f"it selects nodes with {selector}"] if selector else [])]
    meaning = "Editing it changes nothing."
    if "kube-proxy-ds-ready" in selector:
        meaning += " GKE and GCE ship it for nodes that are set up to run kube-proxy as a DaemonSet, and these are not."
        meaning += " Don't give a node that label: it would start a kube-proxy beside whatever handles Services there."
    return note("idle-daemonset", f"{daemonset} runs on no node", evidence, meaning)


def _how_to_relay_metrics(cluster: ClusterSurvey) -> NextStep:
    text = "If you only want its metrics in Prometheus, leave it as it is and relay them:"
    if cluster.has_agent is not False:  # --relay-only would replace the installed agent
        return NextStep(f"{text} `podpatch daemonset` takes --relay with patches, or --relay-only without.")
    apply = cluster.suggest.kubectl("apply", "-f", "-")
    return NextStep(text, f"podpatch daemonset --relay-only --image IMAGE | {apply}")


def _config_map_name(daemonset: InspectedDaemonSet, path: str) -> str:
    """The ConfigMap that kube-proxy's container has mounted at `path`, if there is one."""
    if not path:
        return ""
    containers = [container for container in daemonset.pod.containers if container == daemonset.kube_proxy]
    mounts = [mount for container in containers for mount in container.volume_mounts]
    volumes = {mount.mount_path: mount.name for mount in mounts if PurePosixPath(path).is_relative_to(mount.mount_path)}
    if not volumes:
        return ""
    innermost = max(volumes, key=len)
    return daemonset.pod.config_maps.get(volumes[innermost], "")


def _managers(metadata: ManagedObjectMeta) -> Iterator[tuple[ObjectManager, str]]:
    """Whatever may revert an edit to this object, each with the evidence for it. The most certain comes first."""
    if metadata.labels.get(ADDON_MODE) == "Reconcile":
        yield ADDON_MANAGER, f"has the label {ADDON_MODE}=Reconcile"
    keys = metadata.labels | metadata.annotations
    for key, manager in BY_TRACKING_KEY.items():
        if key in keys:
            yield manager, f"has the label or annotation {key}"
    # Only a field manager of spec or data can undo an edit. One that writes only the status or annotations can't.
    names = [entry.manager for entry in metadata.managed_fields if entry.fields_v1.keys() & {"f:spec", "f:data"}]
    for name in names:
        if name in BY_FIELD_MANAGER:
            yield BY_FIELD_MANAGER[name], f"has the field manager '{name}'"
    for owner in metadata.owner_references:
        name = f"{owner.kind} {owner.name}"
        yield ObjectManager(name, "has a controller that may write it again", f"Change {name}."), f"is owned by {name}"
    if metadata.labels.get(ADDON_MODE) != "EnsureExists":  # the addon manager only creates those
        for name in (f"'{tool}'" for tool in names if not tool.startswith(MANUAL_TOOLS)):
            behaviour = "wrote its fields, and will again if it is a controller"
            yield ObjectManager(name, behaviour, f"Change the input of {name}."), f"has the field manager {name}"


def _how_to_edit(cluster: ClusterSurvey, daemonset: InspectedDaemonSet, config_name: str, text: str) -> list[NextStep]:
    namespace, name = ("-n", daemonset.metadata.namespace), daemonset.metadata.name
    if not config_name:
        return [NextStep("Edit its command:", cluster.suggest.kubectl(*namespace, "edit", "daemonset", name))]
    return [
        NextStep(text, cluster.suggest.kubectl(*namespace, "edit", "configmap", config_name)),
        NextStep("Restart it:", cluster.suggest.kubectl(*namespace, "rollout", "restart", "daemonset", name)),
    ]
