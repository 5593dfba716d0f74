"""The real loop on a real folder, with a fake clock, a modelled kubelet, and a disk that can fail."""

import errno
import functools
import itertools
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView
from podpatch.core.report import IN_PROGRESS
from podpatch.manifest import pod
from podpatch.node import boot, monitor
from podpatch.patch.source import Source
from podpatch.runtime.loop import Loop
from podpatch.runtime.settings import AgentSettings
from tests.runtime.kubelet import Kubelet

STOCK = (Path(__file__).parents[1] / "fixtures/kube-proxy.manifest").read_bytes()
TIMEOUT = 16  # longer than the kubelet's own gap
TICK = 0.25
BOOTED_AT = 0.5

# With fixed uids and times, many tests meet the same bytes, and parsing is most of their cost.
_first_document = functools.lru_cache(maxsize=2000)(pod.first_document)


def patch(body, name="patch.yaml", soak="1s", health=""):
    health = f"health: {{timeout: {TIMEOUT}s, soak: {soak}, canarySoak: 3s, {health}}}"
    return (Source(name, f"apiVersion: podpatch/v1\npod: kube-proxy\n{health}\n{body}\n"),)


def container_patch(fields):
    return patch(f"merge: {{spec: {{containers: [{{name: kube-proxy, {fields}}}]}}}}")


FASTER = patch("flags: {iptables-min-sync-period: 2s}")
FASTEST = patch("flags: {iptables-min-sync-period: 1s, masquerade-all: true}")
CRASH = patch("flags: {kubeconfig: /crash}")
NO_SYNC = patch("flags: {master: 'https://192.0.2.99'}")
NO_IMAGE = container_patch("image: 'registry.example/absent:v1.34.0'")
TOO_BIG = container_patch("resources: {requests: {cpu: '64'}}")


class Killed(BaseException):
    pass


class Disk:
    """Stands between podpatch and fsync and rename, to kill it there, or to lose what it had not made durable."""

    def __init__(self, monkeypatch):
        self.operations_left = None
        self.full = set()
        self._synced = set()
        self._not_durable = {}
        self._rename = os.replace
        monkeypatch.setattr(os, "fsync", self.fsync)
        monkeypatch.setattr(Path, "replace", lambda source, target: self.replace(source, Path(target)))

    def fsync(self, descriptor):
        self._count()
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        if path.parent in self.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._synced.add(path)
        self._not_durable = {file: data for file, data in self._not_durable.items() if file.parent != path}

    def replace(self, source, target):
        self._count()
        self._not_durable.setdefault(target, target.read_bytes() if target.exists() else None)
        if source not in self._synced:
            self._not_durable[target] = b""
        self._synced.discard(source)
        self._rename(source, target)

    def made_durable(self, path):
        self._not_durable.pop(path, None)

    def lose_power(self):
        for path, data in self._not_durable.items():
            path.unlink(missing_ok=True) if data is None else path.write_bytes(data)
        self._not_durable = {}

    def _count(self):
        if self.operations_left is not None:
            self.operations_left -= 1
            if self.operations_left < 0:
                self.operations_left = None
                raise Killed


class World:
    def __init__(self, root, monkeypatch, **settings):
        self.now, self.boots = 1000.0, 0
        self.manifest = root / "manifests/kube-proxy.manifest"
        self.manifest.parent.mkdir()
        self.manifest.write_bytes(STOCK)
        self.settings = {"manifests": self.manifest.parent, "state": root / "state", "logs": root, **settings}
        self.kubelet = Kubelet(self.manifest, lambda: self.now)
        self.disk = Disk(monkeypatch)
        self.sources, self.cluster = (), ClusterView()
        self.after_pass = lambda: None
        self.loop = None
        uids = (f"00000000-0000-4000-8000-{number:012}" for number in itertools.count())
        monkeypatch.setattr(monitor, "uuid4", lambda: next(uids))
        monkeypatch.setattr(pod, "first_document", _first_document)
        monkeypatch.setattr(boot, "uptime", lambda: self.now)
        monkeypatch.setattr(boot, "booted_at", lambda: BOOTED_AT)
        monkeypatch.setattr(boot, "boot_id", lambda: f"boot-{self.boots}")
        monkeypatch.setattr(monitor, "PodLogs", lambda *paths: self.kubelet)
        monkeypatch.setattr(monitor, "run_check", self.kubelet.probe)
        monkeypatch.setattr(monitor, "answers_healthz", self.kubelet.answers_healthz)
        monkeypatch.setattr(monitor, "running_cluster_cidr", self.kubelet.cluster_cidr)
        monkeypatch.setattr(monitor, "open_ports", self.kubelet.open_services)
        monkeypatch.setattr(monitor, "threading", SimpleNamespace(Thread=_at_once))
        self.kubelet.tick()
        self.now += 5
        self.restart_agent()

    def restart_agent(self, **settings):
        self.stop_agent()
        self.loop = Loop(AgentSettings(**{**self.settings, **settings}), lambda: None)

    def stop_agent(self):
        if self.loop:
            self.loop.close()
        self.loop = None

    def reboot(self, new_etc=None):
        self.disk.lose_power()
        self.boots += 1
        if new_etc:
            self.write(new_etc)
        self.kubelet.reboot()
        self.restart_agent()

    def lose_state(self):
        self.stop_agent()
        shutil.rmtree(self.settings["state"])
        self.restart_agent()

    def write(self, data):
        """As another writer would. The kubelet sees it as early as the agent does."""
        if self.loop:
            self.loop.folder.close()
        self.manifest.write_bytes(data)
        self.disk.made_durable(self.manifest)
        self.kubelet.tick()

    def overwrite_faster_than_a_restart(self):
        for _ in range(15):
            self.write(STOCK)
            self.run(0.5)

    def edit(self, old, new):
        assert old.encode() in self.text.encode()
        self.write(self.text.replace(old, new).encode())

    def order(self, **fields):
        self.cluster = replace(self.cluster, **fields)

    def approve(self, status, sources=None):
        """Answers the change that the node asks for."""
        self.sources = self.sources if sources is None else sources
        self.tick()
        self.until(lambda: self.pod.asks)
        self.order(approvals={**self.cluster.approvals, self.pod.asks: Approval(status, "as the canary found")})

    def grant(self, status, sources=None):
        """The same, and returns the seconds until the outcome."""
        self.approve(status, sources)
        began = self.now
        self.settle() if status is not ApprovalStatus.HALTED else self.tick()
        return self.now - began

    def tick(self, seconds=TICK):
        self.now += seconds
        self.kubelet.tick()
        if self.loop:
            self.loop.step(self.sources, self.cluster)
            self.kubelet.tick()
            self.after_pass()

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.tick()

    def until(self, condition, limit=300):
        began = self.now
        while not condition():
            assert self.now < began + limit, self.loop.report
            self.tick(TICK if self.now < began + 5 else 4 * TICK)
        return self.now - began

    def settle(self, sources=None):
        self.sources = self.sources if sources is None else sources
        self.tick()
        self.until(lambda: not any(pod.state in IN_PROGRESS for pod in self.loop.report.pods))
        return self.pod.state if self.loop.report.pods else None

    @property
    def pod(self):
        return self.loop.report.pods[0]

    @property
    def stored(self):
        return self.loop.shared.store.read().pods

    @property
    def text(self):
        return self.manifest.read_text()

    def runs(self, flag):
        return self.kubelet.works and flag in self.kubelet.running.command.split()


def _at_once(target, args, **ignored):
    return SimpleNamespace(start=lambda: target(*args))
