import pytest

from podpatch.patch.summary import REMOVED, Difference, differences, patch_differences, patch_set_differences
from tests.patch.samples import API_SERVER, GKE, edited, in_container, patched, patches

PROXY = "spec.containers[kube-proxy]"


def changes(*bodies, base=GKE):
    return [it[:3] for it in differences(base.pod, patched(*bodies, base=base).manifest.pod)]


def test_flags_in_a_shell_line_are_compared_by_name():
    assert changes("flags: {iptables-min-sync-period: 2s, v: null, nodeport-addresses: [10.0.0.0/8, fd00::/8]}") == [
        ("--v", "2", None),
        ("--iptables-min-sync-period", "10s", "2s"),
        ("--nodeport-addresses", None, "10.0.0.0/8, fd00::/8"),
    ]


def test_fields_have_paths_that_name_list_items():
    assert changes(in_container("resources: {requests: {cpu: 50m}}\n      env: [{name: A, value: b}]")) == [
        (f"{PROXY}.resources.requests.cpu", "100m", "50m"),
        (f"{PROXY}.env[A].value", None, "b"),
    ]
    assert changes("merge: {spec: {hostPID: true, volumes: [{name: tmp, emptyDir: {}}]}}") == [
        ("spec.volumes[tmp].emptyDir", None, "{}"),
        ("spec.hostPID", None, "true"),
    ]


def test_the_uid_and_our_annotations_do_not_count():
    pod = {**GKE.pod, "metadata": {**GKE.pod["metadata"], "uid": "1", "annotations": {"podpatch/revision": "x"}}}
    bare = {**GKE.pod, "metadata": {key: it for key, it in GKE.pod["metadata"].items() if key != "annotations"}}
    assert differences(bare, pod) == ()


def test_a_file_is_one_sensitive_difference():
    (only,) = patch_differences(API_SERVER.pod, patches("files: {/etc/a.yaml: text}", pod="kube-apiserver"))
    assert only == Difference("files[/etc/a.yaml]", None, "text", "a")
    assert only.sensitive


def test_a_change_around_the_flags_shows_the_whole_command():
    changed = edited(edited(GKE, "--v=2", "--v=3"), "2>&1", "2>/dev/null")
    assert [it.field for it in differences(GKE.pod, changed.pod)] == ["--v", f"{PROXY}.command"]


def test_a_new_order_is_a_difference():
    swap = "jsonPatch: [{op: move, from: /spec/volumes/0, path: /spec/volumes/1}]"
    assert changes(swap, base=API_SERVER) == [("spec.volumes (order)", "data, certs", "certs, data")]


def test_another_containers_flag_names_the_container():
    sidecar = patched("merge: {spec: {containers: [{name: side, image: x, command: [side, --v=1]}]}}").manifest
    assert changes("container: side\nflags: {v: 2}", base=sidecar) == [("spec.containers[side] --v", "1", "2")]


def test_each_difference_names_the_last_patch_that_made_it():
    applied = patched("flags: {v: 3, iptables-min-sync-period: 2s}", "overrides: a\nflags: {v: 4}").applied
    assert patch_differences(GKE.pod, applied) == (
        Difference("--v", "2", "4", "b"),
        Difference("--iptables-min-sync-period", "10s", "2s", "a"),
    )
    assert patch_differences(GKE.pod, ()) == ()


@pytest.mark.parametrize(
    ("field", "value", "sensitive"),
    [
        ("--v", "4", False),
        ("--token-auth-file", "/etc/tokens", False),
        (f"{PROXY}.image", "proxy@sha256:00", False),
        (f"{PROXY}.env[A].value", "b", True),
        (f"{PROXY}.command", "[]", True),
        ("--db-password", "x", True),
        ("--master", "https://me:pw@10.0.0.1", True),
        ("--v", "4" * 300, True),
    ],
)
def test_secrets_and_long_text_are_sensitive(field, value, sensitive):
    assert Difference(field, None, value).sensitive == sensitive


def test_two_sets_of_patches_are_compared_with_no_manifest():
    before = patches("flags: {v: 3, profiling: null}\nhealth: {soak: 5s}", "mode: '0600'")
    after = patches("nodes: pool=web\nflags: {v: 4, profiling: null}\nmerge: {spec: {hostPID: null}}")
    assert [(it.patch, *it[:3]) for it in patch_set_differences(before, after)] == [
        ("a", "--v", "3", "4"),
        ("a", "health.soak", "5s", None),
        ("a", "spec.hostPID", None, REMOVED),
        ("a", "nodes", None, "pool=web"),
        ("b", "mode", "0600", None),
    ]
    assert patch_set_differences(after, after) == ()
