# Fails an Argo CD sync unless every node is up to date. Put it beside podpatch's own YAML, and name the Job's image.
#
# Argo CD starts a PostSync hook once the DaemonSet has rolled out, and shows a halted rollout as still progressing.
# To have a failed change fail the sync at once, make the hook `Sync`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podpatch-status
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch-status
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch-status
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch-status}
subjects:
- {kind: ServiceAccount, name: podpatch-status, namespace: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-status
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [podpatch], verbs: [get]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-status
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-status}
subjects:
- {kind: ServiceAccount, name: podpatch-status, namespace: podpatch}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: podpatch-status
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
  annotations:
    argocd.argoproj.io/hook: PostSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 720
  template:
    metadata:
      labels: {app.kubernetes.io/name: podpatch-status, app.kubernetes.io/part-of: podpatch}
    spec:
      restartPolicy: Never
      serviceAccountName: podpatch-status
      nodeSelector: {kubernetes.io/os: linux}
      containers:
      - name: status
        image: registry.invalid/podpatch:0.3.0
        args: [status, --wait=10m]
        resources:
          requests: {cpu: 50m, memory: 128Mi}
          limits: {memory: 512Mi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65534
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
