# Removes the startup taint from nodes that have waited ten minutes, for the day when the agent's image can't be pulled.
# Name the image of the CronJob, at the end, then: kubectl apply -f ungate.yaml
# If you installed with --startup-taint, replace the default key with yours everywhere in this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podpatch-ungate
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podpatch-ungate
  labels: {app.kubernetes.io/part-of: podpatch}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
  - name: from-ungate
    expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:podpatch:podpatch-ungate'
  variables:
  - {name: taint, expression: "'startup-taint.cluster-autoscaler.kubernetes.io/podpatch'"}
  - {name: before, expression: dyn(oldObject)}
  - {name: after, expression: dyn(object)}
  validations:
  - message: podpatch-ungate may do nothing but remove podpatch's startup taint.
    reason: Forbidden
    expression: |-
      [variables.before, variables.after].all(node,
        node.metadata.all(key, key in ['managedFields', 'resourceVersion', 'generation'] ||
          variables.before.metadata[?key] == variables.after.metadata[?key]) &&
        node.spec.all(key, key == 'taints' || variables.before.spec[?key] == variables.after.spec[?key])) &&
      variables.after.spec.?taints.orValue([]) ==
      variables.before.spec.?taints.orValue([]).filter(it, it.key != variables.taint)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podpatch-ungate
  labels: {app.kubernetes.io/part-of: podpatch}
spec:
  policyName: podpatch-ungate
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch-ungate
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch-ungate
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch-ungate}
subjects:
- {kind: ServiceAccount, name: podpatch-ungate, namespace: podpatch}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: podpatch-ungate
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      activeDeadlineSeconds: 240
      template:
        metadata:
          labels: {app.kubernetes.io/name: podpatch-ungate, app.kubernetes.io/part-of: podpatch}
        spec:
          restartPolicy: Never
          # Every node may be under the taint.
          tolerations:
          - {key: startup-taint.cluster-autoscaler.kubernetes.io/podpatch, operator: Exists}
          serviceAccountName: podpatch-ungate
          nodeSelector: {kubernetes.io/os: linux}
          containers:
          - name: ungate
            # A copy of its own, best by digest and in another registry. Don't change it when you upgrade the agents.
            image: registry.invalid/podpatch-ungate:0.3.0
            args: [ungate, --older-than=10m, --startup-taint=startup-taint.cluster-autoscaler.kubernetes.io/podpatch]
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
