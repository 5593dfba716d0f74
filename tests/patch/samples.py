"""Small pods and short ways to patch them."""

import json
from pathlib import Path

import pytest

from podpatch.errors import Refusal
from podpatch.manifest.pod import read_manifest
from podpatch.patch.document import load_patches
from podpatch.patch.flags import read_flags
from podpatch.patch.render import render
from podpatch.patch.source import Source

ROOT = Path(__file__).parents[2]
GKE_FILE = ROOT / "tests" / "fixtures" / "kube-proxy.manifest"
GKE = read_manifest(GKE_FILE.read_bytes(), "kube-proxy.manifest")


def as_manifest(pod):
    return read_manifest(json.dumps(pod, indent=2).encode(), "pod.json")


def control_plane(name, *flags, version="v1.34.0"):
    """Shaped like kubeadm's."""
    container = {
        "name": name,
        "image": f"registry.example/{name}:{version}",
        "command": [name, *flags],
        "volumeMounts": [
            {"name": "data", "mountPath": "/var/lib/etcd"},
            {"name": "certs", "mountPath": "/etc/kubernetes/pki", "readOnly": True},
        ],
    }
    volumes = [
        {"name": "data", "hostPath": {"path": "/var/lib/etcd"}},
        {"name": "certs", "hostPath": {"path": "/etc/kubernetes/pki"}},
    ]
    metadata = {"name": name, "namespace": "kube-system"}
    spec = {"hostNetwork": True, "containers": [container], "volumes": volumes}
    return as_manifest({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


# With no version in its tag, so that a made-up flag is not refused.
API_SERVER = control_plane(
    "kube-apiserver", "--enable-admission-plugins=NodeRestriction", "--secure-port=6443", version="custom"
)
ETCD = control_plane("etcd", "--name=one", "--data-dir=/var/lib/etcd", "--snapshot-count=10000", version="3.6.4-0")


def edited(manifest, old, new):
    assert old.encode() in manifest.data
    return read_manifest(manifest.data.replace(old.encode(), new.encode(), 1), manifest.file)


def patches(*bodies, pod="kube-proxy"):
    """Files named a.yaml, b.yaml and so on. Each body begins on line 3."""
    texts = [f"apiVersion: podpatch/v1\npod: {pod}\n{body}\n" for body in bodies]
    return load_patches([Source(f"{chr(ord('a') + index)}.yaml", text) for index, text in enumerate(texts)])


def patched(*bodies, base=GKE, **options):
    return render(base, patches(*bodies, pod=base.name), **options)


def refusal(*bodies, base=GKE, **options):
    with pytest.raises(Refusal) as caught:
        patched(*bodies, base=base, **options)
    return str(caught.value)


def container(manifest):
    return manifest.pod["spec"]["containers"][0]


def flags(manifest):
    return read_flags(container(manifest))


def in_container(fields, name="kube-proxy"):
    """A merge whose fields are on line 7 of its file."""
    return f"merge:\n  spec:\n    containers:\n    - name: {name}\n      {fields}"
