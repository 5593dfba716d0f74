apiVersion: v2
name: podpatch
description: Declarative, verified patches for Kubernetes static pods
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0" # for ValidatingAdmissionPolicy, and tokens that name their node
