"""Turns a survey of a node into findings. Those about kube-proxy are here, and the kubelet's are in kubelet.py."""

import json
import re
import shlex
from collections.abc import Iterator

from podpatch.doctor.finding import Diagnosis, Finding, NextStep, note, problem, redacted_flags
from podpatch.doctor.local.kubelet import kubelet_findings
from podpatch.doctor.local.objects import FileInfo, NodeSurvey, ProxyInfo
from podpatch.programs.profiles import profile_named

_ASK_THE_CLUSTER = NextStep("Ask the cluster what handles Services, and how to change it:", "podpatch doctor")
# The host path of a file that the kubelet wrote for a volume. The groups are the volume's kind and name.
_VOLUME = re.compile(r"/pods/[^/]+/volumes/kubernetes\.io~(configmap|secret|projected)/([^/]+)/")


def diagnose(node: NodeSurvey) -> Diagnosis:
    findings = [finding for proxy in node.proxies for finding in _proxy_findings(proxy)]
    if not findings and node.k3s:
        meaning = "Unless it is switched off, kube-proxy is part of that process, and has no files of its own to patch."
        findings.append(note("k3s", "This node runs k3s", ["a k3s process runs"], meaning, _ASK_THE_CLUSTER))
    elif not findings and node.kubelet:
        meaning = "Either something else handles Services here, or kube-proxy is down."
        evidence = ["the kubelet runs, but no process is called kube-proxy"]
        findings.append(note("no-kube-proxy", "No kube-proxy runs here", evidence, meaning, _ASK_THE_CLUSTER))
    findings += kubelet_findings(node.kubelet) if node.kubelet else ()
    return Diagnosis(tuple(findings), node.unseen)


def _proxy_findings(proxy: ProxyInfo) -> Iterator[Finding]:
    flags = f"flags: {' '.join(redacted_flags(proxy.flags)) or 'none'}"
    meaning = "Paths in its flags are relative to its own root, which in a container is not the host's."
    yield note("process", f"kube-proxy runs as process {proxy.pid}", [flags], meaning)
    if proxy.config:
        yield _permissions_finding(proxy, proxy.config, "config")
    if proxy.kubeconfig:
        yield _permissions_finding(proxy, proxy.kubeconfig, "kubeconfig")
    if overridden := profile_named("kube-proxy").ignored(proxy.flags):
        yield problem(
            "overridden-flags",
            "kube-proxy ignores some of its flags, because it has --config",
            redacted_flags({name: proxy.flags[name] for name in overridden}),
            "The file silently overrides every flag but --hostname-override, --master and those for logging, even "
            "a flag that it does not mention.",
            NextStep("Move these settings into that file's source. This says where an edit lasts:", "podpatch doctor"),
        )


def _permissions_finding(proxy: ProxyInfo, file: FileInfo, role: str) -> Finding:
    """Checks a file against the CIS benchmark. `role` is "config" or "kubeconfig"."""
    name = "kube-proxy's --config file" if role == "config" else "kube-proxy's kubeconfig"
    if file.mode is None:
        return problem(
            f"{role}-missing",
            f"{name} is gone",
            [f"there is no {file.path} in the root of process {proxy.pid}"],
            "It reads that file when it starts, so it would fail at its next restart.",
            NextStep("Put the file back, or fix the mount that should provide it."),
        )
    mode_result, owner_result = ("FAIL" if bad else "PASS" for bad in (file.too_open, file.not_root_owned))
    evidence = [
        f"in its own root: {file.path}",
        f"on the host: {file.host_path or 'no path leads to it, as when it was replaced after it was mounted'}",
        file.permissions,
        f"CIS: 0600 or tighter {mode_result}, root:root {owner_result}",
    ]
    meaning = "The CIS benchmark requires this of kube-proxy's kubeconfig (4.1.3 and 4.1.4)."
    if role == "config":
        meaning = "The CIS benchmark names only the kubeconfig, but audits often apply the same rule to this file."
    if volume := _VOLUME.search(file.host_path):
        meaning += f" The kubelet writes it from the {volume[1]} volume '{volume[2]}', so the host has no {file.path},"
        meaning += " and a chmod is lost when the kubelet next writes it."
    if not file.too_open and not file.not_root_owned:
        return note(f"{role}-file", f"{name} passes the CIS rule for permissions", evidence, meaning)
    finding = problem if role == "kubeconfig" else note
    return finding(
        f"{role}-file", f"{name} fails the CIS rule for permissions", evidence, meaning, *_how_to_fix(proxy, file)
    )


def _how_to_fix(proxy: ProxyInfo, file: FileInfo) -> Iterator[NextStep]:
    if not proxy.as_root:
        yield NextStep("Run kube-proxy as root first, or it will not be able to read the file.")
    if volume := _VOLUME.search(file.host_path):
        kind = {"configmap": "configMap"}.get(volume[1], volume[1])
        namespace, pod = proxy.pod or ("kube-system", "kube-proxy-")
        daemonset = pod.rpartition("-")[0]  # its pods are named after it, with a random suffix
        change = {"spec": {"template": {"spec": {"volumes": [{"name": volume[2], kind: {"defaultMode": 0o600}}]}}}}
        if file.too_open:
            yield NextStep(
                "Set the volume's defaultMode to 0600, which JSON writes as 384; an item's own `mode` overrides it. "
                "`podpatch doctor` says whether something would undo the edit:",
                shlex.join(["kubectl", "-n", namespace, "patch", "daemonset", daemonset, "-p", json.dumps(change)]),
            )
        if file.gid:
            yield NextStep("Take fsGroup out of the pod's securityContext: it sets the group of the volume's files.")
    elif file.host_path and "/rootfs/" not in file.host_path:
        path = shlex.quote(file.host_path)
        text = "Run this on the host, and in the node's startup script, since a platform may rewrite the file at boot:"
        yield NextStep(text, f"chown root:root {path} && chmod 600 {path}")
    else:
        yield NextStep("Change it in the image, or in whatever writes the file before the container starts.")
