{{- /*
Checks a copy of the values, and adds the derived ones that the templates read from `$values`.
agent/podpatch/install/objects.py builds the same for `podpatch daemonset`.
After `helm upgrade --reuse-values` from an older chart, any newer value may be missing.
*/ -}}
{{- define "podpatch.deriveValues" -}}
  {{- $_ := set . "defaultStartupTaint" "startup-taint.cluster-autoscaler.kubernetes.io/podpatch" -}}
  {{- $_ = set . "startupTaint" (.startupTaint | default .defaultStartupTaint) -}}
  {{- $_ = set . "customStartupTaint" (ne .startupTaint .defaultStartupTaint) -}}
  {{- $_ = set . "packedPatches" (include "podpatch.patches" .patches) -}}
  {{- $_ = set . "nodeSelector" (merge (dict "kubernetes.io/os" "linux") (.nodeSelector | default dict)) -}}
  {{- $_ = set . "podLabels" (merge (dict "app.kubernetes.io/name" "podpatch") (.podLabels | default dict)) -}}
  {{- if not (or .priorityClassName .relay.only) -}}
    {{- $_ = set . "priorityClassName" "system-node-critical" -}}
  {{- end -}}

  {{- /* Terms are alternatives, so the DaemonSet adds its own requirement to each. Without any, to one empty term. */ -}}
  {{- $_ = set . "affinity" (.affinity | default dict) -}}
  {{- $nodes := .affinity.nodeAffinity | default dict -}}
  {{- $required := $nodes.requiredDuringSchedulingIgnoredDuringExecution | default dict -}}
  {{- $_ = set . "nodeSelectorTerms" ($required.nodeSelectorTerms | default (list dict)) -}}
  {{- $_ = set . "preferredNodes" $nodes.preferredDuringSchedulingIgnoredDuringExecution -}}

  {{- $relay := or .relay.enabled .relay.only -}}
  {{- $jobs := list -}}
  {{- if not .relay.only -}}
    {{- $jobs = append $jobs (dict "name" "podpatch" "path" "/metrics") -}}
  {{- end -}}
  {{- if $relay -}}
    {{- $jobs = append $jobs (dict "name" "kube-proxy" "path" "/kube-proxy/metrics") -}}
  {{- end -}}
  {{- $_ = set . "podMonitors" (eq (.monitor.kind | default "") "PodMonitor" | ternary $jobs list) -}}
  {{- $_ = set . "podMonitorings" (eq (.monitor.kind | default "") "PodMonitoring" | ternary $jobs list) -}}
  {{- $_ = set . "monitorLabels" (merge (dict "app.kubernetes.io/name" "podpatch") (.monitor.labels | default dict)) -}}

  {{- range $name := list "patches" "stages" "windows" "bake" "canaryNodes" "apiServer" "podLogs" "privileged" -}}
    {{- if and $.relay.only (get $ $name) -}}
      {{- fail (printf "relay.only patches nothing, so it takes no %s. To patch and relay, use relay.enabled." $name) -}}
    {{- end -}}
  {{- end -}}
  {{- if and .bake (not .stages) -}}
    {{- fail "bake is the time between stages, so it needs stages." -}}
  {{- end -}}
  {{- if and .relay.allow (not $relay) -}}
    {{- fail "relay.allow needs relay.enabled or relay.only." -}}
  {{- end -}}
{{- end -}}
