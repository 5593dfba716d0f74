"""kube-controller-manager."""

from podpatch.programs.control_plane import CONTROLLER_HARMS, CONTROLLER_RULES, probes_follow
from podpatch.programs.profile import Harm, Profile
from podpatch.programs.rules import loses, removed, turned_off

PROFILE = Profile(
    program="kube-controller-manager",
    rules=CONTROLLER_RULES,
    risks=(probes_follow,),
    harms=(
        *CONTROLLER_HARMS,
        Harm("controllers", loses(r"\*"), "Only the controllers that it names will run. Add to it with 'flagItems'."),
        Harm("use-service-account-credentials", turned_off, "All controllers then share the manager's own rights."),
        Harm("root-ca-file", removed, "Pods then get the CA of its kubeconfig, which may not be the API server's."),
        Harm("cluster-cidr", loses(), "Nodes keep their pod ranges, and it exits if one is outside the new range."),
        Harm("service-cluster-ip-range", loses(), "It must match the API server's."),
    ),
    usual_flags={
        "controllers": "*",
        "kubeconfig": "/etc/kubernetes/controller-manager.conf",
        "root-ca-file": "/etc/kubernetes/pki/ca.crt",
        "use-service-account-credentials": "true",
    },
)
