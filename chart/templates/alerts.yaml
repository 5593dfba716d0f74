{{- /* The rules are files/alerts.yaml, which `make generate` copies from examples/deploy. */}}
{{- $values := deepCopy .Values }}{{ include "podpatch.deriveValues" $values }}
{{- $alerts := $values.alerts | default dict }}
{{- if $alerts.kind }}
{{- if $values.relay.only }}
  {{- fail "relay.only serves none of the metrics that the alerts read, so it takes no alerts.kind." }}
{{- end }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace $values.defaultStartupTaint $values.startupTaint | fromYaml }}
{{- range (first $rules.groups).rules }}
  {{- $url := replace "docs/runbook.md" ($alerts.runbookUrl | default "docs/runbook.md") .annotations.runbook_url }}
  {{- $_ := set .annotations "runbook_url" $url }}
{{- end }}
{{- $operator := eq $alerts.kind "PrometheusRule" }}
apiVersion: {{ $operator | ternary "monitoring.coreos.com/v1" "monitoring.googleapis.com/v1" }}
kind: {{ $alerts.kind }}
metadata:
  name: podpatch
  {{- if $operator }}
  namespace: podpatch
  {{- end }}
  labels: {{ merge (dict "app.kubernetes.io/name" "podpatch") ($alerts.labels | default dict) | toJson }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
