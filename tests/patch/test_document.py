import pytest

from podpatch.errors import Refusal
from podpatch.patch.document import digest, load_patches, selects, skipped_files
from podpatch.patch.health import Health
from podpatch.patch.lint import patch_warnings
from podpatch.patch.source import Source
from tests.patch.samples import in_container, patched, patches


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("flgs: {v: 2}", 3, "unknown key 'flgs'. Did you mean 'flags'?"),
        ("spec: {}", 3, "go under 'merge'"),
        ("flags: [--v=2]", 3, "'flags' must be a mapping"),
        ("flags:\n  v:2", 3, "with a space after the colon"),
        ("flags:\n  v=2: null", 4, "not a flag's name"),
        ("flags:\n  v: 2\n  v: 3", 5, "duplicate key"),
        ("flags:\n  a-b: 2\n  --a_b: 3", 5, "the same flag"),
        ("flags:\n\tv: 2", 4, "tab"),
        ("flags:\n  v:\n  - [2]", 5, "a list of texts"),
        ("flags:\n  feature-gates:\n    A: {b: c}", 5, "must be text"),
        ("flagItems:\n  x: [a]", 4, "add: [AlwaysPullImages]"),
        ("flagItems:\n  x:\n    ad: [a]", 5, "Did you mean 'add'?"),
        ("flagItems:\n  x: {add: [a], remove: [a]}", 4, "both added"),
        ("nodes: {pool: web}", 3, "nodes: pool in (web, api)"),
        ("nodes: pool in web", 3, "not a label selector"),
        ("nodes: !spot", 3, "takes '!spot' for a tag"),
        ("nodes: !spot, pool=web", 3, "Put the whole value in quotes"),
        ("versions: != 1.30", 3, "takes '!=' for a tag"),
        ("flags:\n  a:\n  - &x !b c", 5, "takes '!b' for a tag"),
        ("versions: >=1.30,<1.36", 3, "can't read '>=1.30,<1.36' as it stands. Put the whole value in quotes"),
        ("flags:\n  metrics-bind-address: [::]:10249", 4, "can't read '[::]:10249'"),
        ("flags:\n  bind-address: ::", 4, "can't read '::'"),
        ("flags:\n  controllers: *,-ttl", 4, "can't read '*,-ttl'"),
        ("nodes:", 3, "'nodes' is empty"),
        ("versions: ~1.30", 3, "not a version"),
        ("versions: '>=1.34,<1.30'", 3, "no version is in the range"),
        ("mode: 420", 3, "not an octal mode"),
        ("mode: '0666'", 3, "nobody else write"),
        ("health:\n  timeout: 60", 4, "Give it a unit"),
        ("health:\n  timeout: 0s", 4, "can't be 0s"),
        ("health:\n  canarysoak: 1s", 4, "Did you mean 'canarySoak'?"),
        ("health:\n  url: file:///etc/hosts", 4, "not a plain http"),
        ("health:\n  url: http://me@127.0.0.1/", 4, "user name or password"),
        ("health:\n  url: http://127.0.0.1:99999/", 4, "out of range"),
        ('health:\n  url: "http://127.0.0.1/a\\r\\nb"', 4, "not a plain http"),
        ("health:\n  url: http://node.example/healthz", 4, "'node.example' is not an IP address"),
        ("files:\n  etc/a: x", 4, "absolute path"),
        ('files:\n  "/a\\u009b": x', 4, "'/a\\x9b' is not"),
        ("files:\n  /etc/../a: x", 4, "absolute path"),
        ("files:\n  /a:\n    kind: Policy", 4, "Put a | after the colon"),
        ("jsonPatch: {op: add}", 3, "must be a list"),
        ("jsonPatch:\n- {op: remove, path: /a}\n- {op: ad, path: /a}", 5, "Did you mean 'add'?"),
        ("jsonPatch:\n- {op: add, path: /a}", 4, "has no 'value'"),
        ("jsonPatch:\n- {op: remove, path: spec.a}", 4, "not a JSON Pointer"),
        ("merge: [a]", 3, "must be a mapping"),
        ("merge:\n  spec:\n    hostNetwork: maybe", 5, "spec.hostNetwork"),
        ("merge:\n  spec:\n    $patch: delet", 5, "Did you mean 'delete'?"),
        ("merge:\n  metadata:\n    name: other", 5, "can't change metadata.name"),
        ("merge:\n  metadata:\n    uid: abc", 5, "can't change metadata.uid"),
        ("merge:\n  metadata:\n    annotations:\n      podpatch/revision: x", 6, "podpatch's own"),
    ],
)
def test_a_mistake_is_refused_with_its_line(body, line, words):
    with pytest.raises(Refusal) as caught:
        patches(body)
    assert (caught.value.file, caught.value.line) == ("a.yaml", line)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "# later\n", "holds no patch"),
        ("kube-proxy.yaml", "", "holds no patch"),
        ("a.yaml", "apiVersion: podpatch/v1\n", "names no pod"),
        ("a.yaml", "apiVersion: podpatch/v2\npod: a\n", "'podpatch/v2'"),
        ("kube-proxy.yaml", "pod: kube-proxy\nflags: {v: 2}\n", "has no apiVersion"),
        ("kube-proxy.yaml", "apiVersion: apps/v1\nkind: DaemonSet\n", "'DaemonSet' object, not a patch"),
        ("a.yaml", "spec: {}\n", "nor named as one of kubeadm's"),
        ("etcd+jsn.yaml", "[]", "not a kind of patch"),
        ("etcd.yaml", "- {op: remove, path: /a}", "+json.yaml"),
    ],
)
def test_a_file_that_is_no_patch_is_told_so(name, text, words):
    with pytest.raises(Refusal) as caught:
        load_patches([Source(name, text)])
    assert caught.value.file == name
    assert words in str(caught.value)


def test_values_are_taken_as_typed_and_names_in_any_spelling():
    (patch,) = patches("mode: 0640\nflags: {--a: 0, b_c: 1.10, d: 010, e: no, f: null, g: [1, on], h: {K: yes}}")
    assert patch.flags == {
        "a": "0",
        "b-c": "1.10",
        "d": "010",
        "e": "no",
        "f": None,
        "g": ("1", "on"),
        "h": {"K": "yes"},
    }
    assert (patch.name, patch.mode) == ("a", 0o640)


def test_a_file_holds_several_documents_and_only_kubeadms_use_the_file_name():
    text = "---\n---\napiVersion: podpatch/v1\npod: a\n---\n# none\n---\nmetadata: {labels: {a: b}}\n"
    assert [(it.pod, it.kubeadm) for it in load_patches([Source("etcd0+merge.yaml", text)])] == [
        ("a", ""),
        ("etcd", "merge"),
    ]


def test_kubeadms_files_for_what_is_no_pod_are_skipped_with_a_note():
    sources = [Source("kubeletconfiguration.yaml", "kind: KubeletConfiguration\n"), Source("etcd+json.yaml", "")]
    assert load_patches(sources) == ()
    assert skipped_files(sources, ()) == (
        "kubeletconfiguration.yaml: skipped: kubeletconfiguration is not a pod",
        "etcd+json.yaml: skipped: it is empty",
    )


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        *[(it, True) for it in ("", "pool", "pool=web", "pool == web", "pool in (api, web),!gpu", "gpu!=yes")],
        *[(it, True) for it in ("gpu notin (a,b)", "example.com/size>3", "blank=", "pool in(web),pool notin (a,b)")],
        *[(it, False) for it in ("gpu", "!pool", "pool=api", "pool=web,gpu", "pool notin (web)", "gpu=", "pool>1")],
    ],
)
def test_nodes_is_a_selector_as_for_kubectl(selector, selected):
    (patch,) = patches(f"nodes: '{selector}'")
    assert selects(patch, {"pool": "web", "example.com/size": "8", "blank": ""}) is selected
    assert selects(patch, None)


def test_a_control_plane_patch_is_for_control_plane_nodes_unless_it_says_otherwise():
    default, anywhere = patches("", "nodes: ''", pod="kube-scheduler")
    assert selects(default, {"node-role.kubernetes.io/control-plane": ""})
    assert (selects(default, {}), selects(anywhere, {}), default.needs_labels) == (False, True, False)


def test_the_digest_names_what_patches_do_and_never_changes():
    body = "flags: {v: 4, feature-gates: {A: true}}\nmerge: {spec: {hostPID: true}}\nhealth: {soak: 1m}"
    reworded = "# why\nname: x\nnodes: a=b\nhealth: {soak: 60s}\nmerge: {spec: {hostPID: yes}}\n"
    reworded += "flags:\n  --v: '4'\n  feature_gates: {A: 'true'}"
    assert digest(patches(body)) == digest(patches(reworded)) == "1cd0c3bc6bbe"
    others = [body.replace(*it) for it in (("4", "5"), ("1m", "2m"), ("PID", "IPC"), ("A:", "B:"))]
    others += [f"{body}\n{it}" for it in ("mode: '0600'", "files: {/a: b}", "files: {/a: c}", "container: c")]
    assert len({digest(patches(it)) for it in (body, *others)}) == len(others) + 1


def test_health_takes_the_longest_time_that_is_not_overridden():
    assert patched("").health == Health()
    assert patched("health: {timeout: 10s, soak: 9s}", "health: {soak: 7s}").health == Health(timeout=10, soak=9)
    assert patched("health: {soak: 9s}", "overrides: a\nhealth: {soak: 0}").health == Health(soak=0)


@pytest.mark.parametrize(
    ("bodies", "words"),
    [
        (["flags:\n  iptables-min-sync-period: 2"], "a.yaml:4: "),
        ([in_container("resorces: {}")], "Did you mean 'resources'?"),
        (["flags: {v: 2}", "nodes: pool=web\nflags: {v: 3}"], "give --v different values"),
    ],
)
def test_what_will_fail_on_nodes_is_refused_with_no_manifest(bodies, words):
    loaded = patches(*bodies)
    with pytest.raises(Refusal) as caught:
        patch_warnings(loaded)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("bodies", "words"),
    [
        (["flags: {metrics-bind-address: '0.0.0.0:10249'}"], "beyond loopback"),
        ([in_container("resources: {requests: {cpu: 1}}")], "a.yaml:7: this may raise"),
        (["merge: {spec: {nodeSelector: {a: b}}}"], "where the pod may run"),
        (["merge: {spec: {hostNetwork: false}}"], "off the host's network"),
        (["merge: {spec: {restartPolicy: OnFailure, hostNetwork: true}}"], "may stay down"),
        (["versions: '>=1.99'\nmerge: {spec: {future: true}}"], "spec.future"),
        (["nodes: pool=web\nflags: {v: 2}", "nodes: zone=b\nflags: {v: 3}"], "a node that both select"),
        (["name: defaults", "overrides: [default]"], "Did you mean 'defaults'?"),
    ],
)
def test_what_may_hurt_is_a_warning_with_no_manifest(bodies, words):
    (warning,) = patch_warnings(patches(*bodies))
    assert words in warning


@pytest.mark.parametrize(
    "scopes",
    [
        ("nodes: pool=web", "nodes: pool in (api, db)"),
        ("nodes: gpu", "nodes: '!gpu'"),
        ("versions: <1.33", "versions: '>=1.33'"),
    ],
)
def test_patches_that_never_meet_may_differ(scopes):
    assert patch_warnings(patches(f"{scopes[0]}\nflags: {{v: 2}}", f"{scopes[1]}\nflags: {{v: 3}}")) == ()


def test_too_many_patches_are_refused(monkeypatch):
    monkeypatch.setattr("podpatch.patch.document.MAX_PATCHES", 2)
    assert len(patches("", "")) == 2
    with pytest.raises(Refusal, match=r"^c\.yaml:1: there are more than 2 patches"):
        patches("", "", "")


def test_a_quoted_negation_and_a_standard_tag_are_read():
    (patch,) = patches("nodes: '!spot'\nflags: {v: !!str 2}")
    assert (selects(patch, {}), selects(patch, {"spot": "true"}), patch.flags) == (True, False, {"v": "2"})


def test_overrides_with_a_file_name_is_told_the_patchs_name():
    with pytest.raises(Refusal, match="not its file's: write 'b' in 'a'"):
        patches("flags: {v: 2}\noverrides: [b.yaml]", "flags: {v: 3}")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("merge: {spec: {serviceAccountName: a}}", "serviceAccountName refers to an API object"),
        ("merge: {spec: {volumes: [{name: a, configMap: {name: a}}]}}", "configMap refers to an API object"),
        (in_container("envFrom: [{secretRef: {name: a}}]"), "secretRef refers to an API object"),
        ("jsonPatch: [{op: replace, path: /metadata/name, value: a}]", "can't change metadata.name"),
        ("jsonPatch: [{op: remove, path: /kind}]", "can't change kind"),
    ],
)
def test_what_every_node_would_refuse_is_refused_with_no_manifest(body, words):
    with pytest.raises(Refusal, match=words):
        patch_warnings(patches(body))


def test_removing_a_reference_and_testing_the_name_need_no_manifest():
    merge = "merge: {spec: {serviceAccountName: null, volumes: [{name: a, secret: {}, $patch: delete}]}}"
    assert patch_warnings(patches(merge, "jsonPatch: [{op: test, path: /metadata/name, value: kube-proxy}]")) == ()


def test_a_key_and_an_item_that_give_one_gate_different_values_conflict():
    key, item = "flags: {feature-gates: {AllBeta: true}}", "flagItems: {feature-gates: {add: [AllBeta=%s]}}"
    assert len(patches(key, item % "true")) == 2
    with pytest.raises(Refusal, match=r"give --feature-gates \(AllBeta\) different values"):
        patches(key, item % "false")
