"""kube-scheduler."""

from podpatch.programs.control_plane import CONTROLLER_HARMS, CONTROLLER_RULES, probes_follow
from podpatch.programs.profile import Profile

PROFILE = Profile(
    program="kube-scheduler",
    rules=CONTROLLER_RULES,
    risks=(probes_follow,),
    harms=CONTROLLER_HARMS,
    usual_flags={"kubeconfig": "/etc/kubernetes/scheduler.conf"},
)
