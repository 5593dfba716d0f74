"""kubeadm's convention for --patches, in which a file's name says which pod it is for and what kind of patch it is."""

import re
from pathlib import PurePath
from typing import NamedTuple

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
NOT_PODS = ("kubeletconfiguration", "corednsdeployment")
KINDS = ("strategic", "merge", "json")

_TARGET = "|".join((*CONTROL_PLANE, "kube-proxy", *NOT_PODS))


class KubeadmFile(NamedTuple):
    target: str
    kind: str | None  # the word after +, which may be none of KINDS; None if the name has no +


def read_name(file: str) -> KubeadmFile | None:
    match = re.fullmatch(rf"({_TARGET})[^+]*(?:\+(.*))?\.(?i:ya?ml|json)", PurePath(file).name)
    return KubeadmFile(match[1], match[2]) if match else None


def may_be_empty(file: str) -> bool:
    """kubeadm skips an empty file. But one that could be a half-written podpatch patch must not revert that patch."""
    name = read_name(file)
    return name is not None and (name.kind in KINDS or name.target in NOT_PODS)
