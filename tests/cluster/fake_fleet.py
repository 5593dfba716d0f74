"""A fake cluster with podpatch installed, whose nodes and agents are whatever a test says."""

import base64
import copy
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from podpatch import __version__
from podpatch.cli import main
from podpatch.cluster.operator import polling
from podpatch.cluster.operator.switches import SELF_SUBJECT_REVIEWS
from podpatch.cluster.transport.api import DAEMONSET, LEASE, PODS, REVISIONS, node_path
from podpatch.core.digest import digest_of
from podpatch.core.fleet import removal
from podpatch.core.report import NodeReport, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.ledger import Cause, Failure, Ledger, Phase, Rollout, write_ledger
from podpatch.core.rollout.report_annotation import ReportAnnotation, write_report
from podpatch.install.objects import InstallSettings, install_objects
from podpatch.names import CONDITION, LEDGER_ANNOTATION, REPORT_ANNOTATION, STARTUP_TAINT
from podpatch.patch.source import Source
from tests.cluster.fake_api import Answer, FakeApi

MANIFEST = (Path(__file__).parents[1] / "fixtures" / "kube-proxy.manifest").read_bytes()
SOURCES = (Source("sync.yaml", "apiVersion: podpatch/v1\npod: kube-proxy\nflags: {iptables-min-sync-period: 2s}\n"),)
DIGEST = digest_of(SOURCES)
IMAGE = "example.invalid/podpatch:1"
OBJECTS = install_objects(SOURCES, InstallSettings(image=IMAGE))
TAINT = {"key": STARTUP_TAINT, "effect": "NoSchedule"}


def sync(period):
    return (SOURCES[0]._replace(text=SOURCES[0].text.replace("2s", period)),)


EARLIER_SOURCES = sync("5s")
EARLIER = digest_of(EARLIER_SOURCES)
COMPLETED = Rollout(digest=EARLIER, phase=Phase.COMPLETE, completed=(0,), completed_everywhere=True)


def report_of(state=State.PATCHED, *, switch="run", state_deleted=False, target=DIGEST, **fields):
    """A settled report on kube-proxy. It runs the target if its state suggests so, else the earlier patches."""
    usual = {"pod": "kube-proxy", "patches": ("sync",), "desired_patches": ("sync",)}
    usual |= {"image": "kube-proxy:v1.34.0", "change": "c1", "healthy": True, "revision": "r1"}
    runs_target = state in (State.PATCHED, State.WRITTEN, State.APPLYING)
    usual |= {"running_change": "c1" if runs_target else "c0", "running_digest": target if runs_target else EARLIER}
    pod = PodReport(state=state, **usual | fields)
    return NodeReport(pods=(pod,), ready=True, settled=True, switch=switch, state_deleted=state_deleted, target=target)


PATCHED = report_of()
BACK = replace(report_of(State.HELD, target=EARLIER, change="c0", reason="rolled back"), rolled_back=True)


def failure_on(node, cause=Cause.CRASHED, **fields):
    usual = {"change": "c1", "pod": "kube-proxy", "patches": ("sync",), "conclusive": cause is Cause.CRASHED}
    return Failure(node=node, cause=cause, **usual | fields)


def halted(*failures, digest=DIGEST):
    return Rollout(digest=digest, phase=Phase.HALTED, failures=failures)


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
        self.desired = DIGEST
        self.on_exec = self._print_bases
        review = Answer(201, {"status": {"userInfo": {"username": "alice"}}})
        self.hooks.append(lambda request: request.path == SELF_SUBJECT_REVIEWS and review)
        for obj in OBJECTS:
            self.put(path_of(obj), obj)
        self.merge(DAEMONSET, {"metadata": {"generation": 2}, "status": {"observedGeneration": 2}})
        self.revision(1, EARLIER_SOURCES)
        self.revision(2, SOURCES)

    def node(self, name, report=PATCHED, *, agent="running", labels=None, taints=(), kubelet="True"):
        """`agent` is "running", the kubelet's reason why it is not, or None for no pod."""
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name} | (labels or {})
        conditions = [{"type": "Ready", "status": kubelet}] + [{"type": CONDITION, "status": "True"}] * bool(report)
        node = {
            "metadata": {"labels": labels, "annotations": {"theirs": "x"}, "creationTimestamp": "2020-01-01T00:00:00Z"},
            "spec": {"taints": list(taints)},
            "status": {"nodeInfo": {"bootID": "boot"}, "conditions": conditions},
        }
        if report:
            node["metadata"]["annotations"] |= self._annotation(report)
        if agent:
            state = {"running": {}} if agent == "running" else {"waiting": {"reason": agent}}
            pod = {
                "metadata": {"labels": {"app.kubernetes.io/name": "podpatch"}},
                "spec": {"nodeName": name},
                "status": {"containerStatuses": [{"name": "podpatch", "ready": agent == "running", "state": state}]},
            }
            self.put(f"{PODS}/agent-{name}", pod)
        self.put(node_path(name), node)

    def report(self, name, report, **fields):
        self.merge(node_path(name), {"metadata": {"annotations": self._annotation(report, **fields)}})

    def revision(self, number, sources, image=IMAGE):
        objects = install_objects(sources, InstallSettings(image=image))
        metadata = {
            "labels": {"app.kubernetes.io/name": "podpatch"},
            "ownerReferences": [{"kind": "DaemonSet", "name": "podpatch"}],
            "creationTimestamp": f"2026-01-{number:02}T12:00:00Z",
        }
        data = next(obj for obj in objects if obj["kind"] == "DaemonSet")
        self.put(f"{REVISIONS}/r{number}", {"metadata": metadata, "revision": number, "data": data})

    def apply(self, number, sources):
        """The DaemonSet gets these patches. Reports that are written from now on have seen them."""
        self.revision(number, sources)
        self.merge(DAEMONSET, {"spec": self.objects[f"{REVISIONS}/r{number}"]["data"]["spec"]})
        self.desired = digest_of(sources)

    def agent_args(self, *args):
        """Adds them to the DaemonSet, and to its revision."""
        daemonset = copy.deepcopy(self.objects[DAEMONSET])
        daemonset["spec"]["template"]["spec"]["containers"][0]["args"] += args
        self.put(DAEMONSET, daemonset)
        self.put(f"{REVISIONS}/r2", self.objects[f"{REVISIONS}/r2"] | {"data": daemonset})

    def ledger(self, *rollouts, **fields):
        """The last rollout is the current one. The operator's annotations stay."""
        ledger = Ledger(serial=1, rollouts=rollouts, **fields)
        others = self.annotations(LEASE) if LEASE in self.objects else {}
        self.put(LEASE, {"metadata": {"annotations": others | {LEDGER_ANNOTATION: write_ledger(ledger)}}})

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

    def _annotation(self, report, **fields):
        usual = {
            "boot_id": "boot",
            "patches": sources_digest(SOURCES),
            "agent_version": __version__,
            "desired": self.desired,
        }
        annotation = ReportAnnotation(report=report, **usual | fields)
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
    with FakeFleet(tmp_path) as fleet:
        yield fleet
