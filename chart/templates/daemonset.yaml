{{- /* The same object as `podpatch daemonset` prints. daemonset.yaml, beside this chart, gives the reasons. */ -}}
{{- $relayOnly := .Values.relay.only }}
{{- $port := int .Values.port }}
{{- if and $relayOnly (or .Values.patches .Values.apiServer .Values.privileged) }}
  {{- fail "relay.only patches nothing, so it takes no patches, apiServer or privileged. To patch and relay, use relay.enabled." }}
{{- end }}
{{- if and .Values.relay.allow (not (or .Values.relay.enabled $relayOnly)) }}
  {{- fail "relay.allow needs relay.enabled or relay.only." }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podpatch}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: {{ toJson .Values.maxUnavailable }}, maxSurge: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podpatch}
    spec:
      containers:
      - name: podpatch
        image: {{ quote .Values.image }}
        imagePullPolicy: IfNotPresent
        env:
        {{- if not $relayOnly }}
        - name: PODPATCH_PATCHES
          value: {{ include "podpatch.patches" . }}
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        {{- end }}
        - name: NODE_IP
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        args:
        - run
        {{- if $relayOnly }}
        - --relay-only
        - --listen=$(NODE_IP):{{ $port }}
        {{- else }}
        - --node-name=$(NODE_NAME)
        - --listen=$(NODE_IP):{{ $port }}
        - --spread={{ .Values.spread }}
        {{- with .Values.apiServer }}
        - {{ print "--api-server=" . | quote }}
        {{- end }}
        {{- if and .Values.startupTaint (ne .Values.startupTaint "startup-taint.cluster-autoscaler.kubernetes.io/podpatch") }}
        - --startup-taint={{ .Values.startupTaint }}
        {{- end }}
        {{- if .Values.relay.enabled }}
        - --relay
        {{- end }}
        {{- end }}
        {{- range .Values.relay.allow }}
        - {{ print "--relay-allow=" . | quote }}
        {{- end }}
        startupProbe:
          httpGet: {path: /livez, port: {{ $port }}}
          periodSeconds: 2
          failureThreshold: 1000000000
        livenessProbe:
          httpGet: {path: /livez, port: {{ $port }}}
          periodSeconds: 60
          timeoutSeconds: 10
          failureThreshold: 11
        readinessProbe:
          httpGet: {path: /readyz, port: {{ $port }}}
          periodSeconds: 5
          timeoutSeconds: 4
        resources:
          requests: {cpu: 20m, memory: 64Mi}
          limits: {memory: 256Mi}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: {{ if $relayOnly }}65534{{ else }}0{{ end }}
          runAsGroup: {{ if $relayOnly }}65534{{ else }}0{{ end }}
          readOnlyRootFilesystem: true
          {{- if .Values.privileged }}
          privileged: true
          {{- else }}
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          {{- end }}
      {{- if $relayOnly }}
      automountServiceAccountToken: false
      {{- else }}
        volumeMounts:
        - {name: manifests, mountPath: /etc/kubernetes/manifests}
        - {name: state, mountPath: /var/lib/podpatch}
        - {name: logs, mountPath: /var/log, readOnly: true}
      volumes:
      - name: manifests
        hostPath: {path: /etc/kubernetes/manifests, type: DirectoryOrCreate}
      - name: state
        hostPath: {path: /var/lib/podpatch, type: DirectoryOrCreate}
      - name: logs
        hostPath: {path: /var/log, type: Directory}
      serviceAccountName: podpatch
      priorityClassName: system-node-critical
      {{- end }}
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: cloud.google.com/autopilot-managed-node, operator: DoesNotExist}
      nodeSelector:
        {{- range $key, $value := merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
