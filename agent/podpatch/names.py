"""Names that outlive a release, because they are written on nodes or in the cluster."""

NAME = "podpatch"  # the namespace, the DaemonSet, its container and service account, and the Lease
CONTROL_PLANE_LEASE = "podpatch-control-plane"  # the lock under which etcd and the API server restart
PORT = 19249
PATCHES_VARIABLE = "PODPATCH_PATCHES"
RELAY_ONLY = "--relay-only"  # among its args, marks an agent that patches nothing

MANIFESTS_FOLDER = "/etc/kubernetes/manifests"
STATE_FOLDER = "/var/lib/podpatch"
LOGS_FOLDER = "/var/log"

CONDITION = "StaticPodsPatched"
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/podpatch"

# On a static pod.
REVISION_ANNOTATION = "podpatch/revision"
NUDGE_ANNOTATION = "podpatch/nudge"

# Written by agents: the first on their own Node, the others on the Lease.
REPORT_ANNOTATION = "podpatch/report"
VERDICTS_ANNOTATION = "podpatch/verdicts"
ROLLOUTS_ANNOTATION = "podpatch/rollouts"

# Written by operators, never by agents: the first two on a Node or the Lease, the last on the Lease.
SWITCH_ANNOTATION = "podpatch/switch"
RESUMED_ANNOTATION = "podpatch/resumed"
RETRIES_ANNOTATION = "podpatch/retries"
