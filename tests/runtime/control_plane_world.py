"""The loop's test world with an etcd member and an API server, under the names that GCE gives their pods."""

import json
from types import SimpleNamespace

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, LockView, Switch
from podpatch.core.pod.checks import ProbeResult
from podpatch.node import connections, control_plane, monitor
from podpatch.patch.source import Source
from tests.runtime.kubelet import Kubelet
from tests.runtime.world import TIMEOUT, World, _at_once

ETCD, API = "etcd-server", "api"
METRICS_FLAG = "--listen-metrics-urls=http://127.0.0.1:2381"
PORTS = {2381: ETCD, 6443: API}


def manifest(pod, version="custom"):
    port, command = (2381, ["etcd", METRICS_FLAG]) if pod == ETCD else (6443, ["kube-apiserver", "--v=0"])
    container = {
        "name": "main",
        "image": f"registry.example/{pod}:{version}",
        "command": command,
        "resources": {"requests": {"cpu": "100m"}},
        "readinessProbe": {"httpGet": {"port": port, "path": "/readyz"}},
    }
    spec = {"hostNetwork": True, "terminationGracePeriodSeconds": 1, "containers": [container]}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec}, indent=2).encode()


def patch(pod, body):
    health = f"health: {{timeout: {TIMEOUT}s, soak: 2s, canarySoak: 2s}}"
    return (Source(f"{pod}.yaml", f"apiVersion: podpatch/v1\npod: {pod}\n{health}\n{body}\n"),)


def etcd_metrics(active, probes, leader=1):
    lines = [f"etcd_server_has_leader {leader}"]
    lines += [f'etcd_network_active_peers{{Local="a1",Remote="{peer}"}} {it}' for peer, it in active.items()]
    lines += [f'etcd_network_peer_round_trip_time_seconds_count{{To="{peer}"}} {it}' for peer, it in probes.items()]
    return "\n".join(lines) + "\n"


def _preflight_log(command):
    routine = "W0101 00:00:00 1 logging.go:55] failed to connect. Err: connection error"
    if "--exits=true" in command:
        return [routine, 'E0101 00:00:00 1 run.go:72] "command failed" err="no such plugin \\"x\\""', routine]
    return [routine, "I0101 00:00:00 1 instance.go:239] Using reconciler: lease"]


class ControlPlanePod(Kubelet):
    is_ready = staticmethod(lambda command: "--never-ready" not in " ".join(command))

    @property
    def command(self):
        return self.running.container["command"] if self.running else []

    @property
    def works(self):
        return super().works and self.is_ready(self.command)


class ControlPlaneWorld(World):
    def __init__(self, root, monkeypatch):
        super().__init__(root, monkeypatch)
        self.peers = {"b2": 1, "c3": 1}  # 0 is down
        self.database_bytes = 1 << 20
        self.alarm = False  # NOSPACE, which stays until a test disarms it
        self.has_leader = True
        self.preflights = []  # the pod of each run
        self.preflight_log = _preflight_log
        self.files = {pod: self.manifest.with_name(f"{pod}.json") for pod in (ETCD, API)}
        self.pods = {pod: ControlPlanePod(file, lambda: self.now) for pod, file in self.files.items()}
        for pod, file in self.files.items():
            file.write_bytes(manifest(pod))
        logs = SimpleNamespace(
            instances=lambda manifest: self.pods[manifest.name].instances(manifest),
            own_log_size=self.kubelet.own_log_size,
            log_tail=self.kubelet.log_tail,
        )
        monkeypatch.setattr(monitor, "PodLogs", lambda *paths: logs)
        monkeypatch.setattr(monitor, "run_check", self._probe)
        monkeypatch.setattr(control_plane, "run_check", self._probe)
        monkeypatch.setattr(control_plane, "threading", SimpleNamespace(Thread=_at_once))
        monkeypatch.setattr(connections, "http_get", self._get_metrics)
        self.api_is_own = False  # the agent's only API server is the one on this node
        self.run(2)

    def join_cluster(self):
        self.cluster = ClusterView(labels={}, switch=Switch.RUN, api_reachable=True, approvals={}, retries="0")
        self.approves = ApprovalStatus.APPROVED
        self.after_pass = self._answer

    def grant_lock(self, granted=True):
        self.order(lock=LockView(granted))

    def drift(self, pod, data):
        if self.loop:
            self.loop.folder.close()
        self.files[pod].write_bytes(data)

    def tick(self, seconds=0.25):
        for pod in self.pods.values():
            pod.tick()
        super().tick(seconds)
        for pod in self.pods.values():
            pod.tick()
        self._run_preflights()
        if self.pods[ETCD].works:
            flags = dict(word.partition("=")[::2] for word in self.pods[ETCD].command)
            self.alarm |= self.database_bytes > int(flags.get("--quota-backend-bytes", 2 << 30))

    def report(self, pod):
        return next(it for it in self.loop.report.pods if it.pod == pod)

    @property
    def restarts(self):
        return {name: len(pod.starts) - 1 for name, pod in self.pods.items()}

    @property
    def preflight_files(self):
        return sorted(self.manifest.parent.glob("podpatch-preflight-*"))

    def _run_preflights(self):
        for pod in (json.loads(file.read_text()) for file in self.preflight_files):
            if pod not in self.preflights:
                self.preflights.append(pod)
                names, (container,) = pod["metadata"], pod["spec"]["containers"]
                folder = (
                    self.settings["logs"] / "pods/{namespace}_{name}-node_{uid}".format(**names) / container["name"]
                )
                folder.mkdir(parents=True)
                lines = self.preflight_log(container["command"])
                (folder / "0.log").write_text("".join(f"2026-01-01T00:00:00Z stderr F {it}\n" for it in lines))

    def _answer(self):
        asked = {pod.asks: Approval(self.approves) for pod in self.loop.report.pods if pod.asks and self.approves}
        reachable = self.pods[API].works or not self.api_is_own
        self.order(approvals=self.cluster.approvals | asked, api_reachable=reachable)

    def _probe(self, check, try_cluster_ip=False):
        pod = self.pods[PORTS[check[0].port]]
        paths = [it.path for it in check]
        if pod.works and "/health" in paths and self.alarm:
            return ProbeResult(check, self.now, False, True, "ALARM NOSPACE")
        if any(path.startswith("/health") for path in paths) and not self.has_leader:
            return ProbeResult(check, self.now, False, True, "RAFT NO LEADER")
        return ProbeResult(check, self.now, pod.works, pod.answers, "ready" if pod.works else "not ready")

    def _get_metrics(self, target):
        if not self.pods[ETCD].answers:
            raise ConnectionRefusedError("refused")
        page = etcd_metrics(self.peers, dict.fromkeys(self.peers, int(self.now // 5)), int(self.has_leader))
        return 200, f"{page}etcd_mvcc_db_total_size_in_bytes {self.database_bytes:e}\n".encode()
