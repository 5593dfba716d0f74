"""From what was seen of a cluster to findings: first what runs kube-proxy, then what stands in the way."""

from collections.abc import Iterator

from podpatch.core.fleet.placement import AUTOPILOT_LABEL
from podpatch.core.terminal import counted
from podpatch.doctor.cluster.edits import edits, idle
from podpatch.doctor.cluster.kubectl_proxy import kubectl_proxies
from podpatch.doctor.cluster.objects import Cluster
from podpatch.doctor.cluster.other_writers import rivals
from podpatch.doctor.cluster.platforms import own_settings, platform
from podpatch.doctor.cluster.startup_taint import stuck_nodes
from podpatch.doctor.cluster.static_pods import static_pods
from podpatch.doctor.finding import Diagnosis, Finding, Step, some
from podpatch.names import NAME

# Not with -i: kubectl shows only what is printed while it is attached, and a short program may be done by then.
DEBUG_COMMAND = ("debug", "node/NODE", "--profile=sysadmin", "--image=IMAGE", "--", NAME, "doctor", "--local")


def diagnose(cluster: Cluster) -> Diagnosis:
    daemonsets = [daemonset for daemonset in cluster.daemonsets or () if daemonset.pod.kube_proxy]
    findings = [
        *_what_runs_it(cluster),
        *(idle(daemonset) for daemonset in daemonsets if not daemonset.nodes and cluster.nodes != ()),
        *kubectl_proxies(cluster),
        *rivals(cluster),
        *stuck_nodes(cluster),
    ]
    return Diagnosis(tuple(findings), cluster.unseen)


def _what_runs_it(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.pods and cluster.nodes and all(node.metadata.name.startswith("gk3-") for node in cluster.nodes):
        yield Finding(
            "autopilot",
            "note",
            "This is GKE Autopilot, where podpatch can't run",
            (f"every node's name begins with gk3-, as {cluster.nodes[0].metadata.name} does",),
            "Autopilot handles Services with Dataplane V2, so there is no kube-proxy to change. It also refuses a "
            "pod that would write to the host.",
        )
        return

    autopilot = {node.metadata.name for node in cluster.nodes or () if node.is_autopilot}
    if autopilot:
        yield Finding(
            "autopilot-nodes",
            "note",
            f"Autopilot manages {counted(len(autopilot), 'node')}, where podpatch can't run",
            (f"{AUTOPILOT_LABEL} is on {some(autopilot)}",),
            "No pod may write to such a host. The agent's DaemonSet, rollouts and `podpatch status` skip these nodes.",
        )
    mirrors = [pod for pod in cluster.pods or () if pod.is_mirror and pod.spec.node_name not in autopilot]
    running = [it for it in cluster.daemonsets or () if it.pod.kube_proxy and it.nodes]
    found = [*(static_pods(cluster, mirrors) if mirrors else ()), *(edits(cluster, it) for it in running)]
    if not found and any(pod.is_mirror for pod in cluster.pods or ()):
        return  # all of them are on Autopilot nodes
    if not found and cluster.pods:
        found.append(_only_pods(cluster))
    if not found and (replaced := next(_replacements(cluster), None)):
        yield replaced
        return
    if not found and platform(cluster)[0] == "k3s" and not _k3s_has_it_off(cluster):
        meaning = "So it has no pod, no DaemonSet and no manifest, and podpatch has nothing to patch."
        found.append(Finding("k3s", "note", "kube-proxy runs inside k3s", (platform(cluster)[1],), meaning))
    if (found or cluster.unseen) and (settings := own_settings(cluster)):
        yield settings
    yield from found or [_not_found(cluster)]


def _only_pods(cluster: Cluster) -> Finding:
    pods = cluster.pods or ()
    owners = {f"{owner.kind} {owner.name}" for pod in pods for owner in pod.metadata.owner_references}
    return Finding(
        "edits-unknown",
        "note",
        "kube-proxy runs in ordinary pods, not static ones",
        (f"{counted(len(pods), 'pod')} in kube-system, owned by {some(owners) or 'nothing'}",),
        "podpatch is not for these: change their owner. Whether an edit to it lasts was not seen.",
    )


def _replacements(cluster: Cluster) -> Iterator[Finding]:
    meaning = "It handles Services itself, with eBPF. kube-proxy's flags mean nothing to it, so there is none to patch."
    for daemonset in cluster.daemonsets or ():
        namespace, name = daemonset.metadata.namespace, daemonset.metadata.name
        runs = f"{daemonset} runs on {counted(daemonset.nodes, 'node')}"
        if daemonset.nodes and (namespace, name) == ("kube-system", "anetd"):
            yield Finding("dataplane-v2", "note", "GKE Dataplane V2 takes kube-proxy's place", (runs,), meaning)
        config = cluster.config_maps.get((namespace, "cilium-config"))
        setting = config.data.get("kube-proxy-replacement", "") if config else ""
        if daemonset.nodes and name == "cilium" and setting.lower() in ("true", "strict"):
            read = cluster.suggest.kubectl("-n", namespace, "get", "configmap", "cilium-config", "-o", "yaml")
            yield Finding(
                "cilium",
                "note",
                "Cilium takes kube-proxy's place",
                (runs, f"{config} has kube-proxy-replacement: {setting}"),
                meaning,
                (Step("These are its settings. Change them through whatever installed Cilium:", read),),
            )


def _k3s_has_it_off(cluster: Cluster) -> bool:
    return any("--disable-kube-proxy" in node.metadata.annotations.k3s_args for node in cluster.nodes or ())


def _not_found(cluster: Cluster) -> Finding:
    if cluster.pods is None or cluster.daemonsets is None:
        return Finding(
            "unknown",
            "note",
            "What runs kube-proxy could not be seen",
            ("that takes the pods and DaemonSets of kube-system",),
            "It may be a static pod, a DaemonSet, or absent.",
            (
                Step(
                    "Ask for the right to list both. This shows yours:",
                    cluster.suggest.kubectl("-n", "kube-system", "auth", "can-i", "--list"),
                ),
            ),
        )
    if cluster.nodes == ():
        meaning = "What runs kube-proxy shows once a node has joined."
        return Finding("no-nodes", "note", "The cluster has no nodes", ("the list of nodes is empty",), meaning)
    return Finding(
        "no-kube-proxy",
        "note",
        "No kube-proxy shows in the API",
        ("no pod in kube-system runs it, and no DaemonSet that has a node",),
        "The network plugin may handle Services itself. Or kube-proxy runs as a service of the host, or as a static "
        "pod whose mirror the API server has refused.",
        (
            Step("Look on a node, with podpatch's image:", cluster.suggest.kubectl(*DEBUG_COMMAND)),
            Step("Read the report of the pod that it names:", cluster.suggest.kubectl("logs", "--follow", "POD")),
        ),
    )
