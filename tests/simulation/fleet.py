"""A cluster on a simulated clock. The agents, their API clients, the coordinator and the commands are the real ones.

The API server, the DaemonSet controller and the kubelets are models. tests/e2e holds the real ones to the same.
"""

import functools
import importlib
import itertools
import json
import os
import pkgutil
import random
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

from click.testing import CliRunner

import podpatch.cli
import podpatch.cluster.agent
import podpatch.cluster.operator
from podpatch.cluster.agent import client, connection
from podpatch.cluster.operator.switches import SELF_SUBJECT_REVIEWS
from podpatch.cluster.transport.api import LEASE, PODS, node_path
from podpatch.core.digest import digest_of
from podpatch.core.rollout.ledger import Ledger, read_ledger
from podpatch.manifest import pod
from podpatch.names import STARTUP_TAINT
from podpatch.node import boot, control_plane, monitor
from podpatch.runtime import agent
from tests.cluster.fake_api import Answer
from tests.runtime.world import BOOTED_AT, _at_once, _first_document
from tests.simulation.api_server import AgentApi, ApiServer
from tests.simulation.daemonset import DaemonSet
from tests.simulation.machine import Machine
from tests.simulation.scheduler import Scheduler

TICK = 0.5
NAMESPACE = "/api/v1/namespaces/podpatch"


class Fleet:
    def __init__(self, root, monkeypatch, seed=0):
        self._root, self.chance, self.scheduler = root, random.Random(seed), Scheduler()
        self.api = ApiServer(self.scheduler, self.chance).__enter__()
        self.api.hooks.append(
            lambda request: (
                request.path == SELF_SUBJECT_REVIEWS and Answer(201, {"status": {"userInfo": {"username": "on-call"}}})
            )
        )
        self.nodes = {}
        self.daemonset = DaemonSet(self.api, self.nodes)
        self.settings = {}  # of the DaemonSet
        self.most_changing = 0  # nodes with a restart under way at one time
        self.after_tick = lambda: None
        self._kubeconfig = self.api.kubeconfig(root, user={"token": self.api.token})
        self._simulate_the_machine(monkeypatch)

    def close(self):
        for machine in self.nodes.values():
            machine.kill_agent()
        self.scheduler.close()
        self.api.__exit__()

    # What happens to the cluster.

    def add(self, name, *, new=False, is_control_plane=False, **labels):
        """A new node is one that the autoscaler adds, under the startup taint."""
        machine = self.nodes[name] = Machine(name, self._root / name, self.scheduler, is_control_plane)
        created = self.scheduler.wall_time() - timedelta(days=0 if new else 30)
        labels |= {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
        metadata = {"labels": labels, "creationTimestamp": created.strftime("%Y-%m-%dT%H:%M:%SZ")}
        taints = [{"key": STARTUP_TAINT, "effect": "NoSchedule"}] if new else []
        self.api.put(node_path(name), {"metadata": metadata, "spec": {"taints": taints}, "status": {}})
        self._show_kubelet(machine)
        return machine

    def with_nodes(self, count, prefix="node", **labels):
        return [self.add(f"{prefix}-{number}", **labels) for number in range(1, count + 1)]

    def delete(self, machine):
        machine.kill_agent()
        del self.nodes[machine.name]
        for path in (node_path(machine.name), f"{PODS}/agent-{machine.name}"):
            if path in self.api.objects:
                self.api.remove(path)

    def reboot(self, machine):
        machine.reboot()
        self._show_kubelet(machine)

    def cut_off(self, machine, is_cut_off=True):
        machine.is_cut_off = is_cut_off
        self._show_kubelet(machine)

    def delete_namespace(self):
        self.daemonset.delete()
        self.api.put(NAMESPACE, {})
        self.api.remove(NAMESPACE)

    # What the operator does.

    def apply(self, sources, **settings):
        self.settings |= settings
        self.daemonset.apply(sources, **self.settings)

    def roll_out(self, sources, **settings):
        self.apply(sources, **settings)
        self.until(lambda: self.rollout(sources).phase == "Complete" and self.daemonset.has_rolled_out)

    def podpatch(self, *words, expect=0):
        environment = {"KUBECONFIG": str(self._kubeconfig), "NO_COLOR": "1"}
        result = CliRunner().invoke(podpatch.cli.main, list(map(str, words)), env=environment, catch_exceptions=False)
        assert expect in (None, result.exit_code), result.output
        return result

    def json(self, *words):
        return json.loads(self.podpatch(*words, "--json", expect=None).stdout)

    # What can be seen.

    @property
    def now(self):
        return self.scheduler.now

    @property
    def ledger(self):
        annotations = self.api.objects.get(LEASE, {"metadata": {}})["metadata"].get("annotations", {})
        return read_ledger(annotations) or Ledger()

    def rollout(self, sources):
        return self.ledger.rollout(digest_of(sources))

    @property
    def running(self):
        return [machine.runs for machine in self.nodes.values()]

    def all_run(self, name):
        return all(it.runs == name and it.kubelet.works and not it.attempt for it in self.nodes.values())

    def starts_of(self, name):
        """The nodes that have ever started this patch, once for each time."""
        return [machine.name for machine in self.nodes.values() for started in machine.started if started == name]

    def is_tainted(self, machine):
        return bool(self.api.objects[node_path(machine.name)]["spec"]["taints"])

    # Time.

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.scheduler.run(TICK)
            self.daemonset.reconcile(self.now)
            for machine in self.nodes.values():
                machine.tick()
            self.most_changing = max(self.most_changing, sum(bool(it.attempt) for it in self.nodes.values()))
            self.after_tick()

    def until(self, condition, limit=600):
        """Returns how long that took."""
        began = self.now
        while not condition():
            assert self.now < began + limit, self.describe()
            self.run(TICK)
        return self.now - began

    def describe(self):
        nodes = (
            f"{name} runs {it.runs}: {it.pod and (it.pod.state.value, it.pod.reason)}"
            for name, it in self.nodes.items()
        )
        return "\n".join([*nodes, repr(self.ledger)])

    def _show_kubelet(self, machine):
        path = node_path(machine.name)
        ready = {
            "type": "Ready",
            "status": "Unknown" if machine.is_cut_off else "True",
            "lastTransitionTime": str(self.now),
        }
        others = [it for it in self.api.objects[path]["status"].get("conditions", ()) if it["type"] != "Ready"]
        status = {"nodeInfo": {"bootID": f"boot-{machine.boots}"}, "conditions": [ready, *others]}
        self.api.merge(path, {"status": status})

    def _simulate_the_machine(self, monkeypatch):
        scheduler = self.scheduler

        def machine():
            return scheduler.process.machine

        def run_check(check, try_cluster_ip=False):
            return machine().probe(check, try_cluster_ip)

        modules = {"time": scheduler.time_module(), "threading": scheduler.threading_module(), "random": self.chance}
        modules["time"].strftime, modules["time"].gmtime = time.strftime, time.gmtime
        for module in (agent, *_modules_in(podpatch.cluster.agent)):
            for name in modules.keys() & vars(module).keys():
                monkeypatch.setattr(module, name, modules[name])
        for module in _modules_in(podpatch.cluster.agent, podpatch.cluster.operator, podpatch.cli):
            if getattr(module, "datetime", None) is datetime:
                monkeypatch.setattr(module, "datetime", scheduler.datetime_class())
        monkeypatch.setattr(
            "podpatch.cluster.operator.polling.time", SimpleNamespace(monotonic=scheduler.monotonic, sleep=self._wait)
        )
        for module in (client, connection):
            monkeypatch.setattr(module, "connect_in_cluster", lambda *_: AgentApi(self.api, machine()))

        no_watcher = SimpleNamespace(watch=lambda listeners: False, stop=lambda: None, complete=True)
        logs = SimpleNamespace(
            instances=lambda manifest: machine().kubelets[manifest.name].instances(manifest),
            own_log_size=lambda manifest: 0,
            log_tail=lambda manifest, *where: machine().kubelets[manifest.name].log_tail(manifest, *where),
        )
        uids = (f"00000000-0000-4000-8000-{number:012}" for number in itertools.count())
        for target, name, value in [
            (os, "fsync", lambda descriptor: None),
            (pod, "first_document", _first_document),
            (agent, "Watcher", lambda: no_watcher),
            (agent, "mount_source", lambda path: ""),
            (boot, "uptime", lambda: scheduler.now),
            (boot, "booted_at", lambda: BOOTED_AT),
            (boot, "boot_id", lambda: f"boot-{machine().boots}"),
            (monitor, "uuid4", lambda: next(uids)),
            (monitor, "PodLogs", lambda *paths: logs),
            (monitor, "run_check", run_check),
            (monitor, "answers_healthz", lambda: machine().kubelet.answers_healthz()),
            (monitor, "open_ports", lambda ports: machine().kubelet.open_services(ports)),
            (monitor, "running_cluster_cidr", lambda check: machine().kubelet.cluster_cidr(check)),
            (monitor, "threading", SimpleNamespace(Thread=_at_once)),
            (control_plane, "run_check", run_check),
            (control_plane, "threading", SimpleNamespace(Thread=_at_once)),
        ]:
            monkeypatch.setattr(target, name, value)

    def _wait(self, seconds):
        self.run(max(seconds, TICK))


@functools.cache
def _modules_in(*packages):
    names = (f"{package.__name__}.{it.name}" for package in packages for it in pkgutil.iter_modules(package.__path__))
    return [importlib.import_module(name) for name in names]
