# For people who stop and steer rollouts: pause, freeze, resume, promote, retry, rollback and ungate. They can't bring
# a new patch to a node, or run anything there. They need role-viewer.yaml too.
#
# Put your own group in place of podpatch-on-call, and apply this after podpatch is installed.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-on-call
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
# Commands for all nodes are annotations of this Lease. RBAC can't hold `create` to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-on-call
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-on-call}
subjects:
- {kind: Group, name: podpatch-on-call, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch-on-call
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
# Only for ungate, for commands that name nodes, and for resume --all --force.
# It allows any edit of a Node, such as of its labels and taints. Leave it out if that is too much.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch-on-call
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch-on-call}
subjects:
- {kind: Group, name: podpatch-on-call, apiGroup: rbac.authorization.k8s.io}
