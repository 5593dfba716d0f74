"""A model of the DaemonSet controller: its revisions, and a rolling update within maxUnavailable."""

from typing import NamedTuple

from podpatch.cluster.transport.api import DAEMONSET, PODS, REVISIONS, node_path
from podpatch.core.rollout.strategy import Strategy
from podpatch.install.objects import install_objects
from podpatch.install.settings import InstallSettings
from podpatch.manifest.stamp import short_hash

START_SECONDS = 2
LABELS = {"app.kubernetes.io/name": "podpatch"}


class Template(NamedTuple):
    sources: tuple
    args: tuple
    hash: str


class DaemonSet:
    def __init__(self, api, machines):
        self._api, self._machines = api, machines
        self.template = None
        self.broken_on = set()  # nodes on which no agent can start
        self._number = 0
        self._start_at, self._stopping = {}, set()

    def apply(self, sources, **settings):
        objects = install_objects(sources, InstallSettings(image="example.invalid/podpatch:1", **settings))
        daemonset = next(obj for obj in objects if obj["kind"] == "DaemonSet")
        pod = daemonset["spec"]["template"]
        template = Template(sources, tuple(pod["spec"]["containers"][0]["args"]), short_hash(pod))
        if template == self.template:
            return
        self.template, self._number = template, self._number + 1
        daemonset["metadata"]["generation"] = self._number
        self._api.put(DAEMONSET, daemonset | {"status": {"observedGeneration": self._number}})
        owner = {"kind": "DaemonSet", "name": "podpatch", "uid": self._api.objects[DAEMONSET]["metadata"]["uid"]}
        metadata = {"labels": LABELS | {"controller-revision-hash": template.hash}, "ownerReferences": [owner]}
        revision = {"metadata": metadata, "revision": self._number, "data": {"spec": {"template": pod}}}
        self._api.put(f"{REVISIONS}/podpatch-{template.hash}", revision)

    def delete(self):
        self.template, self._number = None, 0
        for machine in self._machines.values():
            machine.kill_agent()

    @property
    def has_rolled_out(self):
        """What `kubectl rollout status` waits for."""
        return all(machine.template == self.template and _is_ready(machine) for machine in self._machines.values())

    def reconcile(self, now):
        if self.template is None:
            return
        machines = list(self._machines.values())
        budget = Strategy.from_args(self.template.args).budget(len(machines))
        self._stopping &= {machine.name for machine in machines if machine.process}
        unavailable = sum(not _is_ready(machine) or machine.name in self._stopping for machine in machines)
        for machine in machines:
            is_old = machine.template != self.template and machine.name not in self._stopping
            if machine.is_cut_off or machine.name in self.broken_on:
                pass
            elif machine.process is None:
                if now >= self._start_at.setdefault(machine.name, now + START_SECONDS):
                    del self._start_at[machine.name]
                    machine.start_agent(self.template)
            elif is_old and (not _is_ready(machine) or unavailable < budget):
                unavailable += _is_ready(machine)
                self._stopping.add(machine.name)
                machine.stop_agent()
            self._show_pod(machine)

    def _show_pod(self, machine):
        path, ready = f"{PODS}/agent-{machine.name}", _is_ready(machine)
        if machine.process is None or node_path(machine.name) not in self._api.objects:
            if path in self._api.objects:
                self._api.remove(path)
            return
        labels = LABELS | {"controller-revision-hash": machine.template.hash}
        status = {
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{"name": "podpatch", "ready": ready, "state": {"running": {}}}],
        }
        shown = self._api.objects.get(path)
        if shown is None or (shown["metadata"]["labels"], shown["status"]) != (labels, status):
            self._api.put(path, {"metadata": {"labels": labels}, "spec": {"nodeName": machine.name}, "status": status})


def _is_ready(machine):
    return bool(machine.report and machine.report.ready and not machine.is_cut_off)
