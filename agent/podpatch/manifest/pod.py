"""A static pod's file, read as the kubelet reads it: the first document only, and the last of two equal keys."""

import re
from dataclasses import dataclass, field
from typing import Any

from podpatch.errors import Refusal
from podpatch.manifest.json_reader import read_json
from podpatch.manifest.text import decode
from podpatch.manifest.tree import line_number
from podpatch.manifest.yaml import Document
from podpatch.manifest.yaml_reader import read_yaml

PodDict = dict[str, Any]  # a pod as parsed from its manifest, with every field

_WHAT_TO_GIVE = "Give a static pod's manifest, or one pod as `kubectl get pod NAME -o yaml` prints it."
_OTHER_YAML_VERSION = re.compile(r"^%YAML[ \t]+(?!1\.1\b)", re.MULTILINE)


@dataclass(frozen=True, repr=False)
class Manifest:
    """A static pod's file: its name, its bytes, and the pod that they describe."""

    file: str
    data: bytes
    document: Document = field(compare=False)  # kept, so that an edit need not parse the text again

    @property
    def pod(self) -> PodDict:
        """Shared with the parsed text: copy whatever is to be changed."""
        pod: PodDict = self.document.value
        return pod

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"].get("namespace") or "default")


def read_manifest(data: bytes, file: str) -> Manifest:
    document = first_document(data, file)
    check_is_pod(document, file)
    return Manifest(file, data, document)


def first_document(data: bytes, file: str) -> Document:
    text = decode(data, file)
    if text.lstrip().startswith("{"):
        try:
            return Document(text, read_json(text, file), is_json=True)
        except ValueError as error:
            if data.lstrip().startswith(b"{"):  # behind a byte order mark, the kubelet takes it for YAML
                cause = f"this is not valid JSON: {getattr(error, 'msg', 'a number is out of range')}"
                fix = "The kubelet reads a file that starts with { as strict JSON."
                raise Refusal(cause, fix, file=file, line=getattr(error, "lineno", 0)) from None
    root = next(read_yaml(text, file), None)
    if root is None or root.value is None:
        raise Refusal("the file, or its first YAML document, is empty", _WHAT_TO_GIVE, file=file)
    if directive := _OTHER_YAML_VERSION.search(text, 0, root.start):
        line = line_number(text, directive.start())
        raise Refusal("the kubelet reads only YAML 1.1", "Remove the %YAML line.", file=file, line=line)
    return Document(text, root)


def check_is_pod(document: Document, file: str) -> None:
    """Checks only what all code that reads a pod relies on. validate.py checks the rest."""

    def refusal(cause: str, fix: str, *path: str | int) -> Refusal:
        return Refusal(cause, fix, file=file, line=document.line(*path))

    pod = document.value
    if not isinstance(pod, dict) or not isinstance(pod.get("kind"), str):
        raise refusal("this is not a Pod: it has no kind", _WHAT_TO_GIVE)
    if pod["kind"] != "Pod":
        kind = pod["kind"] if pod["kind"].isalnum() else repr(pod["kind"])
        raise refusal(f"this is a {kind}, not a Pod", _WHAT_TO_GIVE, "kind")
    if pod.get("apiVersion") != "v1":
        raise refusal("a Pod's apiVersion must be v1", "Write `apiVersion: v1`.", "apiVersion")
    if not _has_name(pod.get("metadata")):
        raise refusal("the pod has no name", "Set metadata.name to a string.", "metadata", "name")
    containers = pod["spec"].get("containers") if isinstance(pod.get("spec"), dict) else None
    if not isinstance(containers, list) or not containers:
        raise refusal("the pod has no containers", "List at least one in spec.containers.", "spec", "containers")
    for index, container in enumerate(containers):
        if not _has_name(container):
            raise refusal("a container has no name", "Set its name to a string.", "spec", "containers", index)


def _has_name(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("name"), str) and value["name"] != ""
