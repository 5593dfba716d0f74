# Settings of the agent's pod that `podpatch daemonset` has no option for. Keep those that you need.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: podpatch, namespace: podpatch}
spec:
  minReadySeconds: 10 # a slower rolling update
  template:
    metadata:
      labels: {team: platform}
      annotations: {example.com/owner: platform}
    spec:
      containers:
      - name: podpatch
        resources:
          limits: {memory: 384Mi}
      # On GKE, a system class other than this one must also be named in the ResourceQuota.
      priorityClassName: system-node-critical
      # This list replaces the default, which tolerates every taint. Keep the startup taint in it.
      tolerations:
      - {key: startup-taint.cluster-autoscaler.kubernetes.io/podpatch, operator: Exists}
      - {key: nvidia.com/gpu, operator: Exists}
