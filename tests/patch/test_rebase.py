import pytest

from podpatch.errors import Refusal
from podpatch.manifest.stamp import without_identity
from podpatch.patch.rebase import rebase
from podpatch.patch.render import render
from tests.patch.samples import API_SERVER, GKE, container, control_plane, edited, flags, in_container, patched

SYNC = "flags: {iptables-min-sync-period: 2s, conntrack-min: 1, cluster-cidr: null, feature-gates: {AllBeta: true}}"
CPU = in_container("resources: {requests: {cpu: 20m}}")
APPEND = "jsonPatch: [{op: add, path: /spec/tolerations/-, value: {key: ours, operator: Exists}}]"


def rebased(body, *edits, base=GKE):
    rendered = patched(body, base=base)
    by_hand = rendered.manifest
    for edit in edits:
        by_hand = edited(by_hand, *edit)
    return rebase(base, rendered.manifest, by_hand, rendered.applied)


@pytest.mark.parametrize(
    "edit",
    [
        ("--v=2", "--v=5"),
        (" --v=2", ""),
        (" 1>>", " --profiling=true 1>>"),
        ("ContextualLogging=true", "ContextualLogging=false"),
        ("v1.34.0-gke.1", "v1.34.1"),
        ("    tier: node\n", ""),
        ("  hostNetwork: true", "  hostNetwork: true\n  hostPID: true"),
        ("      requests:\n", "      requests:\n        memory: 1Gi\n"),
        ("    securityContext:\n      privileged: true\n", ""),
        ("  tolerations:\n", "  tolerations:\n  - key: theirs\n"),
        ("  volumes:\n", "  volumes:\n  - name: tmp\n    emptyDir: {}\n"),
        ("  containers:\n", "  containers:\n  - name: helper\n    image: helper\n"),
    ],
)
@pytest.mark.parametrize("body", [f"{SYNC}\n{CPU}", f"{APPEND}\nfiles: {{/a: b}}"], ids=["flags", "lists"])
def test_an_edit_outside_the_patches_is_as_if_made_in_the_providers_file(body, edit):
    assert rebased(body, edit).pod == edited(GKE, *edit).pod


@pytest.mark.parametrize(
    ("body", "edit"),
    [
        (SYNC, ("period=2s", "period=7s")),
        (SYNC, (" --conntrack-min=1", "")),
        (SYNC, (" 1>>", " --cluster-cidr=10.0.0.0/8 1>>")),
        (SYNC, ("AllBeta=true", "AllBeta=false")),
        (SYNC, ("  name: kube-proxy\n", "  name: kube-proxy  # looked at\n  uid: abc\n")),
        ("flags: {v: 2, conntrack-min: 1}", ("--v=2", "--v=5")),
        (CPU, ("cpu: 20m", "cpu: 30m")),
        (CPU, ("    resources:\n      requests:\n        cpu: 20m\n", "")),
        (APPEND, ("  - key: ours\n    operator: Exists\n", "")),
        ("merge: {spec: {hostNetwork: null}}", ("spec:\n", "spec:\n  hostNetwork: false\n")),
        ("merge: {spec: {containers: [{name: helper, image: one}]}}", ("image: one", "image: two")),
        (in_container("command: [kube-proxy, --v=1]"), ("--v=1", "--v=7")),
        ("files: {/a: ours}", (": ours", ": theirs")),
    ],
)
def test_an_edit_inside_the_patches_is_lost(body, edit):
    assert rebased(body, edit) is GKE


def test_the_base_keeps_its_bytes_and_is_not_patched_twice():
    base = rebased(f"{SYNC}\n{APPEND}", ("--v=2", "--v=5"), ("period=2s", "period=7s"))
    assert base.data == edited(GKE, "--v=2", "--v=5").data
    again = patched(f"{SYNC}\n{APPEND}", base=base).manifest
    assert (flags(again)["iptables-min-sync-period"], len(again.pod["spec"]["tolerations"])) == (["2s"], 2)


def test_an_item_added_beside_ours_is_kept_without_ours():
    body = "flagItems: {enable-admission-plugins: {add: [Ours]}}"
    base = rebased(body, ("NodeRestriction,Ours", "NodeRestriction,Ours,Theirs"), base=API_SERVER)
    assert flags(base)["enable-admission-plugins"] == ["NodeRestriction,Theirs"]


@pytest.mark.parametrize(
    ("name", "flag", "was", "edit", "values"),
    [
        ("kube-apiserver", "service-account-issuer", "a", 'a", "--service-account-issuer=b,c', ["a", "b,c"]),
        ("kube-controller-manager", "controllers", None, "*,ttl", ["*,ttl"]),
    ],
)
def test_an_edit_beside_our_item_follows_the_flags_type(name, flag, was, edit, values):
    base = control_plane(name, "--v=1", *([f"--{flag}={was}"] if was else []), version="custom")
    body = f"flagItems: {{{flag}: {{add: [tokencleaner]}}}}"
    assert flags(rebased(body, (f"--{flag}={was or '*'}", f"--{flag}={edit}"), base=base))[flag] == values


def test_a_flag_comes_with_the_variable_that_it_needs():
    env = ("    resources:", "    env: [{name: NODE, value: a}]\n    resources:")
    base = rebased(SYNC, env, (" 1>>", " --hostname-override=$(NODE) 1>>"))
    assert (flags(base)["hostname-override"], container(base)["env"]) == (["$(NODE)"], [{"name": "NODE", "value": "a"}])


def test_the_providers_own_uid_stays():
    base = edited(GKE, "  namespace:", "  uid: theirs\n  namespace:")
    assert rebased(SYNC, ("uid: theirs", "uid: ours"), ("--v=2", "--v=5"), base=base).pod["metadata"]["uid"] == "theirs"


def test_a_command_that_no_patch_touches_may_change_in_any_way():
    base = rebased(CPU, ("kube-proxy.log", "other.log"))
    assert without_identity(render(base, []).manifest.pod) == without_identity(
        edited(GKE, "kube-proxy.log", "other.log").pod
    )


@pytest.mark.parametrize(
    ("body", "edit", "words"),
    [
        (SYNC, ("kube-proxy.log", "other.log"), "changes more than flags"),
        (
            "merge: {spec: {volumes: [{name: ours, emptyDir: {}}]}}",
            ("      name: varlog", "      name: ours"),
            "without",
        ),
    ],
)
def test_an_edit_that_is_bound_up_with_the_patches_is_refused(body, edit, words):
    with pytest.raises(Refusal, match=words):
        rebased(body, edit)
