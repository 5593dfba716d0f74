"""DaemonSets that edit kube-proxy's manifest, as people do with `sed` before they have podpatch."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from podpatch.doctor.cluster.objects import Cluster, DaemonSet, PodSpec
from podpatch.doctor.finding import Finding, Step
from podpatch.names import MANIFESTS_FOLDER

_FOLDER = PurePosixPath(MANIFESTS_FOLDER)
_FILE = r"(?:kube-proxy\.manifest|manifests/kube-proxy[\w.-]*)"
_SAME_COMMAND = r"""(?:'[^'\n]*'|"[^"\n]*"|[^|\n'"]){0,400}?"""
_IN_PLACE = re.compile(rf"\b(?:sed|perl|yq)\b{_SAME_COMMAND}\s(?:-[A-Za-z]{{0,3}}i|--in-?place)")
_BEFORE_A_TARGET = r"(?:>|\btee\b(?:\s+-a)?|\b(?:cp|mv)\s+(?:-\w+\s+)*[^-\s]\S*\s)"
_ONTO = re.compile(rf"{_BEFORE_A_TARGET}\s*\S{{0,200}}{_FILE}(?![\w.-])")


def reaches_manifests(pod: PodSpec) -> bool:
    """Whether it could write there: through a mount, or by entering the host's namespaces."""
    privileged = any(it.security_context.privileged for it in pod.containers + pod.init_containers)
    return (pod.host_pid and privileged) or any(
        _FOLDER.is_relative_to(path) or path.is_relative_to(_FOLDER) for path in _writable(pod)
    )


def rivals(cluster: Cluster) -> Iterator[Finding]:
    for daemonset in cluster.daemonsets or ():
        if daemonset.is_agent or not daemonset.nodes or not reaches_manifests(daemonset.pod):
            continue
        script = "\n".join(_scripts(cluster, daemonset)).replace("\\\n", " ")
        named = re.search(_FILE, script)
        mounted = [path for path in _writable(daemonset.pod) if path.is_relative_to(_FOLDER)]
        where = ("-n", daemonset.metadata.namespace)
        read = cluster.suggest.kubectl(*where, "get", "daemonset", daemonset.metadata.name, "-o", "yaml")
        if named and (_IN_PLACE.search(script) or _ONTO.search(script)):
            yield Finding(
                "rival-daemonset",
                "problem",
                f"{daemonset} edits kube-proxy's manifest",
                ("it can write the host's manifest folder", f"its script names {named[0]}, and rewrites a file"),
                f"It {'will' if cluster.has_agent else 'would'} fight podpatch's agent: each undoes the other's "
                "write, every write restarts kube-proxy, and in the end the agent backs off and reports 'contested'.",
                (
                    Step("Read what it changes, and write that as a patch:", read),
                    Step(
                        "Delete it just before you roll the patch out. Its edit stays until the file is written anew:",
                        cluster.suggest.kubectl(*where, "delete", "daemonset", daemonset.metadata.name),
                    ),
                ),
            )
        elif mounted:
            yield Finding(
                "possible-rival",
                "note",
                f"{daemonset} can write static pod manifests",
                (f"it mounts {mounted[0]} from the host, and not read-only",),
                "No edit to kube-proxy shows in its command. If its image makes one, it would fight podpatch's agent.",
                (Step("See what it does:", read),),
            )


def _writable(pod: PodSpec) -> list[PurePosixPath]:
    mounts = {it.name for each in pod.containers + pod.init_containers for it in each.volume_mounts if not it.read_only}
    return [PurePosixPath(it.host_path.path) for it in pod.volumes if it.host_path and it.name in mounts]


def _scripts(cluster: Cluster, daemonset: DaemonSet) -> Iterator[str]:
    for container in daemonset.pod.containers + daemonset.pod.init_containers:
        yield " ".join(container.command + container.args)
        yield from (variable.value for variable in container.env)
    for volume in daemonset.pod.volumes:
        if volume.config_map and (
            found := cluster.config_maps.get((daemonset.metadata.namespace, volume.config_map.name))
        ):
            yield from found.data.values()
