{{- /* Copied from agent/podpatch/install/templates by `make generate`. Edit it there. */}}
{{- $values := deepCopy .Values }}{{ include "podpatch.deriveValues" $values }}
{{- range $values.podMonitors }}
---
# One object for each path, so that each is its own job and a failed scrape tells the agent from kube-proxy.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .name }}
  namespace: podpatch
  labels: {{ toJson $values.monitorLabels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podpatch}
  podMetricsEndpoints:
  - path: {{ .path }}
    relabelings:
    # The pod declares no port, so the address is put together here: for IPv4, then for IPv6.
    - sourceLabels: [__meta_kubernetes_pod_ip]
      regex: ([^:]+)
      targetLabel: __address__
      replacement: "$1:{{ $values.port }}"
    - sourceLabels: [__meta_kubernetes_pod_ip]
      regex: (.*:.*)
      targetLabel: __address__
      replacement: "[$1]:{{ $values.port }}"
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - {targetLabel: job, replacement: {{ .name }}}
{{- end }}
{{- range $values.podMonitorings }}
---
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  name: {{ .name }}
  namespace: podpatch
  labels: {{ toJson $values.monitorLabels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podpatch}
  endpoints:
  - {port: {{ $values.port }}, path: {{ .path }}, interval: 30s}
  targetLabels:
    metadata: [node]
{{- end }}
