"""Turns a survey of a cluster into findings: first what runs kube-proxy, then what would get in podpatch's way."""

from collections.abc import Iterator

from podpatch.core.placement import AUTOPILOT_LABEL
from podpatch.core.terminal import counted, some_of
from podpatch.doctor.cluster.edits import idle_daemonset, kube_proxy_daemonset
from podpatch.doctor.cluster.kubectl_proxy import kubectl_proxies
from podpatch.doctor.cluster.leftovers import leftovers, stuck_nodes
from podpatch.doctor.cluster.objects import ClusterSurvey
from podpatch.doctor.cluster.other_writers import other_writers
from podpatch.doctor.cluster.platforms import platform, platform_setting
from podpatch.doctor.cluster.static_pods import static_pods
from podpatch.doctor.finding import Diagnosis, Finding, NextStep, note
from podpatch.names import NAME

# Not with -i: kubectl shows only what is printed while it is attached, and a short program may be done by then.
DEBUG_COMMAND = ("debug", "node/NODE", "--profile=sysadmin", "--image=IMAGE", "--", NAME, "doctor", "--local")


def diagnose(cluster: ClusterSurvey) -> Diagnosis:
    findings = list(_what_runs_kube_proxy(cluster))
    if cluster.nodes != ():  # in a cluster with no node, every DaemonSet is idle
        idle = [daemonset for daemonset in cluster.daemonsets or () if daemonset.kube_proxy and not daemonset.nodes]
        findings += map(idle_daemonset, idle)
    findings += [*kubectl_proxies(cluster), *other_writers(cluster), *leftovers(cluster), *stuck_nodes(cluster)]
    return Diagnosis(tuple(findings), cluster.unseen)


def _what_runs_kube_proxy(cluster: ClusterSurvey) -> Iterator[Finding]:
    nodes, pods = cluster.nodes or (), cluster.pods or ()
    if nodes and not pods and all(node.name.startswith("gk3-") for node in nodes):
        evidence = f"every node's name begins with gk3-, as {nodes[0].name} does"
        meaning = "It handles Services with Dataplane V2, so there is no kube-proxy, and no pod may write to the host."
        yield note("autopilot", "This is GKE Autopilot, where podpatch can't run", [evidence], meaning)
        return
    if autopilot := {node.name for node in nodes if node.is_autopilot}:
        title = f"Autopilot manages {counted(len(autopilot), 'node')}, where podpatch can't run"
        meaning = "No pod may write to such a host, so the DaemonSet, rollouts and `podpatch status` skip these nodes."
        yield note("autopilot-nodes", title, [f"{AUTOPILOT_LABEL} is on {some_of(sorted(autopilot))}"], meaning)

    mirrors = [pod for pod in pods if pod.is_mirror and pod.node not in autopilot]
    found = list(static_pods(cluster, mirrors)) if mirrors else []
    for daemonset in cluster.daemonsets or ():
        if daemonset.kube_proxy and daemonset.nodes:
            found.append(kube_proxy_daemonset(cluster, daemonset))
    if not found and any(pod.is_mirror for pod in pods):
        return  # all of them are on Autopilot nodes
    if not found and pods:
        owners = some_of(sorted({f"{owner.kind} {owner.name}" for pod in pods for owner in pod.owners}))
        evidence = f"{counted(len(pods), 'pod')} in kube-system, owned by {owners or 'nothing'}"
        meaning = "podpatch is not for these: edit their owner. doctor could not see whether such an edit lasts."
        found.append(note("edits-unknown", "kube-proxy runs in ordinary pods, not static ones", [evidence], meaning))
    if not found and (replacement := next(_replacements(cluster), None)):
        yield replacement
        return
    name, evidence = platform(cluster)
    if not found and name == "k3s" and not any("--disable-kube-proxy" in node.k3s_args for node in nodes):
        meaning = "So it has no pod, no DaemonSet and no manifest, and podpatch has nothing to patch."
        found.append(note("k3s", "kube-proxy runs inside k3s", [evidence], meaning))
    if name and (found or cluster.unseen):
        yield platform_setting(name, evidence)
    yield from found or [_not_found(cluster)]


def _replacements(cluster: ClusterSurvey) -> Iterator[Finding]:
    """Network plugins that do kube-proxy's job: GKE Dataplane V2, and Cilium with kube-proxy-replacement."""
    meaning = "It handles Services itself, with eBPF. There is no kube-proxy to patch, and its flags do not apply."
    for daemonset in cluster.daemonsets or ():
        if not daemonset.nodes:
            continue
        namespace, name = daemonset.metadata.namespace, daemonset.metadata.name
        runs = f"{daemonset} runs on {counted(daemonset.nodes, 'node')}"
        if (namespace, name) == ("kube-system", "anetd"):
            yield note("dataplane-v2", "GKE Dataplane V2 replaces kube-proxy", [runs], meaning)
        config = cluster.config_maps.get((namespace, "cilium-config"))
        setting = config.data.get("kube-proxy-replacement", "") if config else ""
        if name == "cilium" and setting.lower() in ("true", "strict"):
            read = cluster.suggest.kubectl("-n", namespace, "get", "configmap", "cilium-config", "-o", "yaml")
            step = NextStep("These are its settings. Change them through whatever installed Cilium:", read)
            evidence = [runs, f"{config} has kube-proxy-replacement: {setting}"]
            yield note("cilium", "Cilium replaces kube-proxy", evidence, meaning, step)


def _not_found(cluster: ClusterSurvey) -> Finding:
    kubectl = cluster.suggest.kubectl
    if cluster.pods is None or cluster.daemonsets is None:
        return note(
            "unknown",
            "What runs kube-proxy could not be seen",
            ["doctor needs to list the pods and DaemonSets of kube-system"],
            "It may be a static pod, a DaemonSet, or absent.",
            NextStep(
                "Ask for those rights. This shows yours:", kubectl("-n", "kube-system", "auth", "can-i", "--list")
            ),
        )
    if cluster.nodes == ():
        meaning = "Run doctor again once a node has joined."
        return note("no-nodes", "The cluster has no nodes", ["the list of nodes is empty"], meaning)
    return note(
        "no-kube-proxy",
        "The API server shows no kube-proxy",
        ["no pod in kube-system runs it, and neither does any DaemonSet that has a node"],
        "The network plugin may handle Services itself. Or kube-proxy runs as a service of the host, or as a static "
        "pod whose mirror pod the API server has refused.",
        NextStep("Look on a node, with podpatch's image:", kubectl(*DEBUG_COMMAND)),
        NextStep("Read the report from the pod that this creates:", kubectl("logs", "--follow", "POD")),
    )
