"""The static pod that a preflight runs: the program's own container, with all that could do harm taken away."""

import json
from functools import lru_cache
from typing import Any

from podpatch.core.pod.changes import profiles_in
from podpatch.errors import Refusal
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.names import LOGS_FOLDER, PREFLIGHT_PREFIX
from podpatch.patch.fields import mappings
from podpatch.patch.flags import edit_flags, read_flags
from podpatch.patch.target import CONTAINER_LISTS, mount_holding, mounts_by_path
from podpatch.programs.command.words import PROBES, commands_of
from podpatch.programs.preflight import PREFLIGHTS
from podpatch.programs.values import last

# The kubelet evicts other pods to make room for the requests of any static pod, so a preflight has none.
_DROPPED_FROM_CONTAINER = (*PROBES, "ports", "resources", "lifecycle", "restartPolicy", "restartPolicyRules")
_KEPT_OF_SPEC = ("hostNetwork", "hostAliases", "dnsPolicy", "dnsConfig", "securityContext", "tolerations")
_OWN_SPEC = {
    "restartPolicy": "Never",
    "activeDeadlineSeconds": 60,  # so it ends even if nobody is left to remove its file
    "terminationGracePeriodSeconds": 1,
}
# The API server refuses the mirror pod and the Events of a pod whose namespace does not exist. The kubelet runs it.
_NAMESPACE = "podpatch-preflight-absent"


@lru_cache(maxsize=8)
def program_to_try(manifest: Manifest) -> str:
    """The program in this pod that has a preflight, if there is one."""
    return next((profile.program for profile in profiles_in(manifest) if profile.program in PREFLIGHTS), "")


def preflight_pod(manifest: Manifest, live: Manifest, uid: str, port: int) -> Manifest:
    """Raises Refusal if the program can't be run by itself, or not harmlessly."""
    program, spec = program_to_try(manifest), manifest.pod["spec"]
    container, others = _split(manifest)
    if not program_to_try(live) or others != _split(live)[1]:
        raise Refusal("the change is to other containers too, which the program may need")
    if len(commands_of(container)[0]) > 1:
        raise Refusal("the container's script runs other commands too")
    scratch = {volume.get("name") for volume in mappings(spec, "volumes") if "emptyDir" in volume}
    if any(scratch & _volumes_of(container) & _volumes_of(other) for other in others):
        raise Refusal("the program shares a volume with another container")

    container = _isolated(container, program, port)
    volumes = [volume for volume in mappings(spec, "volumes") if volume.get("name") in _volumes_of(container)]
    name = f"{PREFLIGHT_PREFIX}{uid[-12:]}"
    # With no labels, no Service or tool takes it for the real pod. The annotations hold the text of shipped files.
    annotations = stamp.annotations(stamp.without_identity(manifest.pod))
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": _NAMESPACE, "uid": uid, "annotations": annotations},
        "spec": {
            **{key: spec[key] for key in _KEPT_OF_SPEC if key in spec},
            **_OWN_SPEC,
            "containers": [container],
            "volumes": volumes,
        },
    }
    return read_manifest(json.dumps(pod, indent=2).encode(), f"{name}.json")


def has_writable_mount(manifest: Manifest) -> bool:
    """Whether the real pod can write somewhere that its preflight can't."""
    return any(
        not _is_log(mount) and not mount.get("readOnly") for mount in mappings(_split(manifest)[0], "volumeMounts")
    )


def _split(manifest: Manifest) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The program's container, and all others."""
    programs = [profile.program for profile in profiles_in(manifest)]
    own = manifest.pod["spec"]["containers"][programs.index(program_to_try(manifest))]
    return own, [
        container
        for kind in CONTAINER_LISTS
        for container in mappings(manifest.pod, "spec", kind)
        if container is not own
    ]


def _isolated(container: dict[str, Any], program: str, port: int) -> dict[str, Any]:
    preflight, given = PREFLIGHTS[program], read_flags(container, program)
    flags = {**preflight.flags, "bind-address": "127.0.0.1", "secure-port": str(port)}
    for flag in preflight.log_flags:
        # A log under a read-only mount stays there, since the real program would exit on it.
        if (path := last(given, flag)) and not mount_holding(mounts_by_path(container), path).get("readOnly"):
            flags[flag] = "-"
    edited = edit_flags(container, flags, {}, program)
    kept = {key: value for key, value in edited.items() if key not in _DROPPED_FROM_CONTAINER}
    mounts = [{**mount, "readOnly": True} for mount in mappings(container, "volumeMounts") if not _is_log(mount)]
    return {**kept, "volumeMounts": mounts}


def _is_log(mount: dict[str, Any]) -> bool:
    """A log file that the live pod writes too. Without the mount, the preflight writes one inside its container."""
    path = str(mount.get("mountPath"))
    return not mount.get("readOnly") and path.startswith(f"{LOGS_FOLDER}/") and path.endswith(".log")


def _volumes_of(container: dict[str, Any]) -> set[object]:
    return {mount.get("name") for mount in mappings(container, "volumeMounts")}
