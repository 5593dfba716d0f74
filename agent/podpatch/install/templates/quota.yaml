{{- if $values.priorityClassName }}
---
# GKE admits a system priority class only in a namespace whose quota allows it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [{{ toJson $values.priorityClassName }}]}
{{- end }}
