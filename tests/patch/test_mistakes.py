"""Mistakes that people make in patches, most of them from public reports, through `diff` and `daemonset`."""

import json

import pytest
from click.testing import CliRunner

from podpatch.cli import main
from podpatch.errors import Refusal
from podpatch.patch.document import digest, load_patches, skipped_files
from podpatch.patch.lint import patch_warnings
from podpatch.patch.source import Source
from podpatch.patch.summary import differences, patch_set_differences
from tests.patch.samples import GKE, ROOT, control_plane, patched, patches, refusal

FOLDER = ROOT / "tests" / "fixtures" / "mistakes"
QUIET, WARNS, REFUSES = "", "Warning", "Error"
API, PROXY = "kube-apiserver", "kube-proxy"

# The patch, the manifest, what `diff` does and says, and what `daemonset` does with no manifest.
CASES = [
    ("apiserver-crash-settings/patch-plugin", API, REFUSES, "no 'admission-control-config-file'", WARNS),
    ("apiserver-crash-settings/patch-image-plugin", API, REFUSES, "no 'admission-control-config-file'", WARNS),
    ("apiserver-crash-settings/patch-ciphers", API, REFUSES, "Add TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", WARNS),
    ("apiserver-crash-settings/patch-gate", API, WARNS, "admissionregistration.k8s.io/v1beta1: true", WARNS),
    ("apiserver-crash-settings/patch-issuer", API, REFUSES, "begins with https://", REFUSES),
    ("apiserver-crash-settings/patch-group", API, WARNS, "no API group 'eventratelimit.admission.k8s.io'", WARNS),
    ("audit-without-policy/patch", API, WARNS, "no 'audit-policy-file', nothing is logged", WARNS),
    ("audit-without-policy/patch-no-log", API, WARNS, "'audit-log-path' or 'audit-webhook-config-file'", WARNS),
    ("conntrack-min-ignored/patch", PROXY, WARNS, "For a fixed size, set conntrack-max-per-core to 1", WARNS),
    ("daemonset-refuses-cidrs/patch", PROXY, WARNS, "does not use 'cluster-cidr' to tell local traffic", WARNS),
    ("etcd-newer-flags/patch-successor", "etcd-3.6", REFUSES, "with 'watch-progress-notify-interval'", WARNS),
    ("etcd-newer-flags/patch-gate", "etcd-3.6", REFUSES, "the feature gate InitialCorruptCheck", WARNS),
    ("etcd-newer-flags/patch-removed", "etcd-3.6", REFUSES, "etcd 3.6 has no flag 'enable-v2'", WARNS),
    ("etcd-newer-flags/patch-right", "etcd-3.6", QUIET, "", QUIET),
    ("etcd-values-unchecked/patch-quotes", "etcd-3.4", REFUSES, "Remove the quotes", REFUSES),
    ("etcd-values-unchecked/patch-space", "etcd-3.4", REFUSES, "Remove the space", REFUSES),
    ("etcd-values-unchecked/patch-days", "etcd-3.4", REFUSES, "a duration in h, m or s", REFUSES),
    ("files-script-not-executable/patch", "keepalived", WARNS, "gets mode 0644, so it can't be run", WARNS),
    ("files-script-not-executable/patch-default-mode", "keepalived", QUIET, "", QUIET),
    ("files-script-not-executable/patch-mode", "keepalived", WARNS, "is the manifest's, not the script's", WARNS),
    ("flag-stray-characters/patch-newline", API, WARNS, "Write >-", WARNS),
    ("flag-stray-characters/patch-curly", API, WARNS, "curly quotes, which are part of the value", WARNS),
    ("host-network-sysctl/patch", PROXY, REFUSES, "may not be specified when 'hostNetwork' is true", WARNS),
    ("kubelet-ca-no-warning/patch", API, WARNS, "which kubeadm does not do by default", WARNS),
    ("one-hostname-everywhere/patch", PROXY, WARNS, "Use $(NODE_NAME), from spec.nodeName", WARNS),
    ("probe-cannot-pass/patch", PROXY, WARNS, "port 10249 only on 127.0.0.1", WARNS),
    ("shipped-config-unchecked/patch-old-version", API, REFUSES, "Write 'apiVersion: audit.k8s.io/v1'", REFUSES),
    ("shipped-config-unchecked/patch-indent", API, REFUSES, "On its line 5, this is not valid YAML", REFUSES),
    ("shipped-config-unchecked/patch-anonymous", API, REFUSES, "Remove 'anonymous-auth'", REFUSES),
    ("shipped-config-unchecked/patch-scheduler", "kube-scheduler", WARNS, "no clientConnection.kubeconfig", WARNS),
    ("whole-command-replaced/patch", "kube-proxy-later", WARNS, "Here it drops conntrack-tcp-be-liberal", WARNS),
    ("whole-command-replaced/patch", PROXY, WARNS, "freezes the provider's flags", WARNS),
    ("wrong-flag-hints/patch-eviction", "kube-controller-manager", REFUSES, "default-not-ready-toleration", WARNS),
    ("wrong-flag-hints/patch-mode", PROXY, REFUSES, "Did you mean 'proxy-mode'?", WARNS),
]


def run(*words):
    """The exit code, the kind of the only message, and that message."""
    result = CliRunner().invoke(main, [str(word) for word in words])
    assert len(result.stderr.splitlines()) <= 1, result.stderr
    return result.exit_code, result.stderr.partition(":")[0], result.stderr


@pytest.mark.parametrize(("patch", "manifest", "verdict", "words", "verdict_with_no_manifest"), CASES)
def test_a_mistake_gets_one_message_that_names_it(patch, manifest, verdict, words, verdict_with_no_manifest):
    file = FOLDER / f"{patch}.yaml"
    code, kind, message = run("diff", "--summary", "-p", file, FOLDER / f"{manifest}.yaml")
    assert (code, kind) == (2 if verdict == REFUSES else 1, verdict), message
    assert words in message
    assert verdict == QUIET or f"{file}:" in message

    code, kind, message = run("daemonset", "-p", file, "--image", "example.com/podpatch:1")
    assert (code, kind) == (2 if kind == REFUSES else 0, verdict_with_no_manifest), message


def test_every_sample_is_a_case():
    assert {f"{file.parent.name}/{file.stem}" for file in FOLDER.glob("*/*")} == {case[0] for case in CASES}


def test_a_companion_flag_may_come_from_another_patch():
    both = patches("flags: {audit-log-path: '-'}", "flags: {audit-policy-file: /a}", pod=API)
    assert patch_warnings(both) == ()


@pytest.mark.parametrize(
    ("pod", "flag", "hint"),
    [
        (PROXY, "iptables-min-sync: 1s", "Did you mean 'iptables-min-sync-period'?"),
        (PROXY, "min-sync-period: 1s", "Did you mean 'iptables-min-sync-period' or 'ipvs-min-sync-period'?"),
        (PROXY, "iptablesMinSyncPeriod: 1s", "Did you mean 'iptables-min-sync-period'?"),
        (PROXY, "iptables-sync-min-period: 1s", "Did you mean 'iptables-min-sync-period'?"),
        (PROXY, "enable-profiling: true", "Did you mean 'profiling'?"),
        (PROXY, "proxy-mdoe: ipvs", "Did you mean 'proxy-mode'?"),
        (PROXY, "udp-timeout: 1s", "userspace mode"),
        (PROXY, "iptables-max-sync-period: 1s", "Remove it"),
        (PROXY, "conntrack-max: 1", "Remove it"),
        (API, "insecure-port: 0", "no plain HTTP port"),
        (API, "kubelet-https: true", "Remove it"),
        (API, "enable-admission-plugins: PodSecurityPolicy", "It takes AlwaysAdmit"),
        ("kube-scheduler", "port: 0", "no plain HTTP port"),
    ],
)
def test_a_hint_names_the_same_setting_or_none(pod, flag, hint):
    message = refusal(f"flags: {{{flag}}}", base=control_plane(pod))
    assert hint in message
    assert ("Did you mean" in message) == ("Did you mean" in hint)


def doubling(times, source, target):
    copies = [{"op": "copy", "from": source, "path": target.format(index)} for index in range(times)]
    return f"jsonPatch: {json.dumps(copies)}"


@pytest.mark.parametrize(
    ("source", "target"),
    [("/spec", "/spec/a{}"), ("/spec/containers", "/spec/containers/-"), ("/spec/volumes", "/spec/volumes/0")],
)
def test_copies_that_outgrow_the_limit_are_found_with_no_manifest(source, target):
    for times in (12, 30):
        assert "where 'copy' is refused" in refusal(doubling(times + 1, source, target))
    (warning,) = patch_warnings(patches(doubling(12, source, target)))
    assert "the copies may take the pod past" in warning
    with pytest.raises(Refusal, match=r"a\.yaml:3: the copies take the pod past"):
        patch_warnings(patches(doubling(30, source, target)))


def test_copies_that_do_not_double_are_quiet():
    assert patch_warnings(patches(doubling(30, "/metadata/name", "/metadata/labels/a{}"))) == ()


def test_a_flag_of_another_proxy_mode_is_judged_alike_with_and_without_a_manifest():
    body = "flags: {proxy-mode: iptables, ipvs-sync-period: 0s}"
    assert "has no effect in iptables mode" in patched(body).warnings[0]
    assert patch_warnings(patches(body)) == ()


SCRIPT = 'files: {/check.sh: {text: "#!/bin/sh\\n", mode: MODE}}'
PLAIN = "files: {/a: b}"


def volume(rendered):
    return next(it for it in rendered.manifest.pod["spec"]["volumes"] if it["name"] == "podpatch-files")["downwardAPI"]


def into_volume(fields):
    return f"merge: {{spec: {{volumes: [{{name: podpatch-files, {fields}}}]}}}}"


@pytest.mark.parametrize("mode", ['"0755"', "0755", "755", "0o755"])
def test_a_file_takes_a_mode(mode):
    result = patched(SCRIPT.replace("MODE", mode))
    assert [item["mode"] for item in volume(result)["items"]] == [0o755]
    assert result.warnings == ()
    assert "mode of files[/check.sh]: (unset) -> 0755" in map(str, differences(GKE.pod, result.manifest.pod))


def test_a_files_mode_is_part_of_what_a_patch_does():
    one, other = (patches(SCRIPT.replace("MODE", mode)) for mode in ("755", "700"))
    assert digest(one) != digest(other)
    assert [str(it) for it in patch_set_differences(one, other)] == ["mode of files[/check.sh]: 0755 -> 0700"]
    assert "the mode of /check.sh" in refusal(SCRIPT.replace("MODE", "755"), SCRIPT.replace("MODE", "700"))


def test_a_file_with_no_mode_is_the_same_in_either_form():
    assert digest(patches(PLAIN)) == digest(patches("files: {/a: {text: b}}")) == "a3cb2546c0fd"
    assert patched(PLAIN).manifest.data == patched("files: {/a: {text: b}}").manifest.data


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("{text: a, mode: 493}", "not an octal mode"),
        ("{text: a, mode: +x}", "not an octal mode"),
        ("{text: a, mod: 755}", "Did you mean 'mode'"),
        ("{mode: 755}", "under 'text: |'"),
    ],
)
def test_a_malformed_file_is_refused(file, words):
    assert words in refusal(f"files: {{/a: {file}}}")


def test_a_merge_into_the_files_volume_is_kept_in_any_order():
    merge = into_volume("downwardAPI: {defaultMode: 0500}")
    for bodies in ([f"{PLAIN}\n{merge}"], [PLAIN, merge], [merge, PLAIN]):
        result = patched(*bodies)
        assert volume(result)["defaultMode"] == 0o500
        assert "mode of files[/a]: (unset) -> 0500" in map(str, differences(GKE.pod, result.manifest.pod))


def test_a_merge_that_breaks_the_files_volume_is_refused():
    assert "only one of them" in refusal(f"{PLAIN}\n{into_volume('emptyDir: {}')}")
    message = refusal(PLAIN, into_volume("downwardAPI: {items: []}") + "\noverrides: [a]")
    assert message.startswith("b.yaml:3: this takes the file /a out of the volume")


def test_kubeadms_target_for_the_kube_proxy_daemonset_is_skipped():
    sources = [Source("kubeproxydaemonset+strategic.yaml", "spec: {template: {}}"), Source("etcd.yaml", "spec: {}")]
    loaded = load_patches(sources)
    assert [patch.pod for patch in loaded] == ["etcd"]
    assert "kubeproxydaemonset is not a pod" in skipped_files(sources, loaded)[0]
