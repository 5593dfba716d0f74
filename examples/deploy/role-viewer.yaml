# For people who watch podpatch: status, describe, history, hub and diff --node. They can change nothing.
# They can read the patches, and the pods of kube-system.
#
# Put your own groups in place of podpatch-viewers and podpatch-on-call, and apply this after podpatch is installed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch-viewer
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
# Each node's report is an annotation of its Node.
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch-viewer
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch-viewer}
subjects:
- {kind: Group, name: podpatch-viewers, apiGroup: rbac.authorization.k8s.io}
- {kind: Group, name: podpatch-on-call, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-viewer
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [podpatch], verbs: [get]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [get]}
# Only for the agents' own pages in the hub.
- {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-viewer
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-viewer}
subjects:
- {kind: Group, name: podpatch-viewers, apiGroup: rbac.authorization.k8s.io}
- {kind: Group, name: podpatch-on-call, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-viewer
  namespace: default
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
# For describe. Kubernetes keeps the Events of Nodes in this namespace.
- {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-viewer
  namespace: default
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-viewer}
subjects:
- {kind: Group, name: podpatch-viewers, apiGroup: rbac.authorization.k8s.io}
- {kind: Group, name: podpatch-on-call, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-viewer
  namespace: kube-system
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
# Only for diff --node, which reads the node's mirror pods.
- {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-viewer
  namespace: kube-system
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-viewer}
subjects:
- {kind: Group, name: podpatch-viewers, apiGroup: rbac.authorization.k8s.io}
- {kind: Group, name: podpatch-on-call, apiGroup: rbac.authorization.k8s.io}
