"""The changes to etcd that putting a manifest back can't undo: its image, its data folder and its membership."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from podpatch.manifest.compare import changed_keys
from podpatch.manifest.pod import PodDict
from podpatch.patch.fields import ItemKey, get, mappings
from podpatch.patch.steps import Step
from podpatch.patch.target import all_containers, flags_of, program_for
from podpatch.programs.profiles import profile_of

_FOLDERS = ("data-dir", "wal-dir")
_IMMUTABLE_FLAGS = (
    r"(data|wal)-dir|config-file|name|initial-cluster(-state|-token)?|(listen|initial-advertise)-peer-urls"
    r"|force-new-cluster.*|discovery.*"
)


def refuse_irreversible_changes(steps: Sequence[Step]) -> None:
    for name, container in all_containers(steps[0].before).items():
        # The image counts too, since a start script may hide what it runs.
        if "etcd" not in (profile_of(container).program, profile_of({"image": container.get("image")}).program):
            continue
        parts = partial(_immutable_parts, name=name, program=program_for(name, (step.patch for step in steps)))
        before, after = parts(steps[0].before), parts(steps[-1].after)
        for part in changed_keys(before, after):
            step = next(step for step in steps if parts(step.after).get(part) != before.get(part))
            field = step.path_for_field(("spec", "containers", ItemKey(name), part))
            raise step.patch.refusal(
                f"a patch can't change etcd's {part}, since putting the manifest back would not undo it",
                "Change etcd's image, data folder and membership with the tool that set it up.",
                *(step.path_for_flag(part[2:]) if part.startswith("--") else field),
            )


def _immutable_parts(pod: PodDict, name: str, program: str | None) -> dict[str, Any]:
    """The values that must not change in the container `name`, each under the name that an error gives it."""
    container = all_containers(pod).get(name)
    if container is None:
        return {}
    parts = {"container": name, "image": container.get("image"), "workingDir": container.get("workingDir")}
    flags = flags_of(container, program)
    if flags is None:
        parts["command"] = [container.get("command"), container.get("args")]
    parts |= {f"--{flag}": values for flag, values in (flags or {}).items() if re.fullmatch(_IMMUTABLE_FLAGS, flag)}
    folders = [value for flag in _FOLDERS for value in (flags or {}).get(flag, ())]
    for variable in mappings(container, "env"):
        label = str(variable.get("name"))
        flag = label.removeprefix("ETCD_").lower().replace("_", "-")
        is_setting = label.startswith("ETCD_") and re.fullmatch(_IMMUTABLE_FLAGS, flag)
        if is_setting or any(f"${start}{label}" in str(parts) for start in ("", "(", "{")):
            parts[label] = variable
        if is_setting and flag in _FOLDERS:
            folders.append(str(variable.get("value")))
    volumes = {str(volume.get("name")): volume for volume in mappings(pod, "spec", "volumes")}
    for mount in mappings(container, "volumeMounts"):
        path = str(mount.get("mountPath"))
        if _holds_data(path, folders, writable=not mount.get("readOnly")):
            volume = volumes.get(str(mount.get("name")), {})
            origin = get(volume, "hostPath", "path") or volume
            parts[f"data folder at {path}"] = [origin, mount.get("subPath"), mount.get("subPathExpr")]
    return parts


def _holds_data(mount: str, folders: list[str], *, writable: bool) -> bool:
    if not folders or any("$" in folder or not folder.startswith("/") for folder in folders):
        return writable  # the data folder is not known, so it may be in any writable mount
    mounted = f"{posixpath.normpath(mount).rstrip('/')}/"
    data_folders = [f"{posixpath.normpath(folder)}/" for folder in folders]
    return any(folder.startswith(mounted) or mounted.startswith(folder) for folder in data_folders)
