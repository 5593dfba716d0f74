"""Names that outlive a release, because they are written on nodes or in the cluster."""

NAME = "podpatch"  # the namespace, the DaemonSet, its container and service account, and the Lease
NAME_LABEL = "app.kubernetes.io/name"
CONTROL_PLANE_LEASE = "podpatch-control-plane"  # the lock under which etcd and the API server restart
COORDINATOR_LEASE = "podpatch-coordinator"  # its holder is the agent that writes the ledger
PORT = 19249
PATCHES_VARIABLE = "PODPATCH_PATCHES"
LISTENING_VARIABLE = "PODPATCH_LISTENING_FILE"  # names a file that exists only once the agent has its port
RELAY_ONLY = "--relay-only"  # among its args, marks an agent that patches nothing

MANIFESTS_FOLDER = "/etc/kubernetes/manifests"
STATE_FOLDER = "/var/lib/podpatch"
LOGS_FOLDER = "/var/log"
PREFLIGHT_PREFIX = "podpatch-preflight-"  # of a preflight's pod, and of its file among the manifests

CONDITION = "StaticPodsPatched"
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/podpatch"

# On a static pod.
REVISION_ANNOTATION = "podpatch/revision"
NUDGE_ANNOTATION = "podpatch/nudge"

# Written by agents.
REPORT_ANNOTATION = "podpatch/report"  # on the agent's own Node: the state of its pods
LEDGER_ANNOTATION = "podpatch/ledger"  # on the Lease: the record of rollouts, which the coordinator writes

# Written by operators, never by agents.
SWITCH_ANNOTATION = "podpatch/switch"  # on a Node or the Lease: `pause`
PAUSE_ANNOTATION = "podpatch/pause"  # likewise: who set the switch, and why
FREEZE_ANNOTATION = "podpatch/freeze"  # likewise: `freeze`
RESUME_ANNOTATION = "podpatch/resume"  # likewise: the last `resume`
REMOVAL_ANNOTATION = "podpatch/removal"  # on the Lease: the order to revert, from `helm uninstall`
ORDERS_ANNOTATION = "podpatch/orders"  # on the Lease: the latest `rollback`, `retry` and `promote` commands
