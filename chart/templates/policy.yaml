{{- /* Copied from agent/podpatch/install/templates by `make generate`. Edit it there. */}}
{{- $values := deepCopy .Values }}{{ include "podpatch.deriveValues" $values }}
{{- if not $values.relay.only }}
---
# RBAC can't say "its own Node only", or name a field. These policies do, and apply only to the agents.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podpatch-node
  labels: {app.kubernetes.io/name: podpatch}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
  - name: from-an-agent
    expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:podpatch:podpatch'
  variables:
  - {name: taint, expression: "'{{ $values.startupTaint }}'"}
  - {name: before, expression: dyn(oldObject)}
  - {name: after, expression: dyn(object)}
  validations:
  - message: A podpatch agent may change only its own Node.
    reason: Forbidden
    expression: |-
      request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
  - message: A podpatch agent may change no metadata but the annotation podpatch/report.
    reason: Forbidden
    expression: |-
      [variables.before, variables.after].all(node,
        node.metadata.all(key, key in ['annotations', 'managedFields', 'resourceVersion', 'generation'] ||
          variables.before.metadata[?key] == variables.after.metadata[?key]) &&
        node.metadata.?annotations.orValue({}).all(key, key == 'podpatch/report' ||
          variables.before.metadata.?annotations[?key] == variables.after.metadata.?annotations[?key]))
  - message: A podpatch agent may change nothing in the spec, except to remove the startup taint.
    reason: Forbidden
    expression: |-
      [variables.before, variables.after].all(node,
        node.spec.all(key, key == 'taints' || variables.before.spec[?key] == variables.after.spec[?key])) &&
      variables.after.spec.?taints.orValue([]).all(it, it in variables.before.spec.?taints.orValue([])) &&
      variables.before.spec.?taints.orValue([]).all(it,
        it.key == variables.taint || it in variables.after.spec.?taints.orValue([]))
  - message: A podpatch agent may change nothing in the status but the condition StaticPodsPatched.
    reason: Forbidden
    expression: |-
      [variables.before, variables.after].all(node,
        node.status.all(key, key == 'conditions' || variables.before.status[?key] == variables.after.status[?key])) &&
      variables.before.status.?conditions.orValue([]).filter(it, it.type != 'StaticPodsPatched') ==
      variables.after.status.?conditions.orValue([]).filter(it, it.type != 'StaticPodsPatched')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podpatch-node
  labels: {app.kubernetes.io/name: podpatch}
spec:
  policyName: podpatch-node
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podpatch-lease
  labels: {app.kubernetes.io/name: podpatch}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: podpatch}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
  - name: from-an-agent
    expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:podpatch:podpatch'
  variables:
  - name: before
    expression: |-
      oldObject == null ? dyn({'labels': {'app.kubernetes.io/name': 'podpatch'}}) : dyn(oldObject.metadata)
  - {name: after, expression: dyn(object.metadata)}
  validations:
  - message: A podpatch agent may write only the Leases podpatch, podpatch-coordinator and podpatch-control-plane.
    reason: Forbidden
    expression: object.metadata.name in ['podpatch', 'podpatch-coordinator', 'podpatch-control-plane']
  # An owner reference would have the garbage collector delete the Lease, and the operator's annotations with it.
  - message: A podpatch agent may change no metadata but the annotation podpatch/ledger.
    reason: Forbidden
    expression: |-
      ['labels', 'finalizers', 'ownerReferences'].all(key, variables.before[?key] == variables.after[?key]) &&
      [variables.before, variables.after].all(metadata,
        metadata.?annotations.orValue({}).all(key, key == 'podpatch/ledger' ||
          variables.before.?annotations[?key] == variables.after.?annotations[?key]))
  - message: A podpatch agent must leave room for the operator's annotations.
    reason: Forbidden
    expression: |-
      size(bytes(variables.after.?annotations[?'podpatch/ledger'].orValue(''))) <= 150000
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podpatch-lease
  labels: {app.kubernetes.io/name: podpatch}
spec:
  policyName: podpatch-lease
  validationActions: [Deny]
{{- end }}
