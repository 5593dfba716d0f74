"""Findings about a running kube-proxy: where its files really are, and which of its flags count."""

import json
import re
from collections.abc import Iterator

from podpatch.doctor.finding import Finding, Step, shell, shown_flags
from podpatch.doctor.local.objects import File, Proxy
from podpatch.programs.kube_proxy import overridden_by_config
from podpatch.programs.values import last

_VOLUME = re.compile(r"/pods/[^/]+/volumes/kubernetes\.io~(configmap|secret|projected)/([^/]+)/")


def proxy_findings(proxy: Proxy) -> Iterator[Finding]:
    yield Finding(
        "process",
        "note",
        f"kube-proxy runs as process {proxy.pid}",
        (f"flags: {' '.join(shown_flags(proxy.flags)) or 'none'}",),
        "Paths in its flags are those of its own root, which in a container is not the host's.",
    )
    if proxy.config:
        yield _file(proxy, proxy.config, "config")
    if proxy.kubeconfig:
        yield _file(proxy, proxy.kubeconfig, "kubeconfig")
    if overridden := overridden_by_config(proxy.flags):
        yield Finding(
            "overridden-flags",
            "problem",
            "kube-proxy ignores some of its flags, because it has --config",
            tuple(shown_flags({name: proxy.flags[name] for name in overridden})),
            "The file silently overrides every flag but --hostname-override, --master and those for logging, even "
            "where it says nothing on the matter.",
            (
                Step(
                    f"Put these settings in the source of {last(proxy.flags, 'config')}, and take the flags away. "
                    "This says where an edit lasts:",
                    "podpatch doctor",
                ),
            ),
        )


def _file(proxy: Proxy, file: File, role: str) -> Finding:
    name = "--config file" if role == "config" else "kubeconfig"
    if file.mode is None:
        return Finding(
            f"{role}-missing",
            "problem",
            f"kube-proxy's {name} is gone",
            (f"there is no {file.path} in the root of process {proxy.pid}",),
            "It reads that file when it starts, so it would fail at its next restart.",
            (Step("Put the file back, or fix the mount that should bring it."),),
        )
    fails = file.too_open or file.not_roots
    mode_verdict, owner_verdict = ("FAIL" if bad else "PASS" for bad in (file.too_open, file.not_roots))
    volume = _VOLUME.search(file.host_path)
    meaning = "The CIS benchmark asks this of kube-proxy's kubeconfig (4.1.3 and 4.1.4)."
    if role == "config":
        meaning = "The CIS benchmark names only the kubeconfig, but audits often hold this file to the same rule."
    if volume:
        meaning += (
            f" The kubelet writes it from the {volume[1]} volume '{volume[2]}', so the host has no {file.path}, and a "
            "chmod is lost when the kubelet next writes it."
        )
    return Finding(
        f"{role}-file",
        "problem" if fails and role == "kubeconfig" else "note",
        f"kube-proxy's {name} {'fails' if fails else 'passes'} the CIS rule for permissions",
        (
            f"in its own root: {file.path}",
            f"on the host: {file.host_path or 'no path leads to it, as when it was replaced after it was mounted'}",
            file.permissions,
            f"CIS: 0600 or tighter {mode_verdict}, root:root {owner_verdict}",
        ),
        meaning,
        tuple(_fix(proxy, file)) if fails else (),
    )


def _fix(proxy: Proxy, file: File) -> Iterator[Step]:
    if not proxy.as_root:
        yield Step("Run kube-proxy as root first: as it is, it could not read a file that only root may.")
    if volume := _VOLUME.search(file.host_path):
        kind = {"configmap": "configMap"}.get(volume[1], volume[1])
        # A DaemonSet's pod is named after it, with a random ending.
        namespace, pod = proxy.pod or ("kube-system", "kube-proxy-")
        change = {"spec": {"template": {"spec": {"volumes": [{"name": volume[2], kind: {"defaultMode": 0o600}}]}}}}
        if file.too_open:
            yield Step(
                "Set the volume's defaultMode to 0600, which JSON writes as 384; an item's own `mode` overrides it. "
                "`podpatch doctor` says whether something would undo the edit:",
                shell(
                    "kubectl", "-n", namespace, "patch", "daemonset", pod.rpartition("-")[0], "-p", json.dumps(change)
                ),
            )
        if file.gid:
            yield Step("Take fsGroup out of the pod's securityContext: it gives the volume's files their group.")
    elif file.host_path and "/rootfs/" not in file.host_path:
        yield Step(
            "On the host, and in the node's start-up script too, since a platform may write the file anew at boot:",
            f"{shell('chown', 'root:root', file.host_path)} && {shell('chmod', '600', file.host_path)}",
        )
    else:
        yield Step("Change it in the container's image, or in whatever writes the file before the container starts.")
