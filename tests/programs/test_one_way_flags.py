import pytest

from podpatch.patch.lint import patch_warnings
from tests.patch.samples import control_plane, patched, patches

ENCRYPTING = control_plane("kube-apiserver", "--v=2", "--encryption-provider-config=/etc/kubernetes/pki/enc.yaml")
BY_NAME = "flags: {encryption-provider-config: null}"


@pytest.mark.parametrize(
    "body",
    [
        BY_NAME,
        "flags: {encryption-provider-config: []}",
        "flags: {encryption-provider-config: ''}",
        "jsonPatch: [{op: remove, path: /spec/containers/0/command/2}]",
    ],
)
def test_removing_a_one_way_flag_draws_a_warning(body):
    [warning] = patched(body, base=ENCRYPTING).warnings
    assert warning.startswith("a.yaml:3: this removes the flag 'encryption-provider-config'")
    assert "cannot read the Secrets" in warning


def test_the_warning_needs_no_manifest():
    [warning] = patch_warnings(patches(BY_NAME, pod="kube-apiserver"))
    assert "cannot read the Secrets" in warning


def test_the_warning_stands_if_only_an_earlier_patch_on_the_node_may_have_added_the_flag():
    [warning] = patched(
        "flags: {encryption-provider-config: null, v: 4}", base=control_plane("kube-apiserver")
    ).warnings
    assert "cannot read the Secrets" in warning


def test_keeping_the_flag_draws_none():
    assert patched("flags: {v: 4}", base=ENCRYPTING).warnings == ()
