"""kube-controller-manager."""

from podpatch.programs.control_plane import (
    CONTROLLER_RISKS,
    CONTROLLER_RULES,
    RETIRED_SERVER_FLAGS,
    secure_listener,
    unreachable_probes,
)
from podpatch.programs.profile import Profile, Risk
from podpatch.programs.rules import loses, removed, turned_off

PROFILE = Profile(
    program="kube-controller-manager",
    rules=CONTROLLER_RULES,
    risk_rules=(unreachable_probes,),
    risks=(
        *CONTROLLER_RISKS,
        Risk("controllers", loses(r"\*"), "Only the controllers that it names will run. Add to it with 'flagItems'."),
        Risk("use-service-account-credentials", turned_off, "All controllers then share the manager's own rights."),
        Risk("root-ca-file", removed, "Pods then get the CA of its kubeconfig, which may not be the API server's."),
        Risk("cluster-cidr", loses(), "Nodes keep their pod ranges, and it exits if one is outside the new range."),
        Risk("service-cluster-ip-range", loses(), "It must match the API server's."),
    ),
    retired_flags={
        **RETIRED_SERVER_FLAGS,
        "pod-eviction-timeout": "Set kube-apiserver's 'default-not-ready-toleration-seconds' and "
        "'default-unreachable-toleration-seconds' instead.",
    },
    node_address_flags=("bind-address",),
    listeners=secure_listener(10257),
    kubeadm_flags={
        "controllers": "*",
        "kubeconfig": "/etc/kubernetes/controller-manager.conf",
        "root-ca-file": "/etc/kubernetes/pki/ca.crt",
        "use-service-account-credentials": "true",
    },
)
