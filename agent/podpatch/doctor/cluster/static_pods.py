"""kube-proxy as a static pod, which is the case that podpatch is for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from podpatch.core.terminal import counted, some_of
from podpatch.doctor.cluster.objects import ClusterSurvey, KubeProxyPod, container_flags
from podpatch.doctor.cluster.platforms import POOL_LABELS, platform
from podpatch.doctor.finding import Finding, NextStep, note, patch_text, redacted_flags, yaml_scalar
from podpatch.programs.values import last, parse_duration

MAX_VARIANTS_SHOWN = 5


def static_pods(cluster: ClusterSurvey, mirrors: Sequence[KubeProxyPod]) -> Iterator[Finding]:
    by_variant = defaultdict(list)
    for pod in mirrors:
        by_variant[_variant(pod)].append(pod)
    variants = sorted(by_variant.values(), key=len, reverse=True)
    pod = variants[0][0]
    flags = container_flags(pod.container)
    evidence = [
        f"{pod.name} has the annotation kubernetes.io/config.mirror",
        f"image: {pod.container.image}",
        "flags: can't be found in its command" if flags is None else f"flags: {' '.join(redacted_flags(flags))}",
    ]
    if flags and "config" in flags:
        evidence.append("--config overrides all flags but --hostname-override, --master and those for logging")
    needs_podpatch = platform(cluster)[0] != "RKE2"
    yield note(
        "static-pods",
        f"kube-proxy is a static pod, on {counted(len(mirrors), 'node')}",
        evidence,
        "Each kubelet runs it from a file on its node. kubectl shows only mirror pods: editing or deleting one "
        "changes nothing. An edit to the file is lost whenever the platform rewrites it.",
        *(_how_to_patch(cluster, pod) if needs_podpatch else ()),
    )
    if len(variants) > 1:
        yield _pools_differ(cluster, variants, needs_podpatch)


def _variant(pod: KubeProxyPod) -> frozenset[str]:
    """What pods are grouped by: the image and the flags, except those that only hold the node's name or address."""
    own = rf"--hostname-override=.*|--[a-z-]*bind-address=\[?{re.escape(pod.host_ip)}\]?(:\d+)?"
    flags = redacted_flags(container_flags(pod.container) or {})
    # The pattern differs for each node and is slow to compile, so it is tried only on flags that could match.
    candidates = [flag for flag in flags if "bind-address=" in flag or "hostname" in flag]
    shared = set(flags) - {flag for flag in candidates if re.fullmatch(own, flag)}
    return frozenset([pod.container.image, *shared])


def _starter_patch(pod: KubeProxyPod, *lines: str) -> str:
    """An example patch for the user to start from: a small, safe change that has an effect on this pod."""
    flags = container_flags(pod.container) or {}
    period = parse_duration(last(flags, "iptables-min-sync-period")) or 0
    if period > 2 and "config" not in flags and last(flags, "proxy-mode") != "ipvs":
        change = "iptables-min-sync-period: 2s"
    else:
        change = "v: 4" if last(flags, "v") == "3" else "v: 3"
    container = [f"container: {yaml_scalar(pod.container.name)}"] if pod.has_sidecars else []
    return patch_text(pod.name.removesuffix(f"-{pod.node}"), *container, *lines, "flags:", f"  {change}")


def _dry_run(cluster: ClusterSurvey, pod: KubeProxyPod) -> str:
    get = cluster.suggest.kubectl("-n", "kube-system", "get", "pod", pod.name, "-o", "yaml")
    return f"{get} | podpatch diff -p patch.yaml -"


def _how_to_patch(cluster: ClusterSurvey, pod: KubeProxyPod) -> Iterator[NextStep]:
    if container_flags(pod.container) is None:
        yield NextStep("Write patch.yaml with a `program` that names the command which takes the flags.")
    else:
        yield NextStep("Save this as patch.yaml, with the flags that you want:", patch=_starter_patch(pod))
    if cluster.has_agent:
        yield NextStep(
            "podpatch is installed, and a rollout replaces all its patches. Put the file in the folder with the "
            "others, and see what would change:",
            cluster.suggest.podpatch("diff", "-p", "FOLDER", "--node", pod.node),
        )
        return
    yield NextStep("See what would change:", _dry_run(cluster, pod))
    caveat = "" if cluster.has_agent is False else " (if podpatch is installed already, this replaces its patches)"
    yield NextStep(
        f"Roll it out, with the image that you built from podpatch's Dockerfile{caveat}:",
        f"podpatch daemonset -p patch.yaml --image IMAGE | {cluster.suggest.kubectl('apply', '-f', '-')}",
    )


def _pools_differ(cluster: ClusterSurvey, variants: Sequence[Sequence[KubeProxyPod]], needs_podpatch: bool) -> Finding:
    pool_of = {}
    for node in cluster.nodes or ():
        if label := next((label for label in POOL_LABELS if label in node.labels), None):
            pool_of[node.name] = (label, node.labels[label])
    common = frozenset.intersection(*(_variant(pods[0]) for pods in variants))
    shown, evidence = variants[:MAX_VARIANTS_SHOWN], []
    for pods in shown:
        pools = sorted({pool_of[pod.node][1] for pod in pods if pod.node in pool_of})
        where = f"in {some_of(pools)}" if pools else f"({some_of(sorted(pod.node for pod in pods))})"
        difference = " ".join(sorted(_variant(pods[0]) - common)) or "only what all have"
        evidence.append(f"{counted(len(pods), 'node')} {where}: {difference}")
    if len(variants) > len(shown):
        evidence.append(f"and {counted(len(variants) - len(shown), 'other variant')}")

    if cluster.has_agent:
        steps = [NextStep("See which of them podpatch has patched:", cluster.suggest.podpatch("status"))]
    else:
        steps = [NextStep("Try your patch on each variant:", "\n".join(_dry_run(cluster, pods[0]) for pods in shown))]
    rarest = variants[-1][0]
    if rarest.node in pool_of and container_flags(rarest.container) is not None:
        patch = _starter_patch(rarest, f"nodes: {yaml_scalar('='.join(pool_of[rarest.node]))}")
        steps.append(NextStep("A patch can be limited to one pool:", patch=patch))
    return note(
        "pools-differ",
        f"Nodes run {len(variants):,} variants of kube-proxy",
        evidence,
        "That is usual during an upgrade, or where pools were created at different times. Each node patches its own "
        "file, and a flag that one version accepts may be refused by another.",
        *(steps if needs_podpatch else ()),
    )
