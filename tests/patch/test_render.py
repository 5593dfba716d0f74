import copy
import json

import pytest

from podpatch.errors import Refusal
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.stamp import annotated_hash, content_hash
from podpatch.patch.document import load_patches
from podpatch.patch.render import render
from podpatch.patch.source import Source
from tests.corpus import CORPUS, needs_corpus
from tests.patch.samples import (
    API_SERVER,
    ETCD,
    GKE,
    as_manifest,
    container,
    edited,
    flags,
    in_container,
    patched,
    patches,
    refusal,
)

SIDECAR = "merge: {spec: {containers: [{name: helper, image: 'helper:1', command: [helper, --x]}]}}"


def operation(op, path, value=None):
    return f"jsonPatch:\n- {json.dumps({'op': op, 'path': path, 'value': value})}"


def test_a_flag_changes_its_own_bytes_and_adds_the_revision():
    result = patched("flags: {iptables-min-sync-period: 2s}").manifest
    mark = f"  annotations:\n    podpatch/revision: {content_hash(result.pod)}\nspec:"
    assert result.data == edited(edited(GKE, "period=10s", "period=2s"), "spec:", mark).data


def test_a_pod_that_stays_the_same_is_the_base_itself():
    assert render(GKE, []).manifest is GKE
    assert render(GKE, patches("flags: {v: 9}", pod="kube")).applied == ()
    result = patched("flags: {v: 2}\nmode: '0600'\nmerge: {spec: {hostNetwork: true}}")
    assert (result.manifest is GKE, result.mode) == (True, 0o600)


def test_the_content_hash_depends_only_on_the_resulting_pod():
    one = patched("merge: {metadata: {labels: {team: net}}}").manifest
    assert patched(operation("add", "/metadata/labels/team", "net")).manifest.data == one.data


def test_a_documents_parts_apply_in_a_fixed_order_whatever_order_they_are_typed_in():
    body = "flagItems: {x: {add: [c]}}\nflags: {x: 'a,b'}\n" + operation("add", "/spec/containers/0/command/-", "--y=1")
    body += "\n" + in_container("command: [kube-apiserver, --x=0]", "kube-apiserver")
    assert container(patched(body, base=API_SERVER).manifest)["command"] == ["kube-apiserver", "--x=a,b,c", "--y=1"]


@pytest.mark.parametrize(
    ("versions", "applies"),
    [(">=1.30,<1.36", True), ("<=1.34", True), ("1.34", True), (">1.34", False), ("!=1.34.0", False), ("1.3", False)],
)
def test_versions_go_by_the_image_tag(versions, applies):
    result = patched(f"versions: '{versions}'\nflags: {{v: 4}}")
    assert (flags(result.manifest)["v"] == ["4"], len(result.skipped)) == (applies, not applies)


def test_a_skipped_patch_says_why():
    assert patched("versions: <1.35", version=(1, 36)).skipped[0][1] == "it is for versions <1.35, not 1.36"
    assert "no version in its tag" in patched("versions: <2", base=edited(GKE, ":v1.34.0-gke.1", "")).skipped[0][1]
    assert patched("nodes: a=b", labels={}).skipped[0][1] == "the node's labels don't match 'a=b'"


def test_the_container_is_the_one_named_as_the_pod_unless_the_patch_names_another():
    helper, proxy = patched(SIDECAR, "flags: {v: 4}", "container: helper\nflags: {y: 1}").manifest.pod["spec"][
        "containers"
    ]
    assert (helper["command"], "--v=4" in proxy["command"][2]) == (["helper", "--x", "--y=1"], True)
    assert refusal("container: kube-prox").startswith("a.yaml:3: the pod kube-proxy has no container 'kube-prox'. Did")
    assert "Add 'container:'" in refusal(SIDECAR, "flags: {v: 4}", base=edited(GKE, "- name: kube-proxy", "- name: p"))


@pytest.mark.parametrize(
    ("name", "node", "container_name", "matches"),
    [
        ("kube-proxy-web-1", "web-1", "proxy", True),
        ("kube-proxy-web-1", None, "kube-proxy", True),
        ("kube-proxy-helper", None, "kube-proxy-helper", False),
        ("kube-proxy-helper", None, "helper", False),
        ("kube-proxy-helper-web-1", "web-1", "kube-proxy", False),
        ("kube-proxy-helper-web-1", None, "kube-proxy-helper", False),
        ("kube-proxyx", None, "kube-proxy", False),
    ],
)
def test_a_mirror_pod_matches_and_another_pod_does_not(name, node, container_name, matches):
    pod = copy.deepcopy(GKE.pod)
    pod["metadata"] = {"name": name}
    pod["spec"] |= {"nodeName": node} if node else {}
    pod["spec"]["containers"][0]["name"] = container_name
    result = render(as_manifest(pod), patches("merge: {metadata: {name: kube-proxy, labels: {a: b}}}")).manifest
    assert (result.name, "labels" in result.pod["metadata"]) == (name, matches)


@needs_corpus
def test_pods_saved_from_gke_are_patched_with_nothing_stripped():
    paths = sorted((CORPUS / "manifests").glob("gke-kube-proxy-*"))
    assert paths
    for path in paths:
        base = read_manifest(path.read_bytes(), path.name)
        result = render(base, patches("flags: {iptables-min-sync-period: 2s}")).manifest
        assert flags(result) == {**flags(base), "iptables-min-sync-period": ["2s"]}
        assert (result.pod["status"], result.pod["metadata"]["uid"]) == (
            base.pod["status"],
            base.pod["metadata"]["uid"],
        )


@pytest.mark.parametrize(
    "text", ["a: 1\n", "no newline", "\n\n  x \r\n\ty\n\n", "", "$(A) $$ \"'\\ \u00e9\u2028\x1b", "010"]
)
@pytest.mark.parametrize("base", [GKE, API_SERVER], ids=["yaml", "json"])
def test_a_file_reaches_its_mount_exactly(text, base):
    pod = patched(f"files: {{/etc/a.conf: {json.dumps(text)}, /etc/b.conf: other}}", base=base).manifest.pod
    (mount,) = [it for it in pod["spec"]["containers"][0]["volumeMounts"] if it["mountPath"] == "/etc/a.conf"]
    (volume,) = [it for it in pod["spec"]["volumes"] if it["name"] == mount["name"]]
    (item,) = [it for it in volume["downwardAPI"]["items"] if it["path"] == mount["subPath"]]
    assert pod["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]] == text


def test_a_changed_file_has_a_new_content_hash_and_the_same_one_is_not_added_twice():
    one, other = (patched(f"files: {{/a: {text}}}").manifest for text in "xy")
    assert annotated_hash(one.pod) != annotated_hash(other.pod)
    assert patched("files: {/a: x}", base=one).manifest is one


@pytest.mark.parametrize(
    ("bodies", "start", "words"),
    [
        (["flags:\n  v: 3\n  iptables-min-sync-perod: 2s", "flags: {profiling: false}"], "a.yaml:5", "Did you mean"),
        (["flags:\n  v: 3\n  hostname-override: $(NODE)"], "a.yaml:5", "not in the container's env"),
        (["flags: {v: 3}", "flags:\n  --iptables_min_sync_period: 5m"], "b.yaml:4", "sync-period"),
        ([in_container("command: [kube-proxy, --proxy-mode=fast]")], "a.yaml:7", "fast"),
        ([operation("replace", "/spec/containers/0/command", ["kube-proxy", "--nope"])], "a.yaml:4", "nope"),
        ([in_container("resorces: {}"), SIDECAR], "a.yaml:7", "Did you mean 'resources'?"),
        ([in_container("resources: {limits: {cpu: 1m}}"), SIDECAR], "a.yaml", "limit"),
        ([in_container("stdin: true", "kube-prxy")], "a.yaml:6", "Did you mean 'kube-proxy'?"),
        ([operation("remove", "/spec/volumes/0"), SIDECAR], "a.yaml:4", "varlog"),
        ([operation("add", "/spec/contaners/0/stdin", True)], "a.yaml:4", "no '/spec/contaners'. Did you mean"),
        ([operation("remove", "/spec/volumes/7")], "a.yaml:4", "has 2 items"),
        ([operation("test", "/spec/hostNetwork", False)], "a.yaml:4", "the test fails"),
        ([operation("replace", "/metadata/name", "x")], "a.yaml:4", "can't change metadata.name"),
        ([operation("add", "/metadata/uid", "x")], "a.yaml:4", "can't change metadata.uid"),
        (["merge:\n  metadata:\n    namespace: default"], "a.yaml:5", "can't change metadata.namespace"),
        ([operation("add", "/metadata/annotations", {"podpatch/nudge": "1"})], "a.yaml:4", "podpatch's own"),
        ([operation("remove", "/spec/containers/0")], "a.yaml:4", "no container"),
        (
            ["jsonPatch:\n" + "".join(f"- {{op: copy, from: /spec, path: /spec/a{n}}}\n" for n in range(40))],
            "a",
            "copy",
        ),
    ],
)
def test_an_error_names_the_patch_and_line_that_caused_it(bodies, start, words):
    message = refusal(*bodies)
    assert message.startswith(start)
    assert words in message


def test_only_the_final_pod_is_validated_and_the_providers_oddities_pass():
    base = edited(GKE, "  hostNetwork: true", "  hostNetwork: true\n  providerField: 1")
    mount, volume = "volumeMounts: [{name: x, mountPath: /x}]", "merge: {spec: {volumes: [{name: x, emptyDir: {}}]}}"
    assert patched(in_container(mount), volume, base=base).manifest.pod["spec"]["providerField"] == 1


def test_an_unknown_field_is_a_warning_only_on_a_newer_kubernetes():
    body = "merge:\n  spec:\n    future: true"
    result = patched(body, base=edited(GKE, "v1.34.0", "v1.99.0"))
    assert (result.manifest.pod["spec"]["future"], result.warnings[0][:21]) == (True, "a.yaml:5: spec.future")
    assert patched(body, version=(1, 99)).warnings
    assert "spec.future" in refusal(body, base=ETCD)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (in_container("resources: {requests: {cpu: 0.2}}"), "a.yaml:7: this raises kube-proxy's cpu request from 100m"),
        (in_container("resources: {limits: {memory: 1Gi}}"), "a.yaml:7: this raises kube-proxy's memory request"),
        ("merge:\n  spec:\n    nodeSelector: {a: b}", "a.yaml:5: spec.nodeSelector changes where the pod may run"),
        ("merge:\n  spec:\n    hostNetwork: false", "a.yaml:5: this takes the pod off the host's network"),
        (operation("remove", "/spec/hostNetwork", None), "a.yaml:4: this takes the pod off the host's network"),
        ("merge:\n  spec:\n    restartPolicy: Never", "a.yaml:5: with this restartPolicy, the pod may stay down"),
        ("merge:\n  spec:\n    activeDeadlineSeconds: 90", "a.yaml:5: this deadline stops the pod for good"),
        ("flags:\n  proxy-mode: nftables", "a.yaml:4: the proxy mode changes"),
        (
            "jsonPatch: [{op: add, path: /spec/containers/0/command/-, value: --v=4}]",
            "a.yaml:3: this changes the container's command, but not kube-proxy's flags",
        ),
        (in_container("args: [--v=4]"), "a.yaml:7: this changes the container's args, but not kube-proxy's flags"),
    ],
)
def test_a_risk_is_a_warning(body, words):
    (warning,) = patched(body).warnings
    assert warning.startswith(words)


@pytest.mark.parametrize(
    ("script", "result", "warns"),
    [
        ("if x; then exec app; else app | tee; fi", "if x; then exec app --a=1; else app | tee; fi", True),
        ("if x; then exec b; else exec /bin/b; fi", "if x; then exec b; else exec /bin/b --a=1; fi", True),
        ("x && exec b --c; exec tini -- b --c", "x && exec b --c; exec tini -- b --c --a=1", True),
        ("x && exec sleep 9; exec b", "x && exec sleep 9; exec b --a=1", False),
        ("echo app --x; mkdir /run/app; exec app", "echo app --x; mkdir /run/app; exec app --a=1", False),
    ],
)
def test_a_run_of_the_program_that_does_not_get_the_flags_is_a_warning(script, result, warns):
    spec = {"containers": [{"name": "app", "image": "app:1", "command": ["sh", "-c", script]}]}
    base = as_manifest({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec})
    rendered = patched("flags: {a: 1}", base=base)
    assert container(rendered.manifest)["command"][-1] == result
    words = "a.yaml:3: the script of container 'app' runs its program in more places than the one edited"
    assert [it[: len(words)] for it in rendered.warnings] == [words] * warns


def test_a_lowered_request_is_no_risk_but_a_file_in_a_read_only_mount_is():
    assert patched(in_container("resources: {requests: {cpu: 20m}, limits: {cpu: 1}}")).warnings == ()
    assert "read-only mount" in patched("files: {/etc/kubernetes/pki/a: b}", base=API_SERVER).warnings[0]


@pytest.mark.parametrize(
    ("body", "what"),
    [
        (in_container("image: etcd:3.7", "etcd"), "7: a patch can't change etcd's image"),
        ("flags:\n  data-dir: /tmp", "4: a patch can't change etcd's --data-dir"),
        ("flags: {initial-cluster: 'a=http://a'}", "--initial-cluster"),
        ("flags: {name: null}", "--name"),
        (operation("add", "/spec/containers/0/command/-", "--force-new-cluster"), "--force-new-cluster"),
        (in_container("env: [{name: ETCD_INITIAL_CLUSTER_STATE, value: new}]", "etcd"), "ETCD_INITIAL_CLUSTER_STATE"),
        (operation("replace", "/spec/volumes/0/hostPath/path", "/mnt"), "data folder"),
        (operation("remove", "/spec/containers/0/volumeMounts/0"), "data folder"),
        (in_container("volumeMounts: [{name: certs, mountPath: /var/lib/etcd/member}]", "etcd"), "data folder"),
    ],
)
def test_what_a_rollback_could_not_undo_in_etcd_is_refused(body, what):
    assert what in refusal(body, base=ETCD)


def test_etcd_takes_other_changes():
    result = patched("flags: {snapshot-count: 5, data-dir: /var/lib/etcd}\nfiles: {/etc/a: b}", base=ETCD)
    assert flags(result.manifest)["snapshot-count"] == ["5"]


@pytest.mark.parametrize(
    ("one", "other", "what"),
    [
        ("flags: {v: 2}", "flags: {--v: 3}", "--v"),
        ("flags: {v: 3}", "container: kube-proxy\nflags: {v: null}", "--v"),
        ("flags: {feature-gates: {A: true}}", "flags: {feature-gates: {A: false}}", "--feature-gates (A)"),
        ("flags: {feature-gates: {A: true}}", "flags: {feature-gates: B=true}", "--feature-gates"),
        ("flagItems: {x: {add: [a]}}", "flagItems: {x: {remove: [a]}}", "--x (a)"),
        ("flags: {v: 3}", in_container("command: [kube-proxy]"), "--v"),
        ("merge: {spec: {hostNetwork: true}}", operation("remove", "/spec/hostNetwork"), "spec.hostNetwork"),
        (operation("replace", "/spec/hostNetwork", True), "merge: {spec: {hostNetwork: false}}", "spec.hostNetwork"),
        ("merge: {spec: {tolerations: [{key: a}]}}", "merge: {spec: {tolerations: [{key: b}]}}", "spec.tolerations"),
        (
            in_container("resources: {requests: {cpu: 20m}}"),
            in_container("resources: null"),
            "spec.containers[kube-proxy].resources.requests.cpu",
        ),
        ("mode: '0600'", "mode: '0644'", "mode"),
        ("files: {/a: x}", "files: {/a: y}", "the file /a in kube-proxy"),
    ],
)
def test_patches_that_disagree_are_both_named(one, other, what):
    message = refusal(one, other)
    assert message.startswith("b.yaml:")
    assert "'b' and 'a' (a.yaml:" in message
    assert f"give {what} different values. Keep one, or add 'overrides: [a]' to 'b'." in message


def test_patches_that_agree_or_keep_apart_go_together():
    result = patched(
        "flags: {v: 3, feature-gates: {ContextualLogging: null}}",
        "flags: {v: 3, feature-gates: {AllBeta: true}}",
        *(operation("add", "/spec/tolerations/-", {"key": key, "operator": "Exists"}) for key in "ab"),
        *(in_container(f"env: [{{name: {name}, value: x}}]") for name in "AB"),
    ).manifest
    assert (flags(result)["v"], flags(result)["feature-gates"]) == (["3"], ["AllBeta=true"])
    assert (len(result.pod["spec"]["tolerations"]), len(container(result)["env"])) == (3, 2)


def test_a_patch_wins_over_those_that_it_overrides_in_either_order():
    assert flags(patched("flags: {v: 3}", "overrides: [a]\nflags: {v: 4}").manifest)["v"] == ["4"]
    assert flags(patched("overrides: [b]\nflags: {v: 4}", "flags: {v: 3}").manifest)["v"] == ["4"]
    assert "go in a circle" in refusal("overrides: [b]", "overrides: [a]")


def test_patches_for_different_nodes_meet_only_where_no_labels_are_given():
    bodies = "nodes: pool=web\nflags: {v: 3}", "nodes: pool=api\nflags: {v: 4}"
    assert flags(patched(*bodies, labels={"pool": "web"}).manifest)["v"] == ["3"]
    assert refusal(*bodies).endswith("with --label.")


def kubeadm(base, **files):
    sources = [Source(f"kube-apiserver{n}+{kind.rstrip('_')}.yaml", it) for n, (kind, it) in enumerate(files.items())]
    return render(base, load_patches(sources)).manifest


def test_among_kubeadms_patches_the_later_wins_and_errors_have_lines():
    result = kubeadm(API_SERVER, strategic="spec: {hostname: a}", merge="spec: {hostname: b}")
    assert result.pod["spec"]["hostname"] == "b"
    with pytest.raises(Refusal, match=r"^kube-apiserver0\+strategic.yaml:3: spec.hostnam "):
        kubeadm(API_SERVER, strategic="spec:\n  hostPID: true\n  hostnam: a")


def test_an_append_that_kubeadm_has_made_is_not_made_again():
    def appends(*words):
        return json.dumps([{"op": "add", "path": "/spec/containers/0/command/-", "value": word} for word in words])

    once = kubeadm(API_SERVER, json=appends("--a=1", "--b", "x"))
    assert kubeadm(once, json=appends("--a=1", "--b", "x")) is once
    assert container(kubeadm(once, json=appends("--a=1", "--c", "x")))["command"][3:] == [
        "--a=1",
        "--b",
        "x",
        "--c",
        "x",
    ]


def test_a_file_is_mounted_beside_a_mount_of_any_shape():
    base = edited(GKE, "mountPath: /var/log", "mountPath: []")
    assert container(patched("files: {/a: b}", base=base).manifest)["volumeMounts"][-1]["mountPath"] == "/a"


def test_a_file_inside_a_file_is_refused():
    assert "a.yaml:5: /etc/a/b can't be a file" in refusal("files:\n  /etc/a: x\n  /etc/a/b: y")
