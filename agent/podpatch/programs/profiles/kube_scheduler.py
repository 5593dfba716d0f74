"""kube-scheduler."""

from podpatch.programs.control_plane import CONTROLLER_RISKS, CONTROLLER_RULES
from podpatch.programs.profile import Profile

PROFILE = Profile(
    program="kube-scheduler",
    rules=CONTROLLER_RULES,
    risks=CONTROLLER_RISKS,
    usual_flags={"kubeconfig": "/etc/kubernetes/scheduler.conf"},
)
