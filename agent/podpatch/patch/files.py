"""Files for a container to read. Their text is kept in the pod's annotations, so it rolls back with the manifest."""

from collections.abc import Mapping

from podpatch.manifest.pod import PodDict
from podpatch.manifest.stamp import annotations, short_hash
from podpatch.patch.fields import get, mappings
from podpatch.patch.target import CONTAINER_LISTS, with_container

VOLUME = "podpatch-files"


def with_files(pod: PodDict, at: tuple[str, int], files: Mapping[str, str]) -> PodDict:
    """The pod with each file mounted by itself, so that the rest of its folder stays visible."""
    container = pod["spec"][at[0]][at[1]]
    texts = dict(annotations(pod))
    mounts = [mount for mount in mappings(container, "volumeMounts") if str(mount.get("mountPath")) not in files]
    volumes = mappings(pod, "spec", "volumes")
    ours = next((volume for volume in volumes if volume.get("name") == VOLUME), None)
    items = {str(item.get("path")): item for item in mappings(ours, "downwardAPI", "items")}
    for path, text in files.items():
        key = f"file-{short_hash([container.get('name'), path])}"
        texts[f"podpatch/{key}"] = text
        items[key] = {"path": key, "fieldRef": {"fieldPath": f"metadata.annotations['podpatch/{key}']"}}
        mounts.append({"name": VOLUME, "mountPath": path, "subPath": key, "readOnly": True})
    volumes = [volume for volume in volumes if volume is not ours]
    volumes.append({"name": VOLUME, "downwardAPI": {"items": list(items.values())}})
    pod = {**pod, "metadata": {**pod["metadata"], "annotations": texts}, "spec": {**pod["spec"], "volumes": volumes}}
    return with_container(pod, at, {**container, "volumeMounts": mounts})


def without_files(pod: PodDict) -> tuple[PodDict, dict[str, str]]:
    """The pod without what `with_files` adds, and each file's text by its path."""
    volumes = mappings(pod, "spec", "volumes")
    if not any(volume.get("name") == VOLUME for volume in volumes):
        return pod, {}
    texts, files = annotations(pod), {}
    for kind in CONTAINER_LISTS:
        for index, container in enumerate(mappings(pod, "spec", kind)):
            mounts = mappings(container, "volumeMounts")
            where = f" in {container.get('name')}" if (kind, index) != ("containers", 0) else ""
            for mount in (it for it in mounts if it.get("name") == VOLUME):
                files[f"{mount.get('mountPath')}{where}"] = str(get(texts, f"podpatch/{mount.get('subPath')}"))
            if len(kept := [it for it in mounts if it.get("name") != VOLUME]) < len(mounts):
                pod = with_container(pod, (kind, index), {**container, "volumeMounts": kept or None})
    others = {key: value for key, value in texts.items() if not key.startswith("podpatch/file-")}
    spec = {**pod["spec"], "volumes": [volume for volume in volumes if volume.get("name") != VOLUME] or None}
    return {**pod, "metadata": {**pod["metadata"], "annotations": others or None}, "spec": spec}, files
