"""A folder of kubeadm patches gives the pods that real kubeadm gives."""

import os
import re
import subprocess

import pytest

from podpatch.manifest.pod import read_manifest
from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.stamp import without_identity
from podpatch.node.patch_files import read_sources
from podpatch.patch.document import load_patches
from podpatch.patch.kubeadm import CONTROL_PLANE
from podpatch.patch.render import render
from tests.corpus import CORPUS, needs_corpus

CONFIG = """\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: one, criSocket: "unix:///none.sock"}
patches: {directory: /patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
"""

OURS = {
    "etcd.json": '{"spec": {"containers": [{"name": "etcd", "resources": {"requests": {"memory": "1Gi"}}}]}}',
    "etcd1+json.yaml": "- {op: replace, path: /metadata/labels/absent, value: set}",
    "kube-apiserver-10+json.yaml": "- {op: add, path: /spec/containers/0/command/-, value: --v=1}",
    "kube-apiserver-9+json.yaml": """
- {op: test, path: /spec/hostNetwork, value: true}
- {op: add, path: /spec/containers/0/command/-, value: --profiling=false}
- {op: copy, from: /metadata/labels/tier, path: /metadata/annotations/example.com~1tier}
- {op: remove, path: /spec/containers/0/startupProbe}
""",
    "kube-controller-manager+merge.yaml": "metadata: {labels: {tier: null}}\nspec: {tolerations: [{operator: Exists}]}",
    "kube-controller-manager+strategic.yaml": "",
    "kube-scheduler+strategic.yaml": """
metadata: {labels: {order: first}}
spec:
  volumes: [{name: extra, emptyDir: {}}]
  containers:
  - name: kube-scheduler
    livenessProbe: null
    volumeMounts: [{name: extra, mountPath: /extra}]
---
metadata: {labels: {order: second}}
""",
    "kubeletconfiguration.yaml": "maxPods: 50",
    "notes.txt": "kubeadm passes this over",
}


def kubeadms_manifests(tools, root, files):
    """kubeadm sees only `root`, and no network."""
    kubeadm = tools.path("kubeadm")
    (root / "patches").mkdir(parents=True)
    for name, text in files.items():
        (root / "patches" / name).write_text(text)
    (root / "config.yaml").write_text(CONFIG)
    for phase in (["control-plane", "all"], ["etcd", "local"]):
        command = [kubeadm, "init", "phase", *phase, "--config=/config.yaml", f"--rootfs={root}"]
        done = subprocess.run(
            ["unshare", "--net", "--mount", *command],
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr.decode()
    folder = root / "etc/kubernetes/manifests"
    return {pod: read_manifest((folder / f"{pod}.yaml").read_bytes(), pod) for pod in CONTROL_PLANE}


def by_value(manifest):
    """kubeadm writes a quantity anew: 1000m becomes 1."""
    pod = without_identity(manifest.pod)
    containers = [
        {
            **it,
            "resources": {side: {k: parse_quantity(v) for k, v in of.items()} for side, of in it["resources"].items()},
        }
        for it in pod["spec"]["containers"]
    ]
    return {**pod, "spec": {**pod["spec"], "containers": containers}}


@pytest.fixture(scope="module")
def plain(tools, tmp_path_factory):
    return kubeadms_manifests(tools, tmp_path_factory.mktemp("plain"), {})


def compare(tools, root, plain, files):
    theirs = kubeadms_manifests(tools, root, files)
    patches = load_patches(read_sources([root / "patches"]))
    assert any(theirs[pod].pod != plain[pod].pod for pod in CONTROL_PLANE)
    for pod in CONTROL_PLANE:
        assert by_value(render(plain[pod], patches).manifest) == by_value(theirs[pod])
    return theirs, patches


def test_patches_of_every_kind_give_kubeadms_pods(tools, tmp_path, plain):
    compare(tools, tmp_path, plain, OURS)


@needs_corpus
def test_public_patches_give_kubeadms_pods_and_change_nothing_that_kubeadm_has_patched(tools, tmp_path, plain):
    folders = {}
    for path in sorted((CORPUS / "kubeadm-patches").glob("*__*")):
        project, _, name = path.name.partition("__")
        # One is a template. Its placeholders are no numbers, so podpatch refuses them, as the API server would.
        folders.setdefault(project, {})[name] = re.sub(r"=MAX_\w+_INFLIGHT", "=400", path.read_text())
    assert folders
    for project, files in folders.items():
        theirs, patches = compare(tools, tmp_path / project, plain, files)
        for pod in CONTROL_PLANE:
            assert by_value(render(theirs[pod], patches).manifest) == by_value(theirs[pod])
