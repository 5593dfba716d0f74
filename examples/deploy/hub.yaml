# The hub inside the cluster. Name the Deployment's image, apply this, run `kubectl proxy`, and open
#   http://127.0.0.1:8001/api/v1/namespaces/podpatch/services/podpatch-hub:80/proxy/
# It has no login: any pod that can reach it sees the nodes' names and states, and the agents' pages.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podpatch-hub
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podpatch-hub
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podpatch-hub
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podpatch-hub}
subjects:
- {kind: ServiceAccount, name: podpatch-hub, namespace: podpatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-hub
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [podpatch], verbs: [get]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podpatch], verbs: [get]}
- {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-hub
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-hub}
subjects:
- {kind: ServiceAccount, name: podpatch-hub, namespace: podpatch}
---
# For a node's page. Kubernetes keeps the Events of Nodes in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpatch-hub
  namespace: default
  labels: {app.kubernetes.io/part-of: podpatch}
rules:
- {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpatch-hub
  namespace: default
  labels: {app.kubernetes.io/part-of: podpatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpatch-hub}
subjects:
- {kind: ServiceAccount, name: podpatch-hub, namespace: podpatch}
---
apiVersion: v1
kind: Service
metadata:
  name: podpatch-hub
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
spec:
  selector: {app.kubernetes.io/name: podpatch-hub}
  ports:
  - {port: 80, targetPort: 19250}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podpatch-hub
  namespace: podpatch
  labels: {app.kubernetes.io/part-of: podpatch}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podpatch-hub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podpatch-hub, app.kubernetes.io/part-of: podpatch}
    spec:
      serviceAccountName: podpatch-hub
      nodeSelector: {kubernetes.io/os: linux}
      containers:
      - name: hub
        image: registry.invalid/podpatch:0.3.0
        # If your kubeconfig has a name for the API server, and no address, add --allow-host=THAT_NAME.
        args: [hub, "--listen=$(POD_IP):19250"]
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        readinessProbe:
          tcpSocket: {port: 19250}
          periodSeconds: 5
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
