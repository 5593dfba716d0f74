{{- /* Copied from agent/podpatch/install/templates by `make generate`. Edit it there. */}}
{{- $values := deepCopy .Values }}{{ include "podpatch.deriveValues" $values }}
{{- if not $values.relay.only }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch
  labels: {app.kubernetes.io/name: podpatch}
rules:
# Reading its own Node, and every Node's report while it is the coordinator. Removing the startup taint.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
# Its condition and its report.
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
# Finding a few Services, whose traffic a canary compares before and after a change. Every kubelet may do this too.
- {apiGroups: [""], resources: [services], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch
  labels: {app.kubernetes.io/name: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch}
subjects:
- {kind: ServiceAccount, name: podpatch, namespace: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
rules:
# The Lease that holds the ledger. RBAC can't hold `create` to a name; the policy does.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [get, list, watch, patch]}
# The election of the coordinator, and the lock under which etcd and the API server restart.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [podpatch-coordinator, podpatch-control-plane]
  verbs: [get, patch]
# The DaemonSet's newest patches, and the earlier ones to go back to.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch}
subjects:
- {kind: ServiceAccount, name: podpatch, namespace: podpatch}
---
# Kubernetes keeps the Events of Nodes in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-events
  namespace: default
  labels: {app.kubernetes.io/name: podpatch}
rules:
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-events
  namespace: default
  labels: {app.kubernetes.io/name: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-events}
subjects:
- {kind: ServiceAccount, name: podpatch, namespace: podpatch}
{{- end }}
