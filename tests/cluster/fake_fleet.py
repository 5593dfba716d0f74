"""A fake cluster with podpatch installed, whose nodes and agents are whatever a test says."""

import base64
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from podpatch import __version__
from podpatch.cli import main
from podpatch.cluster.operator import polling
from podpatch.cluster.operator.switches import SELF_SUBJECT_REVIEWS
from podpatch.cluster.transport.api import DAEMONSET, LEASE, PODS, node_path
from podpatch.core.fleet import removal
from podpatch.core.report import NodeReport, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.report_annotation import ReportAnnotation, write_report
from podpatch.core.rollout.verdicts import write_verdicts
from podpatch.install.objects import InstallSettings, install_objects
from podpatch.names import CONDITION, REPORT_ANNOTATION, STARTUP_TAINT, VERDICTS_ANNOTATION
from podpatch.patch.source import Source
from tests.cluster.fake_api import Answer, FakeApi

MANIFEST = (Path(__file__).parents[1] / "fixtures" / "kube-proxy.manifest").read_bytes()
SOURCES = (Source("sync.yaml", "apiVersion: podpatch/v1\npod: kube-proxy\nflags: {iptables-min-sync-period: 2s}\n"),)
DIGEST = sources_digest(SOURCES)
IMAGE = "example.invalid/podpatch:1"
OBJECTS = install_objects(SOURCES, InstallSettings(image=IMAGE))
TAINT = {"key": STARTUP_TAINT, "effect": "NoSchedule"}


def report_of(state=State.PATCHED, *, switch="run", state_deleted=False, **fields):
    """A settled report on kube-proxy."""
    usual = {"pod": "kube-proxy", "patches": ("sync",), "desired_patches": ("sync",)}
    usual |= {"image": "kube-proxy:v1.34.0", "change": "c1", "healthy": True, "revision": "r1"}
    pod = PodReport(state=state, **usual | fields)
    return NodeReport(pods=(pod,), ready=True, settled=True, switch=switch, state_deleted=state_deleted)


PATCHED = report_of()


def path_of(obj):
    group = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
    namespace = f"/namespaces/{obj['metadata']['namespace']}" if "namespace" in obj["metadata"] else ""
    plural = f"{obj['kind'].lower()}s".replace("policys", "policies")
    return f"{group}{namespace}/{plural}/{obj['metadata']['name']}"


class FakeFleet(FakeApi):
    def __init__(self, folder):
        super().__init__()
        self.config = self.kubeconfig(folder)
        self.bases = {}  # by node, if not MANIFEST
        self.on_exec = self._print_bases
        review = Answer(201, {"status": {"userInfo": {"username": "alice"}}})
        self.hooks.append(lambda request: request.path == SELF_SUBJECT_REVIEWS and review)
        for obj in OBJECTS:
            self.put(path_of(obj), obj)
        self.merge(DAEMONSET, {"metadata": {"generation": 2}, "status": {"observedGeneration": 2}})

    def node(self, name, report=PATCHED, *, agent="running", labels=None, taints=(), kubelet="True", old_agent=False):
        """`agent` is "running", the kubelet's reason why it is not, or None for no pod."""
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name} | (labels or {})
        conditions = [{"type": "Ready", "status": kubelet}] + [{"type": CONDITION, "status": "True"}] * bool(report)
        node = {
            "metadata": {"labels": labels, "annotations": {"theirs": "x"}, "creationTimestamp": "2020-01-01T00:00:00Z"},
            "spec": {"taints": list(taints)},
            "status": {"nodeInfo": {"bootID": "boot"}, "conditions": conditions},
        }
        if report:
            node["metadata"]["annotations"] |= self._annotation(report, old_agent)
        if agent:
            state = {"running": {}} if agent == "running" else {"waiting": {"reason": agent}}
            pod = {
                "metadata": {"labels": {"app.kubernetes.io/name": "podpatch"}},
                "spec": {"nodeName": name},
                "status": {"containerStatuses": [{"name": "podpatch", "ready": agent == "running", "state": state}]},
            }
            self.put(f"{PODS}/agent-{name}", pod)
        self.put(node_path(name), node)

    def report(self, name, report):
        self.merge(node_path(name), {"metadata": {"annotations": self._annotation(report)}})

    def verdicts(self, **verdicts):
        self.put(LEASE, {"metadata": {"annotations": {VERDICTS_ANNOTATION: write_verdicts(verdicts)}}})

    def writes(self):
        return [it for it in super().writes() if it.path != SELF_SUBJECT_REVIEWS]

    def annotations(self, path):
        return self.objects[path]["metadata"]["annotations"]

    def podpatch(self, *words, no_color=False, **options):
        env = {"KUBECONFIG": str(self.config), "NO_COLOR": "1" if no_color else None}
        return CliRunner().invoke(main, list(map(str, words)), env=env, catch_exceptions=False, **options)

    def between_reads(self, *steps):
        """Each read of the DaemonSet but the first is preceded by the next step, which may return an Answer."""
        due = [lambda: None, *steps]
        self.hooks.append(lambda request: due.pop(0)() if due and request.path == DAEMONSET else None)

    def _annotation(self, report, old_agent=False):
        if old_agent:
            report = replace(report, pods=tuple(replace(it, desired_patches=()) for it in report.pods))
        version = "" if old_agent else __version__
        annotation = ReportAnnotation(boot_id="boot", patches=DIGEST, report=report, agent_version=version)
        return {REPORT_ANNOTATION: write_report(annotation)}

    def _print_bases(self, pod, command):
        assert command == ["podpatch", "bases"]
        base = base64.b64encode(self.bases.get(pod.rpartition("/agent-")[2], MANIFEST)).decode()
        pods = {"kube-proxy": {"file": "kube-proxy.manifest", "base": base, "current": base}}
        return json.dumps({"version": 1, "pods": pods}).encode(), b"", 0


@pytest.fixture(name="fleet")
def fleet_fixture(tmp_path, monkeypatch):
    monkeypatch.setattr(polling, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(polling, "INTERVAL_PER_READ_SECOND", 0)
    monkeypatch.setattr(removal, "REVERT_SECONDS", 10)
    monkeypatch.setattr(removal, "UNINSTALL_WIDTH", 0)
    with FakeFleet(tmp_path) as fleet:
        yield fleet
