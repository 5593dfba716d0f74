{{- /*
Before `helm uninstall` deletes anything, this Job asks the agents to revert, and waits for their reports.
Its rights exist only while it runs. After `helm upgrade --reuse-values` from an older chart, the value is missing.
*/ -}}
{{- define "podpatch.hook" -}}
name: podpatch-pre-delete
labels: {app.kubernetes.io/part-of: podpatch}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
{{- if and (ne (toString .Values.revertOnUninstall) "false") (not .Values.relay.only) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: podpatch
  {{- include "podpatch.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpatch.hook" 0 | nindent 2 }}
rules:
# The agents' reports.
- {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: podpatch
  {{- include "podpatch.hook" 0 | nindent 2 }}
rules:
# Which nodes have an agent that is worth waiting for.
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [podpatch], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
# The order to revert is an annotation of this Lease. RBAC can't hold `create` to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [get, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podpatch.hook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch-pre-delete}
subjects:
- {kind: ServiceAccount, name: podpatch-pre-delete, namespace: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: podpatch
  {{- include "podpatch.hook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-pre-delete}
subjects:
- {kind: ServiceAccount, name: podpatch-pre-delete, namespace: podpatch}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: podpatch
  {{- include "podpatch.hook" 2 | nindent 2 }}
spec:
  backoffLimit: 0
  # An eviction is no failure: the next pod goes on where this one stopped.
  podFailurePolicy:
    rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podpatch-pre-delete, app.kubernetes.io/part-of: podpatch}
    spec:
      restartPolicy: Never
      serviceAccountName: podpatch-pre-delete
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      # Every node may have a taint of its own, or still be under the startup taint.
      - {operator: Exists, effect: NoSchedule}
      # These match no taint. Without them Kubernetes adds two that do, and the pod could go to a node that is down.
      - {key: node.kubernetes.io/not-ready, effect: NoExecute, value: never}
      - {key: node.kubernetes.io/unreachable, effect: NoExecute, value: never}
      {{- with .Values.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
      - name: pre-delete
        image: {{ toJson .Values.image }}
        imagePullPolicy: IfNotPresent
        args: [pre-delete, {{ toJson (print "--image=" .Values.image) }}]
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {memory: 512Mi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65534
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
{{- end }}
