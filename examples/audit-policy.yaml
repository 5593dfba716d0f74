# Turn on the API server's audit log on a kubeadm control plane. See docs/control-plane.md.
apiVersion: podpatch/v1
pod: kube-apiserver
flags:
  audit-policy-file: /etc/audit/policy.yaml
  audit-log-path: /var/log/kubernetes/audit/audit.log
  audit-log-maxage: 30
  audit-log-maxbackup: 10
  audit-log-maxsize: 100
files:
  /etc/audit/policy.yaml: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitStages: [RequestReceived]
    rules:
    - level: None
      nonResourceURLs: [/healthz*, /livez*, /readyz*]
    - level: Metadata
merge:
  spec:
    containers:
    - name: kube-apiserver
      volumeMounts:
      - name: audit-log
        mountPath: /var/log/kubernetes/audit
    volumes:
    - name: audit-log
      hostPath:
        path: /var/log/kubernetes/audit
        type: DirectoryOrCreate
health:
  timeout: 2m
