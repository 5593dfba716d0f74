"""`diff --node` for a user who may only read. It must say what it says with the node's own files."""

import copy
import re

import pytest

from podpatch.core.pod.overrides import _overrides
from podpatch.core.report import Override
from podpatch.manifest.stamp import annotated_hash
from podpatch.patch.render import render
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import fleet_fixture, report_of  # noqa: F401
from tests.patch.samples import GKE, GKE_FILE, patches

MIRROR = "/api/v1/namespaces/kube-system/pods/kube-proxy-a"
IN_CONTAINER = "merge: {spec: {containers: [{name: kube-proxy, %s}]}}"
BODIES = [
    "flags: {iptables-min-sync-period: 2s}",
    "flags: {v: null, conntrack-min: 200000, feature-gates: {ContextualLogging: true}}",
    'files: {/etc/a: "x\\ny\\n", /etc/b: {text: z, mode: "0755"}}',
    IN_CONTAINER % "resources: {requests: {cpu: 200m}, limits: {memory: 1Gi}}",
    IN_CONTAINER % "env: [{name: HERE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]",
    IN_CONTAINER % "livenessProbe: {httpGet: {path: /livez, port: 10256}, periodSeconds: 5}",
    "merge: {spec: {priority: 5, volumes: [{name: extra, hostPath: {path: /extra}}, {name: tmp, emptyDir: {}}]}}",
    "jsonPatch: [{op: add, path: /spec/volumes/-, value: {name: extra, hostPath: {path: /extra}}}]",
]
DEFAULTS = {
    "hostPath": {"type": ""},
    "fieldRef": {"apiVersion": "v1"},
    "downwardAPI": {"defaultMode": 0o644},
    "httpGet": {"scheme": "HTTP"},
    "livenessProbe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
}


def with_defaults(value, key=""):
    if isinstance(value, dict):
        return DEFAULTS.get(key, {}) | {name: with_defaults(part, name) for name, part in value.items()}
    return [with_defaults(item) for item in value] if isinstance(value, list) else value


def node_runs(fleet, body, **report):
    """Returns the manifest that it runs."""
    applied = tuple(patches(body)) if body else ()
    running = render(GKE, applied).manifest
    overrides = _overrides(GKE, GKE, GKE, running, applied)
    fleet.node("a", report_of(**{"revision": annotated_hash(running.pod), "overrides": overrides} | report))
    mirror = with_defaults(copy.deepcopy(running.pod))
    mirror["metadata"].setdefault("annotations", {})["kubernetes.io/config.mirror"] = "x"
    mirror["metadata"]["name"], mirror["spec"]["nodeName"] = "kube-proxy-a", "a"
    fleet.put(MIRROR, mirror)
    fleet.hooks.append(lambda request: request.path.endswith("/exec") and failure(403, "forbidden"))
    return running


def diff(fleet, tmp_path, body, *options):
    (tmp_path / "a.yaml").write_text(f"apiVersion: podpatch/v1\npod: kube-proxy\n{body}")
    return fleet.podpatch("diff", "-p", tmp_path / "a.yaml", *options)


def changes(result):
    return sorted(re.sub(", (by patch|no longer patched).*", "", line) for line in result.stdout.splitlines()[1:])


@pytest.mark.parametrize("body", BODIES)
def test_the_patch_that_runs_shows_no_difference(fleet, tmp_path, body):
    node_runs(fleet, body)
    result = diff(fleet, tmp_path, body, "--node", "a")
    assert (result.exit_code, result.stdout) == (0, ""), result.stderr
    assert "you may not exec into the node's agent" in result.stderr


@pytest.mark.parametrize("body", BODIES)
def test_leaving_a_patch_out_shows_the_providers_values(fleet, tmp_path, body):
    forth = changes(diff(fleet, tmp_path, body, "--summary", GKE_FILE))
    node_runs(fleet, body)
    back = changes(diff(fleet, tmp_path, "flags: {v: 2}", "--summary", "--node", "a"))

    def reversed_change(line):
        field, _, values = line.partition(": ")
        return f"{field}: {' -> '.join(reversed(values.split(' -> ')))}"

    assert back
    assert back == sorted(map(reversed_change, forth))


def test_a_pod_that_is_not_patched_is_its_own_base(fleet, tmp_path):
    node_runs(fleet, "")
    assert changes(diff(fleet, tmp_path, BODIES[0], "--summary", "--node", "a")) == [
        "  iptables-min-sync-period: 10s -> 2s"
    ]


@pytest.mark.parametrize(
    ("body", "report", "why"),
    [
        (BODIES[0], {"revision": "newer"}, "not about the same manifest"),
        (BODIES[0], {"overrides": tuple(Override(field=f"--a{number}") for number in range(101))}, "has no room"),
        (BODIES[0], {"overrides": (Override(field="--v", provider="1" * 500),)}, "the provider's exact --v"),
        (IN_CONTAINER % "command: [kube-proxy]", {}, "does not give the provider's exact"),
        (IN_CONTAINER % "resources: null", {}, "no place for the provider's"),
    ],
)
def test_where_they_cannot_tell_it_asks_for_the_right_to_exec(fleet, tmp_path, body, report, why):
    node_runs(fleet, body, **report)
    result = diff(fleet, tmp_path, BODIES[0], "--node", "a")
    assert (result.exit_code, result.stdout) == (2, "")
    assert why in result.stderr
    assert "pods/exec" in result.stderr


def test_a_patched_pod_with_no_mirror_is_not_passed_over(fleet, tmp_path):
    node_runs(fleet, BODIES[0])
    fleet.remove(MIRROR)
    assert "has no mirror pod" in diff(fleet, tmp_path, BODIES[0], "--node", "a").stderr
