{{- /* Copied from agent/podpatch/install/templates by `make generate`. Edit it there. */}}
{{- $values := deepCopy .Values }}{{ include "podpatch.deriveValues" $values }}
---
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
    rollingUpdate: {maxUnavailable: {{ toJson $values.maxUnavailable }}, maxSurge: 0}
  template:
    metadata:
      labels: {{ toJson $values.podLabels }}
      {{- if $values.podAnnotations }}
      annotations: {{ toJson $values.podAnnotations }}
      {{- end }}
    spec:
      containers:
      - name: podpatch
        image: {{ toJson $values.image }}
        imagePullPolicy: IfNotPresent
        env:
        {{- if not $values.relay.only }}
        # Each patch file follows a line `--- # NAME`. Write every $ as $$. A change here is a rolling update.
        - name: PODPATCH_PATCHES
          value: {{ $values.packedPatches }}
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        {{- end }}
        - name: NODE_IP
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        - {name: PODPATCH_LISTENING_FILE, value: /dev/shm/podpatch-listening}
        args:
        - run
        {{- if $values.relay.only }}
        - --relay-only
        - --listen=$(NODE_IP):{{ $values.port }}
        {{- else }}
        - --node-name=$(NODE_NAME)
        - --listen=$(NODE_IP):{{ $values.port }}
        - --max-unavailable={{ $values.maxUnavailable }}
        - --spread={{ $values.spread }}
        {{- range $values.stages }}
        - "--stage={{ . }}"
        {{- end }}
        {{- if $values.bake }}
        - --bake={{ $values.bake }}
        {{- end }}
        {{- range $values.windows }}
        - "--window={{ . }}"
        {{- end }}
        {{- if $values.canaryNodes }}
        - "--canary-nodes={{ $values.canaryNodes }}"
        {{- end }}
        {{- if $values.apiServer }}
        - "--api-server={{ $values.apiServer }}"
        {{- end }}
        {{- if $values.podLogs }}
        - --pod-logs=/pod-logs
        {{- end }}
        {{- if $values.customStartupTaint }}
        - --startup-taint={{ $values.startupTaint }}
        {{- end }}
        {{- if $values.relay.enabled }}
        - --relay
        {{- end }}
        {{- end }}
        {{- range $values.relay.allow }}
        - "--relay-allow={{ . }}"
        {{- end }}
        # The agent must run even if its port is taken. So no port is declared, which would keep the pod off that
        # node, and the startup probe never gives up: it delays the other probes until this very agent has its port.
        startupProbe:
          exec: {command: [python3, -I, -S, -c, "open('/dev/shm/podpatch-listening')"]}
          periodSeconds: 2
          timeoutSeconds: 10
          failureThreshold: 1000000000
        # The kubelet resets its back-off after ten minutes, so even a flooded port can't cause a crash loop.
        livenessProbe:
          httpGet: {path: /livez, port: {{ $values.port }}}
          periodSeconds: 60
          timeoutSeconds: 10
          failureThreshold: 11
        readinessProbe:
          httpGet: {path: /readyz, port: {{ $values.port }}}
          periodSeconds: 5
          timeoutSeconds: 4
        {{- if $values.resources }}
        resources: {{ toJson $values.resources }}
        {{- else }}
        # No CPU limit: it would slow a rollback.
        resources:
          requests: {cpu: 20m, memory: 64Mi}
          limits: {memory: 256Mi}
        {{- end }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          {{- if $values.relay.only }}
          runAsUser: 65534
          runAsGroup: 65534
          {{- else }}
          runAsUser: 0
          runAsGroup: 0
          {{- end }}
          readOnlyRootFilesystem: true
          {{- if $values.privileged }}
          privileged: true
          {{- else }}
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          {{- end }}
      {{- if $values.relay.only }}
      automountServiceAccountToken: false
      {{- else }}
        volumeMounts:
        - {name: manifests, mountPath: /etc/kubernetes/manifests}
        - {name: state, mountPath: /var/lib/podpatch}
        - {name: logs, mountPath: /var/log, readOnly: true}
        {{- if $values.podLogs }}
        - {name: pod-logs, mountPath: /pod-logs, readOnly: true}
        {{- end }}
      volumes:
      - name: manifests
        hostPath: {path: /etc/kubernetes/manifests, type: DirectoryOrCreate}
      - name: state
        hostPath: {path: /var/lib/podpatch, type: DirectoryOrCreate}
      - name: logs
        hostPath: {path: /var/log, type: Directory}
      {{- if $values.podLogs }}
      - name: pod-logs
        hostPath: {path: {{ toJson $values.podLogs }}, type: Directory}
      {{- end }}
      serviceAccountName: podpatch
      {{- end }}
      {{- if $values.priorityClassName }}
      priorityClassName: {{ toJson $values.priorityClassName }}
      {{- end }}
      # It starts on any node, before the pod network and the cluster's DNS do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      tolerations:
      {{- if $values.tolerations }}
      # Only the agent removes this taint, so it must be able to start under it.
      - {key: {{ toJson $values.startupTaint }}, operator: Exists}
      {{- range $values.tolerations }}
      - {{ toJson . }}
      {{- end }}
      {{- else }}
      - operator: Exists
      {{- end }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            {{- range $values.nodeSelectorTerms }}
            - matchExpressions:
              # No agent can run on an Autopilot node, and one that never starts would stall each rollout.
              - {key: cloud.google.com/autopilot-managed-node, operator: DoesNotExist}
              {{- range .matchExpressions }}
              - {{ toJson . }}
              {{- end }}
              {{- if .matchFields }}
              matchFields: {{ toJson .matchFields }}
              {{- end }}
            {{- end }}
          {{- if $values.preferredNodes }}
          preferredDuringSchedulingIgnoredDuringExecution: {{ toJson $values.preferredNodes }}
          {{- end }}
        {{- if $values.affinity.podAffinity }}
        podAffinity: {{ toJson $values.affinity.podAffinity }}
        {{- end }}
        {{- if $values.affinity.podAntiAffinity }}
        podAntiAffinity: {{ toJson $values.affinity.podAntiAffinity }}
        {{- end }}
      {{- if $values.pullSecrets }}
      imagePullSecrets:
      {{- range $values.pullSecrets }}
      - name: {{ toJson . }}
      {{- end }}
      {{- end }}
