# The objects always go to the namespace podpatch. Keep the release itself in kube-system, since its history holds
# patches that `helm rollback` runs as root:
#
#   helm install podpatch ./chart -n kube-system --set image=REGISTRY/podpatch:TAG \
#     --set-file 'patches.faster-sync\.yaml=examples/faster-sync.yaml'

# The image that you built from podpatch's Dockerfile. No node can pull this placeholder.
image: registry.invalid/podpatch:0.3.0
# Names of Secrets in the namespace podpatch.
pullSecrets: []

# File name: its text. They apply in name order. Keep the `|`, so that Helm retypes nothing.
# Helm can't validate a patch. This does: podpatch diff -p values.yaml MANIFEST
patches: {}
#  faster-sync.yaml: |
#    apiVersion: podpatch/v1
#    pod: kube-proxy
#    flags:
#      iptables-min-sync-period: 2s

# Run agents only on nodes with these labels. A node that leaves the selector keeps its patches, with no drift repair.
nodeSelector: {}
# How many nodes may be in the middle of a change at once: a number or a share.
maxUnavailable: 10%
# The least time over which the restarts of a stage are spread.
spread: 30s
# Label selectors, as for kubectl -l. A change reaches each stage in turn, and then the nodes that match none.
stages: []
# How long a stage runs a change before the next one opens. Default: 10m.
bake: ""
# A label selector for the nodes that may try a change first, for example to leave out spot nodes. Default: any node.
canaryNodes: ""
# Changes start only in one of these, such as "Mon-Fri 02:00-04:00 Europe/Paris". Default: at any time.
# Helm can't check a time zone. This does: podpatch daemonset --window "..." >/dev/null
windows: []
# The agent's port on each node's address.
port: 19249
# Where agents reach the API server. Default: kube-proxy's --master, else the Service address.
apiServer: ""
# The kubelet's podLogsDir on the nodes, if it is not /var/log/pods.
podLogs: ""
# The key of the taint that an agent removes from its node once the node is patched.
startupTaint: startup-taint.cluster-autoscaler.kubernetes.io/podpatch
# For hosts whose SELinux or file owners keep the agent out.
privileged: false
# `helm uninstall` first has every node put its provider's manifests back, and fails if one can't. Each patched pod
# restarts once, in waves, so give a large cluster a --timeout. With false, the nodes stay patched.
revertOnUninstall: true

# The agent's pod. Set no CPU limit: it would slow a rollback.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}
# Default: every taint. With a list, those taints and the startup taint.
tolerations: []
# Agents also stay off GKE's Autopilot nodes, whatever is set here.
affinity: {}
podLabels: {}
podAnnotations: {}
# Default: system-node-critical, or none with relay.only.
priorityClassName: ""

relay:
  # Serve kube-proxy's loopback metrics at /kube-proxy/metrics.
  enabled: false
  # The relay alone: no patches, no host folders, no token.
  only: false
  # Relay only to these source CIDRs. Default: to all that can reach the node.
  allow: []

monitor:
  # PodMonitor for the Prometheus Operator, or PodMonitoring for GKE's managed Prometheus.
  kind: ""
  # For a Prometheus that selects its monitors by label.
  labels: {}

alerts:
  # PrometheusRule for the Prometheus Operator, or ClusterRules for GKE's managed Prometheus.
  kind: ""
  # For a Prometheus that selects its rules by label.
  labels: {}
  # Where your team can read docs/runbook.md. Each alert links to its section there.
  runbookUrl: docs/runbook.md

namespace:
  # If you make it yourself, label it pod-security.kubernetes.io/enforce=privileged.
  create: true
