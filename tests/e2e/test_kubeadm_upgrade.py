"""A real `kubeadm upgrade` under the DaemonSet. It drops two flags that the cluster can't do without."""

import base64
import json
import secrets

import pytest

from tests.e2e.harness.agent import patch
from tests.e2e.harness.kubeadm import PKI, PROGRAMS, QUOTA_MIB, KubeadmControlPlane, manifest_of, processes
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.tools import NEWEST_KUBERNETES, Tools
from tests.e2e.test_control_plane import (
    API_SERVER,
    ETCD,
    LARGER_QUOTA,
    OPTIONS,
    TIMES,
    reported,
    runs,
    wait_until_patched,
)

ENCRYPTION = f"{PKI}/encryption.json"
PATCHES = [
    patch(API_SERVER, name="encryption", flags={"encryption-provider-config": ENCRYPTION}, **TIMES),
    LARGER_QUOTA,
]
SECRETS = "/api/v1/namespaces/default/secrets"
# These need a registry, or a kubelet that kubeadm has set up. None of them writes a manifest.
SKIPPED_PHASES = "preflight,kubelet-config,addon,post-upgrade"


@pytest.fixture(scope="session")
def versions():
    """The Tools of the last two releases, installed before the test enters a network with no route out."""
    major, minor = NEWEST_KUBERNETES.split(".")
    older, newer = Tools(f"{major}.{int(minor) - 1}"), Tools(NEWEST_KUBERNETES)
    assert older.version != newer.version
    return older, newer


def encryption_config():
    keys = [{"name": "first", "secret": base64.b64encode(secrets.token_bytes(32)).decode()}]
    resources = [{"resources": ["secrets"], "providers": [{"aescbc": {"keys": keys}}, {"identity": {}}]}]
    return {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources}


def test_encryption_and_a_larger_quota_outlast_an_upgrade(versions, cluster, monkeypatch):
    older, newer = versions
    monkeypatch.setattr(cluster, "tools", older)
    plane = KubeadmControlPlane(cluster, size=1, local_kubelets=True, static_controllers=True)
    (node,) = plane.nodes

    def stores_encrypted(name):
        secret = {"metadata": {"name": name}, "stringData": {"word": name}}
        eventually(lambda: cluster.request("POST", SECRETS, secret), every=0.5)
        command = plane.etcdctl_command("get", f"/registry/secrets/default/{name}", "--write-out=json")
        return base64.b64decode(json.loads(node.run(*command).stdout)["kvs"][0]["value"]).startswith(b"k8s:enc:aescbc:")

    plane.prepare_upgrade(node, newer)
    node.write(ENCRYPTION, json.dumps(encryption_config()))
    cluster.install(PATCHES, *OPTIONS)
    wait_until_patched([node])
    assert stores_encrypted("before")
    plane.outgrow_quota(node)
    eventually(lambda: cluster.podpatch("status"), every=1)

    command = ("upgrade", "apply", newer.version, "--yes", f"--skip-phases={SKIPPED_PHASES}")
    upgrade = node.run(newer.path("kubeadm"), *command, timeout=600)
    assert "SUCCESS" in upgrade.stdout

    def is_patched_again():
        pod = reported(node, API_SERVER)
        return pod.image.endswith(newer.version) and pod.state == "patched"

    eventually(is_patched_again, timeout=180)
    eventually(lambda: cluster.podpatch("status"), every=1)
    assert json.loads(plane.request(node, "/version"))["gitVersion"].startswith(newer.version)
    assert all(newer.version in manifest_of(node, pod).read_text() and processes(node, pod) for pod in PROGRAMS)
    assert runs(node, ETCD, f"--quota-backend-bytes={8 * QUOTA_MIB << 20}")
    assert reported(node, ETCD).repairs == 1
    assert node.run(*plane.etcdctl_command("alarm", "list")).stdout == ""
    assert base64.b64decode(cluster.get(f"{SECRETS}/before")["data"]["word"]) == b"before"
    assert stores_encrypted("after")
