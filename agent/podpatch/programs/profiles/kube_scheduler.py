"""kube-scheduler."""

from podpatch.programs.control_plane import CONTROLLER_RISKS, CONTROLLER_RULES, unreachable_probes
from podpatch.programs.profile import Profile

PROFILE = Profile(
    program="kube-scheduler",
    rules=CONTROLLER_RULES,
    risk_rules=(unreachable_probes,),
    risks=CONTROLLER_RISKS,
    kubeadm_flags={"kubeconfig": "/etc/kubernetes/scheduler.conf"},
)
