{{- if $values.namespace.create }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: podpatch
  labels:
    app.kubernetes.io/name: podpatch
    # The agent uses the host's network and folders. Whoever can make a pod here is root on every node.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
{{- end }}
