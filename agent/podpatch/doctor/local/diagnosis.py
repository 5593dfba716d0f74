"""Turns a survey of a node into findings."""

from podpatch.doctor.finding import Diagnosis, NextStep, note
from podpatch.doctor.local.kubelet import kubelet_findings
from podpatch.doctor.local.objects import NodeSurvey
from podpatch.doctor.local.proxy import proxy_findings

_ASK_THE_CLUSTER = NextStep("Ask the cluster what handles Services, and how to change it:", "podpatch doctor")


def diagnose(node: NodeSurvey) -> Diagnosis:
    findings = [finding for proxy in node.proxies for finding in proxy_findings(proxy)]
    if not findings and node.k3s:
        meaning = "Unless it is switched off, kube-proxy is part of that process, and has no files of its own to patch."
        findings.append(note("k3s", "This node runs k3s", ["a k3s process runs"], meaning, _ASK_THE_CLUSTER))
    elif not findings and node.kubelet:
        meaning = "Either something else handles Services here, or kube-proxy is down."
        evidence = ["the kubelet runs, but no process is called kube-proxy"]
        findings.append(note("no-kube-proxy", "No kube-proxy runs here", evidence, meaning, _ASK_THE_CLUSTER))
    findings += kubelet_findings(node.kubelet) if node.kubelet else ()
    return Diagnosis(tuple(findings), node.unseen)
