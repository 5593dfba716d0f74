"""Files for a container to read. Their text is kept in the pod's annotations, so it rolls back with the manifest."""

from collections.abc import Mapping
from typing import Any

from podpatch.manifest.pod import PodDict
from podpatch.manifest.stamp import annotations, short_hash
from podpatch.patch.fields import get, mappings
from podpatch.patch.target import CONTAINER_LISTS, all_containers, with_container

VOLUME = "podpatch-files"


def with_files(pod: PodDict, at: tuple[str, int], files: Mapping[str, str], modes: Mapping[str, int]) -> PodDict:
    """The pod with each file mounted by itself, so that the rest of its folder stays visible."""
    container = pod["spec"][at[0]][at[1]]
    texts = dict(annotations(pod))
    mounts = [mount for mount in mappings(container, "volumeMounts") if str(mount.get("mountPath")) not in files]
    volumes = mappings(pod, "spec", "volumes")
    ours, items = _volume(pod), _items(pod)
    for path, text in files.items():
        key = f"file-{short_hash([container.get('name'), path])}"
        texts[f"podpatch/{key}"] = text
        reference = {"fieldPath": f"metadata.annotations['podpatch/{key}']"}
        items[key] = {**items.get(key, {}), "path": key, "fieldRef": reference}
        if path in modes:
            items[key]["mode"] = modes[path]
        mounts.append({"name": VOLUME, "mountPath": path, "subPath": key, "readOnly": True})
    volumes = [volume for volume in volumes if volume is not ours]
    merged = ours.get("downwardAPI")  # a merge may have set its defaultMode
    source = {**(merged if isinstance(merged, dict) else {}), "items": list(items.values())}
    volumes.append({**ours, "name": VOLUME, "downwardAPI": source})
    pod = {**pod, "metadata": {**pod["metadata"], "annotations": texts}, "spec": {**pod["spec"], "volumes": volumes}}
    return with_container(pod, at, {**container, "volumeMounts": mounts})


def without_files(pod: PodDict) -> tuple[PodDict, dict[str, str]]:
    """The pod without what `with_files` adds, and each file's text and mode, under the name that a diff shows."""
    volumes = mappings(pod, "spec", "volumes")
    if not any(volume.get("name") == VOLUME for volume in volumes):
        return pod, {}
    texts, items, files = annotations(pod), _items(pod), {}
    for kind in CONTAINER_LISTS:
        for index, container in enumerate(mappings(pod, "spec", kind)):
            mounts = mappings(container, "volumeMounts")
            where = f" in {container.get('name')}" if (kind, index) != ("containers", 0) else ""
            for mount in (mount for mount in mounts if mount.get("name") == VOLUME):
                label, key = f"files[{mount.get('mountPath')}{where}]", str(mount.get("subPath"))
                files[label] = str(get(texts, f"podpatch/{key}"))
                mode = items.get(key, {}).get("mode", get(_volume(pod), "downwardAPI", "defaultMode"))
                if isinstance(mode, int):
                    files[f"mode of {label}"] = f"{mode:04o}"
            if len(kept := [mount for mount in mounts if mount.get("name") != VOLUME]) < len(mounts):
                pod = with_container(pod, (kind, index), {**container, "volumeMounts": kept or None})
    others = {key: value for key, value in texts.items() if not key.startswith("podpatch/file-")}
    spec = {**pod["spec"], "volumes": [volume for volume in volumes if volume.get("name") != VOLUME] or None}
    return {**pod, "metadata": {**pod["metadata"], "annotations": others or None}, "spec": spec}, files


def lost_files(pod: PodDict) -> list[str]:
    """The paths of files that are mounted but not in the volume. The container would find an empty folder there."""
    items = _items(pod)
    mounts = [mount for container in all_containers(pod).values() for mount in mappings(container, "volumeMounts")]
    ours = [mount for mount in mounts if mount.get("name") == VOLUME and "subPath" in mount]
    return [str(mount.get("mountPath")) for mount in ours if str(mount["subPath"]) not in items]


def _volume(pod: PodDict) -> dict[str, Any]:
    return next((volume for volume in mappings(pod, "spec", "volumes") if volume.get("name") == VOLUME), {})


def _items(pod: PodDict) -> dict[str, dict[str, Any]]:
    return {str(item.get("path")): item for item in mappings(_volume(pod), "downwardAPI", "items")}
