"""Kubernetes versions that the tests can't install, and those newer than podpatch."""

import pytest

from podpatch.errors import Refusal
from podpatch.patch.lint import patch_warnings
from tests.patch.samples import control_plane, patched, patches


def outcome(body, version, *flags):
    try:
        warnings = patched(body, base=control_plane("kube-proxy", "--v=2", *flags, version=version)).warnings
    except Refusal as refusal:
        return f"error: {refusal}"
    return f"warning: {' '.join(warnings)}" if warnings else "ok"


@pytest.mark.parametrize(
    ("body", "version", "level", "words"),
    [
        ("flags: {iptables-min-sync-perod: 1s}", "v1.35.6", "error", "kube-proxy 1.35 has no flag"),
        ("flags: {iptables-min-sync-perod: 1s}", "v1.36.2-gke.1", "error", "kube-proxy 1.36 has no flag"),
        ("flags: {feature-gates: {GenericWorkload: true}}", "v1.35.6", "ok", ""),
        ("flags: {proxy-mode: ipvs}", "v1.35.0", "warning", "ipvs mode is deprecated"),
        ("flags: {proxy-mode: ipvs}", "v1.38.0", "warning", "ipvs mode is deprecated"),
        ("flags: {nodeport-addresses: 'primary,localhost,10.0.0.0/8'}", "v1.37.0", "ok", ""),
        ("flags: {nodeport-addresses: all}", "v1.37.0", "ok", ""),
        ("flags: {nodeport-addresses: all}", "latest", "warning", "1.37"),
        ("flags: {nodeport-addresses: localhost}", "v1.36.2", "error", "1.37"),
        ("flags: {nodeport-addresses: 'primary,10.0.0.0/8'}", "v1.36.2", "error", "1.37"),
        ("flags: {nodeport-addresses: future}", "v1.38.0", "warning", "'future'"),
        ("flags: {iptables-min-sync-perod: 1s}", "v1.37.0", "warning", "Did you mean"),
        ("flags: {proxy-mode: future}", "v1.37.0", "warning", "can't tell"),
        ("flags: {feature-gates: {NFTablesProxyMode: false}}", "v1.37.0", "warning", "locked"),
        ("merge: {spec: {workloadRef: {name: a}}}", "v1.34.0", "error", "spec.workloadRef is not a field"),
        ("merge: {spec: {workloadRef: {name: a}}}", "v1.35.0", "ok", ""),
        ("merge: {spec: {workloadRef: {name: a}}}", "v1.36.0", "error", "spec.workloadRef is not a field"),
        ("merge: {spec: {schedulingGroup: {podGroupName: a}}}", "v1.36.0", "ok", ""),
        ("merge: {spec: {future: 1}}", "v1.36.0", "error", "spec.future is not a field"),
        ("merge: {spec: {future: 1}}", "v1.37.0", "warning", "spec.future is not a field"),
    ],
)
def test_each_version_is_validated_by_what_is_known_of_it(body, version, level, words):
    result = outcome(body, version)
    assert result.startswith(level), result
    assert words in result


def test_tuning_ipvs_draws_the_deprecation_warning_from_1_35_and_other_changes_do_not():
    assert "deprecated" in outcome("flags: {ipvs-scheduler: lc}", "v1.35.0", "--proxy-mode=ipvs")
    assert outcome("flags: {ipvs-scheduler: lc}", "v1.34.0", "--proxy-mode=ipvs") == "ok"
    assert outcome("flags: {v: 4}", "v1.35.0", "--proxy-mode=ipvs") == "ok"


def test_with_no_manifest_the_versions_key_says_which_version_is_meant():
    keywords, typo = "flags: {nodeport-addresses: 'primary,localhost'}", "flags: {iptables-min-sync-perod: 1s}"
    [warning] = patch_warnings(patches(keywords))
    assert "1.37" in warning
    assert patch_warnings(patches(f"versions: '>=1.37'\n{keywords}")) == ()
    [warning] = patch_warnings(patches(f"versions: '>=1.37'\n{typo}"))
    assert "Did you mean" in warning
    with pytest.raises(Refusal, match="Did you mean"):
        patch_warnings(patches(typo))
