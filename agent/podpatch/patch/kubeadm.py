"""kubeadm's convention for --patches, in which a file's name says which pod it is for and what kind of patch it is."""

import re
from pathlib import PurePath
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.patch.source import Source

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
NOT_PODS = ("kubeletconfiguration", "corednsdeployment", "kubeproxydaemonset")
KINDS = ("strategic", "merge", "json")

_TARGET = "|".join((*CONTROL_PLANE, "kube-proxy", *NOT_PODS))


class KubeadmFile(NamedTuple):
    target: str
    kind: str | None  # the word after +, which may be none of KINDS; None if the name has no +


def read_name(file: str) -> KubeadmFile | None:
    match = re.fullmatch(rf"({_TARGET})[^+]*(?:\+(.*))?\.(?i:ya?ml|json)", PurePath(file).name)
    return KubeadmFile(match[1], match[2]) if match else None


def may_be_empty(file: str, *, in_kubeadm_folder: bool) -> bool:
    """kubeadm skips an empty file. But a lone etcd.yaml may be a half-written patch, and skipping it reverts etcd."""
    name = read_name(file)
    if name is None:
        return False
    return name.kind in KINDS or name.target in NOT_PODS or (in_kubeadm_folder and name.target in CONTROL_PLANE)


def empty_file_refusal(file: Source) -> Refusal:
    fix = "Begin a patch with 'apiVersion: podpatch/v1', or remove the file."
    if (name := read_name(file.name)) and name.target in CONTROL_PLANE:
        fix = f"Remove it, or name it {PurePath(file.name).stem}+strategic.yaml to have it skipped as kubeadm does."
    return Refusal("the file is empty, so it holds no patch", fix, file=file.name)
