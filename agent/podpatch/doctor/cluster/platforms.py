"""Recognizes a cluster's platform and names its own settings for kube-proxy, which are preferable to a patch."""

from podpatch.doctor.cluster.objects import ClusterSurvey
from podpatch.doctor.finding import Finding, NextStep, note

_BY_VERSION = {"-gke.": "GKE", "-eks-": "EKS", "+rke2": "RKE2", "+k3s": "k3s"}
_BY_LABEL = {
    "cloud.google.com/gke-nodepool": "GKE",
    "eks.amazonaws.com/nodegroup": "EKS",
    "kubernetes.azure.com/agentpool": "AKS",
    "kubernetes.azure.com/cluster": "AKS",
    "kops.k8s.io/instancegroup": "kops",
}
POOL_LABELS = (*(label for label in _BY_LABEL if not label.endswith("/cluster")), "karpenter.sh/nodepool")

_GKE_CONNTRACK = "linuxConfig:\n  sysctl:\n    net.netfilter.nf_conntrack_max: '1048576'\n"
_PROXY_ARG = "kube-proxy-arg:\n- iptables-min-sync-period=2s\n"


def platform(cluster: ClusterSurvey) -> tuple[str, str]:
    """Its name and the evidence for it, or two empty strings."""
    for suffix, name in _BY_VERSION.items():
        if suffix in cluster.version:
            return name, f"the API server is {cluster.version}"
    for label, name in _BY_LABEL.items():
        if any(label in node.labels for node in cluster.nodes or ()):
            return name, f"nodes have the label {label}"
    return "", ""


def platform_setting(name: str, evidence: str) -> Finding:
    def finding(meaning: str, *steps: NextStep, subject: str = "kube-proxy") -> Finding:
        return note("platform-setting", f"{name} has its own settings for {subject}", [evidence], meaning, *steps)

    if name == "GKE":
        update = "gcloud container node-pools update POOL --cluster=CLUSTER --location=LOCATION"
        return finding(
            "If all you want is another size or TCP timeout for the conntrack table, set it on the node pool, "
            "and you need no patch. These are under net.netfilter: nf_conntrack_max, nf_conntrack_buckets, and "
            "nf_conntrack_tcp_timeout_established, _close_wait and _time_wait.",
            NextStep("Add the setting to the pool's system configuration, as system.yaml:", config=_GKE_CONNTRACK),
            NextStep("Update the pool, which recreates its nodes:", f"{update} --system-config-from-file=system.yaml"),
            subject="conntrack",
        )
    if name == "EKS":
        addon = "--addon-name kube-proxy"
        return finding(
            "Where kube-proxy is a managed add-on, what you set there lasts through the add-on's updates.",
            NextStep("See what can be set:", f"aws eks describe-addon-configuration {addon} --addon-version VERSION"),
            NextStep("Set it:", f"aws eks update-addon --cluster-name CLUSTER {addon} --configuration-values JSON"),
        )
    if name == "AKS":
        update = "az aks update --resource-group GROUP --name CLUSTER --kube-proxy-config kube-proxy.json"
        return finding(
            "They choose the proxy mode and the IPVS options. Microsoft lists them as a preview, which needs the "
            "aks-preview extension and the feature KubeProxyConfigurationPreview.",
            NextStep("Write the settings to kube-proxy.json, then:", update),
        )
    if name == "kops":
        return finding(
            "kops writes the manifest from spec.kubeProxy, which has fields such as conntrackMaxPerCore. You need "
            "podpatch only for a flag that has no field, or to change one without replacing the nodes.",
            NextStep("Set the field under spec.kubeProxy:", "kops edit cluster CLUSTER"),
            NextStep("Roll it out:", "kops update cluster CLUSTER --yes && kops rolling-update cluster CLUSTER --yes"),
        )
    step = f"On each node, add the flags to /etc/rancher/{name.lower()}/config.yaml, and restart {name}:"
    return finding("They cover every flag, so podpatch is not needed.", NextStep(step, config=_PROXY_ARG))
