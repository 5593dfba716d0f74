# Printed by `podpatch daemonset`, for `kubectl apply`. The image and the patches are in the DaemonSet, below.
# Deleting these objects reverts nothing: `podpatch uninstall` does.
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
    - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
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
  - {name: taint, expression: "'startup-taint.cluster-autoscaler.kubernetes.io/podpatch'"}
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
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch
  labels: {app.kubernetes.io/name: podpatch}
rules:
# Reading its own Node, and every Node's report while it is the coordinator. Removing the startup taint.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
# Its condition and its report.
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
# Finding a few Services, whose traffic a canary compares before and after a change. Every kubelet may do this too.
- {apiGroups: [""], resources: [services], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch
  labels: {app.kubernetes.io/name: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch}
subjects:
- {kind: ServiceAccount, name: podpatch, namespace: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
rules:
# The Lease that holds the ledger. RBAC can't hold `create` to a name; the policy does.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [get, list, watch, patch]}
# The election of the coordinator, and the lock under which etcd and the API server restart.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [podpatch-coordinator, podpatch-control-plane]
  verbs: [get, patch]
# The DaemonSet's newest patches, and the earlier ones to go back to.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch
  namespace: podpatch
  labels: {app.kubernetes.io/name: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch}
subjects:
- {kind: ServiceAccount, name: podpatch, namespace: podpatch}
---
# Kubernetes keeps the Events of Nodes in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-events
  namespace: default
  labels: {app.kubernetes.io/name: podpatch}
rules:
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-events
  namespace: default
  labels: {app.kubernetes.io/name: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-events}
subjects:
- {kind: ServiceAccount, name: podpatch, namespace: podpatch}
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
    rollingUpdate: {maxUnavailable: "10%", maxSurge: 0}
  template:
    metadata:
      labels: {"app.kubernetes.io/name": "podpatch"}
    spec:
      containers:
      - name: podpatch
        image: "registry.invalid/podpatch:0.3.0"
        imagePullPolicy: IfNotPresent
        env:
        # Each patch file follows a line `--- # NAME`. Write every $ as $$. A change here is a rolling update.
        - name: PODPATCH_PATCHES
          value: |
            --- # faster-sync.yaml
            # Apply changes to Services and endpoints within 2 seconds instead of GKE's 10.
            apiVersion: podpatch/v1
            pod: kube-proxy
            flags:
              iptables-min-sync-period: 2s
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: NODE_IP
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        - {name: PODPATCH_LISTENING_FILE, value: /dev/shm/podpatch-listening}
        args:
        - run
        - --node-name=$(NODE_NAME)
        - --listen=$(NODE_IP):19249
        - --max-unavailable=10%
        - --spread=30s
        # The agent must run even if its port is taken. So no port is declared, which would keep the pod off that
        # node, and the startup probe never gives up: it delays the other probes until this very agent has its port.
        startupProbe:
          exec: {command: [python3, -I, -S, -c, "open('/dev/shm/podpatch-listening')"]}
          periodSeconds: 2
          timeoutSeconds: 10
          failureThreshold: 1000000000
        # The kubelet resets its back-off after ten minutes, so even a flooded port can't cause a crash loop.
        livenessProbe:
          httpGet: {path: /livez, port: 19249}
          periodSeconds: 60
          timeoutSeconds: 10
          failureThreshold: 11
        readinessProbe:
          httpGet: {path: /readyz, port: 19249}
          periodSeconds: 5
          timeoutSeconds: 4
        # No CPU limit: it would slow a rollback.
        resources:
          requests: {cpu: 20m, memory: 64Mi}
          limits: {memory: 256Mi}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          runAsGroup: 0
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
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
      priorityClassName: "system-node-critical"
      # It starts on any node, before the pod network and the cluster's DNS do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      tolerations:
      - operator: Exists
      nodeSelector: {"kubernetes.io/os": "linux"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              # No agent can run on an Autopilot node, and one that never starts would stall each rollout.
              - {key: cloud.google.com/autopilot-managed-node, operator: DoesNotExist}
