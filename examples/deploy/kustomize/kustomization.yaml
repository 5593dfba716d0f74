# A folder for Argo CD, Flux or `kubectl apply -k`. podpatch.yaml carries the patches. After each change to them, print
# it again and commit both, so that the pull request shows the changed line:
#
#   podpatch daemonset -p examples/faster-sync.yaml > examples/deploy/kustomize/podpatch.yaml
#
# Set no `namespace`, `namePrefix` or `nameSuffix`: the agents and their admission policies go by these names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- podpatch.yaml
images:
- name: registry.invalid/podpatch
  newName: registry.example/team/podpatch # yours
  newTag: 0.3.0
patches:
- path: pod.yaml
# Append to the node affinity. A merge patch would replace it, and with it the rule that excludes Autopilot nodes.
- target: {kind: DaemonSet, name: podpatch}
  patch: |
    - op: add
      path: /spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/-
      value: {key: cloud.google.com/gke-nodepool, operator: NotIn, values: [sandbox]}
