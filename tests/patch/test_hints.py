"""Common mistakes, each of which must get advice that leads to the right fix."""

import pytest

from podpatch.errors import Refusal
from podpatch.manifest.pod import read_manifest
from podpatch.node.patch_files import read_sources
from podpatch.patch.document import load_patches, skipped_files
from podpatch.patch.render import render
from podpatch.patch.source import Source
from tests.patch.samples import API_SERVER, in_container, patched, patches, refusal

MANIFEST = """\
apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
spec:
  containers:
  - name: kube-apiserver
    image: registry.example/kube-apiserver:v1.34.0
    command:
    - kube-apiserver
    - {}
"""
LABEL = "metadata: {labels: {team: a}}\n"


@pytest.mark.parametrize(
    ("body", "line", "advice"),
    [
        ("flags:\n  oidc-groups-prefix: sso:", 4, "can't read 'sso:' as it stands. Put the whole value in quotes"),
        ("flags:\n  oidc-groups-prefix: sso:  # why", 4, "can't read 'sso:' as it stands"),
        ("flags:\n  a: @daily", 4, "can't read '@daily' as it stands"),
        ("flags:\n  a: X-Team: net", 4, "Put the whole value in quotes, or move it to an indented line"),
        ("flags: v: 2", 3, "move it to an indented line"),
        ("flags:\n  a: 1\n    b: 2", 5, "Check the indentation"),
        ("flags:\n  a:\n  - sso:", 5, "quotes around an item that has a colon"),
        (in_container("args:\n      - --prefix=sso:"), 8, "text with a colon"),
        ("flags:\n  plugins: {add: [AlwaysPullImages]}", 4, "go under 'flagItems'"),
        ("flags:\n  plugins: {remove: AlwaysAdmit}", 4, "go under 'flagItems'"),
        ("mode: ipvs", 3, "write 'flags: {proxy-mode: ipvs}'"),
        ("flags:\n  iptables: {minSyncPeriod: 1s}", 4, "Did you mean 'iptables-min-sync-period'?"),
        ("flags:\n  conntrack:\n    max-per-core: 0", 4, "Did you mean 'conntrack-max-per-core'?"),
        ("iptables-min-sync-period: 2s", 3, "Flags go under 'flags'"),
        ("extraArgs: {v: 2}", 3, "Flags go under 'flags'"),
        ("json-patch: []", 3, "Did you mean 'jsonPatch'?"),
        ("resources: {}", 3, "go under 'merge'"),
        ("nodeSelector: {pool: web}", 3, "as in 'nodes: pool=web'"),
        ("flags: {authorization-mode: Node,RBAC}", 3, "ends the value 'Node', so 'RBAC' is not part of it. Put the"),
        ("flags: {authorization-mode: Node, RBAC}", 3, "ends the value 'Node'"),
        ("flags: {feature-gates: A=true,B=true}", 3, "ends the value 'A=true'"),
        ("flags: {etcd-servers: https://a:2379,https://b:2379}", 3, "'https://b:2379' is not part of it"),
        ("merge: {metadata: {annotations: {teams: a,b}}}", 3, "ends the value 'a'"),
        (in_container("args: [--mode=Node,RBAC]"), 7, "ends the value '--mode=Node'"),
    ],
)
def test_a_mistake_gets_the_advice_that_fixes_it(body, line, advice):
    message = refusal(body)
    assert message.startswith(f"a.yaml:{line}: ")
    assert advice in message


@pytest.mark.parametrize(
    "body",
    [
        "flags: {a: 'Node,RBAC', b: [x,y], c: null, d: {add: x, other: y}}",
        "flags:\n  a: Node,RBAC",
        in_container("args: [--a=1,--b=2, word,'x']"),
    ],
)
def test_commas_that_lose_nothing_are_accepted(body):
    assert len(patches(body)) == 1


@pytest.mark.parametrize("pod", ["[kube-scheduler, kube-apiserver]", "kube-scheduler, kube-apiserver", "kube-*"])
def test_several_pods_need_a_document_each(pod):
    with pytest.raises(Refusal, match=r"a\.yaml:2: .* one document for each pod"):
        patches("", pod=pod)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("--oidc-groups-prefix=sso:", "this item ends in a colon, so YAML reads it as a mapping. Put it in quotes"),
        ("--header=X-Team: net", "must be a string, not a mapping"),
        ("2", "must be a string, not 2"),
    ],
)
def test_a_manifest_that_the_kubelet_cannot_read_is_blamed_and_not_the_patch(item, cause):
    base = read_manifest(MANIFEST.format(item).encode(), "manifest.yaml")
    (warning,) = patched(f"merge: {{{LABEL}}}", base=base).warnings
    assert warning == refusal("flags: {v: 2}", base=base)
    assert warning.startswith("manifest.yaml:11: the kubelet can't read this manifest: ")
    assert cause in warning
    repair = "jsonPatch: [{op: replace, path: /spec/containers/0/command/1, value: --v=2}]"
    assert patched(repair, base=base).warnings == ()


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("spec: {containers: [{name: kube-apiserver, resources: {requests: {cpu: 1}}}]}", "+strategic"),
        ("spec: {volumes: [{name: logs, emptyDir: {}}]}", "+strategic"),
        ("spec: {hostNetwrk: true}", "Did you mean 'hostNetwork'?"),
    ],
)
def test_a_merge_patch_that_drops_what_the_pod_needs_is_told_of_strategic(text, advice):
    with pytest.raises(Refusal) as caught:
        render(API_SERVER, load_patches([Source("kube-apiserver+merge.yaml", text)]))
    assert caught.value.file == "kube-apiserver+merge.yaml"
    assert advice in caught.value.fix


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet\n---\n"])
def test_an_empty_file_in_a_kubeadm_folder_is_skipped(tmp_path, text):
    (tmp_path / "etcd.yaml").write_text(text)
    (tmp_path / "kube-scheduler.yaml").write_text(LABEL)
    sources = read_sources([tmp_path])
    loaded = load_patches(sources)
    assert [patch.pod for patch in loaded] == ["kube-scheduler"]
    assert skipped_files(sources, loaded) == (f"{tmp_path}/etcd.yaml: skipped: it is empty",)


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"etcd.yaml": ""}, "name it etcd+strategic.yaml"),
        ({"etcd.yaml": "# a\n", "kube-scheduler.yaml": LABEL, "a.yaml": "apiVersion: podpatch/v1\npod: a"}, "etcd+"),
        ({"kube-proxy.yaml": "", "kube-scheduler.yaml": LABEL}, "Begin a patch with"),
    ],
)
def test_an_empty_file_that_could_be_a_half_written_patch_is_refused(tmp_path, files, advice):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(Refusal, match="the file is empty") as caught:
        load_patches(read_sources([tmp_path]))
    assert advice in caught.value.fix
