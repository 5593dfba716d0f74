"""Finds DaemonSets that edit kube-proxy's manifest, as people do with `sed` before they have podpatch."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from podpatch.doctor.cluster.objects import ClusterSurvey, InspectedDaemonSet, TemplateSpec
from podpatch.doctor.finding import Finding, NextStep, note, problem
from podpatch.names import MANIFESTS_FOLDER

_FOLDER = PurePosixPath(MANIFESTS_FOLDER)
_MANIFEST_NAME = r"(?:kube-proxy\.manifest|manifests/kube-proxy[\w.-]*)"
# `sed -i` and the like. The arguments before -i may be quoted, and end at a pipe or at the end of the line.
_ARGUMENTS = r"""(?:'[^'\n]*'|"[^"\n]*"|[^|\n'"]){0,400}?"""
_EDITS_IN_PLACE = re.compile(rf"\b(?:sed|perl|yq)\b{_ARGUMENTS}\s(?:-[A-Za-z]{{0,3}}i|--in-?place)")
# A redirection, tee, cp or mv whose destination is the manifest.
_WRITE_TO = r"(?:>|\btee\b(?:\s+-a)?|\b(?:cp|mv)\s+(?:-\w+\s+)*[^-\s]\S*\s)"
_OVERWRITES_MANIFEST = re.compile(rf"{_WRITE_TO}\s*\S{{0,200}}{_MANIFEST_NAME}(?![\w.-])")


def can_write_manifests(pod: TemplateSpec) -> bool:
    """Through a hostPath mount, or by entering the host's namespaces."""
    privileged = any(container.security_context.privileged for container in pod.containers + pod.init_containers)
    mounted = any(_FOLDER.is_relative_to(path) or path.is_relative_to(_FOLDER) for path in _writable_host_paths(pod))
    return mounted or (pod.host_pid and privileged)


def other_writers(cluster: ClusterSurvey) -> Iterator[Finding]:
    for daemonset in cluster.daemonsets or ():
        if daemonset.is_agent or not daemonset.nodes or not can_write_manifests(daemonset.pod):
            continue
        script = "\n".join(_scripts(cluster, daemonset)).replace("\\\n", " ")
        namespace, name = ("-n", daemonset.metadata.namespace), daemonset.metadata.name
        read = cluster.suggest.kubectl(*namespace, "get", "daemonset", name, "-o", "yaml")
        delete = cluster.suggest.kubectl(*namespace, "delete", "daemonset", name)
        file = re.search(_MANIFEST_NAME, script)
        if file and (_EDITS_IN_PLACE.search(script) or _OVERWRITES_MANIFEST.search(script)):
            yield problem(
                "rival-daemonset",
                f"{daemonset} edits kube-proxy's manifest",
                ["it can write the host's manifest folder", f"its script names {file[0]}, and rewrites a file"],
                "podpatch can run beside it while a patch sets the same values: the agent then writes nothing. "
                "If the two disagree, they keep overwriting each other, and every write restarts kube-proxy.",
                NextStep("Read what it changes, and write a patch with the same effect:", read),
                NextStep("On a node that it has changed, `podpatch diff --node` must then show no difference."),
                NextStep(f"{'Roll out' if cluster.has_agent else 'Install podpatch with'} that patch."),
                NextStep(
                    "Once `podpatch status` exits 0, delete it. Its edit stays until the file is rewritten:", delete
                ),
            )
        elif mounted := [path for path in _writable_host_paths(daemonset.pod) if path.is_relative_to(_FOLDER)]:
            yield note(
                "possible-rival",
                f"{daemonset} can write static pod manifests",
                [f"it mounts {mounted[0]} from the host, and not read-only"],
                "Its command does not edit kube-proxy's manifest. If its image does, it would conflict with the agent.",
                NextStep("See what it does:", read),
            )


def _writable_host_paths(pod: TemplateSpec) -> list[PurePosixPath]:
    mounts = [mount for container in pod.containers + pod.init_containers for mount in container.volume_mounts]
    writable = {mount.name for mount in mounts if not mount.read_only}
    volumes = [volume for volume in pod.volumes if volume.name in writable and "path" in volume.host_path]
    return [PurePosixPath(volume.host_path["path"]) for volume in volumes]


def _scripts(cluster: ClusterSurvey, daemonset: InspectedDaemonSet) -> Iterator[str]:
    """Every text in which the DaemonSet could carry a script: commands, environment values and mounted ConfigMaps."""
    for container in daemonset.pod.containers + daemonset.pod.init_containers:
        yield " ".join(container.command + container.args)
        yield from (variable.value for variable in container.env)
    for name in daemonset.pod.config_maps.values():
        if found := cluster.config_maps.get((daemonset.metadata.namespace, name)):
            yield from found.data.values()
